"""What a client has seen, and the server has not yet acknowledged."""

from typing import cast

import numpy as np

from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted.data import Data, Transitions
from fedgym.agents.fitted.gates import Gate
from fedgym.agents.fitted.memory import Rows, empty_memory
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.core.checks import Array

MAX_ROWS = 256  # single steps are packed into arrays this many at a time

Row = tuple[Array | float | None, ...]  # what `Transitions.of` takes, for one step


class Outbox:
    """Steps become `rows`, rows are packed into `parts`, and parts are `sealed` as an upload.

    Attributes:
        gate: If there is one, only what it releases is sealed, and the other rows wait.
        released: The samples that were ever sealed.
    """

    saved = ("rows", "parts", "sealed", "uploads", "released")

    def __init__(self, space: FunctionSpace, gate: Gate | None = None) -> None:
        self.space, self.gate = space, gate
        self.form = Rows(space) if gate else empty_memory(space)
        self.rows: list[Row] = []
        self.parts: list[Data] = []
        self.sealed: list[Upload[Data]] = []
        self.uploads = self.released = 0

    @property
    def samples(self) -> int:
        """Those not yet sealed."""
        return len(self.rows) + sum(part.samples for part in self.parts)

    def append(self, row: Row) -> None:
        self.rows.append(row)
        if len(self.rows) == MAX_ROWS:
            self._pack_rows()

    def keep(self, data: Data) -> None:
        self._pack_rows()
        self.parts.append(data)
        # Packing only when the rows have doubled keeps both its cost and the memory in bounds.
        first, *rest = (len(part.count) for part in self.parts)
        if sum(rest) >= max(first, MAX_ROWS):
            self.parts = [self.form.pack(self.parts)]

    def unsent(self) -> Data | None:
        """All that is not yet sealed."""
        self._pack_rows()
        if self.parts:
            self.parts = [self.form.pack(self.parts)]
        return self.parts[0] if self.parts else None

    def clear(self) -> None:
        self.rows, self.parts = [], []

    def seal(self, logged: bool = False) -> bool:
        """Turn what is unsent and may leave, if anything, into an upload that will not change."""
        data, waiting = self.unsent(), list[Data]()
        if data and self.gate:
            rows = cast(Transitions, data)
            data, gone = self.gate.release(rows, self.released)
            waiting = [] if gone.all() else [rows[~gone]]
        if data:
            self.sealed += self._uploads_of(data, waiting, logged)
            self.parts, self.released = waiting, self.released + data.samples
        return bool(data)

    def ask(self) -> None:
        """Queue a request for the policy, with no data."""
        if not self.sealed or self.sealed[-1].data:
            self.sealed.append(Upload("", None))

    def acknowledge(self, download: Policy) -> None:
        """The server holds the first upload."""
        del self.sealed[0]

    def take_back(self) -> None:
        """The first upload was refused. With more data beside it, it may not be."""
        if not self.gate and (refused := self.sealed.pop(0).data):
            self.parts.insert(0, refused)
            self.released -= refused.samples

    def _uploads_of(self, data: Data, waiting: list[Data], logged: bool) -> list[Upload[Data]]:
        self.uploads += 1
        return [Upload(str(self.uploads), data, logged or None)]

    def _pack_rows(self) -> None:
        if not self.rows:
            return
        columns = list(zip(*self.rows, strict=True))
        masks = () if self.space.bandit else columns.pop()
        if any(mask is not None for mask in masks):
            every = np.ones(self.space.layout.n_actions, bool)
            columns.append(tuple(every if mask is None else mask for mask in masks))
        self.rows = []
        self.keep(Transitions.of(*map(np.array, columns)))
