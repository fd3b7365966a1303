"""Which agent of a team stands for each site of a log or a table.

`names` are the sites that the team's first agents already stand for.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedgym.core.types import Array
from fedgym.data.tables.columns import Categories, category_of
from fedgym.data.tables.reading import fold

Name = str | float


def new_sites(sites: Array | None, names: Sequence[Name], n_agents: int) -> list[Name]:
    """The sites that no agent stands for yet, in sorted order."""
    if sites is None or n_agents == 1:
        return []
    unknown = sites[_agents(sites, names, n_agents) < 0]
    return list(Categories.of("site", unknown).by_number().values) if len(unknown) else []


def names_after(sites: Array | None, names: Sequence[Name], n_agents: int) -> list[Name]:
    """`names`, once the new sites have gone to the next free agents."""
    numbers: list[Name] = list(range(n_agents))
    if sites is not None and n_agents > 1 and not names and _are_agents(sites, names, n_agents):
        return numbers
    new = new_sites(sites, names, n_agents)
    if new and names == numbers:
        raise ValueError(
            f"the site {new[0]!r} has no agent, since earlier sites were taken for the agents' "
            f"numbers, 0 to {n_agents - 1}: count from 0, or call the sites 'site 1' and so on"
        )
    if len(grown := [*names, *new]) > n_agents > 1:
        raise ValueError(f"the sites {grown} are more than the team's {n_agents} agents")
    return grown


def owners(sites: Array, names: Sequence[Name], n_agents: int) -> Array:
    """Each row's agent, where `names` hold all the new sites."""
    agents = _agents(sites, names, n_agents)
    if agents.min() < 0:
        raise ValueError(f"no agent is left for the site {sites[agents.argmin()]!r}")
    return agents


def labels(names: Sequence[Name], n_agents: int) -> list[Name]:
    """What a log must call each agent, for its rows to come back to it."""
    if not names:
        return list(range(n_agents))
    return [*names, *(f"agent_{index}" for index in range(len(names), n_agents))]


def seating(sites: Sequence[Name], names: Sequence[Name]) -> list[int]:
    """Which of a table's sites each agent plays: its own, or else the next that is nobody's."""
    agents = range(len(sites))
    if not names or list(names) == list(sites):
        return list(agents)
    places = _places(np.array(names, object), sites).tolist()
    claims = {place: agent for agent, place in enumerate(places) if place >= 0}
    own = {agent: place for place, agent in claims.items()}
    free = (place for place in agents if place not in claims)
    order = [own[agent] if agent in own else next(free) for agent in agents]
    if moved := [agent for agent in range(len(names)) if agent not in own]:
        raise ValueError(
            f"the team has no model for the site {sites[order[moved[0]]]!r}, which would be played "
            f"with that of {names[moved[0]]!r}: use a table of the sites {list(names)}, or pass an "
            "env for each agent"
        )
    return order


def _agents(sites: Array, names: Sequence[Name], n_agents: int) -> Array:
    """The agent of each, or −1 for a new site."""
    if _are_agents(sites, names, n_agents):
        return _places(sites, range(n_agents))
    return _places(sites, labels(names, n_agents) if names else [])


def _are_agents(sites: Array, names: Sequence[Name], n_agents: int) -> bool:
    """Whether `sites` are agents' numbers. They never are once a number is a site's name."""
    all_words = all(isinstance(category_of(name), str) for name in names)
    return all_words and bool((_places(sites, range(n_agents)) >= 0).all())


def _places(sites: Array, names: Sequence[Name]) -> Array:
    """The place of each among the names, or −1. A table may have read "01" as 1."""
    by_spelling = {fold(name): place for place, name in enumerate(names)}
    by_value = {category_of(name): place for place, name in enumerate(names)}
    codes, distinct = pd.factorize(sites)
    found: list[int] = []
    spellings: dict[tuple[int, Name], object] = {}
    for each in distinct:
        spelling, value = fold(each), category_of(each)
        place = by_spelling.get(spelling, by_value.get(value, -1))
        found.append(place)
        if fold(first := spellings.setdefault((place, value), each)) != spelling:
            raise ValueError(
                f"the sites {first!r} and {each!r} are the same number, and may be one site or "
                "two: spell them alike, or put a letter before each"
            )
    return np.array(found)[codes]
