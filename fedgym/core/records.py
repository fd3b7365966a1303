"""The classes that files and messages may hold, and the form in which a message holds arrays."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fedgym.core.types import Array

T = TypeVar("T", bound=type)
Form = Literal["full", "upper", "symmetric", "diagonal", "zero", "sparse"]


class Names(NamedTuple):
    """What files and messages call a class, and each of its constructor's arguments."""

    cls: str
    fields: dict[str, str]


STORED: dict[type, Names] = {}  # the only classes that decoding may build


def stored_as(name: str, /, **renamed: str) -> Callable[[T], T]:
    """Let a dataclass be stored under `name`. A field goes by its own name, unless `renamed`.

    Stored names never change. To rename a field in the code, write `new_name="stored_name"`.
    """

    def register(cls: T) -> T:
        fields = (field.name for field in dataclasses.fields(cls))
        STORED[cls] = Names(name, {field: renamed.get(field, field) for field in fields})
        return cls

    return register


class Record:
    """A frozen dataclass whose arrays are read-only, so that it can be shared and not copied."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def packed(self) -> dict[str, object]:
        """Its fields as a message holds them."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


class Packed(NamedTuple):
    """An array that travels without the entries that its form implies, and maybe in fewer bits.

    Attributes:
        make: Gives the array. A simulation needs only `nbytes`, and never calls it.
        sent: The type of the entries that travel.
    """

    make: Callable[[], Array]
    shape: tuple[int, ...]
    form: Form
    sent: np.dtype

    @classmethod
    def of(cls, array: Array, form: Form = "full", sent: DTypeLike | None = None) -> Self:
        return cls(array.view, array.shape, form, np.dtype(sent or array.dtype))

    @classmethod
    def exactly(cls, array: Array) -> Self:
        """In a narrower type, where one holds the same numbers."""
        sent = array.dtype
        if sent.kind == "i":  # all bits together, which is negative if any entry is
            bits = np.bitwise_or.reduce(array, None)
            sent = np.min_scalar_type(bits) if bits >= 0 else sent
        elif sent == np.float64 and not np.count_nonzero(array.astype(np.float32) != array):
            sent = np.dtype(np.float32)
        return cls(array.view, array.shape, "full", sent)

    @property
    def nbytes(self) -> int:
        entries = math.prod(self.shape)
        if self.form in ("upper", "symmetric"):
            entries -= math.comb(self.shape[0], 2)
        elif self.form != "full":
            entries = self.shape[0] if self.form == "diagonal" else 0
        return entries * self.sent.itemsize
