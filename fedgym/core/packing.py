"""A JSON document and its arrays in few bytes, with nothing lost.

The bytes are `MAGIC`, a line of JSON, and then each array's entries. An array is sent in the
narrowest type that holds it exactly, and a square one without the entries that its form implies.
"""

import json
import math
from collections.abc import Sequence

import numpy as np

from fedgym.core.checks import Array, Unchecked

MAGIC = b"\x89FG"
SHORT = np.dtype(np.uint8), np.dtype(np.int16)
SINGLE = np.dtype(np.float32)
MOST_ENTRIES = 2**28  # of all arrays, once unpacked


def pack(document: Unchecked, arrays: Sequence[Array]) -> bytes:
    forms = [_form(array) for array in arrays]
    entries = [narrowest(_entries(*pair)) for pair in zip(arrays, forms, strict=True)]
    listed = [
        [form, array.dtype.str[1:], sent.dtype.str[1:], *array.shape]
        for array, form, sent in zip(arrays, forms, entries, strict=True)
    ]
    head = json.dumps([document, listed], separators=(",", ":")).encode()
    return b"".join([MAGIC, head, b"\n", *(each.tobytes() for each in entries)])


def unpack(content: bytes) -> tuple[Unchecked, list[Array]]:
    start = content.index(b"\n") + 1
    document, listed = json.loads(content[len(MAGIC) : start])
    if sum(math.prod(map(abs, shape)) for _, _, _, *shape in listed) > MOST_ENTRIES:
        raise ValueError(f"it has over {MOST_ENTRIES:,} numbers")
    arrays = []
    for form, dtype, sent, *shape in listed:
        if not (dtype[0] in "biuf" and sent[0] in "biuf"):
            raise ValueError("it has an array that is not of numbers")
        places = _places(form, shape)
        size = math.prod(shape) if places is None else len(places[0])
        entries = np.frombuffer(content, f"<{sent}", size, start)
        start += entries.nbytes
        if places is None:
            arrays.append(entries.astype(dtype).reshape(shape))
        else:
            arrays.append(array := np.zeros(shape, dtype))
            array[places] = entries
            if form == "mirror":
                array.T[places] = entries
    if start != len(content):
        raise ValueError("it has bytes to spare")
    return document, arrays


def _form(array: Array) -> str:
    if array.ndim != 2 or not 1 < len(array) <= array.shape[1]:
        return ""
    if not np.tril(array, -1).any():
        return "upper" if np.triu(array, 1).any() else "diagonal"
    return "mirror" if np.array_equal(array, array.T) else ""


def _places(form: str, shape: Sequence[int]) -> tuple[Array, ...] | None:
    """Those of the entries that are sent, or None for all."""
    if form == "diagonal":
        return np.diag_indices(shape[0])
    return np.triu_indices(shape[0], m=shape[1]) if form else None


def _entries(array: Array, form: str) -> Array:
    return array[_places(form, array.shape)] if form else array


def narrowest(array: Array) -> Array:
    """The same numbers in the smallest type. The last of them rules most types out at a glance."""
    if array.dtype.kind not in "iuf" or not array.size:
        return array
    last = array.item(-1)
    candidates: tuple[np.dtype, ...]
    if array.dtype.kind != "f":
        candidates = *SHORT, np.dtype(np.int32)
    elif math.frexp(last)[0] * 2**24 % 1:  # it has more digits than single precision
        return array
    else:
        candidates = (SINGLE,) if last % 1 else (*SHORT, SINGLE)
    with np.errstate(all="ignore"):  # a cast that overflows is not equal, and so is passed over
        for dtype in candidates:
            if dtype.itemsize < array.itemsize:
                cast = array.astype(dtype)
                if not np.count_nonzero(cast != array):
                    return cast
    return array
