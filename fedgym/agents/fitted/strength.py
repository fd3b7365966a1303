"""How much the sites differ: the likeliest λ, and a check of it on data that it has not seen."""

import functools
import math
from collections.abc import Iterable
from typing import cast

import numpy as np

from fedgym.agents.fitted.hierarchy import ALIKE
from fedgym.agents.fitted.memory import Memory
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.regression import OnRows, OnSums
from fedgym.agents.fitted.sited import OnSites, Sited
from fedgym.core.types import Reals

STRENGTHS = ALIKE / 10.0 ** np.arange(8, -0.1, -0.5)  # the values of λ to choose from
MARGIN = 3.84  # χ² of one degree at 95%: by less than this, a λ is no likelier than sharing


def likeliest(stages: Iterable[tuple[Memory, Reals]], draft: Policy, last: float) -> float:
    """From the last λ, step by step while the misfit, n·log(unexplained) + volume, falls."""
    fitted = []
    for held, future in stages:
        regression = cast(OnSites, held.regression(draft))
        fitted.append((regression, regression.targets(future), regression.squares(future)))

    @functools.cache
    def misfit(place: int) -> float:
        total = 0.0
        for regression, targets, squares in fitted:
            heads = np.flatnonzero(regression.samples).tolist()
            found = [regression.hierarchy(h, STRENGTHS[place]).evidence(targets[h]) for h in heads]
            explained, volume = np.sum(found, axis=0) if found else (0, 0)
            left = max(squares - explained, 1e-12 * squares, 1e-300)
            total += sum(regression.samples) * math.log(left) + volume
        return total

    place = int(STRENGTHS.searchsorted(last))
    while True:
        near = [each for each in (place, place - 1, place + 1) if 0 <= each < len(STRENGTHS)]
        if (best := min(near, key=misfit)) == place:
            break
        place = best
    sharing = misfit(len(STRENGTHS) - 1)
    return float(STRENGTHS[place]) if misfit(place) < sharing - MARGIN else ALIKE


def error_saved(upload: Memory, before: Sited, policy: Policy) -> float:
    """The squared error that a site's own fit saves over the shared one, on its next upload.

    The likelihood takes noise to be Gaussian and the same everywhere. Where it is not, a few odd
    rows pass for a difference between sites, but they forecast nothing.
    """
    known, new = before.regression(policy), cast(OnRows | OnSums, upload.regression(policy))
    targets, moments = known.targets(0.0), new.moments(0.0)

    def error(head: int, strength: float) -> float:
        """Σ (r − θ·φ)², less Σ r²."""
        theta = known.hierarchy(head, strength).theta(targets[head], before.site)
        gram = new.gram(head)
        return theta @ ((gram * theta if gram.ndim == 1 else gram @ theta) - 2 * moments[head])

    heads = np.flatnonzero(np.multiply(known.samples, new.samples)).tolist()
    return float(sum(error(head, ALIKE) - error(head, before.strength) for head in heads))
