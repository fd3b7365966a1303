"""The bytes that an exchange would take over HTTP, reckoned without the work of packing it."""

from collections.abc import Container

import numpy as np

from fedgym.agents.federation.traffic import size_of
from fedgym.agents.fitted import updates
from fedgym.agents.fitted.data import Data, Moments
from fedgym.agents.fitted.policy import Policy, Stage
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.agents.functions.least_squares import Ellipsoid
from fedgym.agents.functions.shrunk import Shrunk

# The JSON around the numbers.
UPLOAD, DOWNLOAD, ROWS, SUMS, STAGE, PART, ARRAY = 200, 340, 330, 300, 90, 50, 40


class Sizes:
    def __init__(self, space: FunctionSpace) -> None:
        self.d = space.n_features
        narrow = getattr(space.layout.task.observation_space, "dtype", None) != np.float64
        self.entry = (
            1 + (space.layout.n_states > 255) if space.layout.n_states else 4 if narrow else 8
        )

    def of_exchange(self, data: Data | None, held: Policy, policy: Policy) -> int:
        return self.of_data(data) + self.of_download(held, policy)

    def of_download(self, held: Policy, policy: Policy) -> int:
        moves = updates.moves_from(updates.Holding.of(held), policy)
        if moves is None:
            return DOWNLOAD + size_of(policy.scaling) + sum(map(_of_stage, policy.stages))
        if held.version == policy.version:
            return DOWNLOAD
        lacked = [ARRAY + _triangular(*each.shape) for each in moves.values() if each is not None]
        return DOWNLOAD + _of_stage(policy.stages[0], left_out=moves) + sum(lacked)

    def of_data(self, data: Data | None) -> int:
        if data is None:
            return UPLOAD
        if isinstance(data, Moments):
            per_head = 8 * (self.d * (self.d + 1) // 2 + 2 * self.d) + 2 * ARRAY
            return UPLOAD + SUMS + int(np.count_nonzero(data.count)) * per_head
        states = data.played.size * (1 if data.next_state is None else 2) * self.entry
        flags = size_of((data.continues, data.next_legal, data.squares))
        rewards = 4 if data.reward_range[0] % 1 == data.reward_range[1] % 1 == 0 else 8
        return UPLOAD + ROWS + states + flags + len(data.step) * (3 + rewards)


def _of_stage(stage: Stage, left_out: Container[int] = ()) -> int:
    size = STAGE
    for head, fit in enumerate(stage.fits):
        if head not in left_out:
            size += size_of(fit) + _of_width(stage.widths[head]) + 2 * (PART + ARRAY)
    return size


def _of_width(width: object) -> int:
    if isinstance(width, Shrunk):
        d = width.n_features
        return _triangular(*width.moves.shape) if updates.is_short(width) else _triangular(d, d)
    if isinstance(width, Ellipsoid):
        root = width.root
        return _triangular(*root.shape) if root[0, -1] or root[0, 1 % len(root)] else 4 * len(root)
    return size_of(width)


def _triangular(rows: int, columns: int) -> int:
    return 4 * (rows * columns - rows * (rows - 1) // 2)
