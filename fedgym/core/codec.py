"""Trees of plain values, arrays and records as bytes, with no pickle: reading runs no code.

A tree becomes JSON, and the arrays that the JSON refers to by number. Files hold these as an
uncompressed .npz archive, whose member `tree` is the JSON. Messages are packed more tightly.
"""

import dataclasses
import importlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from gymnasium import spaces

from fedgym.core import packing
from fedgym.core.checks import Array

T = TypeVar("T", bound=type)
Tree: TypeAlias = Any  # its shape is known only to the format that it belongs to


class _Names(NamedTuple):
    """What files and messages call a class, and each of its constructor's arguments."""

    cls: str
    fields: dict[str, str]


# The only classes that decoding may build.
_STORED: dict[type, _Names] = {
    cls: _Names(name, {field: field for field in fields})
    for cls, name, *fields in (
        (spaces.Box, "Box", "low", "high", "dtype"),
        (spaces.Discrete, "Discrete", "n", "start"),
        (spaces.MultiDiscrete, "MultiDiscrete", "nvec", "start"),
        (spaces.MultiBinary, "MultiBinary", "n"),
        (spaces.Tuple, "Tuple", "spaces"),
        (spaces.Dict, "Dict", "spaces"),
    )
}


# A class whose module is slow to import is registered only when it is met.
_HOMES = {"Schema": "fedgym.core.tables.schema"}


class NotStorable(TypeError):
    """The tree holds something that is code rather than data."""


def stored_as(name: str, /, **renamed: str) -> Callable[[T], T]:
    """Let a dataclass be stored under `name`. A field goes by its own name, unless `renamed`.

    Stored names never change. To rename a field in the code, write `new_name="stored_name"`.
    """

    def register(cls: T) -> T:
        fields = (field.name for field in dataclasses.fields(cls))
        _STORED[cls] = _Names(name, {field: renamed.get(field, field) for field in fields})
        return cls

    return register


def is_data(tree: Tree) -> bool:
    try:
        _flatten(tree, {})
    except NotStorable:
        return False
    return True


def encode(kind: str, version: int, tree: Tree) -> bytes:
    arrays: dict[int, tuple[int, Array]] = {}
    text = json.dumps({"format": kind, "version": version, "body": _flatten(tree, arrays)})
    members: Tree = {str(number): array for number, array in arrays.values()}
    buffer = io.BytesIO()
    np.savez(buffer, tree=np.frombuffer(text.encode(), np.uint8), **members)
    return buffer.getvalue()


def encode_tightly(kind: str, version: int, tree: Tree) -> bytes:
    """As `encode`, with nothing lost, in the fewest bytes. `decode` reads both."""
    arrays: dict[int, tuple[int, Array]] = {}
    document = {"format": kind, "version": version, "body": _flatten(tree, arrays)}
    return packing.pack(document, [array for _, array in arrays.values()])


def decode(kind: str, newest: int, content: bytes) -> Tree:
    """The tree in `content`. Anything but a `kind` up to version `newest` is a ValueError."""
    return decode_with_version(kind, newest, content)[0]


def decode_with_version(kind: str, newest: int, content: bytes) -> tuple[Tree, int]:
    """As `decode`, for a format whose older versions have to be migrated."""
    with _reading(kind):
        if content.startswith(packing.MAGIC):
            document, listed = packing.unpack(content)
            arrays = {str(number): array for number, array in enumerate(listed)}
        else:
            arrays = _members(content)
            document = json.loads(arrays["tree"].tobytes())
        if document["format"] != kind:
            raise ValueError(f"it is a {document['format']}")
        if document["version"] <= newest:
            return _rebuild(document["body"], arrays), document["version"]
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


def _flatten(value: object, arrays: dict[int, tuple[int, Array]]) -> Tree:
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
    if names := _STORED.get(type(value)):
        fields = {
            key: _flatten(getattr(value, own), arrays)
            for own, key in names.fields.items()
            # A field that is not in use is left out, so that releases which lack it can read.
            if getattr(value, own) is not None or getattr(type(value), own, ...) is not None
        }
        return {"class": names.cls, "fields": fields}
    raise NotStorable(f"cannot store a {type(value).__name__}")


def _rebuild(node: Tree, arrays: dict[str, Array]) -> Tree:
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
            if name in _HOMES:
                importlib.import_module(_HOMES[name])
            cls = {names.cls: known for known, names in _STORED.items()}[name]
            own = {key: field for field, key in _STORED[cls].fields.items()}
            given = {own[key]: _rebuild(item, arrays) for key, item in fields.items()}
            if cls is spaces.Dict:  # Given pairs, it keeps their order; given a dict, it sorts.
                return spaces.Dict(list(given["spaces"].items()))
            return cls(**given)
    return node
