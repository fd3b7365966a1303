"""Asynchrony is cheap: Theorems 4.3 and 5.1."""

import functools

import gymnasium as gym
import pandas as pd

from fedgym import agents
from fedgym.core.types import Keyword, Keywords
from fedgym.experiments.claims.findings import Finding, Report, grid, plot_means, ratio, slope
from fedgym.experiments.figures import panels
from fedgym.experiments.running.run import run
from fedgym.registry import env_id
from fedgym.wrappers.schedules import SCHEDULES

PROBLEMS = {"AsyncNLinUCB": ("LinearBandit", 10_000), "AsyncNLSVIUCB": ("LinearMDP", 4000)}
# The theorems are for a constant β.
FIXED = {
    "AsyncNLinUCB": {"beta": 0.25, "ridge": 0.1},
    "AsyncNLSVIUCB": {"beta": 0.5, "ridge": 0.01},
}
OUTPUTS = ["regret", "exchanges"]


def asynchrony(quick: bool) -> Report:
    seeds = range(2 if quick else 10)
    figure, axes = panels(3, 2, size=(3.6, 2.8))
    findings, frames = [], []
    for name, (_, episodes) in PROBLEMS.items():
        base = episodes // 4 if quick else episodes
        sweeps: dict[str, tuple[float, ...]] = {
            "n_agents": (2, 8) if quick else (1, 2, 4, 8, 16, 32),
            "episodes": (base // 10, base) if quick else (base // 10, base, 10 * base),
            "alpha": (1, 4) if quick else (1 / 64, 1 / 16, 1 / 4, 1, 4, 16),
        }
        for column, (setting, values) in enumerate(sweeps.items()):
            vary = functools.partial(_vary, name, base, setting)
            outcomes, frame = grid(vary, OUTPUTS, **{setting: values}, seed=seeds)
            frames.append(frame.assign(algorithm=name))
            for row, output in enumerate(OUTPUTS):
                plot_means(axes[3 * row + column], values, outcomes[..., row], name)
                label = {"n_agents": "agents M, with α = 1/M", "episodes": "episodes T"}
                axes[3 * row + column].set(xlabel=label.get(setting, "α"), ylabel=output)
            if setting == "episodes":
                power = slope(values, outcomes[..., 0])
                findings.append(Finding(f"{name}: power of T in regret", *power, "≤ ½", most=0.5))

        outcomes, frame = grid(
            functools.partial(_scheduled, name),
            OUTPUTS,
            schedule=SCHEDULES[:1] if quick else SCHEDULES,
            episodes=(base, 10 * base),
            seed=seeds,
        )
        frames.append(frame.assign(algorithm=name))
        for schedule, (short, long) in zip(SCHEDULES, outcomes[..., 1], strict=False):
            what = f"{name}, {schedule}: exchanges in 10 times the episodes"
            findings.append(Finding(what, *ratio(long, short), "logarithmic", most=2))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return Report("Asynchrony is cheap", findings, pd.concat(frames), figure)


def _vary(name: str, episodes: int, setting: str, value: float, seed: int) -> tuple[float, int]:
    settings: Keywords = {"episodes": episodes, setting: value}
    return _scheduled(name, "uniform", seed=seed, **settings)


def _scheduled(
    name: str, schedule: str, episodes: int, seed: int, n_agents: int = 8, **settings: Keyword
) -> tuple[float, int]:
    env = gym.make(env_id(PROBLEMS[name][0]), instance_seed=seed)
    settings = {"alpha": 1 / n_agents} | FIXED[name] | settings
    team = getattr(agents, name)(env, n_agents=n_agents, seed=seed, **settings)
    result = run(team, env, episodes=episodes, schedule=schedule, seed=seed, progress=False)
    return result.to_frame()["regret"].iloc[-1], result.exchanges[-1]
