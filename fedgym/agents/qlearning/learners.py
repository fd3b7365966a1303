"""One agent's side of tabular Q-learning."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fedgym.agents.qlearning.rates import Rate, rules
from fedgym.core.observations import Encoder
from fedgym.core.randomness import Stream
from fedgym.core.types import Array, Integers
from fedgym.federation.aggregation import Update
from fedgym.federation.seams import Learner, Step


class QTable(Learner[Update, Array]):
    """It plays greedily, ties going to the first action, and uploads the change in its table.

    Attributes:
        q: [1, S, A], or for double Q-learning [2, S, A].
        downloaded: The table that it last got.
        offered: The actions [S, A] that masks have allowed, in states that came with one.
    """

    saved: tuple[str, ...] = ("q", "downloaded", "offered")

    def __init__(self, encoder: Encoder, legal: Array) -> None:
        self.encoder, self.legal, self.offered = encoder, legal, np.zeros(legal.shape, bool)
        self.q, self.downloaded = np.zeros((1, *legal.shape)), np.broadcast_to(0.0, legal.shape)

    @property
    def table(self) -> Array:
        return self.q[0]

    def act(self, x: Array, legal: Array | None) -> int:
        values = self.q[0, self.encoder.state(x)]
        values = values if legal is None else np.where(legal, values, -np.inf)
        return values.argmax(axis=-1).tolist()

    def observe(self, step: Step) -> None:
        pass

    def upload(self) -> Update:
        return Update((self.q[0] - self.downloaded).ravel())

    def download(self, model: Array) -> None:
        self.q[0] = self.downloaded = model

    def probabilities(self, x: Array, legal: Array | None, step: int | None) -> Array:
        return np.eye(self.legal.shape[1])[QTable.act(self, x, legal)]


class QLearner(QTable):
    """It plays `behavior`, or else ε-greedily, and updates the pair that it visits.

    Attributes:
        updates: How often each entry of `q` was updated.
        visits: The same since its last upload, counted only if it `sends_visits`.
    """

    saved: tuple[str, ...] = ("updates", "visits", "random")
    sends_visits = False

    def __init__(
        self, encoder: Encoder, legal: Array, discount: float, rate: Rate, epsilon: float,
        behavior: Array | None, random: Stream[float],
    ) -> None:  # fmt: skip
        super().__init__(encoder, legal)
        self.discount, self.rate, self.epsilon = discount, rate, epsilon
        self.behavior, self.random = behavior, random
        self.updates, self.visits = np.zeros((2, *self.q.shape), np.int64)

    def act(self, x: Array, legal: Array | None) -> int:
        s = int(self.encoder.state(x))
        allowed = self._allowed(s, legal)
        if self.behavior is not None:
            return rules.pick(_weights(self.behavior, s, legal), self.random.next())
        values = self._acting_values(s)
        return rules.epsilon_greedy(values, allowed, self.epsilon, self.random.next())

    def observe(self, step: Step) -> None:
        self._update(0, judge=0, step=step)

    def upload(self) -> Update:
        visits, self.visits = self.visits.ravel(), np.zeros_like(self.visits)
        return Update(super().upload().change, visits if self.sends_visits else None)

    def probabilities(self, x: Array, legal: Array | None, step: int | None) -> Array:
        states = self.encoder.state(x)
        if self.behavior is not None:
            return _shares(_weights(self.behavior, states, legal))
        allowed = self.legal[states] if legal is None else legal
        values = np.where(allowed, self._acting_values(states), -np.inf)
        best = values == values.max(axis=1, keepdims=True)
        return self.epsilon * _shares(allowed) + (1 - self.epsilon) * _shares(best)

    def _acting_values(self, states: Integers) -> Array:
        return self.q[0, states]

    def _update(self, k: int, judge: int, step: Step) -> None:
        """Move Q_k(s, a) toward r + γ·Q_judge(s′, argmax Q_k(s′, ·))."""
        assert step.next_x is not None
        s, following = int(self.encoder.state(step.x)), int(self.encoder.state(step.next_x))
        a = step.action
        rate = self.rate.at(int(self.updates[k, s, a]) + 1)  # first, since the user's may raise
        self.updates[k, s, a] += 1
        self.visits[0, s, a] += self.sends_visits
        self.offered[s, a] |= self.offered[s].any()
        best = rules.greedy(self.q[k, following], self._allowed(following, step.next_legal), 0.0)
        transition = s, a, step.reward, following, step.terminated
        rules.update(self.q, k, judge, transition, best, self.discount, rate)

    def _allowed(self, s: int, legal: Array | None) -> Array:
        if legal is None:
            return self.legal[s]
        self.offered[s] |= legal
        return legal


class DoubleQLearner(QLearner):
    """A coin picks which of two tables to update, and the other gives the next state's value."""

    saved = ("coins",)

    def __init__(self, single: QLearner, coins: Stream[float]) -> None:
        vars(self).update(vars(single))
        self.q, self.updates, self.coins = self.q.repeat(2, 0), self.updates.repeat(2, 0), coins

    @property
    def table(self) -> Array:
        return self.q.mean(axis=0)

    def observe(self, step: Step) -> None:
        own, other = rules.toss(self.coins.peek(1)[0])
        self._update(own, judge=other, step=step)
        self.coins.next()  # only a step that is learnt from spends its coin

    def _acting_values(self, states: Integers) -> Array:
        return self.q[0, states] + self.q[1, states]


@contextmanager
def stacked(learners: Sequence[QTable], name: str) -> Iterator[Array]:
    """The learners' arrays called `name` as one, for a compiled loop. Changes are written back."""
    parts = [getattr(learner, name) for learner in learners]
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
    try:
        yield whole
    finally:
        for learner, part in zip(learners, np.split(whole, len(parts)), strict=True):
            setattr(learner, name, part)


def _weights(policy: Array, states: Integers, legal: Array | None) -> Array:
    """The policy's rows for these states, less what a mask forbids."""
    if legal is None:
        return policy[states]
    weights = policy[states] * legal
    if not (playable := weights.any(axis=-1)).all():
        s = np.ravel(states)[playable.argmin()]
        raise ValueError(f"behavior plays none of the actions that are legal in state {s}")
    return weights


def _shares(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)
