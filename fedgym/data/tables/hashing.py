"""Columns whose values need no list: each is hashed to a few of a fixed number of features.

A value sets several features, so two values that collide in one still differ in the others.
"""

import functools
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fedgym.core import checks
from fedgym.core.records import stored_as
from fedgym.core.types import Array
from fedgym.data.tables.reading import fold
from fedgym.data.tables.spellings import Cells, spelt

MAX_LENGTH = 100_000  # characters of a cell
# Where a script has no spaces, each character is a word. `\w` lacks the marks that many spell with.
UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
MARKS = "".join(each for each in map(chr, range(0x2000)) if unicodedata.category(each)[0] == "M")
WORD = re.compile(f"[{UNSPACED}]|(?:[^\\W{UNSPACED}]|[{MARKS}])+")
MIXERS = np.random.default_rng(1).integers(2**63, size=3, dtype=np.uint64) * 2 + 1

Terms = tuple[tuple[int, ...], float]  # the keys of a cell's words, and the value of each


@stored_as("Hashed")
@dataclass(frozen=True)
class Hashed:
    """Any category. Letter case and spacing do not count."""

    name: str
    count: int = 1
    width: int = 48

    kind: ClassVar[str] = "hashed category"
    hashes: ClassVar[int] = 3

    def __post_init__(self) -> None:
        checks.integer(f"the size of {self.name!r}", self.width, low=8)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return replace(parts[0], count=sum(part.count for part in parts))

    def terms(self, cell: object) -> Terms:
        cell = cell if type(cell) is str else spelt(cell)
        if len(cell) > MAX_LENGTH:
            raise ValueError(f"column {self.name!r} has a cell of over {MAX_LENGTH:,} characters")
        return (_short_terms if len(cell) < 200 else _terms)(self.name, cell, self.kind)

    def write(self, cells: Cells, features: Array, private: bool) -> None:
        for row, cell in enumerate(cells.tolist()):
            keys, value = self.terms(spelt(cell)[:MAX_LENGTH] if private else cell)
            places, signs = buckets(np.array(keys, np.uint64), self.width, self.hashes)
            np.add.at(features[row], places, signs * value)

    def misses(self, cells: Sequence[object]) -> bool:
        return False

    def cells(self, features: Array) -> Array:
        raise ValueError(f"column {self.name!r} is hashed, so its values cannot be read back")


@stored_as("Text")
@dataclass(frozen=True)
class Text(Hashed):
    """The set of a cell's words."""

    width: int = 256

    kind: ClassVar[str] = "text"
    hashes: ClassVar[int] = 2


class Id(Hashed):
    """An item's id, in which letter case counts."""

    kind: ClassVar[str] = "id"


def key_of(*parts: str) -> int:
    from sklearn.utils import murmurhash3_32

    return murmurhash3_32("\0".join(parts).encode(errors="replace"), positive=True)


def buckets(keys: Array, width: int, hashes: int) -> tuple[Array, Array]:
    """For each key, its feature indices [n, hashes] and their values ±1/√hashes."""
    mixed = keys[:, None] * MIXERS[:hashes]
    mixed = (mixed ^ (mixed >> 29)) * MIXERS[-1] >> 32
    share = width // hashes  # each hash has features of its own, so a key never cancels itself
    places = ((mixed >> 1) % share).astype(np.intp) + share * np.arange(hashes)
    return places, (2.0 * (mixed & 1) - 1) / math.sqrt(hashes)


def _terms(name: str, text: str, kind: str) -> Terms:
    text = text if kind == "id" else fold(text)
    words = sorted(set(WORD.findall(text))) if kind == "text" else [text] * bool(text)
    return tuple(key_of(fold(name), word) for word in words), 1 / math.sqrt(len(words) or 1)


_short_terms = functools.lru_cache(2**16)(_terms)
