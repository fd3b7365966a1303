"""Names for the kinds of value that cross many modules."""

from collections.abc import Mapping
from typing import TypeAlias

from numpy.typing import ArrayLike

# What an env shows, or a batch of that: an array or a number, or a tuple or dict of such parts.
Observation: TypeAlias = "ArrayLike | tuple[Observation, ...] | Mapping[str, Observation]"
