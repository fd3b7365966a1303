"""Counting what is said."""

import io
import pickle
import types
from collections.abc import Callable
from dataclasses import Field
from operator import attrgetter
from typing import ClassVar

import cloudpickle
import numpy as np

from fedgym.core.checks import Array
from fedgym.core.display import html_table


class Traffic:
    """What a team has said so far.

    Attributes:
        exchanges: The paper's communication rounds; a round of all M agents counts M.
        messages: One-way messages.
        bytes: What was sent, or in one process, what would be.
    """

    saved = ("exchanges", "messages", "bytes")

    def __init__(self) -> None:
        self.exchanges = self.messages = self.bytes = 0

    def __repr__(self) -> str:
        return f"Traffic(exchanges={self.exchanges}, messages={self.messages}, bytes={self.bytes})"

    def _repr_html_(self) -> str:
        return html_table("Traffic", {name: getattr(self, name) for name in self.saved})

    def count(self, *messages: object, times: int = 1) -> None:
        """One agent's exchange with the server, made of these messages, or several like it."""
        self.add(len(messages), size_of(messages), times)

    def add(self, messages: int, size: int, times: int = 1) -> None:
        """The same, for so many messages of so many bytes in all."""
        self.exchanges += times
        self.messages += times * messages
        self.bytes += times * size

    def totals(self) -> tuple[int, int, int]:
        return self.exchanges, self.messages, self.bytes


class Record:
    """A frozen dataclass whose arrays are read-only, so that it can be shared and not copied."""

    __dataclass_fields__: ClassVar[dict[str, Field[object]]]

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)


def size_of(message: object, of_array: Callable[[Array], int] = attrgetter("nbytes")) -> int:
    """The bytes of the arrays in a message."""
    if isinstance(message, np.ndarray):
        return of_array(message)
    if message is None or isinstance(message, (int, float)):
        return 0
    if isinstance(message, Record):
        message = [getattr(message, name) for name in message.__dataclass_fields__]
    if isinstance(message, (tuple, list)):
        return sum([size_of(part, of_array) for part in message])
    return _reachable_bytes(message)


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
