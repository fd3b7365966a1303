"""A loaded team goes on exactly as the saved one does."""

import gymnasium as gym

import fedgym
from fedgym.agents import AsyncNLSVIUCB

env = gym.make("fedgym/QuadraticMDP-v0")
team = AsyncNLSVIUCB(env, n_agents=4, functions="quadratic", seed=0)
fedgym.run(team, env, episodes=200, seed=0)
team.save("results/team.npz")

for each in (team, fedgym.load("results/team.npz")):
    print(fedgym.run(each, env, episodes=200, seed=1))
