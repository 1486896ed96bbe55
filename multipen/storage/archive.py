"""The container: a zip of one JSON document and NumPy arrays, with a checksum of every byte."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multipen.errors import FileError, MultipenError
from multipen.files import resolve_path, write_atomically

FORMAT, VERSION = "multipen", 2
DOCUMENT = "model.json"
CHECKSUM_LENGTH = 64
"""The zip's comment ends the file. It is the SHA-256 of all before it, in this many hex digits."""

_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError),
)


def write_archive(path: Any, document: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> None:
    """Write the file. The same contents give the same bytes."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    with write_atomically(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(DOCUMENT), text, zipfile.ZIP_DEFLATED)
            for index, array in enumerate(arrays):
                buffer = io.BytesIO()
                np.save(buffer, array, allow_pickle=False)
                is_compressible = np.count_nonzero(array) < array.size / 4
                method = zipfile.ZIP_DEFLATED if is_compressible else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(f"{index}.npy"), buffer.getbuffer(), method, 1)
            archive.comment = b"0" * CHECKSUM_LENGTH
        file.seek(0)
        checksum = _compute_checksum(file.read())
        file.seek(-CHECKSUM_LENGTH, io.SEEK_END)
        file.write(checksum)


def read_archive(path: Any) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """Return the document and the arrays of an intact file of a known version."""
    data = resolve_path(path).read_bytes()
    with report_corruption(path), zipfile.ZipFile(io.BytesIO(data)) as archive:
        document = json.loads(archive.read(DOCUMENT))
        if document["format"] != FORMAT or document["version"] < 1:
            raise ValueError("it is in another format")
        if document["version"] > VERSION:
            raise FileError(
                f"{str(path)!r} is in format version {document['version']}, from a newer multipen. "
                f"This one reads up to version {VERSION}. Upgrade multipen."
            )
        if _compute_checksum(data) != data[-CHECKSUM_LENGTH:]:
            raise ValueError("its checksum does not match")
        payloads = (archive.read(f"{index}.npy") for index in range(len(archive.namelist()) - 1))
        return document, [np.load(io.BytesIO(payload), allow_pickle=False) for payload in payloads]


@contextmanager
def report_corruption(path: Any) -> Iterator[None]:
    """Convert any exception that a corrupt file causes into a `FileError`."""
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        if isinstance(error, FileError):
            raise
        cause = error if isinstance(error, MultipenError | ValueError) else repr(error)
        raise FileError(
            f"{str(path)!r} is truncated, altered or not a saved multipen model ({cause}). "
            "Copy or save it again."
        ) from error


def _compute_checksum(data: bytes) -> bytes:
    return hashlib.sha256(memoryview(data)[:-CHECKSUM_LENGTH]).hexdigest().encode()
