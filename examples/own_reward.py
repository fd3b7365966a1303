"""A bandit with your own arms and reward function."""

import gymnasium as gym
import numpy as np

import fedgym
from fedgym.agents import AsyncNLinUCB

env = gym.make(
    "fedgym/ContextualBandit-v0",
    mean_reward=lambda x: np.sin(3 * x[..., 0]) * np.cos(2 * x[..., 1]),
    sample_arms=lambda rng, n: rng.uniform(-1, 1, (n, 10, 2)),  # 10 arms of 2 numbers
    noise=0.1,
)
for functions in ("linear", "kernel"):
    team = AsyncNLinUCB(env, n_agents=4, functions=functions, seed=0)
    print(functions, fedgym.run(team, env, episodes=1000, seed=0))
