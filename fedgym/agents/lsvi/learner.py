"""An agent's side of Algorithms 1 and 2: it acts on its last download, and stores what it sees."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedgym.agents.exploration.base import Exploration, checked, probabilities_of
from fedgym.agents.lsvi import deltas
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.model import Model
from fedgym.agents.lsvi.scores import QScores
from fedgym.agents.lsvi.statistics import Statistics, Transitions
from fedgym.agents.lsvi.surprise import LIMIT, cusum
from fedgym.agents.lsvi.unsent import Row, Unsent
from fedgym.agents.served import SiteLearner
from fedgym.core.randomness import Stream
from fedgym.core.types import Array, Tree
from fedgym.federation.seams import Step
from fedgym.storage.state import own_copy

if TYPE_CHECKING:
    from fedgym.data.logs.steps import Steps

ALARM = 1e12  # what a surprise adds to Σ width², so that any trigger that reads that fires


class LSVILearner(SiteLearner[Statistics, Model]):
    """Its model is frozen between exchanges.

    Attributes:
        unsent: Z_loc, the steps that the server lacks.
        spent_at: Σ width² since its last upload, at each step: the left side of eqs. 4 and 8.
        surprise: The CUSUM of its residuals, where the server watches for changes.
    """

    saved: tuple[str, ...] = ("model", "random", "unsent", "spent_at", "step", "surprise")
    unsent: Unsent

    def __init__(
        self, features: FeatureMap, exploration: Exploration, model: Model, unsent: Unsent,
        random: Stream[float],
    ) -> None:  # fmt: skip
        self.features, self.exploration, self.random = features, exploration, random
        self.model, self.first_model, self.unsent = model, model, unsent
        self.spent_at, self.step = [0.0] * features.n_steps, 0
        self.surprise = np.zeros(2)
        self._last: tuple[Array | None, int, QScores | None] = None, 0, None

    @property
    def spent(self) -> float:  # type: ignore[override]
        return max(self.spent_at)

    @property
    def acting(self) -> Model:
        """The model that it acts on."""
        return self.model

    @property
    def n_unsent(self) -> int:
        return self.unsent.n_samples

    @property
    def n_sent(self) -> int:  # type: ignore[override]
        return self.unsent.n_sent

    def act(self, x: Array, legal: Array | None) -> int:
        """Line 6 of Algorithm 1, and line 7 of Algorithm 2."""
        scores = self._scores_at(x)
        self._last = x, self.step, scores  # `observe` is nearly always given the same
        legal = None if legal is None else legal[None]
        return self.exploration.choose(scores, legal, self.random.take(1)).item()

    def observe(self, step: Step) -> None:
        """Keep it for the next upload, and add its width² to what is spent."""
        layout, action = self.features.layout, step.action
        x, at, scores = self._last
        if not (scores and x is step.x and at == self.step and scores.model is self.acting):
            scores = self._scores_at(step.x)
        row: Row = scores.step, layout.played_once(scores.states, action), action, step.reward
        if step.next_x is not None:
            row += layout.states(step.next_x[None])[0], not step.terminated, step.next_legal
        self.spent_at[scores.step] += scores.widths.item(action) ** 2
        if self.model.noise:
            self.note(self.surprises(np.array([step.reward - scores.values.item(action)]))[0])
        self._append(row)
        self.step = 0 if step.terminated or step.truncated else self.step + 1

    def choose(self, x: Array, legal: Array | None, k: int) -> tuple[list[int], list[float], Array]:
        """Where arms are vectors, `x` may have any number of them."""
        scores, rule, picks, chances = self._scores_at(x), self.exploration, [], []
        left = np.ones(scores.values.shape, bool) if legal is None else legal.copy()
        for uniform in self.random.take(k):
            shares = probabilities_of(rule if rule.stateless else own_copy(rule), scores, left)
            picks.append(pick := rule.choose(scores, left, uniform[None]).item())
            chances.append(shares.item(pick))
            left[0, pick] = False
        return picks, chances, scores.values[0] + self.acting.units.baseline

    def correct(self, step: Step) -> None:
        layout, action = self.features.layout, np.array([step.action])
        played = layout.played(layout.states(step.x[None]), action)
        row = Transitions.of(0 * action, played, action, np.array([step.reward]))
        self.keep(replace(row, count=np.zeros(1)))

    def date(self, moment: float) -> None:
        self.unsent.now = moment

    def erase(self, since: float, until: float) -> None:
        self.unsent.erase(since, until)

    def surprises(self, errors: Array) -> Array:
        """What `surprise` would be [n, 2] after each of these rewards less its fitted value."""
        return cusum(self.surprise, errors - self.acting.units.baseline, *self.model.noise or ())

    def note(self, surprise: Array) -> None:
        self.surprise = surprise
        if max(surprise) >= LIMIT:
            self.spent_at[0] += ALARM

    def upload(self) -> Statistics | None:
        self.spent_at = [0.0] * self.features.n_steps
        self.surprise = self.surprise * (max(self.surprise) < LIMIT)
        return self.unsent.take()

    def download(self, model: Model) -> None:
        self.model = model

    def keep(self, rows: Transitions) -> None:
        """Add steps that it has not played one by one."""
        self.unsent.keep(rows)

    def keep_log(self, log: "Steps", ends_log: bool = True) -> None:
        layout = self.features.layout
        played = layout.played(layout.states(log.x), log.action)
        columns = [log.step, played, log.action, log.reward]
        if log.next_x is not None:
            columns += [layout.states(log.next_x), ~log.terminated]
            columns += [] if log.next_legal is None else [log.next_legal]
        self.keep(replace(Transitions.of(*columns), ends_log=ends_log or None))

    def take_back(self, upload: Statistics) -> None:
        self.unsent.take_back(upload)

    def reset(self) -> None:
        self.step = 0

    def holds(self) -> Tree:
        return deltas.holding(self.model)

    def patched(self, delta: deltas.Delta) -> Model:
        return deltas.patched(self.model, delta, self.features, self.first_model)

    def values(self, x: Array, steps: Array) -> Array:
        task = self.features.task
        values = np.empty((len(x), x.shape[1] // task.arm_dim if task.arm_dim else task.n_actions))
        baseline = self.acting.units.baseline
        for rows, scores in self.scores(x, steps):
            values[rows] = checked(self.exploration, "exploit", scores)
            if baseline:  # an untried action ties with the least reward: prefer the known
                values[rows] -= 1e-12 * abs(baseline) * scores.widths / (1 + scores.widths)
        return values

    def estimate(self, x: Array, steps: Array) -> tuple[Array, Array]:
        values, widths = np.empty((2, len(x), self.features.task.n_actions))
        for rows, scores in self.scores(x, steps):
            baseline = self.acting.units.baseline * self.features.domain.steps_to_come(scores.step)
            values[rows], widths[rows] = scores.values + baseline, scores.widths
        return values, widths

    def probabilities(self, x: Array, legal: Array | None, step: int | None) -> Array:
        found = np.empty((len(x), self.features.task.n_actions))
        rule = self.exploration if self.exploration.stateless else own_copy(self.exploration)
        for rows, scores in self.scores(x, np.full(len(x), self.step if step is None else step)):
            found[rows] = probabilities_of(rule, scores, None if legal is None else legal[rows])
        return found

    def scores(self, x: Array, steps: Array) -> Iterator[tuple[Array, QScores]]:
        """For each step that occurs in a batch, its rows of `x` and their scores."""
        features = self.features
        steps = (x[:, 0] if features.task.clock else steps).clip(0, features.n_steps - 1)
        for step in np.unique(steps):
            rows = steps == step
            yield rows, QScores(features, self.acting, int(step), features.layout.states(x[rows]))

    def step_at(self, x: Array) -> int:
        features = self.features
        if features.n_steps == 1:
            return 0
        if not 0 <= (step := x[0] if features.task.clock else self.step) < features.n_steps:
            raise ValueError(
                f"an episode has steps 0 to {features.n_steps - 1}, but this is step {step:g}: "
                "end it, call reset(), or pass discount= for episodes of any length"
            )
        return int(step)

    def _append(self, row: Row) -> None:
        self.unsent.append(row)

    def _scores_at(self, x: Array) -> QScores:
        features = self.features
        step = self.step_at(x) if features.n_steps > 1 else 0
        return QScores(features, self.acting, step, features.layout.states(x[None]))
