"""What happens to an update on its way up: it is compressed, or a faulty agent spoils it."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedgym.core import checks
from fedgym.core.records import stored_as
from fedgym.core.types import Array, Unchecked
from fedgym.federation.aggregation import Update, returned
from fedgym.federation.seams import Link, Upload

# From an update [n] and a generator, to what arrives [n] and the bits that it took.
Compressor = Callable[[Array, np.random.Generator], tuple[Array, float]]
Fault = Callable[[Array], Array]


@stored_as("Quantize")
@dataclass(frozen=True)
class Quantize:
    """Round each entry to one of 2^bits even levels over the update's range, without bias.

    Args:
        bits: For each entry. The two ends of the range take 32 more each.
    """

    bits: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", checks.integer("bits", self.bits, high=32))

    def __call__(self, update: Array, rng: np.random.Generator) -> tuple[Array, float]:
        low, gap = update.min(), np.ptp(update) / (2**self.bits - 1)
        levels = np.floor((update - low) / (gap or 1) + rng.random(len(update)))
        return low + gap * levels, self.bits * len(update) + 64


@stored_as("TopK")
@dataclass(frozen=True)
class TopK:
    """Send only the largest entries of an update, each as 32 bits and its index.

    Args:
        k: How many entries are sent.
    """

    k: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", checks.integer("k", self.k))

    def __call__(self, update: Array, rng: np.random.Generator) -> tuple[Array, float]:
        largest = np.argsort(-np.abs(update), kind="stable")[: self.k]
        arrives = np.zeros(len(update))
        arrives[largest] = update[largest].astype(np.float32)
        return arrives, len(largest) * (32 + math.ceil(math.log2(len(update))))


class Altering(ABC):
    """A link that alters each update once, however often it is sent."""

    saved: tuple[str, ...] = ("link",)

    def __init__(self, link: Link[Update, Array]) -> None:
        self.link, self._last = link, Upload[Update]("", None)

    @abstractmethod
    def altered(self, update: Update) -> Update: ...

    def exchange(self, upload: Upload[Update]) -> Array | None:
        if upload.id != self._last.id:
            self._last = upload._replace(data=upload.data and self.altered(upload.data))
        return self.link.exchange(self._last)


class Compressed(Altering):
    """With error feedback, what the compressor `dropped` is added to the next update.

    A learner tends to repeat a correction that has not arrived, so feedback can add it up many
    times and overshoot. So the share that is `fed_back` is halved whenever an update is over twice
    the first one's size and has a negative dot product with what last `arrived`.
    """

    saved = ("rng", "dropped", "arrived", "first_size", "fed_back")

    def __init__(
        self, link: Link, compress: Compressor, rng: np.random.Generator, error_feedback: bool
    ) -> None:
        super().__init__(link)
        self.compress, self.rng, self.fed_back = compress, rng, float(error_feedback)
        self.dropped = self.arrived = np.zeros(1)
        self.first_size = 0.0

    def altered(self, update: Update) -> Update:
        size = float(np.linalg.norm(update.change))
        self.first_size = self.first_size or size
        if size > 2 * self.first_size and np.sum(update.change * self.arrived) < 0:
            self.fed_back /= 2
        wanted = update.change + self.fed_back * self.dropped
        given: Unchecked = self.compress(wanted.copy(), self.rng)
        arrives, bits = given if isinstance(given, tuple) and len(given) == 2 else (None, None)
        if not (isinstance(bits, numbers.Real) and 0 <= float(bits) < math.inf):
            raise ValueError(
                f"compress {getattr(self.compress, '__name__', self.compress)} must give a pair of "
                f"what arrives and its number of bits, from 0 up, got {given!r:.200}"
            )
        arrives = returned("compress", self.compress, arrives, wanted)
        # An error that is larger than the update, as of one-bit rounding, would grow if fed back.
        shrinks = np.linalg.norm(wanted - arrives) <= np.linalg.norm(wanted)
        self.dropped, self.arrived = (wanted - arrives) * shrinks, arrives
        return replace(update, change=arrives.astype(update.change.dtype), bits=float(bits))


class Faulty(Altering):
    def __init__(self, link: Link, fault: Fault) -> None:
        super().__init__(link)
        self.fault = fault

    def altered(self, update: Update) -> Update:
        spoilt = self.fault(update.change.copy())
        spoilt = returned("faulty", self.fault, spoilt, update.change, finite=False)
        return replace(update, change=spoilt, bits=update.bits or 8 * update.change.nbytes)
