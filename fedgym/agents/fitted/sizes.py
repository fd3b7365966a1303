"""The bytes that an exchange would take over HTTP, reckoned without the work of packing it."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from fedgym.agents.federation.traffic import size_of
from fedgym.agents.fitted import updates
from fedgym.agents.fitted.data import Data, Moments
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.agents.functions.shrunk import Shrunk
from fedgym.core.checks import Array
from fedgym.core.packing import narrowest

# The JSON around the numbers.
UPLOAD, ROWS, SUMS = 225, 230, 195  # an upload, and the two forms of its data
DOWNLOAD, STAGE = 295, 85
HEAD, LEFT_OUT = 100, 26  # a head that is sent whole, and one that is not
ARRAY = 30

SINGLE = 4  # bytes

Part = TypeVar("Part")


def of_exchange(data: Data | None, held: Policy, policy: Policy) -> int:
    return of_data(data) + of_download(held, policy)


def of_download(held: Policy, policy: Policy) -> int:
    moves = updates.moves_from(updates.Holding.of(held), policy)
    if moves is not None and held.version == policy.version:
        return DOWNLOAD
    size = DOWNLOAD + STAGE * len(policy.stages)
    if moves is None:
        size, moves = size + size_of(policy.scaling, _of_array), {}
    for lacked in moves.values():
        size += LEFT_OUT if lacked is None else LEFT_OUT + _of_triangle(*lacked.shape)
    stages = policy.stages
    fits = [fit for stage in stages for head, fit in enumerate(stage.fits) if head not in moves]
    widths = [one for stage in stages for head, one in enumerate(stage.widths) if head not in moves]
    size += HEAD * len(widths) + size_of(fits, _of_array)
    return size + sum(map(_of_width, _distinct(widths)))


def of_data(data: Data | None) -> int:
    if data is None:
        return UPLOAD
    if isinstance(data, Moments):
        grams, moments = _distinct(data.grams), _distinct(data.moments)
        size = sum(_of_square(gram, narrowest(gram.diagonal()).itemsize) for gram in grams)
        vectors = *moments, data.count, data.totals, data.plays
        return UPLOAD + SUMS + size + size_of(vectors, _of_array)
    ahead = data.next_state, data.continues, data.next_legal
    size = size_of((data.played, data.reward, data.squares, *ahead), _of_array)
    return UPLOAD + ROWS + size + 3 * len(data.step)  # a step, an action and a count are small


def _distinct(parts: Iterable[Part]) -> Iterable[Part]:
    """Heads with no data share their arrays, which are sent once."""
    return {id(part): part for part in parts}.values()


def _of_width(width: object) -> int:
    if isinstance(width, Shrunk):
        if updates.is_short(width):
            return ARRAY + _of_triangle(*width.moves.shape)
        d = width.n_features
        return ARRAY + SINGLE * d if _stays_diagonal(width) else _of_triangle(d, d)
    if not isinstance(width, Ellipsoid):
        return size_of(width, _of_array)
    if width.is_well_rounded:
        return _of_square(width.root, SINGLE)
    return _of_square(width.root, width.root.itemsize) if width.is_triangular else size_of(width)


def _stays_diagonal(width: Shrunk) -> bool:
    """As where every row is one-hot."""
    vectors = width.vectors
    if np.count_nonzero(vectors[-1:]) > 1 or (np.count_nonzero(vectors, axis=1) > 1).any():
        return False
    return not width.base.ndim or _is_diagonal(width.base)


def _is_diagonal(square: Array) -> bool:
    if len(square) > 1 and square.item(-2, -1):  # nearly always enough
        return False
    return np.count_nonzero(square) == np.count_nonzero(square.diagonal())


def _of_square(square: Array, entry: int) -> int:
    """Of a matrix that is triangular or symmetric."""
    if _is_diagonal(square):
        return ARRAY + len(square) * min(entry, narrowest(square.diagonal()).itemsize)
    return _of_triangle(len(square), len(square), entry)


def _of_triangle(rows: int, columns: int, entry: int = SINGLE) -> int:
    return ARRAY + entry * (rows * columns - rows * (rows - 1) // 2)


def _of_array(array: Array) -> int:
    return ARRAY + narrowest(array).nbytes
