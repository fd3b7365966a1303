"""Eight agents that talk little, beside the same agents alone and with all data pooled."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fedgym.agents import AsyncNLinUCB, AsyncNLSVIUCB, Independent, Pooled
from fedgym.experiments.figures import panels
from fedgym.experiments.parallel import in_parallel
from fedgym.experiments.running.result import Result
from fedgym.experiments.running.run import run
from fedgym.registry import env_id

N_AGENTS = 8


class Problem(NamedTuple):
    title: str
    env: str
    team: type[AsyncNLinUCB | AsyncNLSVIUCB]
    functions: str
    episodes: int


PROBLEMS = (
    Problem("Handwritten digits", "DigitsBandit", AsyncNLinUCB, "kernel", 1797),
    Problem("Quadratic MDP", "QuadraticMDP", AsyncNLSVIUCB, "quadratic", 4000),
)
WAYS = ("together", "alone", "pooled")


def demo(seed: int, quick: bool) -> tuple[pd.DataFrame, Figure]:
    """A table of the totals, and a figure."""
    calls = [(problem, way, seed, quick) for problem in PROBLEMS for way in WAYS]
    figure, axes = panels(2, 2, size=(4.4, 2.7))
    rows = []
    for (problem, way, *_), result in zip(calls, in_parallel(_play, calls), strict=True):
        regret = result.to_frame()["regret"].to_numpy()
        sizes = result.bytes[-1] / 1e6, _bytes_of_data(problem, result) / 1e6
        rows.append((problem.title, way, regret[-1], result.messages[-1], *sizes))
        top, bottom = axes[PROBLEMS.index(problem) :: 2]
        episodes = np.arange(1, len(result) + 1)
        top.plot(episodes, regret, label=f"{N_AGENTS} agents, {way}")
        bottom.plot(episodes, result.messages)
        top.set(title=problem.title, ylabel="regret")
        bottom.set(xlabel="episodes, all agents", ylabel="messages")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    columns = ["problem", "agents", "regret", "messages", "MB sent", "MB of data"]
    return pd.DataFrame(rows, columns=columns), figure


def _bytes_of_data(problem: Problem, result: Result) -> int:
    """Every step's observation, action and reward."""
    observation = np.asarray(gym.make(env_id(problem.env)).reset()[0])
    return int(result.lengths.sum()) * (observation.nbytes + 16)


def _play(problem: Problem, way: str, seed: int, quick: bool) -> Result:
    env = gym.make(env_id(problem.env))
    cls = {"together": problem.team, "alone": Independent, "pooled": Pooled}[way]
    team = cls(env, n_agents=N_AGENTS, functions=problem.functions, seed=seed)
    episodes = problem.episodes // (20 if quick else 1)
    return run(team, env, episodes=episodes, seed=seed, progress=False)
