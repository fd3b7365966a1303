"""A generative model: next states on demand, for any pair."""

import functools
from dataclasses import dataclass

import numpy as np

from fedgym.core.alias import AliasTable, alias_table
from fedgym.core.mdp import FiniteMDP
from fedgym.core.records import stored_as
from fedgym.core.task import Problem, Task
from fedgym.core.types import Array


@stored_as("Sampler")
@dataclass(frozen=True, eq=False)
class Sampler:
    """Agents may read `rewards`, but see the transitions only as samples: `table` and `tally`."""

    task: Task
    rewards: Array
    kernel: Array

    @classmethod
    def of(cls, env: Problem, discount: float | None) -> "Sampler":
        if isinstance(env, Sampler):
            return env
        mdp = FiniteMDP.from_env(env, discount)
        rows = mdp.kernel
        kernel = np.where(mdp.action_mask[..., None], rows, 1 / rows.shape[2])
        return cls(mdp.task, mdp.rewards.copy(), kernel)

    @property
    def legal(self) -> Array:
        mask = self.task.action_mask
        return np.ones(self.rewards.shape, bool) if mask is None else mask

    @functools.cached_property
    def table(self) -> AliasTable:
        """To draw outcomes one at a time."""
        return alias_table(self.kernel.reshape(self.rewards.size, -1))

    def tally(self, rng: np.random.Generator, n: int) -> Array:
        """How often each outcome comes in n draws at every pair."""
        return rng.multinomial(n, self.kernel)
