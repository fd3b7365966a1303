"""Warnings for a budget that does not suit the agent."""

import warnings
from weakref import WeakValueDictionary

from fedgym.agents.fitted.team import Team
from fedgym.experiments.running.roster import Roster

FAR = 3  # times too many or too few

_warned: WeakValueDictionary[int, Team] = WeakValueDictionary()


class Plans:
    """The teams of a run whose settings rest on a number of episodes."""

    def __init__(self, roster: Roster) -> None:
        self.n_agents = len(roster.members)
        teams = [own for own in roster.ours() if isinstance(own, Team) and own.planned_episodes]
        self.before = [(team, team.steps_taken) for team in teams]  # a loaded team knows these too

    def check(self, episodes: int) -> None:
        """Warn once for each. One that has trained before may have more calls to come."""
        for team, samples in self.before:
            planned = team.planned_episodes or 0
            total = samples // team.space.n_stages + episodes * len(team) // self.n_agents
            far = total > FAR * planned or (not samples and total * FAR < planned)
            if far and id(team) not in _warned:
                _warned[id(team)] = team
                warnings.warn(
                    f"this {type(team).__name__} was built for total_episodes={planned:,}, but "
                    f"gets {total:,}. Its settings rest on that number, so build it with the "
                    "episodes that it will play in all calls of run together",
                    stacklevel=3,
                )
