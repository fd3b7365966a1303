"""The paper's Table 1, measured: regret and messages on linear and nonlinear problems."""

from pathlib import Path
from typing import NamedTuple

from fedgym.core.types import Keywords
from fedgym.experiments.comparing import Comparison, compare
from fedgym.experiments.tuned import tuned_settings


class Family(NamedTuple):
    envs: list[str]
    episodes: int
    paper: str  # the paper's algorithm for these envs
    others: tuple[str, ...]  # the other teams
    alone: str  # the single learner that holds all the data

    def teams(self) -> dict[str, tuple[str, Keywords]]:
        """Each label's agent and its arguments, before tuning."""
        classes = ("linear", "quadratic")
        ours = {f"{self.paper}, {each}": (self.paper, {"functions": each}) for each in classes}
        return ours | {name: (name, {}) for name in self.others}

    def agents(self, episodes: int) -> dict[str, tuple[str, Keywords]]:
        """The teams, and then the learners that hold all the data."""
        budget = {"total_episodes": episodes}  # their thresholds depend on it
        told = {name: (name, budget) for name in self.others if name in ALL_AT_ONCE}
        return self.teams() | told | {name: (name, {}) for name in (self.alone, *ALGORITHMS)}


ALGORITHMS = ("DQN", "PPO", "A2C")
ALL_AT_ONCE = ("DisLinUCB", "CoopLSVI")
FAMILIES = {
    "arms": Family(
        ["LinearBandit", "QuadraticBandit"],
        5000,
        "AsyncNLinUCB",
        ("AsyncThompson", "AsyncSquareCB", "FedLinUCB", "AsyncLinUCB", "DisLinUCB"),
        "LinUCB",
    ),
    "episodic": Family(
        ["LinearMDP", "QuadraticMDP"],
        1000,
        "AsyncNLSVIUCB",
        ("AsyncThompson", "AsyncCoopLSVIUCB", "CoopLSVI"),
        "LSVIUCB",
    ),
}


def table1(out: Path, quick: bool) -> list[Comparison]:
    comparisons = []
    for name, family in FAMILIES.items():
        episodes = family.episodes // (50 if quick else 1)
        agents = {}
        for label, (source, arguments) in family.agents(episodes).items():
            tuned = {} if source in ALGORITHMS else tuned_settings(name, label)
            agents[label] = source, arguments | tuned
        agents["random"] = "RandomAgent", {}
        seeds = 1 if quick else 10
        comparisons.append(
            compare(family.envs, agents, episodes=episodes, seeds=seeds, out=out / name)
        )
    return comparisons
