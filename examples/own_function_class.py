"""A function class is a fit and a width. This one is constant on each orthant."""

import gymnasium as gym
import numpy as np

import fedgym
from fedgym.agents import AsyncNLinUCB
from fedgym.agents.functions import FunctionClass


class Orthants(FunctionClass):
    def fit(self, features, targets, counts):
        means = self.sums(features, counts * targets) / (self.sums(features, counts) + self.ridge)
        return lambda x: means[self.orthant(x)]

    def width(self, features, counts):
        widths = (self.sums(features, counts) + self.ridge) ** -0.5
        return lambda x: widths[self.orthant(x)]

    def orthant(self, x):
        return (x > 0) @ 2 ** np.arange(self.domain.dim)

    def sums(self, x, weights):
        return np.bincount(self.orthant(x), weights, minlength=2**self.domain.dim)


env = gym.make("fedgym/QuadraticBandit-v0", dim=3)
team = AsyncNLinUCB(env, n_agents=4, functions=Orthants(), seed=0)
print(fedgym.run(team, env, episodes=2000, seed=0))
