"""A grid of envs, agents and seeds, checked before anything runs."""

import contextlib
import itertools
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict, TypeVar

import cloudpickle
import numpy as np

from fedgym.agents.qlearning.generative import GenerativeLearner
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.experiments.comparing.entries import (
    AgentMaker,
    Description,
    Entry,
    EnvMaker,
    Plain,
    described,
)
from fedgym.experiments.running.result import Result
from fedgym.experiments.running.run import run
from fedgym.wrappers.schedules import Schedule, ScheduleLike

MAX_RUNS = 10**6
POINTS = 200  # kept of each curve
DEFAULT_TEAM = 8

Maker = TypeVar("Maker", EnvMaker, AgentMaker)

_one_run_at_a_time = threading.Lock()  # SB3 seeds global generators, and Dask workers have threads


class Key(NamedTuple):
    env: int
    agent: int
    seed: int


class Budget(TypedDict, total=False):
    """One of the two."""

    episodes: int
    steps: int


class Settings(Budget):
    """All that tells one experiment from another."""

    envs: list[Description]
    agents: list[Description]
    seeds: list[int]
    n_agents: int | None
    schedule: Plain


class Outcome(TypedDict):
    curves: dict[str, Array]
    by_agent: dict[str, Array]
    cpu_seconds: float


class Experiment:
    def __init__(
        self,
        envs: Sequence[Entry],
        agents: Sequence[Entry],
        episodes: int | None,
        steps: int | None,
        seeds: int | Sequence[int],
        n_agents: int | None,
        schedule: ScheduleLike | None,
    ) -> None:
        if not envs or not agents:
            raise ValueError("a comparison needs at least one env and one agent")
        if not isinstance(seeds, list | tuple | range | np.ndarray):
            seeds = range(checks.integer("seeds", seeds, high=MAX_RUNS))
        checks.integer("the number of runs", len(envs) * len(agents) * len(seeds), high=MAX_RUNS)
        self.seeds = sorted({checks.integer("seeds", seed, 0, 2**32 - 1) for seed in seeds})
        self.envs = _built(EnvMaker, envs, "env")
        self.agents = _built(AgentMaker, agents, "agent")
        self.n_agents = None if n_agents is None else checks.integer("n_agents", n_agents)
        self.schedule, self.budget = schedule, self._budget(episodes, steps)
        for env in self.envs:
            Schedule(schedule, self.team_size(env), 1, 0)
            made = env(0)
            for agent in self.agents:
                with _blaming(f"agent {agent.label!r} on {env.label!r}"):
                    built = agent(made, self.team_size(env), 0)
                    if isinstance(built, GenerativeLearner) and not built.samples:
                        raise ValueError("it learns from a generative model, and not by playing")

    @property
    def settings(self) -> Settings:
        return {
            "envs": [env.settings | {"sites": list(map(str, env.sites))} for env in self.envs],
            "agents": [agent.settings for agent in self.agents],
            "seeds": self.seeds,
            "n_agents": self.n_agents,
            "schedule": described(self.schedule),
            **self.budget,
        }

    def team_size(self, env: EnvMaker) -> int:
        if env.sites and self.n_agents not in (None, len(env.sites)):
            raise ValueError(f"n_agents must be {len(env.sites)}, one per site, or left out")
        return self.n_agents or len(env.sites) or DEFAULT_TEAM

    def job(self, key: Key) -> bytes:
        """All that a worker needs for one run."""
        env = self.envs[key.env]
        parts = env, self.agents[key.agent], self.team_size(env), self.schedule, self.budget
        return cloudpickle.dumps((*parts, key.seed))

    def _budget(self, episodes: int | None, steps: int | None) -> Budget:
        table = self.envs[0].table
        if episodes is None and steps is None and len(self.envs) == 1 and table is not None:
            episodes = table.get_wrapper_attr("n_rows")
        if (episodes is None) == (steps is None):
            raise ValueError("a comparison needs one budget: episodes or steps")
        if episodes is None:
            return {"steps": checks.integer("steps", steps)}
        return {"episodes": checks.integer("episodes", episodes)}


def keys_of(settings: Settings) -> list[Key]:
    """Seed by seed, so that a comparison that is cut short is still an even one."""
    grid = settings["seeds"], range(len(settings["envs"])), range(len(settings["agents"]))
    return [Key(env, agent, seed) for seed, env, agent in itertools.product(*grid)]


def play(job: bytes) -> Outcome | str:
    """One run's curves and totals, or the traceback of its failure."""
    try:
        with _one_run_at_a_time:
            make_env, make_agent, n_agents, schedule, budget, seed = cloudpickle.loads(job)
            with contextlib.closing(make_env(seed)) as env:
                agent = make_agent(env, n_agents, seed)
                turns = schedule if hasattr(agent, "__len__") and len(agent) > 1 else None
                start = time.thread_time()
                result = run(agent, env, schedule=turns, seed=seed, progress=False, **budget)
                seconds = time.thread_time() - start
                return _summary(result, budget, seconds)
    except (Exception, SystemExit):
        return traceback.format_exc()


def _summary(result: Result, budget: dict[str, int], seconds: float) -> Outcome:
    ((unit, size),) = budget.items()
    marks = np.unique(np.linspace(size / POINTS, size, POINTS).round().clip(1).astype(int))
    rows = marks - 1 if unit == "episodes" else result.lengths.cumsum().searchsorted(marks)
    totals = result.to_frame().assign(**{"return": result.returns.cumsum()})
    totals = totals[["regret", "return", "exchanges", "messages", "bytes"]]
    own = {name: np.diff(totals[name], prepend=0) for name in ("regret", "messages")}
    return {
        "curves": {unit: marks} | {name: totals[name].to_numpy()[rows] for name in totals},
        "by_agent": {"episodes": np.bincount(result.agent)}
        | {name: np.bincount(result.agent, values) for name, values in own.items()},
        "cpu_seconds": seconds,
    }


def _built(maker: type[Maker], entries: Sequence[Entry], kind: str) -> list[Maker]:
    makers: dict[str, Maker] = {}
    for entry in entries:
        with _blaming(f"{kind} {entry.label or entry.source!r}"):
            made = maker(entry)
        if makers.setdefault(made.label, made) is not made:
            raise ValueError(f"two {kind}s are labelled {made.label!r}: give each its own label")
    return list(makers.values())


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AssertionError, NotImplementedError) as error:
        # Gymnasium appends the whole spec and every argument to a constructor's TypeError.
        raise ValueError(f"{what}: {str(error).split(' was raised from the env')[0]}") from error
