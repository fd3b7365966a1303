"""Trees of plain values, arrays and records as bytes, with no pickle: reading runs no code.

A tree becomes a document, and the arrays that it refers to by number. A file is an uncompressed
.npz archive, whose member `tree` is the document in JSON. A message is both in MessagePack.
"""

import importlib
import io
import json
import math
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from gymnasium import spaces

from fedgym.core.records import STORED, Form, Names, Packed, Record
from fedgym.core.types import Array, Tree
from fedgym.storage.migrations import messages, records

MOST_ENTRIES = 2**28  # of all the arrays of a message, once unpacked

STORED.update(
    (cls, Names(cls.__name__, {field: field for field in fields}))
    for cls, *fields in (
        (spaces.Box, "low", "high", "dtype"),
        (spaces.Discrete, "n", "start"),
        (spaces.MultiDiscrete, "nvec", "start"),
        (spaces.MultiBinary, "n"),
        (spaces.Tuple, "spaces"),
        (spaces.Dict, "spaces"),
    )
)

# These register records, and are slow to import. So that waits until an unknown name is met.
_HOMES = "fedgym.agents", "fedgym.agents.deep.messages", "fedgym.data.tables.schema"


class NotStorable(ValueError):
    """The tree holds something that is code rather than data."""


class SentArray(NamedTuple):
    shape: tuple[int, ...]
    form: Form
    dtype: str
    sent: str
    entries: bytes


def is_data(tree: Tree) -> bool:
    try:
        _Flattener().flatten(tree)
    except NotStorable:
        return False
    return True


def encode(kind: str, version: int, tree: Tree) -> bytes:
    """As a file, which keeps every bit."""
    flat, buffer = _Flattener(), io.BytesIO()
    text = json.dumps({"format": kind, "version": version, "body": flat.flatten(tree)})
    members: Tree = {str(number): array for number, array in flat.arrays.values()}
    np.savez(buffer, tree=np.frombuffer(text.encode(), np.uint8), **members)
    return buffer.getvalue()


def encode_message(kind: str, version: int, tree: Tree) -> bytes:
    """As a message, with each array in the form and the type that its record states."""
    flat = _Flattener(packs=True)
    document = {"format": kind, "version": version, "body": flat.flatten(tree)}
    return msgspec.msgpack.encode([document, [_sent(each) for _, each in flat.arrays.values()]])


def decode(kind: str, newest: int, content: bytes) -> Tree:
    """The tree in a file or a message. Anything but a `kind` up to `newest` is a ValueError."""
    return decode_with_version(kind, newest, content)[0]


def decode_with_version(kind: str, newest: int, content: bytes) -> tuple[Tree, int]:
    """As `decode`, for a format whose older versions have to be migrated."""
    try:
        document, arrays = _read_file(content) if content[:2] == b"PK" else _read_message(content)
        if document["format"] != kind:
            raise ValueError(f"it is a {document['format']}")
        if document["version"] <= newest:
            return _rebuild(document["body"], arrays), document["version"]
    except Exception as error:  # Damaged bytes can fail anywhere in zipfile, NumPy or a record.
        raise ValueError(f"truncated, damaged or not a {kind} ({error})") from error
    raise ValueError(
        f"this {kind} has format version {document['version']}, newer than the version {newest} "
        "that this release reads: upgrade fedgym"
    )


