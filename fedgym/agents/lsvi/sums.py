"""`share="sums"`: batches that hide their rows, and a learner that acts on its own while they wait.

A sum of φφᵀ over fewer rows than features can be solved for those rows. Over twice as many it
cannot, unless some feature, or mix of features, singles a row out.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from fedgym.agents.functions.ridge import Ellipsoid, Weights
from fedgym.agents.lsvi.features import FeatureMap
from fedgym.agents.lsvi.history import History
from fedgym.agents.lsvi.learner import LSVILearner
from fedgym.agents.lsvi.model import Model, QFunction, Units
from fedgym.agents.lsvi.normalisation import RewardScale, default_beta, reward_scale
from fedgym.agents.lsvi.privacy import Mechanism, public_rewards
from fedgym.agents.lsvi.screen import Screen
from fedgym.agents.lsvi.server import LSVIServer
from fedgym.agents.lsvi.statistics import (
    RewardStatistics,
    Statistics,
    Sums,
    Transitions,
    run_starts,
    total,
)
from fedgym.agents.lsvi.unsent import Row
from fedgym.core.types import Array
from fedgym.federation.seams import Step

CROWD = 10  # rows that must have a feature, for it to leave
PAID = 5  # rows whose reward must differ from the usual one, if any does
MOST_LEVERAGE = 0.99  # at 1, a mix of the features is 0 in every other row
PATIENCE = 200  # rows, from which on rare features stay and their rows go
MOST_KEPT = 4096  # rows whose rare features did not leave
REFIT = 0.05  # Σ width² of its own new rows, at which a site fits again


def batch_size(features: FeatureMap, min_batch: int | None) -> int:
    """The least number of rows, of one action or of all if they share a function."""
    return max(2 * features.n_features, CROWD, min_batch or 0)


class Batches(Mechanism):
    """Sums over at least k rows for each head, without anything that would reveal one row.

    Attributes:
        kept: The latest rows that left without their rare features.
        tried: For each head, the number of rows when it last failed to make a batch.
    """

    saved = ("kept", "tried")
    may_send_rows = False

    def __init__(self, features: FeatureMap, k: int) -> None:
        super().__init__(features)
        self.k, self.kept = k, cast(Transitions | None, None)
        self.tried: dict[int, int] = {}
        self._mixing = np.random.default_rng(0).normal(size=features.layout.dim)

    def erase(self, since: float, until: float) -> None:
        super().erase(since, until)
        self.kept, self.tried = None, {}

    def release(self, rows: Transitions) -> tuple[Sums | None, Array]:
        features, layout = self.features, self.features.layout
        gone, altered = np.zeros((2, rows.n_rows), bool)
        inputs, parts = layout.inputs_of(rows.played, rows.action), []
        for head, own in features.by_head(rows.action).items():
            places = np.arange(rows.n_rows)[own]
            if len(places) < max(self.k, 1.05 * self.tried.get(head, 0)):
                continue
            batch = self._batch(rows, inputs, places, strip=False)
            if not batch and len(places) >= PATIENCE:
                batch = self._batch(rows, inputs, places, strip=True)
            self.tried[head] = 0 if batch else len(places)
            if batch:
                places, sent, x = batch
                gone[places], altered[places] = True, (sent != inputs[places]).any(axis=1)
                parts.append(features.sums_of(x, rows[places]))
        if not parts:
            return None, gone
        if altered.any():
            kept = Transitions.joined([each for each in (self.kept, rows[altered]) if each])
            self.kept = kept[np.arange(kept.n_rows)[-MOST_KEPT:]]
        sums, n = total(parts), int(rows.count[gone].sum())
        plays = sums.plays if layout.heads > 1 else np.full(layout.n_actions, n / layout.n_actions)
        return replace(sums, reward_range=self._range_of(rows[gone]), plays=plays), gone

    def _batch(
        self, rows: Transitions, inputs: Array, places: Array, strip: bool
    ) -> tuple[Array, Array, Array] | None:
        """The indices of the rows that may leave, their inputs as sent, and their features.

        A row with a rare feature waits for others that have it, which biases no fit. Where most
        rows have one, as in text, they are `strip`ped of it instead.
        """
        hashed = bool(self.features.task.hashed)
        while (own := rows[places]).n_samples >= self.k:
            # A few equal rows may be one person's, and the items of one ranking are.
            whose = inputs[places, -1] if hashed else (inputs[places] * self._mixing).sum(axis=1)
            whose = np.where(hashed & (whose == 0), -1.0 - places, whose)
            _, of_row, copies = np.unique(whose, return_inverse=True, return_counts=True)
            people = np.where((copies < CROWD) | hashed, 1, copies)
            if people.sum() < (CROWD if hashed else self.k):
                return None
            paid = own.paid[:, None]
            if (_without_rare(paid, of_row, people, PAID) != paid).any():
                return None  # Σφr would be the few rows that were rewarded
            sent = _without_rare(inputs[places], of_row, people)
            exposed = (sent != inputs[places]).any(axis=1) & (not strip)
            sent[:, -1] *= not hashed
            if not exposed.any():
                x = _without_rare(self.features.of(sent, self.units), of_row, people)
                exposed = _leverages(np.column_stack([x, own.reward])) > MOST_LEVERAGE
                exposed |= ((_leverages(x, of_row) > MOST_LEVERAGE) & (people == 1))[of_row]
                exposed |= ~self._tame(own)
            if not exposed.any():
                return places, sent, x
            places = places[~exposed]
        return None

    def _range_of(self, rows: Transitions) -> Array:
        """The stated range of rewards, or the rows' own rounded outwards, to hide the extremes."""
        paid, (low, high) = rows.paid, public_rewards(self.features)
        if low <= paid.min() and paid.max() <= high and low < high:
            return np.array([low, high])
        grid = 2.0 ** np.floor(np.log2(np.ptp(paid) or abs(paid[0]) or 1) - 1)
        return grid * np.array([np.floor(paid.min() / grid), np.ceil(paid.max() / grid)])


