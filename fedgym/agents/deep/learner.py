"""An agent's side of the deep team. It acts alike whether it shares rows or weights."""

import math
import zlib
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from fedgym.agents.deep.choices import Choices
from fedgym.agents.deep.messages import SiteUpdate, Trajectory, Weights
from fedgym.agents.deep.network import Network, Scores
from fedgym.agents.deep.replay import Recording
from fedgym.agents.deep.settings import SETTINGS
from fedgym.agents.deep.training import Trainer, chosen
from fedgym.agents.served import SiteLearner
from fedgym.core.threads import one_torch_thread
from fedgym.core.types import Action, Array, Unchecked
from fedgym.federation.seams import Step

if TYPE_CHECKING:
    from fedgym.data.logs.steps import Steps

P = TypeVar("P", Trajectory, SiteUpdate)
MEAN_SPELL = 200  # steps by which exploring may run ahead of its share, or behind, in an episode


def _key(x: Array) -> int:
    """Short, since an observation may be an image, and the same in every process."""
    return zlib.crc32(x.tobytes())


class Explorer:
    """Decides when to explore. The share of exploring steps falls as the widths found shrink.

    It switches between episodes, or within one once it is far from that share. So a long episode
    may play well at first, and explore from where that led.

    Half of the other spells begin in haste, by H. Where a step costs Q only 1 − γ of its value,
    states that look alike make it turn in circles, and H shows it the direct way.

    Args:
        beta: Scales that share, the bonus and ε.
        samples: Whether the bonus is drawn for each spell, as in Thompson sampling.

    Attributes:
        owed: How many steps it is behind its share.
        haste: For how many more steps it follows H.
        novelty: A moving average of the largest width found in a spell of exploring.
        plays: How often this spell of exploring has played each level at each observation.
            Widths shrink only after training, and until then it would repeat a useless action.
    """

    saved = (
        "exploring", "owed", "patience", "novelty", "largest", "steps", "signs", "haste", "plays",
    )  # fmt: skip

    def __init__(self, beta: float, shape: tuple[int, ...], samples: bool) -> None:
        self.samples, self.signs = samples, np.ones(shape)
        self.beta, self.exploring, self.owed, self.patience = beta, beta > 0, 0.0, MEAN_SPELL / 2
        self.novelty, self.largest, self.steps, self.haste = SETTINGS.most_width, 0.0, 0, 0
        self.plays: dict[int, Array] = {}

    @property
    def epsilon(self) -> float:
        """The probability of a random action. Exploring needs long chains of chosen ones."""
        return min(self.beta * SETTINGS.epsilon / (5 if self.exploring else 1), 1)

    def repeats(self, x: Array) -> Array:
        return self.plays.get(_key(x), np.zeros(self.signs.shape))

    def count(self, step: Step, levels: Array, width: float, rng: np.random.Generator) -> None:
        if self.exploring:
            played = np.arange(self.signs.shape[1]) == levels[:, None]
            self.plays[_key(step.x)] = self.repeats(step.x) + played
            self.largest = max(self.largest, width)
        least, most = SETTINGS.exploring
        self.steps += 1  # where widths never vanish, as in a continuous world, they count for less
        novelty = min(self.novelty, 1) / math.sqrt(1 + self.steps / SETTINGS.fading)
        share = min(self.beta * (least + (most - least) * novelty), 0.9)
        self.owed = self.owed + share - self.exploring
        self.haste = max(self.haste - 1, 0)
        ends = step.terminated or step.truncated
        if ends or (-self.owed if self.exploring else self.owed) > self.patience:
            self.novelty += 0.1 * (self.largest - self.novelty) * self.exploring
            self.exploring, self.largest, self.plays = self.owed > 0, 0.0, {}
            self.patience = rng.exponential(MEAN_SPELL)
            self.haste = SETTINGS.hasty_steps * (self.beta > 0 and rng.random() < 0.5)
            self.signs = rng.standard_normal(self.signs.shape) if self.samples else self.signs


