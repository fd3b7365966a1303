"""The driver for generative models. A step is one sample of every pair at every agent."""

import math

import numpy as np

from fedgym.agents.qlearning.generative import GenerativeAgent
from fedgym.experiments.running.agents import Agents
from fedgym.experiments.running.episode_log import EpisodeLog

STRETCHES = 200


def learn_by_sampling(agents: Agents, log: EpisodeLog) -> None:
    """With a budget of steps no episode is played, and the log gets stretches of steps instead.

    With a budget of episodes, or a list of agents, another driver plays, and a listener then draws
    as many samples as there were steps.
    """
    teams = [each for each in agents.algorithms() if isinstance(each, GenerativeAgent)]
    starts = [team.samples for team in teams]

    def catch_up(log: EpisodeLog) -> None:
        for team, start in zip(teams, starts, strict=True):
            if steps := start + log.steps - team.samples:
                log.add_traffic(_traffic_of_learning(team, steps))

    if not isinstance(team := agents.team, GenerativeAgent) or log.episodes_left < math.inf:
        return log.listeners.extend([catch_up] if teams else [])
    longest = math.ceil(log.steps_left / STRETCHES)
    while log.open:
        steps = int(min(longest, log.steps_left, log.due - log.steps))
        log.add(math.nan, steps, 0, math.nan, _traffic_of_learning(team, steps))


def _traffic_of_learning(team: GenerativeAgent, steps: int) -> list[int]:
    before = np.array(team.traffic.totals())
    return (team.learn(steps).traffic.totals() - before).tolist()
