"""How actions of any space look to a network."""

import numpy as np
from gymnasium import spaces

from fedgym.agents.deep.settings import SETTINGS
from fedgym.core.types import Action, Array, Unchecked


class Choices:
    """An action is one of L levels in each of D dimensions, as in DecQN (Seyde et al. 2023).

    Its value is the mean over the dimensions, so the best level of each makes the best action.

    Attributes:
        exists: [D, L], since dimensions may have different numbers of levels.
    """

    def __init__(self, space: Unchecked) -> None:
        self.shape, self.dtype, self.grid = space.shape, space.dtype, None
        if isinstance(space, spaces.Box):
            ends = space.low.ravel(), space.high.ravel()
            self.grid = np.linspace(*ends, SETTINGS.levels, axis=1).astype(space.dtype)
            sizes = np.full(space.low.size, SETTINGS.levels)
        else:
            sizes = np.ravel(space.nvec if space.shape else space.n)
        self.exists = np.arange(sizes.max()) < sizes[:, None]

    def action(self, levels: Array) -> Action:
        """From levels [..., D]."""
        if self.grid is not None:
            levels = self.grid[np.arange(len(self.grid)), levels]
        return levels.reshape(levels.shape[:-1] + self.shape).astype(self.dtype)

    def levels(self, action: Action) -> Array:
        """The nearest level [D] in each dimension."""
        if self.grid is None:
            return np.ravel(action).astype(np.int64)
        return np.abs(np.reshape(action, (-1, 1)) - self.grid).argmin(axis=1)

    def allowed(self, legal: Array | None) -> Array:
        """[..., D, L], from masks [..., A]."""
        return self.exists if legal is None else legal[..., None, :]
