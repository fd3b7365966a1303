"""Many copies of an env, stepped as one batch."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.types import Info, Keyword, Observation, Reals
from fedgym.envs.base import BatchEnv, State


class BatchVectorEnv(gym.vector.VectorEnv):
    """What `gym.make_vec` returns.

    A copy resets on the step that ends its episode, since Gymnasium's default would make every
    second step of a bandit a dummy. `info["final_obs"]` and `info["final_info"]` hold what it
    ended on, and `info["regret"]` is there on every step.
    """

    def __init__(
        self,
        entry_point: str,
        num_envs: int,
        max_episode_steps: int | None = None,
        **kwargs: Keyword,
    ) -> None:
        self.env: BatchEnv = load_env_creator(entry_point)(**kwargs)  # type: ignore[assignment]
        self.num_envs = checks.integer("num_envs", num_envs)
        self.limit = np.inf if max_episode_steps in (None, -1) else max_episode_steps
        self.metadata = {**self.env.metadata, "autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.render_mode = self.env.render_mode
        self.single_observation_space = self.env.observation_space
        self.single_action_space = self.env.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.states: State = None
        self.elapsed = np.zeros(num_envs, np.int64)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        self.env.reseed(seed)
        self.states = self.env.starts.take(self.num_envs)
        self.elapsed[:] = 0
        return self.env.show(self.states), self._for_all(self.env.mask_info(self.states))

    def step(self, actions: ArrayLike) -> tuple[Observation, Reals, Array, Array, Info]:
        env = self.env
        actions, illegal = self._playable(actions)
        states, rewards, regrets, terminated = env.move(
            self.states, actions, env.noise.take(self.num_envs)
        )
        terminated = np.full(self.num_envs, terminated)
        self.elapsed += 1
        truncated = self.elapsed >= self.limit
        ended = terminated | truncated
        info = self._for_all({"regret": regrets, "illegal_action": illegal})
        if n_ended := np.count_nonzero(ended):
            final_info = {key: ended if key[0] == "_" else item for key, item in info.items()}
            info |= {"final_info": final_info, "final_obs": self._final(states, ended)}
            info |= {"_final_info": ended, "_final_obs": ended}
            starts = env.starts.take(int(n_ended))
            if n_ended < self.num_envs:
                states[ended] = starts
            else:
                states = starts
            self.elapsed[ended] = 0
        self.states = states
        info |= self._for_all(env.mask_info(states))
        return env.show(states), rewards, terminated, truncated, info

    def action_masks(self) -> Array:
        legal = self.env.legal(self.states)
        shape = (self.num_envs, self.env.n_actions)
        return np.ones(shape, np.int8) if legal is None else legal.astype(np.int8)

    def render(self) -> tuple[str, ...] | None:
        return tuple(map(self.env.describe, self.states)) if self.render_mode else None

    def _playable(self, given: ArrayLike) -> tuple[Array, Array]:
        if self.states is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        actions, n_actions = np.asarray(given), self.env.n_actions
        if (
            actions.shape != (self.num_envs,)
            or actions.dtype.kind not in "iu"
            or not 0 <= actions.min() <= actions.max() < n_actions
        ):
            raise ValueError(
                f"actions must be {self.num_envs} integers from 0 to {n_actions - 1}, got {given!r}"
            )
        actions = actions.astype(np.int64)
        legal = self.env.legal(self.states)
        if legal is None:
            return actions, np.zeros(self.num_envs, bool)
        illegal = ~legal[np.arange(self.num_envs), actions]
        if illegal.any():
            actions[illegal] = self.env.substitute(legal[illegal], actions[illegal])
        return actions, illegal

    def _final(self, states: Array, ended: Array) -> Array:
        shown = iterate(self.observation_space, self.env.show(states))
        final = np.fromiter(shown, object, self.num_envs)
        final[~ended] = None
        return final

    def _for_all(self, info: Info) -> Info:
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}
