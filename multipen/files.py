"""Path validation and atomic file writes, for saved results and reports."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from multipen.errors import ArgumentError


def resolve_path(path: Any) -> Path:
    """Validate the type of `path`, expand `~` and resolve symbolic links."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path must be a string or a Path, not {type(path).__name__}.")
    return Path(path).expanduser().resolve()


@contextmanager
def write_atomically(path: Any) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` if the block raises no exception."""
    target = resolve_path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"The parent directory of path, {str(target.parent)!r}, does not exist."
        )
    if target.exists() and not target.is_file():
        raise ArgumentError(f"path={str(target)!r} is not a file. Expected a regular file path.")
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("x+b") as file:
            if target.exists():  # preserve permissions, which may be restrictive
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
