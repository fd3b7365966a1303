"""The paper's protocol as a PettingZoo env: one agent plays each episode."""

import copy
from typing import Protocol

import gymnasium as gym
from pettingzoo import AECEnv

from fedgym.core import checks
from fedgym.core.randomness import child_seed, resolve_seed
from fedgym.core.types import Info, Keyword, Observation
from fedgym.wrappers.agent_envs import AgentEnvs, EnvLike, Frame, TeamEnv, typed
from fedgym.wrappers.schedules import Schedule, ScheduleLike


class AsyncParticipation(TeamEnv, AECEnv):
    """Agents take turns by whole episodes, and all are truncated after `episodes` of them.

    An inner episode's end is not a PettingZoo termination. It shows in the player's info, as
    "episode_terminated", "episode_truncated" and "final_observation".

    Args:
        env: A Gymnasium env that the agents share, a factory, or one env per agent.
        schedule: "uniform", "round_robin", "zipf", "bursty", "sequential", a sequence of agent
            numbers, or a function of the episode's number. None lets a table's sites take
            turns as their rows come.
        n_agents: The number of agents.
        episodes: The budget, counted over all agents.
    """

    agent_selection: str

    def __init__(
        self,
        env: EnvLike,
        n_agents: int,
        schedule: ScheduleLike | None = "uniform",
        episodes: int = 1000,
    ) -> None:
        super().__init__()
        self._play_in(AgentEnvs(env, n_agents), "async_participation_v0")
        self.rule, self.episodes = schedule, checks.integer("episodes", episodes)
        self._seed = resolve_seed(None)
        self.schedule = self._new_schedule()

    def reset(self, seed: int | None = None, options: Info | None = None) -> None:
        self.envs.seed(seed)
        self._seed = child_seed(self._seed, "next reset") if seed is None else seed
        self.schedule = self._new_schedule()
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Info] = {agent: {} for agent in self.agents}
        # Until it plays, an agent is shown an arbitrary point of the space, not another's data.
        blank = copy.deepcopy(self.observation_space(self.agents[0]))
        blank.seed(0)
        self._shown = dict.fromkeys(self.agents, blank.sample())
        self._last_player = self.agents[0]
        self.last_step: tuple[object, ...] = ()
        self._start_episode()

    def observe(self, agent: str) -> Observation:
        return typed(copy.deepcopy(self._shown[agent]), self.observation_space(agent))

    def step(self, action: object) -> None:
        if not self.agents:
            raise gym.error.ResetNeeded("no agent is playing: call reset() before step()")
        agent = self.agent_selection
        if self.truncations[agent]:
            return self._retire(agent, action)
        obs = self.observe(agent)  # a copy, in case the env writes its next one in place
        following, reward, terminated, truncated, info = self.envs[self._player].step(action)
        following = self._shown[agent] = copy.deepcopy(following)
        mask = info.get("action_mask")
        self.last_step = (obs, action, reward, following, terminated, truncated, mask)

        # Only the last player holds a reward, so a step costs the same for any number of agents.
        self.rewards[self._last_player] = 0.0
        self.rewards[agent] = self._cumulative_rewards[agent] = float(reward)
        self._last_player = agent
        ending = {"episode_terminated": bool(terminated), "episode_truncated": bool(truncated)}
        self.infos[agent] = info | ending
        if terminated or truncated:
            self.infos[agent]["final_observation"] = self.observe(agent)
            if self.schedule.played < self.episodes:
                self._start_episode()
            else:
                self.truncations = dict.fromkeys(self.agents, True)
                self.agent_selection = self.agents[-1]

    def render(self) -> Frame:
        return self.envs[self._player].render()

    def _new_schedule(self) -> Schedule:
        n_agents = len(self.possible_agents)
        return Schedule(self.rule, n_agents, self.episodes, self._seed, self.envs.owners)

    def _start_episode(self) -> None:
        self._player = int(self.schedule.take(1)[0])
        agent = self.agent_selection = self.possible_agents[self._player]
        self._shown[agent], info = self.envs.reset(self._player)
        self.infos[agent] = self.infos[agent] | info

    def _retire(self, agent: str, action: object) -> None:
        if action is not None:
            raise ValueError(f"{agent} is truncated, so its action must be None, got {action!r}")
        if self._last_player in self.rewards:
            self.rewards[self._last_player] = 0.0
        del self.rewards[agent], self._cumulative_rewards[agent], self.infos[agent]
        del self.terminations[agent], self.truncations[agent]
        self.agents.pop()
        if self.agents:
            self.agent_selection = self.agents[-1]


class Player(Protocol):
    """Anything with these two methods is an agent. Masks are passed only if the env has them."""

    def act(self, obs: Observation, /, *mask: Keyword) -> int: ...

    def observe(self, *step: Keyword, **next_mask: Keyword) -> None: ...


def step_and_observe(env: AECEnv, agent: Player, action: int | None) -> None:
    """`env.step(action)`, then `agent.observe` with what came of it.

    PettingZoo's `last()` reports an episode's final reward only at that agent's next turn,
    which is too late for a trigger that is tested when the episode ends.

    Args:
        env: An `AsyncParticipation`.
        agent: The one whose turn it is.
        action: What it plays; None once it is truncated.
    """
    env.step(action)
    if action is not None:
        *transition, mask = env.unwrapped.last_step
        agent.observe(*transition, **({} if mask is None else {"next_action_mask": mask}))
