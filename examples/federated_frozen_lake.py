"""Eight agents wander FrozenLake at random, and average their Q tables."""

import gymnasium as gym
import numpy as np

import fedgym
from fedgym.agents import FedAsynQ

env = gym.make("FrozenLake-v1")
mdp = fedgym.FiniteMDP.from_env(env, discount=0.95)  # only to judge the agents by
behavior = np.full((16, 4), 0.25)
team = FedAsynQ(env, n_agents=8, discount=0.95, behavior=behavior, averaging="importance", seed=0)
result = fedgym.run(team, env, steps=200_000, seed=0)

learnt, best = mdp.evaluate(team.q_values.argmax(axis=1))[0], mdp.solve()[0].max()
print(f"value {learnt:.3f} of {best:.3f}, after {result.messages[-1]} messages")
print(f"μ_avg {mdp.coverage(behavior).mu_avg:.4f}")
