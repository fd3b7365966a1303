"""The linear baselines' trigger."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from fedgym.agents.functions.ridge import Ellipsoid
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.model import Model
from fedgym.agents.lsvi.statistics import Statistics, Sums
from fedgym.core.types import Array
from fedgym.federation.loop import Client
from fedgym.federation.triggers import ROUNDING, Predictable


class Determinant(Predictable):
    """det(A + ΔA)/det(A) > 1 + α at some step, when an episode ends.

    A row adds at most its width² to the log of that ratio. So what a learner has spent bounds the
    log, and determinants are needed only when the bound says that they might matter.
    """

    def __init__(self, alpha: float, patience: float) -> None:
        self.quiet_below, self.patience = math.log1p(alpha) * (1 + ROUNDING), patience

    def __call__(self, client: Client) -> bool:
        learner = cast(LSVILearner, client.learner)
        if 0 < client.in_episode < self.patience or learner.spent < self.quiet_below:
            return False
        ratios = log_ratios(learner.features, learner.model, learner.unsent.peek())
        learner.spent_at = ratios.tolist()
        return learner.spent > self.quiet_below


def log_ratios(features: FeatureMap, model: Model, data: Statistics | None) -> Array:
    """log det(A + ΔA)/det(A) at each step, for the model's A and the ΔA of `data`."""
    ratios = np.zeros(features.n_steps)
    if data is None:
        return ratios
    parts: Sequence[Statistics] = [data] if isinstance(data, Sums) else data.by_step(len(ratios))
    for step, part in enumerate(parts):
        sums = part if isinstance(part, Sums) else features.sums(part, model.units)
        for head in sums.count.nonzero()[0]:
            width = cast(Ellipsoid, model.q[step].widths[head])
            ratios[step] += width.dense.log_ratio(sums.grams[head])
    return ratios
