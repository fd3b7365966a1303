"""The price of robustness depends on the ball."""

import gymnasium as gym

from fedgym.agents import RobustValueIteration
from fedgym.core.mdp import FiniteMDP
from fedgym.core.types import Keywords
from fedgym.experiments.claims.findings import Finding, Report, grid, plot_means, ratio, sup_error
from fedgym.experiments.figures import panels
from fedgym.registry import env_id

SAMPLES = 10**6
RADII = (0, 0.005, 0.02, 0.1, 0.3, 0.6)


def robustness(quick: bool) -> Report:
    """Squared error falls as 1/samples, so its ratio is the ratio of the samples needed."""
    radii = (0, 0.1, 0.6) if quick else RADII
    seeds = range(60 if quick else 1000)
    (tv, chi2), frame = grid(
        _squared_error, ["squared_error"], uncertainty=["tv", "chi2"], radius=radii, seed=seeds
    )
    name = "samples ÷ the standard MDP's, {} of radius {}".format
    findings = [
        Finding(name("TV", 0.6), *ratio(tv[radii.index(0.6)], tv[0]), "fewer", most=0.2),
        Finding(name("χ²", 0.1), *ratio(chi2[radii.index(0.1)], chi2[0]), "more", least=10),
    ]
    figure, (axes,) = panels(size=(5, 3.6))
    for label, runs in (("total variation", tv), ("χ²", chi2)):
        plot_means(axes, radii[1:], runs[1:] / runs[0].mean(), label)
    axes.axhline(1, color="grey", linestyle="--", label="standard MDP")
    axes.set(xlabel="radius σ", ylabel="samples needed, relative", title="γ = 0.99")
    axes.legend()
    return Report("The price of robustness depends on the ball", findings, frame, figure)


def _squared_error(uncertainty: str, radius: float, seed: int) -> float:
    ball: Keywords = {"uncertainty": uncertainty, "radius": radius}
    env = gym.make(env_id("RobustHard"), discount=0.99, **ball)
    learnt = RobustValueIteration(env, seed=seed, **ball).learn(SAMPLES).q_values
    return sup_error(learnt, FiniteMDP.from_env(env).solve(**ball)) ** 2
