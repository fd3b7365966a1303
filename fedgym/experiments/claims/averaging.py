"""Few bits are enough, a robust rule survives faulty agents, and variance reduction pays."""

import math

import gymnasium as gym
import numpy as np

from fedgym.agents import FedDVRQ, FedSynQ
from fedgym.core.mdp import FiniteMDP
from fedgym.core.types import Array, Keywords
from fedgym.experiments.claims.findings import Finding, Report, grid, plot_means, ratio, sup_error
from fedgym.experiments.figures import panels
from fedgym.federation.aggregation import RULES
from fedgym.federation.compression import Quantize, TopK
from fedgym.registry import env_id

COMPRESSORS = {"plain": None, "3 bits": Quantize(3), "top 8": TopK(8)}
FAULTS = {"none": None, "× −10": lambda u: -10 * u, "+ 100": lambda u: u + 100}
LOOKS = 50 * np.arange(1, 51)  # samples. The error has settled by the last 10
RATES = ("rescaled_linear", 0.1, 0.03, 0.01, 0.003, 0.001)
EPOCHS = (3, 4, 5)


def compression(quick: bool) -> Report:
    names = [f"{what}_at_{n}" for what in ("error", "bytes_up") for n in LOOKS]
    seeds = range(3 if quick else 20)
    values, frame = grid(_compressed, names, compress=list(COMPRESSORS), seed=seeds)
    errors, sent = np.split(values, 2, axis=-1)
    figure, (axes,) = panels(size=(5, 3.6))
    for name, own, size in zip(COMPRESSORS, errors, sent, strict=True):
        axes.loglog(size.mean(axis=0), own.mean(axis=0), label=name)
    axes.set(xlabel="bytes sent up", ylabel="‖Q − Q*‖∞")
    axes.legend()
    settled, total = errors[..., -10:].mean(axis=-1), sent[..., -1]
    findings = [
        Finding("error, 3 bits ÷ plain", *ratio(settled[1], settled[0]), "about 1", most=1.2),
        Finding("bytes up, 3 bits ÷ plain", *ratio(total[1], total[0]), "1/16", most=0.1),
        Finding("error, top 8 ÷ plain", *ratio(settled[2], settled[0]), "about 1"),
    ]
    return Report("Three bits are enough", findings, frame, figure)


def faults(quick: bool) -> Report:
    axes_of: Keywords = {"fault": list(FAULTS), "aggregate": list(RULES)}
    errors, frame = grid(_faulty, ["error"], **axes_of, seed=range(2 if quick else 20))
    clean, findings = errors[0, 0], []
    figure, (axes,) = panels(size=(5.5, 3.6))
    for place, (fault, own) in enumerate(zip(FAULTS, errors, strict=True)):
        axes.bar(np.arange(len(RULES)) + (place - 1) / 4, own.mean(axis=1), 1 / 4, label=fault)
        for rule, runs in zip(RULES, own, strict=True):
            needed: Keywords = {"least" if rule == "mean" else "most": 2.5} if place == 1 else {}
            theory = "no bound" if rule == "mean" and place else "bounded"
            name = f"{rule}, fault {fault}: error ÷ the clean mean's"
            findings.append(Finding(name, *ratio(runs, clean), theory, **needed))
    axes.set(yscale="log", ylim=(1, 1000), ylabel="‖Q − Q*‖∞, cut at 1,000")
    axes.set_xticks(range(len(RULES)), [name.replace("_", "\n") for name in RULES])
    axes.legend(title="two faulty agents")
    return Report("A robust rule survives two faulty agents of ten", findings[1:], frame, figure)


def variance(quick: bool) -> Report:
    envs, seeds = ["HardQLearning", "WindyCliff"], 4 if quick else 40
    epochs = EPOCHS[-1:] if quick else EPOCHS
    tuning = range(100, 100 + seeds // 4)
    tried, _ = grid(_error, ["error"], env=envs, epochs=epochs, rate=RATES, seed=tuning)
    rates = *RATES, None
    errors, frame = grid(_error, ["error"], env=envs, epochs=epochs, rate=rates, seed=range(seeds))
    figure, axes = panels(2)
    findings = []
    best_rates = tried.mean(axis=-1).argmin(axis=-1)
    for env, own, best, each in zip(envs, errors, best_rates, axes, strict=True):
        tuned, samples = own[np.arange(len(epochs)), best], [_budget(k)[0] for k in epochs]
        plot_means(each, samples, tuned, "FedSynQ, tuned")
        plot_means(each, samples, own[:, -1], "FedDVRQ")
        each.set(xlabel="samples of each pair and agent", ylabel="‖Q − Q*‖∞", title=env)
        each.set_xticks(samples, map("{:,}".format, samples))
        each.set_xticks([], minor=True)
        each.legend()
        for k, above, below in zip(epochs, own[:, -1], tuned, strict=True):
            most = (0.75 if quick else 0.5) if (env, k) == (envs[0], EPOCHS[-1]) else math.inf
            name = f"{env}, {k} epochs: error, FedDVRQ ÷ FedSynQ"
            findings.append(Finding(name, *ratio(above, below), "below 1", most=most))
    return Report("Variance reduction pays at equal rounds", findings, frame, figure)


def _mdp(env: str, discount: float) -> FiniteMDP:
    return FiniteMDP.from_env(gym.make(env_id(env), discount=discount))


def _curve(seed: int, settings: Keywords) -> Array:
    mdp = _mdp("WindyCliff", 0.95)
    team, truth = FedSynQ(mdp, n_agents=10, seed=seed, **settings), mdp.solve()
    looks = (team.learn(n - team.samples) for n in LOOKS.tolist())
    points = [(sup_error(each.q_values, truth), each.traffic.bytes_up) for each in looks]
    return np.transpose(points)


def _compressed(compress: str, seed: int) -> Array:
    return _curve(seed, {"compress": COMPRESSORS[compress]}).ravel()


def _faulty(fault: str, aggregate: str, seed: int) -> float:
    faulty = FAULTS[fault] and dict.fromkeys((0, 1), FAULTS[fault])
    return _curve(seed, {"aggregate": aggregate, "faulty": faulty})[0, -10:].mean()


def _budget(epochs: int) -> tuple[int, int]:
    """The samples and the rounds of `FedDVRQ` with 8 agents and h = 10."""
    return sum(math.ceil(100 * 4**k / 8) + 19 * 13 for k in range(1, epochs + 1)), 20 * epochs


def _error(env: str, epochs: int, rate: float | str | None, seed: int) -> float:
    """Of `FedSynQ` with this learning rate, or with none of `FedDVRQ`."""
    mdp, (samples, rounds) = _mdp(env, 0.9), _budget(epochs)
    if rate is None:
        return sup_error(FedDVRQ(mdp, n_agents=8, seed=seed).learn(samples).q_values, mdp.solve())
    period = math.ceil(samples / rounds)
    team = FedSynQ(mdp, n_agents=8, learning_rate=rate, sync_period=period, seed=seed)
    return sup_error(team.learn(period * rounds).q_values, mdp.solve())
