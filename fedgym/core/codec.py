"""Trees of plain values, arrays and records as bytes, with no pickle: reading runs no code.

The bytes are an uncompressed .npz archive. Its member `tree` is JSON, and the others are the
arrays that the JSON refers to by number.
"""

import dataclasses
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from fedgym.core.checks import Array

T = TypeVar("T", bound=type)

# The only classes that decoding may build, with the constructor arguments that describe each.
_FIELDS: dict[type, tuple[str, ...]] = {
    spaces.Box: ("low", "high", "dtype"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
    spaces.Tuple: ("spaces",),
    spaces.Dict: ("spaces",),
}


class NotStorable(TypeError):
    """The tree holds something that is code rather than data."""


def storable(cls: T) -> T:
    """Let a dataclass be stored. Its name and its fields' names become part of the format."""
    _FIELDS[cls] = tuple(field.name for field in dataclasses.fields(cls))
    return cls


def encode(kind: str, version: int, tree: Any) -> bytes:
    arrays: dict[int, tuple[int, Array]] = {}
    text = json.dumps({"format": kind, "version": version, "body": _flatten(tree, arrays)})
    members: dict[str, Any] = {str(number): array for number, array in arrays.values()}
    buffer = io.BytesIO()
    np.savez(buffer, tree=np.frombuffer(text.encode(), np.uint8), **members)
    return buffer.getvalue()


def decode(kind: str, newest: int, content: bytes) -> Any:
    """The tree in `content`. Anything but a `kind` up to version `newest` is a ValueError."""
    with _reading(kind):
        arrays = _members(content)
        document = json.loads(arrays["tree"].tobytes())
        if document["format"] != kind:
            raise ValueError(f"it is a {document['format']}")
        if document["version"] <= newest:
            return _rebuild(document["body"], arrays)
    raise ValueError(
        f"this {kind} has format version {document['version']}, newer than the version {newest} "
        "that this release reads: upgrade fedgym"
    )


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Damaged bytes can fail anywhere in zipfile, NumPy or a record.
        raise ValueError(f"truncated, damaged or not a {kind} ({error})") from error


def _members(content: bytes) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise ValueError("the archive is compressed")
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
    return arrays


def _flatten(value: Any, arrays: dict[int, tuple[int, Array]]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
    if isinstance(value, list):
        return [_flatten(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _flatten(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_flatten([key, item], arrays) for key, item in value.items()]}
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if type(value) in _FIELDS:
        fields = {name: _flatten(getattr(value, name), arrays) for name in _FIELDS[type(value)]}
        return {"class": type(value).__name__, "fields": fields}
    raise NotStorable(f"cannot store a {type(value).__name__}")


def _rebuild(node: Any, arrays: dict[str, Array]) -> Any:
    match node:
        case list():
            return [_rebuild(item, arrays) for item in node]
        case {"array": number}:
            return arrays[str(number)]
        case {"tuple": items}:
            return tuple(_rebuild(items, arrays))
        case {"dict": pairs}:
            return dict(_rebuild(pairs, arrays))
        case {"generator": state}:
            rng = np.random.default_rng()
            rng.bit_generator.state = state
            return rng
        case {"class": name, "fields": fields}:
            cls = {known.__name__: known for known in _FIELDS}[name]
            given = {key: _rebuild(item, arrays) for key, item in fields.items()}
            if cls is spaces.Dict:  # Given pairs, it keeps their order; given a dict, it sorts.
                return spaces.Dict(list(given["spaces"].items()))
            return cls(**given)
    return node
