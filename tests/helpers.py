"""What several test files use."""

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces

import fedgym
from fedgym.agents.functions import FunctionClass


def make(name, **arguments):
    return gym.make(f"fedgym/{name}-v0", **arguments)


def random_mdp(seed, n_states=4, n_actions=3, discount=0.9):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(n_states, 0.5), (n_states, n_actions))
    return fedgym.FiniteMDP(transitions, rng.random((n_states, n_actions)), discount)


def arms_task(n_arms, dim, **known):
    shown = spaces.Box(-np.inf, np.inf, (n_arms * dim,), np.float64)
    return fedgym.Task(shown, spaces.Discrete(n_arms), horizon=1, arm_dim=dim, **known)


def clinic_table(n=120):
    rng = np.random.default_rng(0)
    dose = rng.normal(5, 2, n).round(2)
    return pd.DataFrame(
        {
            "dose": dose,
            "weight": rng.integers(50, 100, n).astype(float),
            "diet": rng.choice(["végan", "mixed"], n),
            "site": rng.choice(["NA", "São Paulo", "Zürich"], n, p=[0.2, 0.3, 0.5]),
            "outcome": np.where(dose > 5, "NA", "better"),
        }
    )


def play(team, env, episodes, seed=0):
    """A user's own loop, in which agents take turns. Returns the actions."""
    actions = []
    for episode in range(episodes):
        agent, done = team[episode % len(team)], False
        obs, _ = env.reset(seed=None if episode else seed)
        while not done:
            actions.append(agent.act(obs))
            following, reward, terminated, truncated, _ = env.step(actions[-1])
            agent.observe(obs, actions[-1], reward, following, terminated, truncated)
            obs, done = following, terminated or truncated
    return actions


def exposed(gram, rows):
    """Those that a Gram matrix gives away: φᵀG⁺φ = 1 for a row that no other row hides."""
    spectrum, basis = np.linalg.eigh(gram)
    kept = spectrum > 1e-5 * max(spectrum[-1], 1e-3)
    inside = np.linalg.norm(rows @ basis[:, ~kept], axis=1) < 0.01
    return inside & (np.abs(((rows @ basis[:, kept]) ** 2 / spectrum[kept]).sum(1) - 1) < 1e-6)


def assert_same_result(first, second):
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


class Mean(FunctionClass):
    """A user's class, whose fits are closures that no file can hold."""

    def fit(self, features, targets, counts):
        slope = np.linalg.lstsq(features * counts[:, None] ** 0.5, targets * counts**0.5)[0]
        return lambda x: x @ slope

    def width(self, features, counts):
        return lambda x: np.linalg.norm(x, axis=1) / np.sqrt(1 + counts.sum())
