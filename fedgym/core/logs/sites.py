"""Which agent of a team stands for each site of a log.

`names` are the sites that the team's first agents already stand for.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedgym.core.checks import Array
from fedgym.core.tables.columns import Categories
from fedgym.core.tables.reading import fold

Name = str | float


def new_sites(sites: Array | None, names: Sequence[Name], n_agents: int) -> list[Name]:
    """Those that no agent stands for yet, in sorted order."""
    if sites is None or n_agents == 1 or _are_agents(sites, names, n_agents):
        return []
    unknown = sites[_places(sites, names) < 0]
    return list(Categories.of("site", unknown).by_number().values) if len(unknown) else []


def names_after(sites: Array | None, names: Sequence[Name], n_agents: int) -> list[Name]:
    """`names`, once the new sites have gone to the next free agents."""
    numbers: list[Name] = list(range(n_agents))
    if sites is not None and n_agents > 1 and not names and _are_agents(sites, names, n_agents):
        return numbers
    grown = [*names, *new_sites(sites, names, n_agents)]
    if len(grown) > n_agents > 1:
        numbered = ", which go by their numbers" if names == numbers else ""
        raise ValueError(f"the sites {grown} are more than the team's {n_agents} agents{numbered}")
    return grown


def owners(sites: Array, names: Sequence[Name], n_agents: int) -> Array:
    """Each row's agent, where `names` hold all the new sites."""
    return _places(sites, range(n_agents) if _are_agents(sites, names, n_agents) else names)


def labels(names: Sequence[Name], n_agents: int) -> list[Name]:
    """What a log must call each agent, for its rows to come back to it."""
    if _takes_numbers(names):
        return list(range(n_agents))
    return [*names, *(f"agent_{index}" for index in range(len(names), n_agents))]


def _takes_numbers(names: Sequence[Name]) -> bool:
    """Once a number is a site's name, no number is taken for an agent's."""
    return all(isinstance(_key(name), str) for name in names)


def _are_agents(sites: Array, names: Sequence[Name], n_agents: int) -> bool:
    return _takes_numbers(names) and bool((_places(sites, range(n_agents)) >= 0).all())


def _places(sites: Array, names: Sequence[Name]) -> Array:
    """The place of each among the names, or −1. A table may have read "01" as 1."""
    by_spelling = {fold(name): place for place, name in enumerate(names)}
    by_value = {_key(name): place for place, name in enumerate(names)}
    codes, distinct = pd.factorize(sites)
    found = [by_spelling.get(fold(each), by_value.get(_key(each), -1)) for each in distinct]
    return np.array(found)[codes]


def _key(name: object) -> Name:
    number = pd.to_numeric(str(name).strip(), errors="coerce")
    return number if np.isfinite(number) else fold(name)
