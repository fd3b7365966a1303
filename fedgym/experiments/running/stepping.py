"""The plain driver: `act`, `step`, `observe`. It works for every agent and every env."""

import copy
import itertools
import math

from fedgym.core.types import Action, Info, Observation, Unchecked
from fedgym.experiments.running.agents import Agents, Totals
from fedgym.experiments.running.episode_log import EpisodeLog
from fedgym.federation.network import Transit
from fedgym.wrappers.agent_envs import AgentEnvs
from fedgym.wrappers.participation import Player
from fedgym.wrappers.schedules import Schedule


def play_by_steps(
    agents: Agents,
    envs: AgentEnvs,
    schedule: Schedule,
    log: EpisodeLog,
    transit: Transit | None = None,
) -> None:
    """Agents play whole episodes in turn. The last one waits for all that is still in transit."""
    while log.open:
        index = int(schedule.take(1)[0])
        before = agents.traffic(index)
        episode, (obs, info) = Episode(agents.members[index]), envs.reset(index)
        while not episode.ended and episode.length < log.steps_left:
            if log.steps + episode.length >= log.due:
                log.reach(log.steps + episode.length)
            if transit and episode.length:
                transit.step(episode.length)
            obs, *_, info = outcome = envs[index].step(episode.act(obs, info))
            episode.observe(*outcome)
        if transit:
            transit.tick()
            if log.episodes_left == 1 or log.steps_left == episode.length:
                transit.drain()
        episode.enter(log, index, before, agents.traffic(index))
    if transit and log.stopped:  # only now is it known that the episode was the last
        before = agents.traffic(0)
        transit.drain()
        log.add_traffic(_since(before, agents.traffic(0)))


class Together:
    """Episodes that run side by side, and are entered as they end."""

    def __init__(self, agents: Agents, log: EpisodeLog, transit: Transit | None) -> None:
        self.agents, self.log, self.transit = agents, log, transit
        self.running: dict[int, Episode] = {}
        self.entered, self.begun = agents.traffic(0), log.steps
        self.played, self.budget = log.steps, log.steps + log.steps_left

    @property
    def is_open(self) -> bool:
        return self.begun < self.budget and self.log.episodes_left > 0

    def may_step(self, index: int) -> bool:
        may_begin = len(self.running) < self.log.episodes_left
        return self.is_open and (index in self.running or may_begin)

    def act(self, index: int, obs: Observation, info: Info) -> Action:
        if index not in self.running:
            self.running[index] = Episode(self.agents.members[index])
        self.begun += 1
        return self.running[index].act(obs, info)

    def observe(self, index: int, *outcome: Unchecked) -> None:
        self.running[index].observe(*outcome)
        self.played += 1
        if self.played >= self.log.due:
            self.log.reach(self.played)
        if self.running[index].ended:
            self._enter(index)
        elif self.transit:
            self.transit.step(self.running[index].length)

    def finish(self) -> None:
        for index in sorted(self.running):
            self._enter(index)
        if self.transit:
            self.transit.drain()
            self.log.add_traffic(_since(self.entered, self.agents.traffic(0)))

    def _enter(self, index: int) -> None:
        if self.transit:
            self.transit.tick()
        before, self.entered = self.entered, self.agents.traffic(0)
        self.running.pop(index).enter(self.log, index, before, self.entered)


def play_together(run: Together, envs: AgentEnvs) -> None:
    """Agents take one step each in turn."""
    seen: dict[int, tuple[Observation, Info]] = {}
    for index in itertools.cycle(range(len(envs))):
        if not run.is_open:
            return
        if run.may_step(index):
            obs, info = seen[index] if index in run.running else envs.reset(index)
            outcome = envs[index].step(run.act(index, obs, info))
            seen[index] = outcome[0], outcome[-1]
            run.observe(index, *outcome)


class Episode:
    """One agent's episode, a step at a time. The agent is shown no info but the action mask."""

    def __init__(self, agent: Player) -> None:
        self.agent, self.total, self.regret, self.length, self.ended = agent, 0.0, 0.0, 0, False

    def act(self, obs: Observation, info: Info) -> Action:
        self.obs = obs = copy.deepcopy(obs)  # some envs write the next observation in place
        mask = info.get("action_mask")
        self.action = self.agent.act(obs) if mask is None else self.agent.act(obs, mask)
        return self.action

    def observe(
        self, obs: Observation, reward: Unchecked, terminated: bool, truncated: bool, info: Info
    ) -> None:
        masks = {} if (mask := info.get("action_mask")) is None else {"next_action_mask": mask}
        self.agent.observe(self.obs, self.action, reward, obs, terminated, truncated, **masks)
        self.total += float(reward)
        self.regret += info.get("regret", math.nan)
        self.length += 1
        self.ended = bool(terminated or truncated)

    def enter(self, log: EpisodeLog, index: int, before: Totals, after: Totals) -> None:
        if not self.ended:  # the budget ran out first
            log.unfinished += 1
            if hasattr(self.agent, "reset"):
                self.agent.reset()
        log.add(self.total, self.length, index, self.regret, _since(before, after))


def _since(before: Totals, after: Totals) -> list[int]:
    return [now - then for now, then in zip(after, before, strict=True)]
