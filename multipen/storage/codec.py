"""Convert values to JSON and arrays, and back.

A file can name only the tags of `schema`, of `frames` and of this module. So reading one builds
plain data, and imports and runs nothing that the file chooses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from multipen.errors import UnsupportedError
from multipen.families import FAMILIES, Family
from multipen.storage import frames
from multipen.storage.schema import OBJECT_SCHEMAS, parse_keys

_COLLECTIONS = {cls.__name__: cls for cls in (tuple, set, frozenset)}
_SCHEMAS_BY_TAG = {schema.tag: schema for schema in OBJECT_SCHEMAS}
_SCHEMAS_BY_CLASS = {schema.cls: schema for schema in OBJECT_SCHEMAS}


class Encoder:
    """Encodes values as JSON, and collects their arrays. Each JSON object is a tag and its body."""

    def __init__(self, arrays: Sequence[NDArray[Any]] = ()) -> None:
        self.arrays = list(arrays)
        self._array_indices: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        """Return the JSON for `value`."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = float(value) if value.dtype.kind == "f" else value.item()
        cls, encode = type(value), self.encode
        if value is None or cls in (bool, int, str):
            return value
        if cls is float:
            return value if np.isfinite(value) else {"float": str(value)}
        if cls in (list, range):
            return list(map(encode, value))
        if cls in _COLLECTIONS.values():
            items = list(map(encode, value))
            return {cls.__name__: items if cls is tuple else sorted(items, key=repr)}
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if cls is np.ndarray and not value.dtype.hasobject:
            return {"array": self._register_array(value)}
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            return {"sparse": encode([matrix.data, matrix.indices, matrix.indptr, matrix.shape])}
        if isinstance(value, Family) and FAMILIES.get(value.name) is cls:
            return {"family": encode([value.name, asdict(value)])}
        if schema := _SCHEMAS_BY_CLASS.get(cls):
            keys = parse_keys(schema.keys).items()
            return {schema.tag: {key: encode(getattr(value, name)) for key, name in keys}}
        if parts := frames.decompose_value(value):
            return {parts[0]: encode(parts[1])}
        raise UnsupportedError(f"A value of type {cls.__name__} cannot be saved. Use pickle.")

    def _register_array(self, array: NDArray[Any]) -> int:
        if id(array) not in self._array_indices:
            self._array_indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._array_indices[id(array)]


def decode(node: Any, arrays: Sequence[NDArray[Any]]) -> Any:
    """Return the value that `Encoder` encoded as `node`."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if schema := _SCHEMAS_BY_TAG.get(tag):
        keys = parse_keys(schema.keys).items()
        return schema.cls(**{name: decode(body[key], arrays) for key, name in keys})
    body = decode(body, arrays)
    match tag:
        case "float":
            return float(body)
        case "dict":
            return dict(body)
        case "array":
            return arrays[body]
        case "sparse":
            matrix = sparse.csr_array(tuple(body[:3]), body[3])
            matrix.check_format()
            return matrix
        case "family":
            return FAMILIES[body[0]](**body[1])
    return _COLLECTIONS[tag](body) if tag in _COLLECTIONS else frames.BUILDERS[tag](*body)
