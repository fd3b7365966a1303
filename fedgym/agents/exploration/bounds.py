"""Playing the best of a confidence bound."""

from fedgym.agents.exploration.base import Exploration, Scores
from fedgym.core.types import Array


class Optimism(Exploration):
    """Q = fit + β·width: line 6 of Algorithm 1, and eq. 11."""

    stateless = True

    def backup(self, scores: Scores) -> Array:
        return scores.values + scores.beta * scores.widths


class Greedy(Exploration):
    """Q = fit."""

    stateless = True


class Pessimism(Exploration):
    """Q = fit − β·width (Jin, Yang and Wang 2021). `predict` keeps the penalty."""

    stateless, explores = True, False

    def backup(self, scores: Scores) -> Array:
        return scores.values - scores.beta * scores.widths

    def exploit(self, scores: Scores) -> Array:
        return self.backup(scores)
