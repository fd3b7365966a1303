"""Wrappers of a link."""

from dataclasses import dataclass
from typing import Generic, Protocol

from fedgym.core.types import Tree
from fedgym.federation.seams import Link, M, U, Upload
from fedgym.federation.traffic import Traffic


@dataclass(eq=False)
class Counted(Generic[U, M]):
    """It counts each exchange once, when it is answered."""

    link: Link[U, M]
    traffic: Traffic

    saved = ("link",)

    def exchange(self, upload: Upload[U]) -> M | None:
        model = self.link.exchange(upload)
        if model is not None:
            self.traffic.count(upload.data, model)
        return model


class Holder(Protocol[M]):  # type: ignore[misc]
    """A learner that can make the server's model from its own and a delta."""

    def holds(self) -> Tree:
        """A few numbers that tell the server which model it has."""

    def patched(self, delta: Tree) -> M: ...


@dataclass(eq=False)
class Incremental(Generic[U, M]):
    """A link that downloads only the part of the model that the learner lacks."""

    link: Link[U, Tree]
    learner: Holder[M]

    saved = ("link",)

    def exchange(self, upload: Upload[U]) -> M | None:
        delta = self.link.exchange(Upload(upload.id, upload.data, self.learner.holds()))
        return None if delta is None else self.learner.patched(delta)
