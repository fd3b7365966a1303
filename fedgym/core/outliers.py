"""Finding outliers, such as a typing error or 999 for "unknown". The other values are "tame"."""

import numpy as np

from fedgym.core.types import Array

TAIL = 0.05  # a column's bulk is what is left without this share at each end
FAR = 20  # an outlier lies beyond the bulk by this many times the bulk's span


def tame(values: Array) -> Array:
    """Which values are not far outside the bulk of their column."""
    low, high = tame_range(values)
    return (low <= values) & (values <= high)


def tame_range(values: Array) -> tuple[Array, Array]:
    """Each column's bounds. If its bulk is one value, as for a rare flag, it has no outliers."""
    n, unbounded = len(values), np.full(values.shape[1:], np.inf)
    if n < 10:
        return -unbounded, unbounded
    cut = max(1, int(TAIL * n))
    low, high = np.partition(values, [cut, n - 1 - cut], axis=0)[[cut, n - 1 - cut]]
    reach = np.where(high > low, FAR * (high - low), np.inf)
    return low - reach, high + reach