class DeepLearner(SiteLearner[P, Weights]):
    """Exploring, it plays argmax (w + U). Otherwise it plays argmax (Q or H + a little of w).

    Args:
        caution: For pessimism: values are Q − caution·std(Q)·width.

    Attributes:
        news: Σ width² since its last upload.
    """

    saved: tuple[str, ...] = ("model", "unsent", "explorer", "rng", "news", "n_sent")
    unsent: Recording
    explorer: Explorer
    least_steps: int
    network: Network

    def __init__(
        self,
        choices: Choices,
        unsent: Recording,
        explorer: Explorer,
        caution: float,
        rng: np.random.Generator,
    ) -> None:
        self.choices, self.unsent, self.caution, self.rng = choices, unsent, caution, rng
        self.explorer, self.news, self.step, self.n_sent = explorer, 0.0, 0, 0
        self._last: tuple[Array | None, Scores | None] = None, None

    @property
    def spent(self) -> float:  # type: ignore[override]
        return self.news if self.n_unsent >= self.least_steps else -1.0

    @property
    def n_unsent(self) -> int:
        return self.unsent.n_samples

    def act(self, x: Array, legal: Array | None) -> Action:
        self._last = x, (scores := self._scores(x[None]))
        allowed = self.choices.allowed(legal)
        at_random = self.rng.random((len(allowed), 1)) < self.explorer.epsilon  # by dimension
        uniforms = self.rng.random(allowed.shape)
        preferences = np.where(at_random, uniforms, self._preferences(x[None], scores)[0])
        action = self.choices.action(np.where(allowed, preferences, -np.inf).argmax(axis=-1))
        return action if action.ndim else action.item()

    def observe(self, step: Step) -> None:
        x, scores = self._last  # `observe` is nearly always given what `act` was
        scores = scores if scores and x is step.x else self._scores(step.x[None])
        levels = self.choices.levels(step.action)
        width = float(chosen(scores.widths[0], levels))
        self.unsent.append(step, self.explorer.exploring)
        self.news += max(width**2, SETTINGS.least_news)
        self.explorer.count(step, levels, width, self.rng)
        self._last = None, None

    def keep_log(self, log: "Steps", ends_log: bool = True) -> None:
        assert log.next_x is not None
        masks = [None] * len(log.x) if log.next_legal is None else log.next_legal
        columns: Unchecked = log.x, log.action, log.reward, log.next_x, masks, log.terminated
        for step in map(Step, *columns, [False] * len(log.x)):
            self.unsent.append(step)
        self.unsent.ends_log = ends_log

    def step_at(self, x: Array) -> int:
        return 0

    def greedy(self, x: Array, steps: Array, legal: Array | None) -> Array:
        return self.choices.action(self._best(self._scores(x), legal))

    def estimate(self, x: Array, steps: Array) -> tuple[Array, Array]:
        q, _, _, widths = scores = self._scores(x)
        best = np.take_along_axis(q, self._best(scores, None)[..., None], -1)
        gap = SETTINGS.gap if self.network.units[1] else 0  # a migrated Q has plain gaps
        return (q + gap * np.maximum(best - q, 0)).astype(float), widths.astype(float)

    def probabilities(self, x: Array, legal: Array | None, step: int | None) -> Array:
        if self.choices.shape:
            raise ValueError("probabilities are for Discrete actions")
        preferences = self._preferences(x, self._scores(x))[:, 0]
        legal = np.ones(preferences.shape, bool) if legal is None else legal
        best = np.eye(legal.shape[1])[np.where(legal, preferences, -np.inf).argmax(axis=1)]
        epsilon = self.explorer.epsilon
        return (1 - epsilon) * best + epsilon * legal / legal.sum(axis=1, keepdims=True)

    def _best(self, scores: Scores, legal: Array | None) -> Array:
        values = scores.q - self.caution * self.network.spread * scores.widths
        return np.where(self.choices.allowed(legal), values, -np.inf).argmax(axis=-1)

    def _preferences(self, x: Array, scores: Scores) -> Array:
        q, hasty, u, widths = scores
        if self.explorer.exploring:
            return u + widths - SETTINGS.boredom * np.array([*map(self.explorer.repeats, x)])
        bonus = self.explorer.beta * SETTINGS.bonus * self.explorer.signs - self.caution
        values = hasty if self.explorer.haste else q
        return values + bonus * (self.network.spread or 1) * widths

    def _scores(self, x: Array) -> Scores:
        with one_torch_thread():
            return self.network.scores(x)


