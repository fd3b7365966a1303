"""The same twenty sites, under each of the three promises about their rows."""

import gymnasium as gym

import fedgym
from fedgym.agents import Federation

env = gym.make("fedgym/LogisticBandit-v0")
for promise in ({}, {"share": "sums"}, {"privacy": fedgym.Privacy(epsilon=4)}):
    team = Federation(env, n_agents=20, seed=0, **promise)
    print(promise, fedgym.run(team, env, episodes=5000, seed=0))
