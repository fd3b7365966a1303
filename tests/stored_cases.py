"""A checkpoint for every agent, function class and record type, and what each holds.

`python tests/stored_cases.py tests/data/RELEASE/checkpoints` writes them, once for each release.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from helpers import Mean, clinic_table, make, play
from sklearn.tree import DecisionTreeRegressor

import fedgym
from fedgym import agents
from fedgym.agents.functions import Finite, Kernel, Linear, Logistic, Neural, Quadratic, Tabular


def bandit(**options):
    return make(
        "ContextualBandit",
        mean_reward=lambda x: x[..., 0],
        sample_arms=lambda rng, n: rng.uniform(-0.7, 0.7, (n, 3, 2)),
        **options,
    )


def masked_bandit():
    return bandit(min_arms=2)


def river():
    return make("RiverSwim", horizon=3, n_states=3)


def masked_mdp():
    return make("HardQLearning", max_episode_steps=4)


def cart():
    return gym.make("CartPole-v1")


def clinic():
    return make("DatasetBandit", data=clinic_table(), label="outcome")


def pictures():
    def drawn(obs):
        return np.eye(20, dtype=np.uint8) * int(100 + 20 * obs[1])

    return gym.wrappers.TransformObservation(cart(), drawn, spaces.Box(0, 255, (20, 20), np.uint8))


def cards():
    return gym.make("Blackjack-v1")


def switches():
    shown = spaces.MultiBinary(2)
    return gym.wrappers.TransformObservation(bandit(), lambda x: (x[:2] > 0).astype("i1"), shown)


class Opposed(gym.Wrapper):
    """Every other episode pays the opposite, as at two sites that take turns and differ."""

    sign = -1

    def reset(self, **options):
        self.sign *= -1
        return super().reset(**options)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, self.sign * reward, *rest


def wide():
    return make(
        "ContextualBandit",
        mean_reward=lambda x: x[..., 0] / 100,
        sample_arms=lambda rng, n: rng.normal(100, 30, (n, 2, 33)),
    )


class Counting(agents.AsyncNLinUCB):
    """A user's subclass, with state of its own."""

    saved = (*agents.AsyncNLinUCB.saved, "runs")

    def __init__(self, env, *, n_agents=1, seed=None):
        super().__init__(env, n_agents=n_agents, beta=2, seed=seed)
        self.runs = 0

    def reset(self):
        super().reset()
        self.runs += 1


class Case(NamedTuple):
    agent: str
    env: object
    arguments: dict
    code: dict = {}  # noqa: RUF012 (the arguments that are passed again)
    episodes: int = 14


