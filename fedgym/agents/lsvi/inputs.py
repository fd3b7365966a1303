"""How an observation and an action become the input of a function class."""

import math
import warnings

import numpy as np
from gymnasium import spaces

from fedgym.agents.functions import FunctionClass
from fedgym.core.observations import Encoder, count_states, state_number
from fedgym.core.types import Array


class Layout:
    """A state is an observation less its clock: a number if there are finitely many, else a row.

    Here one function serves all actions, and the inputs of n states are [n·A, d].
    """

    heads = 1
    intercept = False
    radius = math.inf

    def __init__(self, encoder: Encoder) -> None:
        self.task = task = encoder.task
        self.n_actions = task.n_actions
        self.first = int(task.clock)
        self.sizes = encoder.sizes[self.first :]
        self.n_states = count_states(self.sizes)
        self.row_size = self.dim = len(self.sizes)

    def states(self, x: Array) -> Array:
        rows = x[:, 1:] if self.first else x
        return state_number(rows, self.sizes) if self.n_states else rows

    def played(self, states: Array, actions: Array) -> Array:
        """What is stored of these states once the actions are played: for arms, the played one."""
        return states

    def played_once(self, states: Array, action: int) -> Array:
        """`played` for a batch of one, less its first axis."""
        return states[0]

    def inputs(self, states: Array) -> Array:
        actions = np.tile(np.arange(self.n_actions), len(states))
        return self.inputs_of(states.repeat(self.n_actions, axis=0), actions)

    def inputs_of(self, played: Array, actions: Array) -> Array:
        """The inputs [n, d] of pairs."""
        return np.column_stack([self.rows(played), actions])

    def rows(self, states: Array) -> Array:
        if self.n_states:
            return np.stack(np.unravel_index(states, tuple(self.sizes)), axis=1).astype(float)
        return states

    @property
    def measured(self) -> Array:
        """Which entries of an input are measurements, and not one-hot entries or the intercept."""
        return np.ones(self.dim, bool)


class Joint(Layout):
    """The observation, then the action."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.dim += 1


class Arms(Layout):
    """The observation is a vector per action. Only the played one is kept."""

    def __init__(self, encoder: Encoder, dim: int) -> None:
        super().__init__(encoder)
        self.row_size = self.dim = dim
        self.n_states = None
        self.radius = self.task.input_norm or math.sqrt(dim) * _largest(encoder).max()

    def played(self, states: Array, actions: Array) -> Array:
        return self.inputs(states).take(np.arange(len(states)) * self.n_actions + actions, axis=0)

    def played_once(self, states: Array, action: int) -> Array:
        return states[0, action * self.dim : (action + 1) * self.dim].copy()

    def inputs(self, states: Array) -> Array:
        return states.reshape(-1, self.dim)

    def inputs_of(self, played: Array, actions: Array) -> Array:
        return played


class Lookup(Layout):
    """A table [S, A, d] holds the input of every pair."""

    def __init__(self, encoder: Encoder, table: Array) -> None:
        super().__init__(encoder)
        if len(table) != self.n_states:
            raise ValueError(f"features must have a row per state, got shape {table.shape}")
        self.table = table
        self.row_size = self.dim = table.shape[2]
        self.radius = float(np.linalg.norm(table, axis=2).max())

    def inputs(self, states: Array) -> Array:
        return self.table[states].reshape(-1, self.dim)

    def inputs_of(self, played: Array, actions: Array) -> Array:
        return self.table[played, actions]


class Pairs(Layout):
    """The number s·A + a. If states cannot be numbered, all count as one."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.blind, self.n_states, self.dim = not self.n_states, self.n_states or 1, 1

    def states(self, x: Array) -> Array:
        return np.zeros(len(x), np.int64) if self.blind else super().states(x)

    def inputs_of(self, played: Array, actions: Array) -> Array:
        return (played * self.n_actions + actions)[:, None]


class Contexts(Layout):
    """A function per action, each of the same input [n, d]. Discrete entries are one-hot."""

    def __init__(self, encoder: Encoder, intercept: bool) -> None:
        super().__init__(encoder)
        self.heads = self.n_actions
        self.discrete = self.sizes > 0
        self.intercept = intercept and not self.discrete.any()  # one-hot entries already sum to 1
        self.n_numbers = int(np.count_nonzero(~self.discrete))
        sizes = self.sizes[self.discrete]
        self.offsets = self.n_numbers + sizes.cumsum() - sizes
        self.dim = self.n_numbers + int(sizes.sum()) + self.intercept
        largest = np.where(self.discrete, 1, _largest(encoder)[self.first :])
        self.radius = math.hypot(*largest, self.intercept)

    def inputs(self, states: Array) -> Array:
        rows = self.rows(states)
        inputs = np.zeros((len(rows), self.dim))
        inputs[:, : self.n_numbers] = rows[:, ~self.discrete] if len(self.offsets) else rows
        if len(self.offsets):
            np.put_along_axis(inputs, self.offsets + rows[:, self.discrete].astype(int), 1, axis=1)
        if self.intercept:
            inputs[:, -1] = 1
        return inputs

    def inputs_of(self, played: Array, actions: Array) -> Array:
        return self.inputs(played)

    @property
    def measured(self) -> Array:
        return np.arange(self.dim) < self.n_numbers


def layout_for(encoder: Encoder, functions: FunctionClass, bandit: bool) -> Layout:
    task = encoder.task
    if functions.inputs == "pairs":
        pairs = Pairs(encoder)
        problem = f"a table needs discrete observations, got {task.observation_space}"
        if pairs.blind and not bandit:
            raise ValueError(f'{problem}: try functions="kernel"')
        if pairs.blind:
            warnings.warn(f"{problem}: it will learn one value per action", stacklevel=5)
        return pairs
    if task.arm_dim:
        return Arms(encoder, task.arm_dim)
    if task.features is not None:
        return Lookup(encoder, task.features)
    if functions.inputs == "joint":
        return Joint(encoder)
    return Contexts(encoder, intercept=functions.normalises != "inputs")


def _largest(encoder: Encoder) -> Array:
    """A bound on the size of each entry of an encoded observation."""
    bounds = []
    for leaf in encoder.leaves:
        space: spaces.Space = encoder.task.observation_space
        for key in leaf.path:
            space = space[key]  # type: ignore[index]
        ends = [space.low, space.high] if isinstance(space, spaces.Box) else [1]
        bounded = np.abs(np.array(ends, float)).max(axis=0)
        bounds.append(np.maximum(np.ravel(bounded), leaf.sizes))
    return np.concatenate(bounds).astype(float)
