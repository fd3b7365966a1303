"""Playing the best of randomly perturbed values."""

import functools
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy.special import ndtri

from fedgym.agents.exploration.base import Exploration, shaped_as
from fedgym.agents.exploration.ties import best_actions, tied_for_best
from fedgym.agents.fitted.scores import Scores
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.base import Model
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.agents.functions.shrunk import folded
from fedgym.agents.functions.tabular import Table
from fedgym.core.checks import Array
from fedgym.core.randomness import generator

LASTING_DRAWS = 4  # an MDP takes the largest of these, so that most pairs are optimistic
TRIALS = 4096  # behind a bandit's probabilities, whose standard error is then under 0.008


class Sampling(Exploration, ABC):
    """Write `sample`, and the best action of each sample is played.

    A bandit draws afresh each round. In an MDP, noise that changed at each step would only
    dither. So a draw lasts as long as a download does, and is backed up with the values.
    """

    growth = 0.55  # a draw has tails of its own

    @abstractmethod
    def sample(self, scores: Scores, errors: Array) -> Array:
        """Q [n, A], given a draw of the fit's errors [n, A], each on the scale of its width."""

    def default_beta(self, of_optimism: float) -> float:
        return of_optimism / 2  # the luckiest of several draws is already a width or two up

    def bound_to(self, space: FunctionSpace) -> Self:
        bound = super().bound_to(space)
        if space.bandit:
            shared = _shared_ellipsoid(space.layout.heads, space.no_width)
            n_errors = len(shared.root) if shared else space.layout.n_actions
            vars(bound)["draws"] = 1 + n_errors  # a subclass may be a frozen dataclass
        return bound

    def backup(self, scores: Scores) -> Array:
        return self._sampled(scores, lasting_errors(scores))

    def choose(self, scores: Scores, legal: Array | None, uniforms: Array) -> Array:
        if not scores.space.bandit:
            return best_actions(self.backup(scores), legal, uniforms[:, 0])
        normals = ndtri(uniforms[:, 1:].clip(2**-53))
        errors = _errors(_spreads(scores), normals)
        return best_actions(self._sampled(scores, errors), legal, uniforms[:, 0])

    def probabilities(self, scores: Scores, legal: Array) -> Array:
        """Exact in an MDP. In a bandit, the shares of a fixed set of trials."""
        if not scores.space.bandit:
            return super().probabilities(scores, legal)
        normals, shares = _trials(self.draws - 1), np.empty(legal.shape)
        for row, spread in enumerate(_spreads(scores)):
            sampled = self._sampled(scores.repeated(row, TRIALS), _errors(spread[None], normals))
            best = tied_for_best(sampled, legal[row])
            shares[row] = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
        return shares

    def _sampled(self, scores: Scores, errors: Array) -> Array:
        return shaped_as(scores, self, "sample", self.sample(scores.read_only(), errors))


class Thompson(Sampling):
    """Q = fit + β·error. For least squares that is θ̃ = θ̂ + β·Σ^(−½)·z, with z ~ N(0, I)."""

    stateless = True

    def sample(self, scores: Scores, errors: Array) -> Array:
        return scores.values + scores.beta * errors


def lasting_errors(scores: Scores) -> Array:
    """The largest of a few draws [n, A], which the server and all clients make alike."""
    space, stage = scores.space, scores.stage
    if "normals" not in stage.derived:
        seed = space.functions.domain.seed
        rng = generator(seed, "errors", scores.policy.version * space.n_stages + scores.step)
        sizes = (_n_parameters(width, space) for width in stage.widths)
        stage.derived["normals"] = tuple(rng.standard_normal((n, LASTING_DRAWS)) for n in sizes)
    pairs = zip(stage.widths, stage.derived["normals"], strict=True)
    return space.widths([functools.partial(_largest, *pair) for pair in pairs], scores.features)


def _n_parameters(width: Model, space: FunctionSpace) -> int:
    if isinstance(width, Ellipsoid):
        return len(width.root)
    if isinstance(width, Table):
        return len(width.entries)
    return space.layout.n_actions // space.layout.heads


def _largest(width: Model, normals: Array, features: Array) -> Array:
    if isinstance(width, Ellipsoid):
        return (features[:, -len(normals) :] @ (width.root @ normals)).max(axis=1)
    if isinstance(width, Table):
        return width(features) * normals[features[:, 0]].max(axis=1)
    # Nothing is known of how its errors go together, so each action has one draw.
    return (width(features).reshape(-1, len(normals)) * normals.max(axis=1)).ravel()


def _shared_ellipsoid(heads: int, width: Model) -> Ellipsoid | None:
    """Where all actions share one set of parameters, their errors go together."""
    return shared if heads == 1 and isinstance(shared := folded(width), Ellipsoid) else None


def _spreads(scores: Scores) -> Array:
    """How errors follow from the normals: [n, A, k], or [n, A] if each action has its own."""
    if shared := _shared_ellipsoid(len(scores.stage.widths), scores.stage.widths[0]):
        return shared.spread(scores.features).reshape(*scores.values.shape, -1)
    return scores.widths


def _errors(spreads: Array, normals: Array) -> Array:
    return spreads * normals if spreads.ndim == 2 else np.vecdot(spreads, normals[:, None])


@functools.lru_cache(maxsize=4)
def _trials(size: int) -> Array:
    half = generator(0, "trials").standard_normal((TRIALS // 2, size))
    return np.concatenate([half, -half])
