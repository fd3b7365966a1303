"""Q-learning is not minimax-optimal, and over-estimation is why."""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd

from fedgym import agents
from fedgym.core.mdp import FiniteMDP
from fedgym.core.randomness import generator
from fedgym.core.types import Array
from fedgym.experiments.claims.findings import (
    Finding,
    Report,
    estimate,
    grid,
    plot_means,
    slope,
    sup_error,
)
from fedgym.experiments.figures import panels
from fedgym.experiments.running.run import run
from fedgym.registry import env_id

METHODS = {
    "Q-learning": agents.SyncQLearning,
    "variance-reduced": agents.VarianceReducedQLearning,
    "plug-in": agents.RobustValueIteration,
}
HORIZONS = (5, 10, 20, 40, 80)


def minimax(quick: bool) -> Report:
    samples, seeds = (100_000, 20) if quick else (1_000_000, 200)
    error = functools.partial(_squared_error, samples=samples)
    errors, frame = grid(
        error, ["squared_error"], method=list(METHODS), horizon=HORIZONS, seed=range(seeds)
    )
    figure, (axes,) = panels(size=(5, 3.6))
    expected = (
        ("4", 3.7, 4.3),
        ("3, once an epoch fits in the budget", -np.inf, np.inf),
        ("3", 2.7, 3.3),
    )
    findings = []
    for method, runs, theory in zip(METHODS, errors, expected, strict=True):
        findings.append(Finding(f"power of 1/(1−γ), {method}", *slope(HORIZONS, runs), *theory))
        plot_means(axes, HORIZONS, runs, f"{method}: power {findings[-1].value:.2f}")
    axes.set(xlabel="1/(1−γ)", ylabel="mean ‖Q − Q*‖∞²", title=f"{samples:,} samples a pair")
    axes.legend()
    return Report("Q-learning is not minimax-optimal", findings, frame, figure)


def overestimation(quick: bool) -> Report:
    steps, seeds = (20_000, 40) if quick else (100_000, 1000)
    names = ["QLearning", "DoubleQLearning"]
    play, outputs = functools.partial(_biases, steps=steps), ["bias_two_actions", "bias_one_action"]
    biases, frame = grid(play, outputs, method=names, seed=range(seeds))
    means = [[estimate(float, runs) for runs in method.T] for method in biases]
    # Each must be told apart from 0, or not, by the width of its own interval.
    margin = [[(high - low) / 2 for _, low, high in method] for method in means]
    findings = [
        Finding("bias, two identical actions", *means[0][0], "upward", least=margin[0][0]),
        Finding("bias, one action", *means[0][1], "not upward", most=margin[0][1]),
        Finding("bias, two actions, double Q", *means[1][0], "not upward", most=margin[1][0]),
    ]
    figure, (left, right) = panels(2)
    for number, (label, method) in enumerate(zip(("Q-learning", "double Q"), means, strict=True)):
        value, low, high = np.transpose(method)
        places = np.arange(2) + 0.4 * number - 0.2
        left.bar(places, value, 0.4, yerr=(value - low, high - value), label=label)
    left.set_xticks([0, 1], ["two identical actions", "one action"])
    left.set(ylabel="Q − Q*", title="On the hard MDP")
    left.legend()

    single = _one_update(100 if quick else 10_000)
    for number, column in enumerate(("bias_max", "bias_double")):
        right.bar(np.arange(len(single)) + 0.4 * number - 0.2, single[column], 0.4)
    right.set_xticks(range(len(single)), single["n_actions"], fontsize=8)
    right.set(xlabel="number of actions", ylabel="bias", title="One update, N(0, 1) errors")
    return Report("The cause is over-estimation", findings, pd.concat([frame, single]), figure)


def _squared_error(method: str, horizon: int, seed: int, samples: int) -> float:
    env = gym.make(env_id("HardQLearning"), discount=1 - 1 / horizon)
    learnt = METHODS[method](env, seed=seed).learn(samples).q_values
    return sup_error(learnt, FiniteMDP.from_env(env).solve()) ** 2


def _biases(name: str, seed: int, steps: int) -> Array:
    # Episodes of one step start anywhere, so that no state is starved of samples.
    env = gym.make(env_id("HardQLearning"), max_episode_steps=1)
    agent = getattr(agents, name)(env, epsilon=1.0, seed=seed)
    run(agent, env, steps=steps, seed=seed, progress=False)
    return agent.q_values[1:3, 0] - FiniteMDP.from_env(env).solve()[1:3, 0]


def _one_update(repeats: int) -> pd.DataFrame:
    """max Q(s, ·) − V*, and Q′(s, argmax Q) − V*, where all actions are worth V*."""
    rng, rows = generator(0, "errors"), []
    for n_actions in 2 ** np.arange(1, 11):
        first, second = rng.standard_normal((2, repeats, n_actions))
        judged = second[np.arange(repeats), first.argmax(axis=1)]
        rows.append((n_actions, first.max(axis=1).mean(), judged.mean()))
    return pd.DataFrame(rows, columns=["n_actions", "bias_max", "bias_double"])
