"""The agents of a run, whoever wrote them."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias, cast

from gymnasium import spaces

from fedgym.agents.base import Agent, Member
from fedgym.core.types import Keyword, Observation

if TYPE_CHECKING:
    from fedgym.core.tables.schema import Schema

Totals = tuple[int, int, int]  # exchanges, messages and bytes


class Player(Protocol):
    """Anything with these two methods is an agent. Masks are passed only if the env has them."""

    def act(self, obs: Observation, /, *mask: Keyword) -> int: ...

    def observe(self, *step: Keyword, **next_mask: Keyword) -> None: ...


# An agent or team of ours, a Stable-Baselines3 model, a Player, or any sequence of Players.
AgentLike: TypeAlias = object


class Roster:
    """A team, with one agent as a team of one."""

    def __init__(self, agent: AgentLike) -> None:
        self.team = whole(agent)
        alone = not hasattr(self.team, "__getitem__") or _acts_itself(self.team)
        self.members = cast(Sequence[Player], [self.team] if alone else self.team)
        if not len(self.members):
            raise ValueError("agent must be an agent or a team, got an empty list")
        if not all(hasattr(self.members[0], name) for name in ("act", "observe")):
            raise ValueError(f"an agent must have act and observe, got {self.members[0]!r}")

    def ours(self) -> list[Agent | Member]:
        """The agents that can be checked against the env, and reset."""
        parts = self.team if isinstance(self.team, list | tuple) else [self.team]
        return [part for part in parts if isinstance(part, Agent | Member)]

    def algorithms(self) -> list[Agent]:
        """What learns for them, each once: a member's team, or a connected agent's algorithm."""
        owners = (part.team if isinstance(part, Member) else part for part in self.ours())
        found = (getattr(owner, "algorithm", owner) for owner in owners)
        return list({id(each): each for each in found}.values())

    @property
    def schema(self) -> "Schema | None":
        """By which its agents read a table."""
        schemas = {each.task.schema for each in self.algorithms()} - {None}
        if len(schemas) > 1:
            raise ValueError("agents that run together need one schema: use Schema.merge")
        return next(iter(schemas), None)

    def traffic(self, index: int) -> Totals:
        """So far, by the count that this agent adds to; zeros if it keeps none."""
        owner = self.members[index] if isinstance(self.team, list | tuple) else self.team
        traffic = getattr(getattr(owner, "team", owner), "traffic", None)
        return (0, 0, 0) if traffic is None else traffic.totals()


def whole(agent: AgentLike) -> AgentLike:
    """All the members of a team of ours, in order, are that team."""
    if isinstance(agent, list | tuple) and agent and isinstance(agent[0], Member):
        team = agent[0].team
        if list(agent) == list(team):
            return team
    return agent


def alike(expected: spaces.Space, found: spaces.Space) -> bool:
    """Another table or noise level moves a Box's bounds, which agents do not rely on."""
    counted = isinstance(expected, spaces.Discrete | spaces.MultiDiscrete)
    return expected == found if counted else expected.shape == found.shape


def _acts_itself(team: AgentLike) -> bool:
    """Whether a subclass of ours has its own `act` or `observe`, which members would pass by."""
    cls = type(team)
    if not isinstance(team, Agent) or not issubclass(cls, Agent):
        return False
    own = [name for name in ("act", "observe") if getattr(cls, name) is not getattr(Agent, name)]
    if not own or cls.__getitem__ is not Agent.__getitem__:
        return False
    if len(team) > 1:
        warnings.warn(
            f"{cls.__name__}.{own[0]} is not used, since a team of {len(team)} acts through its "
            "members. To change how they act, give a Federation your own exploration=",
            stacklevel=4,
        )
    return len(team) == 1


def sites_of_models(team: AgentLike) -> list[str | float]:
    """The team's own list of the sites that its first agents' models belong to, if they do."""
    return team.site_names if isinstance(team, Agent) and team.has_own_models else []
