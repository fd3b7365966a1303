"""Federation gives linear speed-up, and heterogeneity is a blessing."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
import pandas as pd

from fedgym.agents import FedAsynQ, FedSynQ
from fedgym.core.mdp import FiniteMDP
from fedgym.core.randomness import child_seed
from fedgym.core.types import Keyword, Keywords
from fedgym.experiments.claims.findings import (
    Finding,
    Report,
    estimate,
    grid,
    plot_means,
    ratio,
    slope,
    sup_error,
)
from fedgym.experiments.figures import panels
from fedgym.experiments.running.run import run
from fedgym.registry import env_id

DISCOUNT = 0.9
TEAM_SIZES = (4, 8, 16, 32)
GOAL = 0.1  # for (1 − γ)·‖Q − Q*‖∞
STRIDE, STRIDES = 100, 200  # steps an agent between looks at the error, and how many looks
SMALL_RATE = 0.002  # at a larger one, the theorem's bound on the sync period is below 1


def speedup(quick: bool) -> Report:
    methods = ["FedSynQ", "equal", "importance"]
    seeds = range(2 if quick else 20)
    errors, frame = grid(
        _settled_error, ["squared_error"], method=methods, n_agents=TEAM_SIZES, seed=seeds
    )
    figure, (axes,) = panels(size=(5, 3.6))
    findings = []
    for method, runs in zip(methods, errors, strict=True):
        name = method if method == "FedSynQ" else f"FedAsynQ, {method}"
        findings.append(Finding(f"power of K, {name}", *slope(TEAM_SIZES, runs), "−1", most=-0.8))
        plot_means(axes, TEAM_SIZES, runs, f"{name}: power {findings[-1].value:.2f}")
    axes.set(xlabel="agents K", ylabel="mean ‖Q − Q*‖∞²")
    axes.legend()
    return Report("Federation gives linear speed-up", findings, frame, figure)


def heterogeneity(quick: bool) -> Report:
    seeds, ways = range(2 if quick else 20), ["alone", "equal", "importance"]
    steps = STRIDE * np.arange(1, STRIDES + 1)
    curves, frame = grid(_curve, [f"error_at_{n}" for n in steps], way=ways, seed=seeds)
    reached = curves < GOAL
    needed = np.where(reached.any(axis=2), steps[reached.argmax(axis=2)], np.inf)
    final = [estimate(float, runs) for runs in curves[..., -1]]
    findings = [
        Finding("final error, an agent alone", *final[0], "does not fall", least=0.5),
        Finding("final error, the team", *final[2], "falls towards 0", most=GOAL),
        Finding(
            "samples to reach 0.1, importance ÷ equal",
            *ratio(needed[2], needed[1]),
            "no factor of C_het = 20",
            most=1 / 3,
        ),
    ]
    figure, (left, middle, right) = panels(3, size=(3.7, 3.2))
    for way, curve in zip(ways, curves, strict=True):
        left.semilogy(steps, curve.mean(axis=0), label=way)
    left.set(xlabel="steps an agent", ylabel="(1−γ)·‖Q − Q*‖∞", title="20 agents, an action each")
    left.legend()

    periods = (1, 100, 10_000) if quick else (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000)
    outcomes, by_period = grid(_at_period, ["error", "messages"], sync_period=periods, seed=seeds)
    bound = min((1 - DISCOUNT) / 4, 1 / 4) / (4 * SMALL_RATE)
    for axes, runs, label in zip(
        (middle, right), np.moveaxis(outcomes, -1, 0), ("(1−γ)·‖Q − Q*‖∞", "messages"), strict=True
    ):
        plot_means(axes, periods, runs)
        axes.axvline(bound, color="grey", linestyle="--", label="the theorem's bound")
        axes.set(xlabel="sync period τ", ylabel=label, title=f"4 agents, η = {SMALL_RATE}")
    middle.legend()
    return Report("Heterogeneity is a blessing", findings, pd.concat([frame, by_period]), figure)


def _errors(
    n_actions: int, n_agents: int, strides: list[int], seed: int, **settings: Keyword
) -> Iterator[tuple[float, int]]:
    """The error and the messages of a `FedAsynQ` team after each stride of steps an agent."""
    envs = [_env(n_actions) for _ in range(n_agents)]
    core, behavior = envs[0].unwrapped, envs[0].get_wrapper_attr("behavior")(n_agents)
    team = FedAsynQ(core, n_agents=n_agents, behavior=behavior, seed=seed, **settings)
    truth = FiniteMDP.from_env(core).solve()
    for number, stride in enumerate(strides):
        start = None if number else child_seed(seed, "run")
        run(team, envs, steps=stride * n_agents, seed=start, progress=False)
        yield sup_error(team.q_values, truth), team.traffic.messages


def _env(n_actions: int) -> gym.Env:
    return gym.make(env_id("HeterogeneousCoverage"), n_actions=n_actions, discount=DISCOUNT)


def _settled_error(method: str, n_agents: int, seed: int) -> float:
    """The mean squared error over the second half of 60,000 steps, when the start is forgotten."""
    strides = [30_000] + [1500] * 20
    settings: Keywords = {"learning_rate": 0.02, "sync_period": 5}
    if method == "FedSynQ":
        core = _env(4).unwrapped
        team = FedSynQ(core, n_agents=n_agents, seed=seed, **settings)
        truth = FiniteMDP.from_env(core).solve()
        errors = [sup_error(team.learn(n // 5).q_values, truth) for n in strides]
    else:
        errors = [e for e, _ in _errors(4, n_agents, strides, seed, averaging=method, **settings)]
    return float(np.mean(np.square(errors[1:])))


def _curve(way: str, seed: int) -> list[float]:
    n_agents, averaging = (1, "equal") if way == "alone" else (20, way)
    settings = {"learning_rate": 0.1, "sync_period": 50, "averaging": averaging}
    errors = _errors(20, n_agents, [STRIDE] * STRIDES, seed, **settings)
    return [(1 - DISCOUNT) * error for error, _ in errors]


def _at_period(period: int, seed: int) -> tuple[float, int]:
    errors = _errors(4, 4, [300_000], seed, learning_rate=SMALL_RATE, sync_period=period)
    error, messages = next(errors)
    return (1 - DISCOUNT) * error, messages
