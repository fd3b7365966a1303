"""The drivers for envs that step all agents at once: Gymnasium's vector envs and PettingZoo's."""

import copy
from collections.abc import Callable, Iterator, Mapping

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from pettingzoo import ParallelEnv

from fedgym.core.task import Task
from fedgym.core.types import Action, Info, Unchecked
from fedgym.experiments.running.stepping import Together


class Unplayable(gym.Env):
    """It stands for one agent's part of an env that cannot be taken apart."""

    def __init__(self, task: Task) -> None:
        self.task, self.observation_space = task, task.observation_space
        self.action_space = task.action_space

    def reset(self, **_: object) -> Unchecked:
        raise ValueError("one agent's env cannot be taken out of this one: pass an eval_env")


def single_env(crowd: Unchecked, n_agents: int) -> gym.Env:
    """What one agent plays, for checks and evaluations."""
    size = crowd.num_envs if isinstance(crowd, VectorEnv) else len(crowd.possible_agents)
    if size != n_agents:
        raise ValueError(
            f"the env has {size} copies or agents, and needs a team of as many, got {n_agents}"
        )
    task = Task.from_env(crowd)
    if crowd is crowd.unwrapped and hasattr(crowd, "envs"):
        return crowd.envs[0]
    if isinstance(crowd, VectorEnv) and crowd is crowd.unwrapped and crowd.spec:
        own = "num_envs", "vectorization_mode", "vector_kwargs", "autoreset_mode", "wrappers"
        options = {key: value for key, value in crowd.spec.kwargs.items() if key not in own}
        env = gym.make(crowd.spec.id, **options)
        for wrapper in crowd.spec.kwargs.get("wrappers") or ():
            env = wrapper(env)
        return env
    return Unplayable(task)


def driver_for(env: object) -> Callable[[Together, Unchecked, int | None], None] | None:
    if isinstance(env, VectorEnv):
        return play_vector
    return play_parallel if isinstance(env, ParallelEnv) else None


def play_vector(run: Together, env: VectorEnv, seed: int | None) -> None:
    """Each agent has a copy. By default, the step after an episode's end is no transition."""
    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    copies, space = range(env.num_envs), env.single_action_space
    obs, infos = env.reset(seed=seed)
    seen, waiting = list(_copies(env, obs, infos)), np.zeros(env.num_envs, bool)
    while run.is_open:
        actions = {m: run.act(m, *seen[m]) for m in copies if not waiting[m] and run.may_step(m)}
        batch = [actions[m] if m in actions else _idle(space, *seen[m]) for m in copies]
        obs, *outcomes, infos = env.step(np.array(batch, env.action_space.dtype))
        rewards, terminated, truncated = outcomes
        seen, ended = list(_copies(env, obs, infos)), terminated | truncated
        for m in actions:
            following, info = seen[m]
            if ended[m] and mode is AutoresetMode.SAME_STEP:
                following, info = info["final_obs"], info.get("final_info", {})
            run.observe(m, following, rewards[m], terminated[m], truncated[m], info)
        if mode is AutoresetMode.NEXT_STEP:
            waiting = ended
        elif mode is AutoresetMode.DISABLED and ended.any():
            fresh = _copies(env, *env.reset(options={"reset_mask": ended}))
            seen = [new if ends else old for old, new, ends in zip(seen, fresh, ended, strict=True)]


def play_parallel(run: Together, env: ParallelEnv, seed: int | None) -> None:
    """Agents are the env's `possible_agents`, in order. When none is left, it is reset."""
    number = {name: m for m, name in enumerate(env.possible_agents)}
    obs, infos = env.reset(seed=seed)
    while run.is_open:
        if not env.agents:
            obs, infos = env.reset()
        names = list(env.agents)
        playing = (name for name in names if run.may_step(number[name]))
        actions = {name: run.act(number[name], obs[name], infos.get(name, {})) for name in playing}
        idle = {
            name: _idle(env.action_space(name), obs[name], infos.get(name, {}))
            for name in names
            if name not in actions
        }
        obs, rewards, terminated, truncated, infos = env.step(actions | idle)
        for name in actions:
            following, info = obs[name], infos.get(name, {})
            if "final_observation" in info:  # as in LockStep, whose episodes restart inside it
                following = info["final_observation"]
                info = info | {"action_mask": info.get("final_action_mask")}
            ends = terminated[name] or info.get("episode_terminated", False)
            cut = truncated[name] or info.get("episode_truncated", False)
            run.observe(number[name], following, rewards[name], ends, cut, info)


def _idle(space: gym.Space, obs: Unchecked, info: Info) -> Action:
    """A legal action for one who is not playing, since the env steps all. It is no random one."""
    (space := copy.deepcopy(space)).seed(0)
    shown = obs if isinstance(obs, Mapping) else {}
    masks = [each["action_mask"] for each in (shown, info) if each.get("action_mask") is not None]
    return space.sample(np.all(masks, axis=0).astype(np.int8) if masks else None)


def _copies(env: VectorEnv, obs: Unchecked, infos: Info) -> Iterator[tuple[Unchecked, Info]]:
    for index, own in enumerate(iterate(env.observation_space, obs)):
        yield copy.deepcopy(own), _info_of(infos, index)


def _info_of(infos: Info, index: int) -> Info:
    """One copy's info. In a vector env's, `infos["_key"]` says which copies have `"key"`."""
    held = (key for key in infos if f"_{key}" in infos and infos[f"_{key}"][index])
    return {
        key: _info_of(infos[key], index) if isinstance(infos[key], Mapping) else infos[key][index]
        for key in held
    }