def _read_file(content: bytes) -> tuple[Tree, list[Array]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise ValueError("the archive is compressed")
        names = "tree", *range(len(archive.namelist()) - 1)
        text, *arrays = (np.lib.format.read_array(archive.open(f"{name}.npy")) for name in names)
    return json.loads(text.tobytes()), arrays


def _read_message(content: bytes) -> tuple[Tree, list[Array]]:
    if content.startswith(messages.VERSION_2):
        document, listed = messages.from_version_2(content)
    else:
        document, listed = msgspec.msgpack.decode(content)
    arrays = [SentArray(*each) for each in listed]
    if sum(math.prod(map(abs, each.shape)) for each in arrays) > MOST_ENTRIES:
        raise ValueError(f"it has over {MOST_ENTRIES:,} numbers")
    return document, [_received(each) for each in arrays]


def _sent(given: Array | Packed) -> SentArray:
    make, shape, form, sent = given if isinstance(given, Packed) else Packed.of(given)
    array = make()
    entries = array[_places(form, shape)].astype(sent.newbyteorder("<"))
    may_be_sparse = form == "full" and sent.kind == "f" and array.size > 64
    if may_be_sparse and 4 * np.count_nonzero(entries) < array.size:
        content = np.packbits(entries != 0).tobytes() + entries[entries != 0].tobytes()
        return SentArray(shape, "sparse", array.dtype.str[1:], sent.str[1:], content)
    return SentArray(shape, form, array.dtype.str[1:], sent.str[1:], entries.tobytes())


def _received(sent: SentArray) -> Array:
    if not {sent.dtype[0], sent.sent[0]} <= set("biuf"):
        raise ValueError("it has an array that is not of numbers")
    if sent.form == "zero":
        return np.broadcast_to(np.zeros((), sent.dtype), sent.shape)
    array = np.zeros(sent.shape, sent.dtype)
    if sent.form == "sparse":  # a bit for each entry, and then those that are not 0
        bits = np.frombuffer(sent.entries, np.uint8, -(-array.size // 8))
        filled = np.unpackbits(bits, count=array.size).view(bool).reshape(sent.shape)
        array[filled] = np.frombuffer(sent.entries[len(bits) :], f"<{sent.sent}")
        return array
    places = _places(sent.form, sent.shape)
    array[places] = np.frombuffer(sent.entries, f"<{sent.sent}").reshape(array[places].shape)
    if sent.form == "symmetric":
        array.T[places] = array[places]
    return array


def _places(form: Form, shape: Sequence[int]) -> Tree:
    """The index of the entries that are sent."""
    if form in ("upper", "symmetric"):
        return np.triu_indices(shape[0], m=shape[1])
    if form == "diagonal":
        return np.diag_indices(shape[0])
    return {"full": ..., "zero": slice(0)}[form]


class _Flattener:
    """It numbers the arrays that it meets. One that comes twice is kept once."""

    def __init__(self, packs: bool = False) -> None:
        self.packs = packs
        self.arrays: dict[int, tuple[int, Array | Packed]] = {}

    def flatten(self, value: object) -> Tree:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, int) and value.bit_length() > 63:  # too long for MessagePack
            return {"integer": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.dtype):
            return value.name
        if isinstance(value, Packed) or (isinstance(value, np.ndarray) and value.dtype != object):
            return {"array": self.arrays.setdefault(id(value), (len(self.arrays), value))[0]}
        if isinstance(value, list):
            return [self.flatten(item) for item in value]
        if isinstance(value, tuple) and type(value) not in STORED:
            return {"tuple": self.flatten(list(value))}
        if isinstance(value, dict):
            return {"dict": [self.flatten([key, item]) for key, item in value.items()]}
        if isinstance(value, np.random.Generator):
            return {"generator": self.flatten(value.bit_generator.state)}
        if names := STORED.get(type(value)):
            packed = value.packed() if self.packs and isinstance(value, Record) else {}
            fields = {
                key: self.flatten(packed.get(own, getattr(value, own)))
                for own, key in names.fields.items()
                if getattr(value, own) is not None or getattr(type(value), own, ...) is not None
            }  # a None that is the default is left out
            return {"class": names.cls, "fields": fields}
        why = getattr(value, "why_not_stored", f"cannot store a {type(value).__name__}")
        raise NotStorable(why)


def _rebuild(node: Tree, arrays: Sequence[Array]) -> Tree:
    match node:
        case list():
            return [_rebuild(item, arrays) for item in node]
        case {"array": number}:
            return arrays[number]
        case {"integer": digits}:
            return int(digits)
        case {"tuple": items}:
            return tuple(_rebuild(items, arrays))
        case {"dict": pairs}:
            return dict(_rebuild(pairs, arrays))
        case {"generator": state}:
            rng = np.random.default_rng()
            rng.bit_generator.state = _rebuild(state, arrays)
            return rng
        case {"class": name, "fields": fields}:
            given = {key: _rebuild(item, arrays) for key, item in fields.items()}
            if name in records.OLD:
                return records.OLD[name](_record, **given)
            return _record(name, **given)
    return node


def class_named(name: str) -> type:
    for module in (__name__, *_HOMES):
        importlib.import_module(module)
        if cls := next((each for each, names in STORED.items() if names.cls == name), None):
            return cls
    raise ValueError(f"it holds a {name!r}, which this release does not know")


def _record(name: str, /, **fields: Tree) -> object:
    cls = class_named(name)
    if cls is spaces.Dict:  # Given pairs, it keeps their order; given a dict, it sorts.
        return spaces.Dict(list(fields["spaces"].items()))
    own = {key: field for field, key in STORED[cls].fields.items()}
    return cls(**{own[key]: item for key, item in fields.items()})