def _without_rare(columns: Array, groups: Array, people: Array, least: int = CROWD) -> Array:
    """Set a column to its median, if fewer than `least` people have another value in it.

    Args:
        groups: Each row's group. `people` says how many people each group stands for.
    """
    usual = np.partition(columns, len(columns) // 2, axis=0)[len(columns) // 2]
    order = np.argsort(groups)
    differs = np.logical_or.reduceat((columns != usual)[order], run_starts(groups[order]))
    return np.where(people @ differs < least, usual, columns)


def _leverages(x: Array, groups: Array | None = None) -> Array:
    """xᵀ(XᵀX)⁻¹x of each row or group. Near 1, some mix of the columns singles it out."""
    x = np.column_stack([x[:, x.any(axis=0)], np.ones(len(x))])
    x /= np.linalg.norm(x, axis=0)
    width = Ellipsoid.of(x.T @ x, 1e-5)
    if groups is None:
        return width(x) ** 2
    order = np.argsort(groups)
    return width(np.add.reduceat(x[order], run_starts(groups[order]))) ** 2 / np.bincount(groups)


class OwnServer(LSVIServer):
    """A site's local server. It fits the unsent rows, with the last download as its prior."""

    prior: Model | None = None

    def start_with(self, prior: Model | None, rows: list[Transitions]) -> None:
        self.prior, self.data, self.latest = prior, self._new_buffer(), self.first_model
        if old := self.history:
            self.history = History(self.features, old.screens, by_site=False, half_life=None)
            known = prior.rewards[1:3] if prior and prior.rewards else ()
            self.history.screen = Screen.of(self.features.task, known)
            self.history.reported = old.reported
        if rows:
            self.add(0, Transitions.joined(rows))

    def _next(self, upload: Statistics | None) -> tuple[Model, RewardScale]:
        if not (prior := self.prior):
            return super()._next(upload)
        seen = self.data.rewards.plus(RewardStatistics(*prior.rewards or ()))
        scale, beta = reward_scale(self.data, prior.units.baseline, seen), prior.beta
        if self.beta is None and prior.rewards:  # each site explores for itself meanwhile
            n_sites = self.features.domain.n_agents
            beta = default_beta(self.features, self.exploration, seen, scale, n_sites)
        version = self.latest.version + 1
        since = self.latest.since if upload else version
        return replace(prior, q=self.latest.q, beta=beta, version=version, since=since), scale

    def _refitted(self, units: Units, q: QFunction, heads: list[int] | None) -> QFunction:
        """With A⁻¹ = RRᵀ, own data add their G to A, and A⁻¹(b − Gθ) to θ."""
        if not self.prior:
            return super()._refitted(units, q, heads)
        design, prior = self.data.design(units), self.prior.q[0]
        fits, widths, moments = list(q.fits), list(q.widths), design.moments(0.0)
        for head in heads or design.heads:
            gram, root = design.gram(head), cast(Ellipsoid, prior.widths[head]).dense.root
            theta = getattr(prior.fits[head], "theta", np.zeros(len(gram)))
            widths[head] = grown = Ellipsoid(root @ Ellipsoid.of(root.T @ gram @ root, 1.0).root)
            fits[head] = Weights(theta + grown.solve(moments[head] - gram @ theta).theta)
        samples = np.add(prior.samples, design.samples)
        return QFunction(tuple(fits), tuple(widths), tuple(samples.tolist()))

    def _no_data(self, units: Units) -> QFunction:
        return self.prior.q[0] if self.prior else super()._no_data(units)


class SumsLearner(LSVILearner):
    """It acts on its last download together with the rows that the server lacks.

    Attributes:
        fresh: Its rows since it last fitted, and `news` their Σ width².
    """

    saved = ("own", "fresh", "news")
    unsent: Batches

    def __init__(self, learner: LSVILearner, own: OwnServer) -> None:
        vars(self).update(vars(learner))
        self.own, self.fresh, self.news = own, list[Transitions](), 0.0

    @property
    def acting(self) -> Model:
        return self.own.latest if self.own.data.rewards.n_samples else self.model

    @property
    def n_wild(self) -> int:  # type: ignore[override]
        return sum(self.own.verdicts().wild.values())

    def observe(self, step: Step) -> None:
        before = self.spent
        super().observe(step)
        self.news += self.spent - before
        if self.news >= REFIT:
            self._refit()

    def keep(self, rows: Transitions) -> None:
        super().keep(rows)
        self.fresh.append(rows)
        self._refit()

    def download(self, model: Model) -> None:
        if model.era != self.model.era:  # the team has forgotten their time
            self.unsent.kept = None
        samples = model.q[0].samples  # which tell a model from before a rollback
        same = (model.version, samples) == (self.model.version, self.model.q[0].samples)
        same = same and (model.since <= model.version or not any(samples))
        self.model = model
        if not (same and self.own.data.rewards.n_samples):
            self.start_again()

    def start_again(self) -> None:
        """Fit all its own rows, and not only the new ones."""
        rows = [cast(Transitions, each) for each in (self.unsent.kept, self.unsent.peek()) if each]
        self.own.start_with(self._prior, rows)
        self.fresh, self.news = [], 0.0

    def _append(self, row: Row) -> None:
        super()._append(row)
        self.fresh.append(Transitions.of(*(np.array([cell]) for cell in row)))

    def _refit(self) -> None:
        if not self.own.data.rewards.n_samples:
            return self.start_again()
        self.own.prior = self._prior
        self.own.add(0, Transitions.joined(self.fresh))
        self.fresh, self.news = [], 0.0

    @property
    def _prior(self) -> Model | None:
        return self.model if any(self.model.q[0].samples) else None
