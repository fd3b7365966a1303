"""What a run measures of its agent at each evaluation."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import gymnasium as gym
import numpy as np

from fedgym.core import checks
from fedgym.core.mdp import FiniteMDP
from fedgym.core.types import Unchecked
from fedgym.experiments.running.isolation import IsolatedGenerators

Metric: TypeAlias = str | Callable[[Unchecked], float]
Metrics: TypeAlias = Metric | Sequence[Metric] | Mapping[str, Metric] | None

TRAFFIC = ("bytes_up", "bytes_down")
OUR_COLUMNS = {
    *("env", "agent", "algorithm", "n_agents", "seed", "seeds", "site", "gain"),
    *("step", "steps", "episodes", "regret", "return", "exchanges", "messages", "bytes", *TRAFFIC),
    *("cpu_seconds", "return_per_episode", "recent_return", "greedy_return"),
}


def named(metrics: Metrics) -> dict[str, Metric]:
    """One that comes with no name goes by its own."""
    if not isinstance(metrics, Mapping):
        alone = [] if metrics is None else [metrics]
        listed: Unchecked = metrics if isinstance(metrics, list | tuple) else alone
        metrics = {getattr(each, "__name__", str(each)): each for each in listed}
        if len(metrics) < len(listed) or "<lambda>" in metrics:
            raise ValueError('give each metric a name of its own, as in {"error": lambda team: …}')
    for name, metric in metrics.items():
        if not callable(metric):
            checks.choice("a metric, if not a function of the team,", metric, ["q_error"])
        if not isinstance(name, str) or name.removesuffix("_ci") in OUR_COLUMNS or name[:1] in "_":
            raise ValueError(f"a metric cannot be called {name!r}: give it another name")
    return dict(metrics)


def measurer(
    metrics: Metrics, agent: Unchecked, envs: Sequence[gym.Env]
) -> Callable[[], dict[str, float]]:
    """A function that gives each metric of the agent as it is then."""
    functions = {
        name: metric if callable(metric) else _q_error(agent, envs)
        for name, metric in named(metrics).items()
    }

    def measure() -> dict[str, float]:
        with IsolatedGenerators():
            found = {name: function(agent) for name, function in functions.items()}
        for name, value in found.items():
            if np.ndim(value) or not isinstance(np.asarray(value).item(), numbers.Real):
                raise ValueError(f"the metric {name!r} must give one number, got {value!r}")
        return {name: float(value) for name, value in found.items()}

    return measure


def _q_error(agent: Unchecked, envs: Sequence[gym.Env]) -> Callable[[Unchecked], float]:
    """max |Q − Q*| over the legal pairs. With several envs, the mean over them."""
    discount = getattr(agent, "discount", None)
    if discount is None or not (hasattr(agent, "q_values") or hasattr(agent, "estimate")):
        raise ValueError(
            f"q_error needs an agent with a discount and a table `q_values` [S, A], such as "
            f"QLearning or FedSynQ, got {type(agent).__name__}"
        )
    try:
        solutions = np.array([FiniteMDP.from_env(env, discount).solve() for env in envs])
    except ValueError as error:
        raise ValueError(f"q_error needs the env's own solution: {error}") from error

    def q_error(team: Unchecked) -> float:
        states = np.arange(solutions.shape[1])
        q = team.q_values if hasattr(team, "q_values") else team.estimate(states)[0]
        legal = np.isfinite(solutions) & ~np.isneginf(q)
        errors = np.abs(np.where(legal, q, 0) - np.where(legal, solutions, 0))
        return errors.max(axis=(1, 2)).mean()

    return q_error
