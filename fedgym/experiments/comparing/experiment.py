"""A grid of envs, agents, team sizes and seeds, checked before anything runs."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import cloudpickle
import numpy as np

from fedgym.core import checks
from fedgym.experiments.comparing.code import users_code
from fedgym.experiments.comparing.entries import (
    AgentMaker,
    Entry,
    EnvMaker,
    described,
    serialisable,
)
from fedgym.experiments.comparing.grid import DEFAULT_TEAM, Budget, Key, Settings
from fedgym.experiments.comparing.playing import Job
from fedgym.experiments.running.metrics import Metrics, measurer, named
from fedgym.wrappers.schedules import Schedule, ScheduleLike

MAX_RUNS = 10**6
LISTS = list | tuple | range | np.ndarray

Maker = TypeVar("Maker", EnvMaker, AgentMaker)


class Experiment:
    def __init__(
        self,
        envs: Sequence[Entry],
        agents: Sequence[Entry],
        episodes: int | None,
        steps: int | None,
        seeds: int | Sequence[int],
        n_agents: int | Sequence[int] | None,
        schedule: ScheduleLike | None,
        eval_every: int | None,
        metrics: Metrics,
    ) -> None:
        if not isinstance(seeds, LISTS):
            seeds = range(checks.integer("seeds", seeds, high=MAX_RUNS))
        sizes = n_agents if isinstance(n_agents, LISTS) else [n_agents]
        counts = [len(each) for each in (envs, agents, sizes, seeds)]
        if not all(counts):
            raise ValueError("a comparison needs at least one env, agent, team size and seed")
        checks.integer("the number of runs", math.prod(counts), high=MAX_RUNS)
        self.seeds = sorted({checks.integer("seeds", seed, 0, 2**32 - 1) for seed in seeds})
        self.envs = _built(EnvMaker, envs, "env")
        self.agents = _built(AgentMaker, agents, "agent")
        self.sizes = [DEFAULT_TEAM] if n_agents is None else self._sizes(sizes)
        self.schedule, self.budget = schedule, self._budget(episodes, steps)
        self.eval_every = None if eval_every is None else checks.integer("eval_every", eval_every)
        self.metrics = {name: serialisable(each) for name, each in named(metrics).items()}
        for env in self.envs:
            self._check_agents_on(env)

    @property
    def settings(self) -> Settings:
        code = users_code(self.schedule)
        return {
            "envs": [env.settings for env in self.envs],
            "agents": [agent.settings for agent in self.agents],
            "seeds": self.seeds,
            "n_agents": self.sizes,
            "schedule": described([self.schedule, code] if code else self.schedule),
            "eval_every": self.eval_every,
            "metrics": {
                name: described([each, users_code(each)]) for name, each in self.metrics.items()
            },
            **self.budget,
        }

    def job(self, key: Key) -> Job:
        envs, agents, rules = self._pickled
        size = len(self.envs[key.env].sites) or self.sizes[key.size]
        return Job(envs[key.env], agents[key.agent], rules, size, key.seed)

    def labels(self, key: Key) -> tuple[str, str, int]:
        """A run's env, agent and seed, as a user would name them."""
        size = f", n_agents={self.sizes[key.size]}" * (len(self.sizes) > 1)
        return self.envs[key.env].label, self.agents[key.agent].label + size, key.seed

    @functools.cached_property
    def _pickled(self) -> tuple[list[bytes], list[bytes], bytes]:
        envs, agents = (list(map(cloudpickle.dumps, each)) for each in (self.envs, self.agents))
        watching = {"eval_every": self.eval_every, "metrics": self.metrics}
        return envs, agents, cloudpickle.dumps((self.schedule, self.budget, watching))

    def _sizes(self, given: Sequence[object] | np.ndarray) -> list[int]:
        sizes = list(dict.fromkeys(checks.integer("n_agents", size) for size in given))
        for env in self.envs:
            if env.sites and sizes != [len(env.sites)]:
                raise ValueError(f"n_agents must be {len(env.sites)}, one per site, or left out")
        return sizes

    def _budget(self, episodes: int | None, steps: int | None) -> Budget:
        table = self.envs[0].table
        if episodes is None and steps is None and len(self.envs) == 1 and table is not None:
            episodes = table.get_wrapper_attr("n_rows")
        if (episodes is None) == (steps is None):
            raise ValueError("a comparison needs one budget: episodes or steps")
        if episodes is None:
            return {"steps": checks.integer("steps", steps)}
        return {"episodes": checks.integer("episodes", episodes)}

    def _check_agents_on(self, env: EnvMaker) -> None:
        made = env(0)
        for size in [len(env.sites)] if env.sites else self.sizes:
            if size > 1 or len(self.sizes) == 1:  # in a sweep, a team of one needs no schedule
                Schedule(self.schedule, size, 1, 0)
            for agent in self.agents:
                with _blaming(f"agent {agent.label!r} on {env.label!r}"):
                    built = agent(made, size, 0, self.budget)
                    measurer(self.metrics, built, [made])


def _built(maker: type[Maker], entries: Sequence[Entry], kind: str) -> list[Maker]:
    makers: dict[str, Maker] = {}
    for entry in entries:
        with _blaming(f"{kind} {entry.label or entry.source!r}"):
            made = maker(entry)
        if makers.setdefault(made.label, made) is not made:
            raise ValueError(
                f"two {kind}s are labelled {made.label!r}: give each its own label, in a dict from "
                "labels to them, or for an agent as Name(label=Text)"
            )
    return list(makers.values())


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AssertionError, NotImplementedError) as error:
        # Gymnasium appends the whole spec and every argument to a constructor's TypeError.
        raise ValueError(f"{what}: {str(error).split(' was raised from the env')[0]}") from error
