"""Which env each agent plays in."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from gymnasium.core import RenderFrame

from fedgym.core import checks
from fedgym.core.randomness import child_seed, resolve_seed
from fedgym.core.task import Task, wrappers_of
from fedgym.core.types import Array, Info, Observation, Unchecked

if TYPE_CHECKING:
    from fedgym.data.tables.schema import Schema

EnvLike = gym.Env | Callable[[], gym.Env] | Sequence[gym.Env]
Frame = RenderFrame | list[RenderFrame] | None


@runtime_checkable
class Table(Protocol):
    """An env whose rounds are rows, which may belong to sites."""

    site_of_row: Array | None
    sites: list[str | float]
    schema: "Schema"

    def read_by(self, schema: "Schema", private: bool) -> gym.Env: ...

    def split_by_site(self, n_agents: int) -> Sequence[gym.Env]: ...


class AgentEnvs:
    """An env per agent, from one env, a factory, or a sequence of envs.

    A table with sites is split, so that each agent sees its own rows. `owners` then holds the
    agent of every row, and `sites` the site of every agent.

    Args:
        schema: By which tables are read; by default the first table's own.
        names: The sites that the first agents already have.
        private: Read each row of a table by itself, so that none affects another's encoding.
    """

    def __init__(
        self,
        env: EnvLike,
        n_agents: int,
        schema: "Schema | None" = None,
        names: Sequence[str | float] = (),
        private: bool = False,
    ) -> None:
        n_agents = checks.integer("n_agents", n_agents)
        self.owners: Array | None = None
        self.sites: list[str | float] = []
        if isinstance(env, gym.Env):
            env = self._shared(env, n_agents, names)
        envs = listed("env", env, n_agents)
        self.schema = schema or getattr(envs[0].unwrapped, "schema", None)
        read = {id(each): read_by(self.schema, each, private) for each in _distinct(envs)}
        envs = [read[id(each)] for each in envs]
        for each in envs:
            if _spaces(each) != _spaces(envs[0]):
                raise ValueError(
                    f"all envs must have the spaces {_spaces(envs[0])}, got {_spaces(each)}"
                )
        self._seeds: dict[int, int] = {}
        self._seat(envs)

    def _seat(self, envs: list[gym.Env]) -> None:
        self.envs, self.distinct = envs, _distinct(envs)
        place = {id(each): position for position, each in enumerate(self.distinct)}
        self.place = [place[id(each)] for each in envs]  # of each agent's env in `distinct`

    def separate(self) -> None:
        """Give agents that share an env a copy each, so that they can step side by side."""
        if len(self.distinct) < len(self):
            self._seat([self.envs[0], *map(copy.deepcopy, self.envs[1:])])
            self.seed(resolve_seed(None))  # or the copies would all draw the same numbers

    def __len__(self) -> int:
        return len(self.envs)

    def __getitem__(self, agent: int) -> gym.Env:
        return self.envs[agent]

    def _shared(self, env: gym.Env, n_agents: int, names: Sequence[str | float]) -> list[gym.Env]:
        table = env.unwrapped
        if n_agents == 1 or not isinstance(table, Table) or table.site_of_row is None:
            return [env] * n_agents
        from fedgym.data.logs.sites import seating  # which loads pandas

        parts, order = table.split_by_site(n_agents), seating(table.sites, names)
        self.owners = np.argsort(order)[table.site_of_row]
        self.sites = [table.sites[place] for place in order]
        return [_rewrapped(env, parts[place]) for place in order]

    def seed(self, seed: int | None) -> None:
        """Seed each env's next reset. A lone env gets `seed` itself, as in a loop of your own."""
        if seed is None:
            return
        seed = checks.integer("seed", seed, low=0)
        many = len(self.distinct) > 1
        self._seeds = {
            place: child_seed(seed, "seat", place) if many else seed
            for place in range(len(self.distinct))
        }

    def claim_seed(self, agent: int) -> int | None:
        """The seed of this agent's env if it is still unused, and else None."""
        return self._seeds.pop(self.place[agent], None)

    def reset(self, agent: int) -> tuple[Observation, Info]:
        return self.envs[agent].reset(seed=self.claim_seed(agent))


class TeamEnv:
    """What our two PettingZoo envs have in common."""

    def _play_in(self, envs: AgentEnvs, name: str) -> None:
        self.envs, inner = envs, envs[0]
        self.possible_agents = [f"agent_{m}" for m in range(len(envs))]
        self.agents: list[str] = []
        self.render_mode = inner.render_mode
        self.metadata: Info = {
            "name": name,
            "render_modes": inner.metadata.get("render_modes", []),
            "is_parallelizable": False,
        }

    @property
    def task(self) -> Task:
        return Task.from_env(self.envs[0])

    def observation_space(self, agent: str) -> gym.Space:
        return self.envs[0].observation_space

    def action_space(self, agent: str) -> gym.Space:
        return self.envs[0].action_space

    def close(self) -> None:
        for env in self.envs.distinct:
            env.close()


def listed(name: str, given: Unchecked, n: int) -> list[gym.Env]:
    """n envs, from a factory or a sequence."""
    envs = [given() for _ in range(n)] if callable(given) else given
    if not isinstance(envs, list | tuple) or not all(isinstance(each, gym.Env) for each in envs):
        raise ValueError(
            f"{name} must be a Gymnasium env, a factory or one env per agent, got {envs!r}"
        )
    if len(envs) != n:
        raise ValueError(f"{name} must hold one env for each of {n} agents, got {len(envs)}")
    return list(envs)


def read_by(schema: "Schema | None", env: gym.Env, private: bool = False) -> gym.Env:
    """`env`, with its columns and labels matched by name to the schema's if it is a table."""
    table = env.unwrapped
    if schema is None or not isinstance(table, Table):
        return env
    same = table.schema == schema and not private
    return env if same else _rewrapped(env, table.read_by(schema, private))


def _distinct(envs: list[gym.Env]) -> list[gym.Env]:
    return list({id(each): each for each in envs}.values())


def _spaces(env: gym.Env) -> tuple[gym.Space, gym.Space]:
    return env.observation_space, env.action_space


def _rewrapped(env: gym.Env, core: gym.Env) -> gym.Env:
    """`core` inside copies of the wrappers around `env`."""
    return copy.deepcopy(env, {id(env.unwrapped): core}) if any(wrappers_of(env)) else core


def typed(obs: Observation, space: gym.Space) -> Observation:
    """Toy-text envs show Python ints, where PettingZoo wants the space's own dtype."""
    return space.dtype.type(obs) if isinstance(space, gym.spaces.Discrete) else obs
