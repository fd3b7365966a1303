"""Checking observations of any supported space, and laying them out as flat vectors."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, DTypeLike
from scipy.linalg.blas import dasum

from fedgym.core import checks
from fedgym.core.checks import LARGEST
from fedgym.core.task import Task
from fedgym.core.types import Action, Array, Integers, Observation, Unchecked


class Leaf(NamedTuple):
    """A part of an observation that is no Tuple or Dict."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    sizes: Array  # per entry: how many values it takes, or 0 if it is continuous
    start: Array | None  # per entry: its lowest value; None for a Box
    dtype: DTypeLike  # one that holds its entries as they are encoded


class Encoder:
    """Turns an observation into a float64 vector x, and finds the actions that are legal there.

    A continuous entry is copied, and a discrete one becomes its index from 0. Everything works
    on one observation or on a batch.

    Attributes:
        private: Whether a raw cell that cannot be read counts as empty. An error would let one
            row's value decide whether anything leaves a site.
        in_bytes: Whether entries that no byte holds are refused, since they are stored as bytes.
    """

    private: bool = False
    in_bytes: bool = False

    def __init__(self, task: Task) -> None:
        self.task = task
        self.n_actions = int(getattr(task.action_space, "n", 0))
        # Adding it turns an action that counts from 0 into the env's own.
        first: Unchecked = getattr(task.action_space, "start", 0)
        self.first_action: Action = first if np.ndim(first) else int(first)
        space = task.observation_space
        self.holds_mask = isinstance(space, spaces.Dict) and "action_mask" in space.spaces
        self.never_masks = not self.holds_mask and task.action_mask is None
        self.leaves = [leaf for leaf in _leaves(space, ()) if leaf.path != ("action_mask",)]
        is_vector = type(space) is spaces.Box and len(space.shape) == 1
        # BLAS refuses an empty vector.
        self.vector_shape = space.shape if is_vector and space.shape != (0,) else None
        self.sizes = np.concatenate([leaf.sizes for leaf in self.leaves])
        self.n_states = count_states(self.sizes)
        if task.arm_dim and len(self.sizes) != self.n_actions * task.arm_dim:
            raise ValueError(
                f"with arm_dim={task.arm_dim} and {self.n_actions} actions an observation must "
                f"have {self.n_actions * task.arm_dim} entries, got {space}"
            )
        if task.action_mask is not None and len(task.action_mask) != self.n_states:
            raise ValueError(
                f"action_mask must have a row per state of {space}, got {len(task.action_mask)}"
            )

    def understood(self, given: Observation) -> Observation:
        """A table's raw rows become observations, and anything else is taken to be one."""
        schema = self.task.schema
        return cast(Observation, schema.observation(given, self.private)) if schema else given

    def refuse_reset_pair(self, obs: Observation) -> None:
        pair = type(obs) is tuple and len(obs) == 2 and type(obs[1]) is dict
        space = self.task.observation_space
        if pair and not (isinstance(space, spaces.Tuple) and isinstance(space[-1], spaces.Dict)):
            raise ValueError(
                "this is the pair (obs, info) that env.reset() returns: pass only its first part"
            )

    def encode(
        self,
        obs: Observation,
        batch: tuple[int, ...] = (),
        name: str = "observation",
        checked: bool = True,
    ) -> Array:
        """`checked=False` is only for a batch from an env of ours: one array, counted from 0."""
        if (
            not (batch or self.in_bytes)
            and type(obs) is np.ndarray
            and obs.shape == self.vector_shape
            and obs.dtype.kind in "fiub"
        ):
            x = obs.astype(float)  # the usual case, quickly
            if dasum(x) < LARGEST:  # a NaN fails too
                return x
        if not checked:
            return _part(obs, self.leaves[0].path, name).reshape(*batch, -1).astype(np.float64)
        if len(self.leaves) == 1:
            return self._read(self.leaves[0], obs, batch, name)
        return np.concatenate([self._read(leaf, obs, batch, name) for leaf in self.leaves], axis=-1)

    def decode(self, x: Array, legal: Array) -> Observation:
        """The batch of observations that `x` [n, d] stands for."""
        ends = np.cumsum([len(leaf.sizes) for leaf in self.leaves])[:-1]
        parts: dict[tuple[str | int, ...], Array] = {("action_mask",): legal}
        for leaf, values in zip(self.leaves, np.split(x, ends, axis=1), strict=True):
            values = values if leaf.start is None else (values + leaf.start).astype(np.int64)
            parts[leaf.path] = values.reshape(len(x), *leaf.shape)

        def built(space: spaces.Space, path: tuple[str | int, ...]) -> Observation:
            if isinstance(space, spaces.Dict):
                return {key: built(part, (*path, key)) for key, part in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(built(part, (*path, place)) for place, part in enumerate(space))
            return parts[path]

        return built(self.task.observation_space, ())

    def legal(
        self, obs: Observation, x: Array, action_mask: ArrayLike | None = None
    ) -> Array | None:
        """The actions that the observation, the task and the caller all allow; None for all."""
        if action_mask is None and self.never_masks:
            return None
        allowed = None if self.task.action_mask is None else self.task.action_mask[self.state(x)]
        held = _part(obs, ("action_mask",), "observation") if self.holds_mask else None
        for given in (held, action_mask):
            if given is not None:
                if not self.n_actions:
                    raise ValueError("action masks are for Discrete actions")
                flags = checks.mask("action_mask", given, (*x.shape[:-1], self.n_actions))
                allowed = flags if allowed is None else allowed & flags
        return allowed

    def action(self, given: Action) -> Action:
        """The env's action, checked, and counted from 0 if it is discrete."""
        if self.n_actions:
            first = self.first_action
            return checks.integer("action", given, first, first + self.n_actions - 1) - first
        space: Unchecked = self.task.action_space
        action = checks.shaped("action", given, space.shape)
        if isinstance(space, spaces.Box):  # envs clip what is outside
            return action.clip(space.low, space.high).astype(space.dtype)
        if ((action - space.start).astype(np.int64) % space.nvec != action - space.start).any():
            raise ValueError(f"action must be in {space}, got {given!r}")
        return (action - space.start).astype(np.int64)

    def one_hot(self, x: Array) -> Array:
        """A batch [n, d] with its discrete entries one-hot, and its continuous ones as they are."""
        widths, discrete = np.maximum(self.sizes, 1), self.sizes > 0
        places = widths.cumsum() - widths + (x * discrete).astype(np.int64)
        spread = np.zeros((len(x), widths.sum()))
        np.put_along_axis(spread, places, np.where(discrete, 1, x), axis=1)
        return spread

    def state(self, x: Array) -> Integers:
        """The number of a discrete observation, from 0 to `n_states` − 1."""
        return state_number(x, self.sizes)

    def batch_shape(self, obs: Observation) -> tuple[int, ...]:
        """() for one observation, and (n,) for n of them."""
        leaf = self.leaves[0]
        shape = np.shape(_part(obs, leaf.path, "observation"))
        return () if self._fits(shape, leaf) or len(shape) <= len(leaf.shape) else shape[:1]

    def _fits(self, shape: tuple[int, ...], leaf: Leaf) -> bool:
        return shape == leaf.shape or shape == (self.n_actions, self.task.arm_dim)

    def _read(self, leaf: Leaf, obs: Observation, batch: tuple[int, ...], name: str) -> Array:
        values = checks.floats(name, _part(obs, leaf.path, name) if leaf.path else obs)
        shape = values.shape
        if shape != batch + leaf.shape and not (
            shape[: len(batch)] == batch and self._fits(shape[len(batch) :], leaf)
        ):
            raise ValueError(f"{name} must have shape {batch + leaf.shape}, got {shape}")
        if values.ndim != len(batch) + 1:
            values = values.reshape(*batch, len(leaf.sizes))
        if leaf.start is not None:
            values -= leaf.start
            if np.count_nonzero(values.astype(np.int64) % leaf.sizes != values):
                raise ValueError(f"{name} must be in {self.task.observation_space}, got {obs!r}")
        elif self.in_bytes and (odd := values[values != values.clip(0, 255).round()]).size:
            raise ValueError(
                f"{name} must be in {self.task.observation_space}, but has the entry {odd[0]:g}. "
                "If it was scaled, give the space a dtype of floats"
            )
        return values


def count_states(sizes: Array) -> int | None:
    """How many observations there are, or None if they are too many to number."""
    total = math.prod(sizes.tolist())
    return total if 0 < total < 2**24 else None


def state_number(x: Array, sizes: Array) -> Array:
    """A number per vector of `x`; for a lone vector, a NumPy scalar."""
    index = x.astype(np.int64).T
    return index[0] if len(sizes) == 1 else np.ravel_multi_index(tuple(index), tuple(sizes))


def _part(obs: Unchecked, path: tuple[str | int, ...], name: str) -> Unchecked:
    try:
        for key in path:
            obs = obs[key]
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"{name} must have the entry {list(path)}, got {obs!r}") from None
    return obs


def _leaves(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space):
            yield from _leaves(part, (*path, position))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        dtype = space.dtype if isinstance(space, spaces.Box) else bool
        yield Leaf(path, space.shape, np.zeros(math.prod(space.shape), np.int64), None, dtype)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        dtype = np.min_scalar_type(sizes.max(initial=1) - 1)
        yield Leaf(path, space.shape or (), sizes.astype(np.int64), np.ravel(space.start), dtype)
    else:
        raise ValueError(
            "observations must be Discrete, MultiDiscrete, MultiBinary, Box, or a Tuple or Dict "
            f"of them, got {space}"
        )
