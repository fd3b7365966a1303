"""Counting messages and bytes."""

import dataclasses
import io
import math
import pickle
import types

import cloudpickle
import numpy as np

from fedgym.core.display import html_table
from fedgym.core.records import Packed, Record
from fedgym.federation.aggregation import Update

_ARRAYS, _SEQUENCES = (np.ndarray, Packed), (tuple, list)
_NOT_ARRAYS = {type(None), bool, int, float, np.float64, str}


class Traffic:
    """What a team has sent so far. In a simulation, a message's size is that of its arrays.

    Attributes:
        exchanges: The paper's communication rounds; a round of all M agents counts M.
        messages: One-way messages.
        bytes: Their size, of which `bytes_up` went to the server and `bytes_down` came from it.
    """

    saved = ("exchanges", "messages", "bytes", "bytes_up", "bytes_down")

    def __init__(self) -> None:
        self.exchanges = self.messages = self.bytes = self.bytes_up = self.bytes_down = 0

    def __repr__(self) -> str:
        return f"Traffic(exchanges={self.exchanges}, messages={self.messages}, bytes={self.bytes})"

    def _repr_html_(self) -> str:
        return html_table("Traffic", {name: getattr(self, name) for name in self.saved})

    def count(self, upload: object, download: object, times: int = 1) -> None:
        """One agent's exchange with the server, or several like it."""
        self.add(size_of(upload), size_of(download), times=times)

    def add(self, up: int, down: int, messages: int = 2, times: int = 1) -> None:
        """The same, for so many bytes each way."""
        self.exchanges += times
        self.messages += times * messages
        self.bytes += times * (up + down)
        self.bytes_up += times * up
        self.bytes_down += times * down

    def totals(self) -> tuple[int, int, int]:
        return self.exchanges, self.messages, self.bytes


def size_of(message: object) -> int:
    """The bytes of a message's arrays, as they would be sent, and of a user's own numbers."""
    if isinstance(message, Update) and message.bits is not None:
        return math.ceil(message.bits / 8) + size_of(message.visits)
    if isinstance(message, Record):
        return _bytes_of_arrays(message)
    if isinstance(message, np.ndarray | np.generic):
        return message.nbytes
    if isinstance(message, int | float | None):
        return 0 if message is None else 8
    if isinstance(message, tuple | list | dict):
        return sum(map(size_of, message.values() if isinstance(message, dict) else message))
    if dataclasses.is_dataclass(message):
        return size_of([getattr(message, field.name) for field in dataclasses.fields(message)])
    return _reachable_bytes(message)


def _bytes_of_arrays(record: Record) -> int:
    size, parts = 0, list[object]([record])
    for part in parts:
        if type(part) in _NOT_ARRAYS:
            continue
        if isinstance(part, _ARRAYS):
            size += part.nbytes
        elif isinstance(part, _SEQUENCES):
            parts += part
        elif isinstance(part, Record):
            parts += part.packed().values()
        else:
            size += _reachable_bytes(part)
    return size


def _reachable_bytes(model: object) -> int:
    """A user's fitted model can be anything, but pickling it hands over every array it holds."""
    arrays: list[pickle.PickleBuffer] = []
    _Measuring(io.BytesIO(), protocol=5, buffer_callback=arrays.append).dump(model)
    return sum(memoryview(array).nbytes for array in arrays)


class _Measuring(cloudpickle.Pickler):
    """It passes over what cannot be pickled, such as a lock: nothing will read its output."""

    def reducer_override(self, thing: object) -> object:
        try:
            reduced = super().reducer_override(thing)
            if reduced is not NotImplemented or isinstance(thing, type | types.FunctionType):
                return reduced
            special = self.dispatch_table.get(type(thing))
            return special(thing) if special else thing.__reduce_ex__(5)
        except Exception:  # each library has an error of its own for this
            return tuple, ()