TWO = {"n_agents": 2}
TABLE = np.linspace(0, 3, 24).reshape(4, 3, 2)
CASES = {
    "linear": Case("AsyncNLinUCB", bandit, TWO | {"functions": Linear(2), "alpha": 3}),
    "quadratic": Case("AsyncNLinUCB", masked_bandit, TWO | {"functions": Quadratic()}),
    "logistic": Case("AsyncNLinUCB", bandit, TWO | {"functions": Logistic()}),
    "kernel": Case("AsyncNLinUCB", bandit, TWO | {"functions": Kernel(4)}),
    "neural": Case("AsyncNLinUCB", bandit, TWO | {"functions": Neural(hidden=3, steps=2)}),
    "joining": Case("AsyncNLinUCB", switches, {"n_agents": 4, "download_on_join": True}, {}, 2),
    "backlog": Case("AsyncNLinUCB", bandit, {"alpha": 1500}, {}, 280),
    "theory": Case("AsyncNLinUCB", river, {"beta": "theory", "total_episodes": 50}),
    "regressor": Case("AsyncNLinUCB", bandit, TWO, {"functions": DecisionTreeRegressor()}),
    "own-class": Case("AsyncNLinUCB", bandit, TWO, {"functions": Mean(), "beta": np.log1p}),
    "own-agent": Case("Counting", bandit, TWO),
    "tabular": Case("AsyncNLSVIUCB", river, TWO | {"functions": Tabular()}),
    "finite": Case("AsyncNLSVIUCB", river, TWO | {"functions": Finite(TABLE)}),
    "masks": Case("AsyncNLSVIUCB", masked_mdp, TWO | {"functions": "tabular"}),
    "control": Case("AsyncNLSVIUCB", cart, TWO | {"functions": Kernel(4), "discount": 0.9}, {}, 4),
    "cards": Case("AsyncNLSVIUCB", cards, {"functions": Kernel(4), "discount": 0.9}),
    "Independent": Case("Independent", bandit, TWO | {"alpha": 2}),
    "Independent-own-class": Case("Independent", bandit, TWO, {"functions": Mean()}),
    "Pooled": Case("Pooled", river, TWO),
    "LinUCB": Case("LinUCB", bandit, {}),
    "LSVIUCB": Case("LSVIUCB", river, {}),
    "FedLinUCB": Case("FedLinUCB", bandit, TWO | {"alpha": 2}),
    "AsyncLinUCB": Case("AsyncLinUCB", bandit, TWO | {"gamma_up": 2, "gamma_down": 9}),
    "DisLinUCB": Case("DisLinUCB", bandit, TWO | {"threshold": 4}),
    "AsyncCoopLSVIUCB": Case("AsyncCoopLSVIUCB", river, TWO),
    "CoopLSVI": Case("CoopLSVI", river, TWO | {"total_episodes": 50}),
    "RandomAgent": Case("RandomAgent", bandit, TWO),
    "QLearning": Case("QLearning", masked_mdp, {"epsilon": 0.5}),
    "DoubleQLearning": Case("DoubleQLearning", masked_mdp, {}, {"learning_rate": lambda t: 1 / t}),
    "FedAsynQ": Case("FedAsynQ", masked_mdp, TWO | {"sync_period": 9, "averaging": "importance"}),
    "SyncQLearning": Case("SyncQLearning", masked_mdp, {}),
    "FedSynQ": Case("FedSynQ", masked_mdp, TWO),
    "VarianceReducedQLearning": Case("VarianceReducedQLearning", masked_mdp, {}),
    "RobustValueIteration": Case("RobustValueIteration", masked_mdp, {"radius": 0.1}),
    "Federation": Case("Federation", river, TWO, {"trigger": lambda client: client.episodes > 2}),
    "AsyncThompson": Case("AsyncThompson", masked_bandit, TWO),
    "AsyncThompson-mdp": Case("AsyncThompson", river, TWO | {"functions": Tabular()}),
    "AsyncSquareCB": Case("AsyncSquareCB", bandit, TWO),
    "unscaled": Case("Federation", switches, TWO),
    "updated": Case("Federation", bandit, TWO | {"functions": Kernel(100)}, {}, 4),
    "schema": Case("Federation", clinic, {}),
    "personal": Case("Federation", bandit, TWO | {"personal": True}),
    "sums-only": Case("Federation", clinic, TWO | {"min_batch": 4}, {}, 30),
    "private": Case("Federation", clinic, TWO | {"privacy": fedgym.Privacy(8)}, {}, 30),
    "fitted-q": Case("AsyncNLSVIUCB", cart, {"functions": "neural", "discount": 0.9}, {}, 1),
    "fitted-q-images": Case(
        "Federation", pictures, {"functions": "neural", "discount": 0.9}, {}, 1
    ),
    "FedLCBQ": Case("FedLCBQ", river, TWO),
    "apart": Case("Federation", lambda: Opposed(bandit()), TWO | {"personal": True}, {}, 40),
    "personal-mdp": Case("Federation", river, TWO | {"personal": True, "functions": "tabular"}),
    "wide": Case("Federation", wide, TWO, {}, 70),
    "sums": Case("Federation", lambda: make("LinearBandit", dim=2), TWO | {"alpha": 9}, {}, 300),
}


def trained(case):
    """It stops in mid-episode, where there is most to keep."""
    cls, env = globals().get(case.agent) or getattr(agents, case.agent), case.env()
    agent = cls(env, seed=3, **case.arguments, **case.code)
    agent.reset()
    getattr(agent, "learn", int)(455)
    play(agent, env, case.episodes)
    obs, _ = env.reset(seed=7)
    following, *outcome = env.step(action := agent[0].act(obs))[:4]
    agent[0].observe(obs, action, outcome[0], following, *outcome[1:])
    return agent


def what_it_holds(agent, case):
    """By public names alone, so that every release can say it."""
    env = case.env()
    seen = [env.reset(seed=seed)[0] for seed in range(3)]
    holds = {"messages": agent.traffic.messages, "runs": getattr(agent, "runs", None)}
    holds["actions"] = [
        int(each.predict(obs, episode_start=True)[0]) for each in agent for obs in seen
    ]
    values = getattr(agent, "q_values", 0)
    if hasattr(agent, "estimate"):
        values = [agent.estimate(obs, m) for obs in seen for m in (None, *range(len(agent)))]
        holds["steps"] = agent.steps_taken
    return holds | {"values": np.nan_to_num(values, neginf=-1).ravel().round(9).tolist()}


def write(folder):
    folder.mkdir(parents=True)
    for name, case in CASES.items():
        trained(case).save(folder / f"{name}.npz")
    describe(folder, folder.with_name("held.json"))


def describe(folder, path):
    lines = []
    for name, case in CASES.items():
        if (stored := folder / f"{name}.npz").exists():
            holds = what_it_holds(fedgym.load(stored, **case.code), case)
            lines.append(f'"{name}": {json.dumps(holds)}')
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
