"""Validate the scalar arguments of `GAM.fit`: `criterion`, `final`, `seed` and `n_jobs`."""

from numbers import Integral
from typing import Any, cast, get_args

from multipen.design.design import Design
from multipen.errors import ArgumentError, format_suggestion
from multipen.inference.final_fit import FinalMode
from multipen.penalties import ConvexPenalty, SparsePenalty
from multipen.tuning.criteria import CRITERIA, CROSS_VALIDATION, HOLDOUT, REML, Criterion


def resolve_criterion(
    criterion: Any, folds: Any, validation: Any, final: Any, design: Design
) -> tuple[Criterion, FinalMode]:
    """Resolve `criterion="auto"`, and refuse arguments that the criterion would not use."""
    name = read_choice("criterion", criterion, ("auto", *CRITERIA))
    final = read_choice("final", final, get_args(FinalMode))
    implications = (
        ("folds", folds is not None, CROSS_VALIDATION),
        ("final='average'", final == "average", CROSS_VALIDATION),
        ("validation", validation is not None, HOLDOUT),
        ("final='train'", final == "train", HOLDOUT),
    )
    chosen, reason = CRITERIA.get(name), f"criterion={name!r}"
    for argument, is_given, implied in implications:
        if is_given and chosen is None:
            chosen, reason = implied, argument
        elif is_given and chosen and chosen.split_argument != implied.split_argument:
            raise ArgumentError(
                f"{argument} belongs to criterion={implied.name!r}, so it conflicts with {reason}. "
                "Drop one of them."
            )
    non_quadratic = [
        p.label for p in design.penalties if isinstance(p, ConvexPenalty | SparsePenalty)
    ]
    if non_quadratic and chosen and not chosen.split_argument:
        raise ArgumentError(
            f"criterion={name!r} needs quadratic penalties, but that of {non_quadratic[0]} is not. "
            "Use 'cv' or 'holdout'."
        )
    return chosen or (CROSS_VALIDATION if non_quadratic else REML), cast(FinalMode, final)


def is_integer(value: Any) -> bool:
    """Whether a value is an integer, and not a Boolean."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def read_job_count(n_jobs: Any) -> int | None:
    """Return the number of cores. As in joblib, -1 means all that the process may use."""
    if n_jobs is None:
        return None
    if not is_integer(n_jobs) or n_jobs == 0:
        raise ArgumentError(f"n_jobs must be a count of cores, or -1 for all, not {n_jobs!r}.")
    if n_jobs > 0:
        return int(n_jobs)
    from joblib import effective_n_jobs  # slow to import

    return int(effective_n_jobs(int(n_jobs)))


def read_seed(seed: Any) -> int:
    """Validate `seed`. A generator is refused, because the call would not be repeatable."""
    if not is_integer(seed) or seed < 0:
        raise ArgumentError(f"seed must be a whole number, zero or more, not {seed!r}.")
    return int(seed)


def read_choice(parameter: str, value: Any, choices: tuple[str, ...]) -> str:
    """Return the one of `choices` that `value` names, in any case. `GCV.Cp` is `gcv`."""
    name = value.lower().removesuffix(".cp") if isinstance(value, str) else None
    if name not in choices:
        raise ArgumentError(
            f"{parameter}={value!r} is not supported. {format_suggestion(value, choices)}"
        )
    return name
