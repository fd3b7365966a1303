"""The plain driver: `act`, `step`, `observe`. It works for every agent and every env."""

import copy
import itertools
import math
from typing import Any

import gymnasium as gym

from fedgym.experiments.running.result import Ledger
from fedgym.wrappers.schedules import Schedule
from fedgym.wrappers.seats import Seats


def play_by_steps(team: Any, seats: Seats, schedule: Schedule, ledger: Ledger) -> None:
    while ledger.open:
        index = int(schedule.take(1)[0])
        before = traffic_of(team)
        episode = Episode(member_of(team, index), seats.envs[index], *seats.reset(index))
        while not episode.ended and episode.length < ledger.steps_left:
            episode.step()
        episode.enter(ledger, index, team, before)


def play_together(team: Any, seats: Seats, ledger: Ledger) -> None:
    """Agents take one step each in turn. Episodes are entered as they end."""
    running: dict[int, Episode] = {}
    before = traffic_of(team)

    def enter(index: int) -> None:
        nonlocal before
        before = running.pop(index).enter(ledger, index, team, before)

    steps_left = ledger.steps_left
    for index in itertools.cycle(range(len(seats.envs))):
        if not (steps_left and ledger.episodes_left):
            break
        if index not in running and len(running) < ledger.episodes_left:
            running[index] = Episode(team[index], seats.envs[index], *seats.reset(index))
        if index in running:
            running[index].step()
            steps_left -= 1
            if running[index].ended:
                enter(index)
    for index in sorted(running):
        enter(index)


class Episode:
    """One agent's episode, a step at a time. The agent is shown no info but the action mask."""

    def __init__(self, agent: Any, env: gym.Env, obs: Any, info: dict[str, Any]) -> None:
        self.agent, self.env, self.obs, self.mask = agent, env, obs, info.get("action_mask")
        self.total = self.regret = 0.0
        self.length = 0
        self.ended = False

    def step(self) -> None:
        agent = self.agent
        obs = copy.deepcopy(self.obs)  # some envs write the next observation in place
        action = agent.act(obs) if self.mask is None else agent.act(obs, self.mask)
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.mask = info.get("action_mask")
        masks = {} if self.mask is None else {"next_action_mask": self.mask}
        agent.observe(obs, action, reward, self.obs, terminated, truncated, **masks)
        self.total += float(reward)
        self.regret += info.get("regret", math.nan)
        self.length += 1
        self.ended = bool(terminated or truncated)

    def enter(self, ledger: Ledger, index: int, team: Any, before: Any) -> tuple[int, int, int]:
        """Record it with the traffic since `before`, and return the traffic so far."""
        if not self.ended and hasattr(self.agent, "reset"):  # the budget ran out first
            self.agent.reset()
        after = traffic_of(team)
        traffic = [now - then for now, then in zip(after, before, strict=True)]
        ledger.add(self.total, self.length, index, self.regret, traffic)
        return after


def size_of_team(team: Any) -> int:
    """Anything with `act` and `observe` is an agent, and any sequence of agents is a team."""
    return len(team) if hasattr(team, "__getitem__") else 1


def member_of(team: Any, index: int) -> Any:
    return team[index] if hasattr(team, "__getitem__") else team


def traffic_of(team: Any) -> tuple[int, int, int]:
    """The (exchanges, messages, bytes) so far; zeros for an agent that keeps no count."""
    traffic = getattr(getattr(team, "team", team), "traffic", None)
    return (0, 0, 0) if traffic is None else traffic.totals()


def plays_as(base: type, team: Any) -> bool:
    """Whether a quick driver for `base` may stand in: not where a subclass has its own steps."""
    hooks = ("act", "observe", "__getitem__", "_act", "_observe", "_end_episode")
    return isinstance(team, base) and all(
        getattr(type(team), name, None) is getattr(base, name, None) for name in hooks
    )
