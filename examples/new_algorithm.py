"""A federated algorithm of your own, beside the baselines: a way to explore, and a trigger."""

import numpy as np

import fedgym
from fedgym.agents import Federation
from fedgym.agents.exploration import Exploration


class Softmax(Exploration):
    """It grows greedier as the server's fit rests on more samples."""

    def probabilities(self, scores, legal):
        values = np.where(legal, scores.values, -np.inf)
        gaps = values.max(axis=1, keepdims=True) - values
        weights = np.exp(-gaps * np.sqrt(1 + scores.samples) / scores.beta)
        return weights / weights.sum(axis=1, keepdims=True)


def unsure_or_overdue(client):
    return client.spent >= 1 or client.episodes >= 50


class FedSoftmax(Federation):
    def __init__(self, env, *, n_agents=1, beta=0.25, seed=None):
        parts = {"exploration": Softmax(), "trigger": unsure_or_overdue}
        super().__init__(env, n_agents=n_agents, beta=beta, seed=seed, **parts)


if __name__ == "__main__":
    agents = [FedSoftmax, "AsyncThompson", "AsyncNLinUCB", "FedLinUCB"]
    print(fedgym.compare("LinearBandit", agents, n_agents=8, episodes=2000, seeds=5))
