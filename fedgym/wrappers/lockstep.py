"""A PettingZoo env in which all agents step together."""

import copy
from collections.abc import Mapping, Sequence

from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from fedgym.core import checks
from fedgym.core.types import Info, Observation
from fedgym.wrappers.agent_envs import AgentEnvs, EnvLike, Frame, TeamEnv, typed


class LockStep(TeamEnv, ParallelEnv):
    """Each agent plays its own copy of `env`, and all are truncated after `steps` steps.

    An inner episode that ends starts again at once. Its end shows in the agent's info, as
    "episode_terminated", "episode_truncated" and "final_observation".

    Args:
        env: A Gymnasium env to copy, a factory, or one env per agent.
        n_agents: The number of agents.
        steps: The budget of each agent.
    """

    def __init__(self, env: EnvLike, n_agents: int, steps: int = 1000) -> None:
        self._play_in(AgentEnvs(env, n_agents), "lock_step_v0")
        self.envs.separate()
        self.steps = checks.integer("steps", steps)

    def reset(
        self, seed: int | None = None, options: Info | None = None
    ) -> tuple[dict[str, Observation], dict[str, Info]]:
        self.envs.seed(seed)
        self.agents, self.elapsed = list(self.possible_agents), 0
        starts = [self.envs.reset(index) for index in range(len(self.agents))]
        return self._by_agent([(self._shown(obs), info) for obs, info in starts])

    def step(
        self, actions: Mapping[str, object]
    ) -> tuple[
        dict[str, Observation], dict[str, float], dict[str, bool], dict[str, bool], dict[str, Info]
    ]:
        if not self.agents:
            raise ResetNeeded("no agent is playing: call reset() before step()")
        for agent in self.agents:  # before any env moves
            if agent not in actions or not self.action_space(agent).contains(actions[agent]):
                raise ValueError(
                    f"actions must give {agent} one of {self.action_space(agent)}, got {actions!r}"
                )
        self.elapsed += 1
        over = self.elapsed == self.steps
        outcomes = []
        for index, agent in enumerate(self.agents):
            obs, reward, terminated, truncated, info = self.envs[index].step(actions[agent])
            info = info | {
                "episode_terminated": bool(terminated),
                "episode_truncated": bool(truncated),
            }
            if terminated or truncated:
                info["final_observation"] = self._shown(obs)
                if "action_mask" in info:
                    info["final_action_mask"] = info["action_mask"]
                obs, fresh = self.envs.reset(index)
                info |= fresh
            outcomes.append((self._shown(obs), float(reward), False, over, info))
        if over:
            self.agents = []
        return self._by_agent(outcomes)

    def render(self) -> Frame:
        return self.envs[0].render()

    def _shown(self, obs: Observation) -> Observation:
        return typed(copy.deepcopy(obs), self.envs[0].observation_space)

    def _by_agent(self, rows: Sequence[tuple]) -> tuple:
        columns = zip(*rows, strict=True)
        return tuple(dict(zip(self.possible_agents, column, strict=True)) for column in columns)
