"""The public exception and warning classes, and helpers that format and issue their messages."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType


class MultipenError(ValueError):
    """Base class of errors caused by invalid input. The message gives the cause and the fix."""


class FormulaError(MultipenError):
    """The formula cannot be parsed, or refers to an undefined name."""


class DataError(MultipenError):
    """The data are invalid or insufficient for the model."""


class ArgumentError(MultipenError):
    """An argument is malformed, or conflicts with another."""


class UnsupportedError(MultipenError):
    """The request is valid, but multipen does not implement it."""


class FileError(MultipenError):
    """A saved file is corrupt, is not in multipen's format, or is from a newer release."""


class NoRowsError(UnsupportedError, AttributeError):
    """The operation requires the training rows, which are not in memory.

    Raised by results that were saved without `data=True`, and by some methods of a model fitted to
    a Dask frame. It is also an `AttributeError`, so `hasattr` is false for an affected attribute.
    """


class MultipenWarning(UserWarning):
    """Base class of all multipen warnings."""


class DataWarning(MultipenWarning):
    """The model was adapted to the data, for example by lowering `k` or dropping undefined rows."""


class AliasingWarning(MultipenWarning):
    """Some coefficients are not identifiable from the data."""


class SeparationWarning(MultipenWarning):
    """Some responses can be predicted perfectly, so a coefficient has no finite estimate."""


class ConvergenceWarning(MultipenWarning):
    """Tuning, or the fit at the selected lambdas, did not converge."""


_RECORDED_WARNINGS: ContextVar[list[str] | None] = ContextVar("recorded_warnings", default=None)
_IS_SUPPRESSED: ContextVar[bool] = ContextVar("is_suppressed", default=False)
_LIBRARY_PACKAGES = ("multipen", "r_compat", "sklearn", "joblib", "functools", "contextlib")


def find_user_frame() -> tuple[FrameType, int]:
    """Return the innermost calling frame outside `_LIBRARY_PACKAGES`, and its stack level."""
    frame, level = sys._getframe(1), 1
    while (
        frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_PACKAGES
    ):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[MultipenWarning]) -> None:
    """Issue a warning attributed to the user's code, unless `record_warnings` already has it."""
    recorded, line = _RECORDED_WARNINGS.get(), f"{category.__name__}: {message}"
    if recorded is not None:
        if line in recorded:
            return
        recorded.append(line)
    if not _IS_SUPPRESSED.get():
        warnings.warn(message, category, stacklevel=find_user_frame()[1])


@contextmanager
def record_warnings(previous: Iterable[str] = ()) -> Iterator[list[str]]:
    """Yield a list that starts as `previous` and collects each warning. Duplicates are skipped."""
    recorded = list(previous)
    token = _RECORDED_WARNINGS.set(recorded)
    try:
        yield recorded
    finally:
        _RECORDED_WARNINGS.reset(token)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Record warnings without issuing them. Unlike a warnings filter, this is thread-local."""
    token = _IS_SUPPRESSED.set(True)
    try:
        yield
    finally:
        _IS_SUPPRESSED.reset(token)


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Return the quoted `names`, comma-separated and truncated after `max_count` entries."""
    quoted = [repr(name) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_suggestion(name: object, known: Iterable[object]) -> str:
    """Return a sentence that suggests the closest match to `name` in `known`, or lists `known`."""
    options = {str(option).casefold(): str(option) for option in known}
    matches = difflib.get_close_matches(str(name).casefold(), options, n=1)
    if matches:
        return f"Did you mean {options[matches[0]]!r}?"
    return f"Choose from {format_names(options.values())}." if options else "There are none."
