"""Sites that differ: a personal model does no harm, and averaging Q tables leaves a bias."""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd

from fedgym.agents import Federation, FedSynQ, Independent
from fedgym.core.mdp import FiniteMDP
from fedgym.experiments.claims.findings import Finding, Report, grid, plot_means, ratio, sup_error
from fedgym.experiments.figures import STYLES, panels
from fedgym.experiments.running.run import run
from fedgym.registry import env_id

WAYS = ("personal", "one shared model", "alone")
WINDS = (0.1, 0.3, 0.5, 0.7, 0.9)
RATES, PERIODS = (0.5, 0.1), (1, 3, 10, 30, 100)


def joining(quick: bool) -> Report:
    seeds, levels = (range(2), (0, 0.3)) if quick else (range(5), (0, 0.1, 0.3, 0.6, 1))
    play = functools.partial(_regret, *((6, 900) if quick else (16, 8000)))
    regrets, frame = grid(play, ["regret"], way=WAYS, heterogeneity=levels, seed=seeds)
    settle = functools.partial(_bias, 20 if quick else 200)
    biases, others = grid(settle, ["bias"], rate=RATES, period=PERIODS, seed=seeds)

    figure, (left, right) = panels(2)
    for way, own, style in zip(WAYS, regrets, STYLES, strict=False):
        plot_means(left, levels, own, way, **style)
    left.set(xscale="linear", title="LinearBandit", xlabel="heterogeneity", ylabel="regret")
    for rate, own, style in zip(RATES, biases, STYLES[3:], strict=False):
        plot_means(right, PERIODS, own, f"η = {rate}", **style)
    right.set(title="QAvg on five windy cliffs", xlabel="sync period", ylabel="‖mean Q − Q*‖∞")
    figure.legend(loc="outside lower center", ncols=5)

    findings = []
    for place, level in enumerate(levels):
        better = min(regrets[1:, place], key=np.mean)
        name = f"personal ÷ the better of the others, at heterogeneity {level:g}"
        measured = ratio(regrets[0, place], better)
        findings.append(Finding(name, *measured, "about 1 or less", most=1.5))
    name = f"QAvg's error at a period of {PERIODS[-1]} ÷ at 1"
    findings.append(Finding(name, *ratio(biases[1, -1], biases[1, 0]), "above 1", least=1))
    return Report("Joining need not hurt", findings, pd.concat([frame, others]), figure)


def _regret(sites: int, rounds: int, way: str, heterogeneity: float, seed: int) -> float:
    options = {"instance_seed": seed, "heterogeneity": heterogeneity}
    envs = [gym.make(env_id("LinearBandit"), site_index=m, **options) for m in range(sites)]  # type: ignore[arg-type]
    team = (
        Independent(envs[0], n_agents=sites, seed=seed)
        if way == "alone"
        else Federation(envs[0], n_agents=sites, personal=way == "personal", seed=seed)
    )
    result = run(team, envs, episodes=rounds, seed=seed, progress=False)
    return result.to_frame()["regret"].iloc[-1]


def _bias(looks: int, rate: float, period: int, seed: int) -> float:
    """From Q* of the mean kernel. Q is averaged over time, to leave the sampling noise out."""
    mdps = [FiniteMDP.from_env(gym.make(env_id("WindyCliff"), wind=wind)) for wind in WINDS]
    kernel = np.mean([mdp.transitions for mdp in mdps], axis=0)
    team = FedSynQ(mdps, learning_rate=rate, sync_period=period, seed=seed).learn(3000)
    mean = np.mean([team.learn(300).q_values for _ in range(looks)], axis=0)
    return sup_error(mean, FiniteMDP(kernel, mdps[0].rewards, mdps[0].discount).solve())
