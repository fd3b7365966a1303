"""Counting what is said."""

import dataclasses
from typing import Any

import cloudpickle
import numpy as np


class Traffic:
    """The one place that every message passes through.

    Attributes:
        exchanges: The paper's communication rounds; a round of all M agents counts M.
        messages: One-way messages.
        bytes: Of the arrays that were sent.
    """

    saved = ("exchanges", "messages", "bytes")

    def __init__(self) -> None:
        self.exchanges = self.messages = self.bytes = 0

    def count(self, *messages: Any, times: int = 1) -> None:
        """One agent's exchange with the server, made of these messages, or several like it."""
        self.exchanges += times
        self.messages += times * len(messages)
        self.bytes += times * size_of(messages)

    def totals(self) -> tuple[int, int, int]:
        return self.exchanges, self.messages, self.bytes


class Record:
    """A frozen dataclass whose arrays are read-only, so that it can be shared and not copied."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)


def size_of(message: Any) -> int:
    """The bytes of the arrays in a message."""
    if isinstance(message, np.ndarray):
        return message.nbytes
    if isinstance(message, tuple | list):
        return sum(map(size_of, message))
    if isinstance(message, Record) and dataclasses.is_dataclass(message):
        return sum(size_of(getattr(message, name)) for name in message.__dataclass_fields__)
    if message is None or isinstance(message, int | float):
        return 0
    # A user's fitted model can be anything, but pickling it hands over every array it holds.
    arrays: list[Any] = []
    cloudpickle.dumps(message, protocol=5, buffer_callback=arrays.append)
    return sum(memoryview(array).nbytes for array in arrays)
