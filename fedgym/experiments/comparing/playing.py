"""One run of a comparison, as a worker plays it and sums it up."""

import contextlib
import threading
import time
import traceback
from collections.abc import Sized
from typing import NamedTuple, NotRequired, TypedDict

import cloudpickle
import gymnasium as gym
import numpy as np

from fedgym.agents.base import Agent
from fedgym.agents.qlearning.generative_teams import GenerativeTeam
from fedgym.core.files import PathLike
from fedgym.core.randomness import child_seed
from fedgym.core.task import longest_episode
from fedgym.core.types import Array
from fedgym.experiments.running.agents import Agents, steps_together
from fedgym.experiments.running.evaluation import greedy_return
from fedgym.experiments.running.metrics import TRAFFIC
from fedgym.experiments.running.result import Result
from fedgym.experiments.running.run import run
from fedgym.experiments.running.sb3 import is_sb3

POINTS = 200  # kept of each curve
RECENT = 10  # the fewest episodes that a point of `recent_return` is the mean of

_one_run_at_a_time = threading.Lock()  # SB3 seeds global generators, and Dask workers have threads


class Job(NamedTuple):
    """The first three are pickled, and shared by many jobs."""

    env: bytes
    agent: bytes
    rules: bytes  # the schedule, the budget, and `eval_every` and `metrics`
    n_agents: int
    seed: int


class Outcome(TypedDict):
    curves: dict[str, Array]
    by_agent: dict[str, Array]
    cpu_seconds: float
    greedy_return: NotRequired[float]
    final: NotRequired[dict[str, float]]  # the metrics, and the bytes each way
    evaluations: NotRequired[dict[str, Array]]


def try_to_play(env: bytes, agent: bytes, rules: bytes, n_agents: int, seed: int) -> Outcome | str:
    """A job's outcome, or the traceback of its failure."""
    try:
        return play(Job(env, agent, rules, n_agents, seed))
    except (Exception, SystemExit):
        return traceback.format_exc()


def play(job: Job, save: PathLike | None = None) -> Outcome:
    make_env, make_agent = cloudpickle.loads(job.env), cloudpickle.loads(job.agent)
    schedule, budget, watching = cloudpickle.loads(job.rules)
    with _one_run_at_a_time, contextlib.ExitStack() as opened:

        def env_at(site: int) -> gym.Env:
            return opened.enter_context(contextlib.closing(make_env(job.seed, site)))

        def new_envs() -> list[gym.Env] | gym.Env:
            return [env_at(m) for m in range(_size(players))] if make_env.per_site else env_at(0)

        agent = players = make_agent(first := env_at(0), job.n_agents, job.seed, budget)
        if make_env.per_site and isinstance(agent, GenerativeTeam):  # it is given each site's MDP
            agent = players = make_agent(new_envs(), job.n_agents, job.seed, budget)
        if save is not None and not isinstance(agent, Agent):
            raise ValueError(f"only fedgym's own agents can be saved, and the first is {agent!r}")
        if make_env.per_site and make_agent.settings["solo"]:  # it plays at every site
            if is_sb3(agent):
                raise ValueError(
                    "a Stable-Baselines3 model plays in one env, and these sites differ"
                )
            players = [agent] * job.n_agents
        env = new_envs() if make_env.per_site else first
        turns = schedule if _size(players) > 1 else None
        options = budget | watching | {"eval_env": new_envs() if any(watching.values()) else None}
        start = time.thread_time()
        result = run(players, env, schedule=turns, seed=job.seed, progress=bool(save), **options)
        seconds = time.thread_time() - start
        if save is not None:
            agent.save(save)
        together = turns is None and steps_together(agent, first)
        curves = _curves(result, budget, _size(agent) if together else 1, longest_episode(first))
        outcome = Outcome(curves=curves, by_agent=_by_agent(result), cpu_seconds=seconds)
        if result.regret is None:
            outcome["greedy_return"] = greedy_return(agent, env, child_seed(job.seed, "greedy"))
        last = result.measured[-1] if watching["metrics"] else {}
        sent = [0, 0] if is_sb3(agent) else Agents(players).bytes_each_way().tolist()
        outcome["final"] = {name: last[name] for name in watching["metrics"]}
        outcome["final"] |= dict(zip(TRAFFIC, sent, strict=True))
        if watching["eval_every"]:
            outcome["evaluations"] = {k: v.to_numpy() for k, v in result.evaluations.items()}
        return outcome


def _size(agent: object) -> int:
    return len(agent) if isinstance(agent, Sized) else 1


def _curves(
    result: Result, budget: dict[str, int], cut_short: int, longest: float
) -> dict[str, Array]:
    """At each point, only the episodes that have ended by then count.

    Args:
        cut_short: How many episodes the end of a budget of steps may have interrupted.
        longest: Of an episode. If all were interrupted, returns are scaled to this length or the
            budget, so that a team's many short pieces compare with one agent's long one.
    """
    ((unit, size),) = budget.items()
    marks = np.unique(np.linspace(size / POINTS, size, POINTS).round().clip(1).astype(int))
    ended, whole, scale = marks, len(result), 1.0
    if unit == "steps":
        ended = result.lengths.cumsum().searchsorted(marks, side="right")
        if whole > cut_short:
            whole -= cut_short
        else:
            scale = whole * min(longest / size, 1)
    regret = np.full(len(result), np.nan) if result.regret is None else result.regret
    totals = {
        "regret": np.append(0 * regret[0], regret),
        "return": np.append(0, result.returns.cumsum()),
        **{k: np.append(0, getattr(result, k)) for k in ("exchanges", "messages", "bytes")},
    }
    last = np.minimum(ended, whole)
    first = np.minimum(np.append(0, last[:-1]), last - RECENT).clip(0)
    with np.errstate(invalid="ignore"):  # there is no mean before the first episode ends
        means = {
            "return_per_episode": totals["return"][last] / last,
            "recent_return": (totals["return"][last] - totals["return"][first]) / (last - first),
        }
    means = {name: scale * mean for name, mean in means.items()}
    return {unit: marks} | {name: total[ended] for name, total in totals.items()} | means


def _by_agent(result: Result) -> dict[str, Array]:
    totals = result.to_frame()
    own = {name: np.diff(totals[name], prepend=0) for name in ("regret", "messages")}
    sums = {name: np.bincount(result.agent, values) for name, values in own.items()}
    return {"episodes": np.bincount(result.agent)} | sums
