"""Many copies of an env, stepped as one batch."""

import copy
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from fedgym.core import checks
from fedgym.core.randomness import child_seed
from fedgym.core.types import Array, Info, Keyword, Observation, Reals, Unchecked
from fedgym.envs.base import BatchEnv, State


class BatchVectorEnv(gym.vector.VectorEnv):
    """What `gym.make_vec` returns.

    Args:
        autoreset_mode: By default a copy resets on the step that ends its episode, since
            Gymnasium's default would make every second step of a bandit a dummy.
    """

    def __init__(
        self,
        entry_point: str,
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **kwargs: Keyword,
    ) -> None:
        self.env: BatchEnv = load_env_creator(entry_point)(**kwargs)  # type: ignore[assignment]
        self.num_envs = checks.integer("num_envs", num_envs)
        self.limit = np.inf if max_episode_steps in (None, -1) else max_episode_steps
        self.mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.env.metadata, "autoreset_mode": self.mode}
        self.render_mode = self.env.render_mode
        self.single_observation_space = self.env.observation_space
        self.single_action_space = self.env.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.states: State = None
        self.elapsed = np.zeros(num_envs, np.int64)
        self.ended = np.zeros(num_envs, bool)  # and not yet reset
        self.seeded: dict[int, BatchEnv] = {}  # the copies that draw from a seed of their own

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """With a list of seeds, each copy plays as a single env does from its seed."""
        everyone = np.ones(self.num_envs, bool)
        asked = (options or {}).get("reset_mask", everyone)
        which = checks.mask("reset_mask", asked, everyone.shape)
        if self.states is None and not which.all():
            raise gym.error.ResetNeeded("the first reset() must be of every copy")
        self._reseed(seed, which)
        self._restart(which)
        return self.env.show(self.states), _flagged(self.env.mask_info(self.states), which)

    def step(self, actions: ArrayLike) -> tuple[Observation, Reals, Array, Array, Info]:
        env, waiting, live = self.env, self.ended, ~self.ended
        actions, illegal = self._playable(actions)
        rewards, regrets = np.zeros((2, self.num_envs))
        terminated = np.zeros(self.num_envs, bool)
        if n_live := np.count_nonzero(live):
            at = slice(None) if n_live == self.num_envs else live  # a slice copies nothing
            move = env.move(self.states[at], actions[at], self._draw("noise", live))
            self.states[at], rewards[at], regrets[at], terminated[at] = move
        self.elapsed += 1
        truncated = live & (self.elapsed >= self.limit)
        self.ended = ended = terminated | truncated
        info = _flagged({"regret": regrets, "illegal_action": illegal}, live)
        if self.mode is AutoresetMode.SAME_STEP and np.count_nonzero(ended):
            final_info = _flagged({"regret": regrets, "illegal_action": illegal}, ended)
            info |= _flagged({"final_info": final_info, "final_obs": self._final(ended)}, ended)
        self._restart(ended if self.mode is AutoresetMode.SAME_STEP else waiting)
        info |= _flagged(env.mask_info(self.states), live | waiting)
        return env.show(self.states), rewards, terminated, truncated, info

    def action_masks(self) -> Array:
        legal = self.env.legal(self.states)
        shape = (self.num_envs, self.env.n_actions)
        return np.ones(shape, np.int8) if legal is None else legal.astype(np.int8)

    def render(self) -> tuple[str, ...] | None:
        return tuple(map(self.env.describe, self.states)) if self.render_mode else None

    def _reseed(self, seed: Unchecked, which: Array) -> None:
        if np.ndim(seed) == 0:
            if seed is None or which.all():
                self.env.reseed(seed)
                self.seeded = self.seeded if seed is None else {}
                return
            seed = [child_seed(seed, "copy", index) for index in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise ValueError(f"seed must hold one for each of {self.num_envs} copies, got {seed!r}")
        for index in np.flatnonzero(which).tolist():
            if seed[index] is not None:
                self.seeded[index] = copy.copy(self.env)
                self.seeded[index].reseed(seed[index])

    def _draw(self, stream: str, which: Array) -> Array:
        if not self.seeded:
            return getattr(self.env, stream).take(int(np.count_nonzero(which)))
        envs = (self.seeded.get(index, self.env) for index in np.flatnonzero(which).tolist())
        return np.array([getattr(env, stream).next() for env in envs])

    def _restart(self, which: Array) -> None:
        if not (n := np.count_nonzero(which)):
            return
        if n == self.num_envs:
            self.states = self._draw("starts", which)
        else:
            self.states[which] = self._draw("starts", which)
        self.elapsed[which] = 0
        self.ended = self.ended & ~which

    def _playable(self, given: ArrayLike) -> tuple[Array, Array]:
        if self.states is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        if self.mode is AutoresetMode.DISABLED and self.ended.any():
            raise gym.error.ResetNeeded('copies have ended: call reset(options={"reset_mask": …})')
        actions, n_actions = np.asarray(given), self.env.n_actions
        are_integers = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not (are_integers and 0 <= actions.min() <= actions.max() < n_actions):
            raise ValueError(
                f"actions must be {self.num_envs} integers from 0 to {n_actions - 1}, got {given!r}"
            )
        actions = actions.astype(np.int64)
        legal = self.env.legal(self.states)
        if legal is None:
            return actions, np.zeros(self.num_envs, bool)
        illegal = ~legal[np.arange(self.num_envs), actions] & ~self.ended
        if illegal.any():
            actions[illegal] = self.env.substitute(legal[illegal], actions[illegal])
        return actions, illegal

    def _final(self, ended: Array) -> Array:
        shown = iterate(self.observation_space, self.env.show(self.states))
        final = np.fromiter(shown, object, self.num_envs)
        final[~ended] = None
        return final


def _flagged(info: Info, which: Array) -> Info:
    """With Gymnasium's flags for the copies that have each entry."""
    return info | {f"_{key}": which.copy() for key in info}