class RowsLearner(DeepLearner[Trajectory]):
    """It acts on its last download, and uploads its steps, as in Algorithm 2."""

    least_steps = SETTINGS.least_rows

    def starting_from(self, first: Network) -> Self:
        self.network = first.copy()
        self.model = first.weights()
        return self

    @property
    def model(self) -> Weights:
        return self._model

    @model.setter
    def model(self, weights: Weights) -> None:
        self._model, self._last = weights, (None, None)
        self.network.load(weights)

    def upload(self) -> Trajectory | None:
        self.news, self.n_sent = 0.0, self.n_sent + self.n_unsent
        return self.unsent.take() if self.n_unsent else None

    def download(self, model: Weights) -> None:
        self.model = model

    def take_back(self, upload: Trajectory) -> None:
        self.unsent.take_back(upload)
        self.n_sent -= upload.n_samples


class WeightsLearner(DeepLearner[SiteUpdate]):
    """It trains on its own steps, which never leave it, and uploads what its weights changed by.

    Attributes:
        base: Its weights, less all that it has learnt since its last upload.
        paid: A summary of each batch of rewards that it has trained on since its last upload:
            their count, mean, least and most.
    """

    saved = ("trainer", "base", "paid")
    least_steps = SETTINGS.least_steps

    def starting_from(self, trainer: Trainer) -> Self:
        self.trainer, self.network, self.model = trainer, trainer.online, trainer.online.weights()
        trainer.updates_per_step = SETTINGS.updates_at_a_site
        self.base, self.paid = self.model.flat, np.empty((0, 4))
        return self

    @property
    def n_unsent(self) -> int:
        return self.unsent.n_samples + int(self.paid[:, 0].sum())

    def observe(self, step: Step) -> None:
        super().observe(step)
        if self.unsent.n_samples * self.trainer.updates_per_step >= SETTINGS.updates_per_backup:
            self._train()

    def keep_log(self, log: "Steps", ends_log: bool = True) -> None:
        super().keep_log(log)  # no other site's rows follow in its own buffer

    def upload(self) -> SiteUpdate | None:
        if self.n_unsent < self.least_steps:
            return None
        ends_log = self.unsent.ends_log or None
        self._train()
        now, units, n = self.network.weights().flat, self.trainer.units.copy(), self.n_unsent
        counts, means, least, most = self.paid.T
        change, self.base, self.paid = now - self.base, now, self.paid[:0]
        change[: self.network.q.numel()] /= units[0] or 1
        self.news, self.n_sent = 0.0, self.n_sent + n
        rewards = np.array([counts @ means / n, least.min(), most.max()])
        rewards = rewards.clip(*rewards[1:])  # the mean may round past an end
        return SiteUpdate(change, units=units, n_samples=n, rewards=rewards, ends_log=ends_log)

    def take_back(self, upload: SiteUpdate) -> None:
        self.base = self.base - upload.unscaled(self.network.q.numel()).astype(self.base.dtype)
        self.paid = np.vstack([self.paid, [upload.n_samples, *upload.rewards]])
        self.n_sent -= upload.n_samples

    def download(self, model: Weights) -> None:
        """Take the server's weights, plus its own change since its last upload."""
        since, self.base, self.model = self.network.weights().flat - self.base, model.flat, model
        if model.version:  # all sites must then read their inputs in the same units
            self.trainer.sets_units = False
            self.network.load(Weights(model.flat + since, model.units))
            self.trainer.set_units(model.units)

    def _train(self) -> None:
        if self.unsent.n_samples:
            self.trainer.learn(rows := self.unsent.take())
            self.paid = np.vstack([self.paid, np.array(rows.summary()[:4])])
