"""The agents of a run, whoever wrote them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fedgym.agents.base import Agent, Member
from fedgym.agents.federation import Federation
from fedgym.core.checks import is_ours
from fedgym.core.task import Task, longest_episode
from fedgym.core.types import Array
from fedgym.federation.traffic import Traffic
from fedgym.wrappers.participation import Player

if TYPE_CHECKING:
    from fedgym.data.tables.schema import Schema

Totals = tuple[int, int, int]  # exchanges, messages and bytes


# An agent or team of ours, a Stable-Baselines3 model, a Player, or any sequence of Players.
AgentLike: TypeAlias = object


class Agents:
    """A team, with one agent as a team of one."""

    def __init__(self, agent: AgentLike) -> None:
        self.team = whole(agent)
        alone = not hasattr(self.team, "__getitem__")
        if isinstance(self.team, Agent):
            alone = len(self.team) == 1
        self.members = cast(Sequence[Player], [self.team] if alone else self.team)
        if not len(self.members):
            raise ValueError("agent must be an agent or a team, got an empty list")
        if not all(hasattr(self.members[0], name) for name in ("act", "observe")):
            raise ValueError(f"an agent must have act and observe, got {self.members[0]!r}")
        if isinstance(self.team, Agent) and not alone:
            _refuse_unused_methods(type(self.team))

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

    @property
    def private(self) -> bool:
        return any(each.encoder.private for each in self.algorithms())

    def bytes_each_way(self) -> Array:
        """Up and down so far, of all of them together."""
        owners = self.team if isinstance(self.team, list | tuple) else [self.team]
        counts = (getattr(getattr(each, "team", each), "traffic", None) for each in owners)
        distinct = {id(each): each for each in counts if isinstance(each, Traffic)}.values()
        return np.sum([(0, 0), *((each.bytes_up, each.bytes_down) for each in distinct)], axis=0)

    def traffic(self, index: int) -> Totals:
        """The totals so far of this agent's team; zeros if it counts no traffic."""
        owner = self.members[index] if isinstance(self.team, list | tuple) else self.team
        traffic = getattr(getattr(owner, "team", owner), "traffic", None)
        return (0, 0, 0) if traffic is None else traffic.totals()


def whole(agent: AgentLike) -> AgentLike:
    """The team itself, if `agent` lists all its members in order. Otherwise `agent`."""
    if isinstance(agent, list | tuple) and agent and isinstance(agent[0], Member):
        team = agent[0].team
        if list(agent) == list(team):
            return team
    return agent


def check_spaces(expected: Task | gym.Env, env: gym.Env, complaint: str) -> None:
    """A Box's bounds may differ, as with another table or noise level: no agent relies on them."""
    for name in ("observation_space", "action_space"):
        wanted, found = getattr(expected, name), getattr(env, name)
        counted = isinstance(wanted, spaces.Discrete | spaces.MultiDiscrete)
        if wanted != found if counted else wanted.shape != found.shape:
            raise ValueError(f"{complaint} the {name} {wanted}, but the env has {found}")


def plays_plainly(team: Agent) -> bool:
    """Whether a fast path may bypass its members: no subclass has changed how they step."""
    return is_ours(team, "act", "observe", "__getitem__", "new_learner")


def steps_together(team: AgentLike, env: gym.Env) -> bool:
    """Whether its agents take one step each in turn, and not one episode each."""
    is_discounted = isinstance(team, Federation) and team.discount is not None
    may_never_end = is_discounted and longest_episode(env) == math.inf  # one would play it all
    return may_never_end or getattr(team, "steps_together", False)


def _refuse_unused_methods(team: type[Agent]) -> None:
    for name in ("act", "observe"):
        if getattr(team, name) is not getattr(Agent, name):
            raise ValueError(
                f"{team.__name__}.{name} would never be called, since a team acts through its "
                "members. Run a list of teams of one, or give a Federation your own exploration="
            )


def sites_of_models(team: AgentLike) -> list[str | float]:
    """If each agent has its own model, the team's list of their sites, which `run` extends."""
    return team.site_names if isinstance(team, Agent) and team.has_own_models else []
