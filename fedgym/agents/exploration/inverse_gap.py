"""SquareCB's rule, which needs no width."""

import math
from typing import Self

import numpy as np

from fedgym.agents.exploration.base import Exploration, Scores
from fedgym.agents.exploration.ties import highest, tied_for_best
from fedgym.core.task import Task
from fedgym.core.types import Array


class InverseGap(Exploration):
    """p(a) = 1/(A + γ·(f(best) − f(a))), and the best takes the rest. γ = √samples/β.

    A counts the legal actions. Actions that tie for best share the rest.
    """

    stateless = True

    def probabilities(self, scores: Scores, legal: Array) -> Array:
        best = tied_for_best(scores.values, legal)
        gaps = np.where(legal, highest(scores.values, legal) - scores.values, 0)
        others = np.zeros(gaps.shape)
        if scores.beta:
            gamma = math.sqrt(scores.samples) / scores.beta
            others = (legal & ~best) / (legal.sum(axis=1, keepdims=True) + gamma * gaps)
        rest = 1 - others.sum(axis=1, keepdims=True)
        return others + best * rest / best.sum(axis=1, keepdims=True)

    def default_beta(self, of_optimism: float) -> float:
        return 0.1  # γ = 10·√t, as in Vowpal Wabbit

    def bound_to(self, task: Task, bandit: bool) -> Self:
        if not bandit or (task.horizon != 1 and (task.horizon or task.discount)):
            raise ValueError(
                "the inverse gap (SquareCB) is for bandits, whose episodes have one step: it does "
                'not plan ahead. For this task use AsyncThompson, or exploration="thompson"'
            )
        return super().bound_to(task, bandit)
