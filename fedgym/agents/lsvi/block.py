"""Many episodes of one learner, played side by side on its frozen model."""

import numpy as np
from numpy.typing import ArrayLike

from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.scores import QScores
from fedgym.agents.lsvi.statistics import Transitions
from fedgym.agents.lsvi.surprise import LIMIT
from fedgym.core.types import Array, Reals


class Block:
    """`act` and `observe` for n episodes of one length, which begin at the observations `x`.

    The learner is unchanged until the block is kept.

    Attributes:
        spent: Each episode's Σ width², per step.
    """

    def __init__(self, learner: LSVILearner, length: int, x: Array, legal: Array | None) -> None:
        self.learner, self.layout = learner, learner.features.layout
        self.states, self.legal = self.layout.states(x), legal
        self.uniforms = learner.random.peek(len(x) * length).reshape(len(x), length)
        self.spent = np.zeros((len(x), learner.features.n_steps))
        self.steps: list[list[Array]] = []  # for each, the columns that `Transitions.of` takes

    def act(self) -> Array:
        learner, h = self.learner, len(self.steps)
        step = min(h, learner.features.n_steps - 1)
        scores = QScores(learner.features, learner.model, step, self.states)
        actions = learner.exploration.choose(scores, self.legal, self.uniforms[:, h])
        self.spent[:, step] += scores.widths[np.arange(len(actions)), actions] ** 2
        self.fitted = scores.values[np.arange(len(actions)), actions]
        played = self.layout.played(self.states, actions)
        self.steps.append([np.full(len(actions), step), played, actions])
        return actions

    def observe(self, rewards: Reals) -> None:
        self.steps[-1].append(np.asarray(rewards))

    def move_to(self, x: Array, legal: Array | None, terminated: ArrayLike) -> None:
        """Where the last actions led. A bandit has no need of it."""
        self.states, self.legal = self.layout.states(x), legal
        continues = np.full(len(x), np.logical_not(terminated))
        self.steps[-1] += [self.states, continues]
        if legal is not None:  # as in stepping, an end has no mask
            self.steps[-1].append(legal | ~continues[:, None])

    def keep(self, quiet_below: float, most: int) -> int:
        """Keep the episodes until Σ width² reaches `quiet_below`. Returns their number."""
        learner = self.learner
        self.spent[0] += learner.spent_at
        spent = self.spent.cumsum(axis=0)
        kept = min(len(spent), most, int(spent.max(axis=1).searchsorted(quiet_below)) + 1)
        if watches := bool(learner.model.noise):
            surprises = learner.surprises(self.steps[0][-1] - self.fitted)
            kept = min(kept, int(np.sum(np.cumsum(surprises.max(axis=1) >= LIMIT) == 0)) + 1)
        columns = zip(*self.steps, strict=True)
        learner.keep(Transitions.of(*(_in_order_of_play(column, kept) for column in columns)))
        learner.spent_at = spent[kept - 1].tolist()
        if watches:
            learner.note(surprises[kept - 1])
        learner.random.take(self.uniforms[:kept].size)
        return kept


def _in_order_of_play(by_step: tuple[Array, ...], episodes: int) -> Array:
    if len(by_step) == 1:
        return by_step[0][:episodes].copy()
    stacked = np.array(by_step)[:, :episodes].swapaxes(0, 1)
    return stacked.reshape(-1, *stacked.shape[2:])
