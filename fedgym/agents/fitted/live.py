"""Teams whose agents also learn from their own data between exchanges."""

from typing import Any

from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.team import Team
from fedgym.core.randomness import generator
from fedgym.core.threads import one_thread


class LiveTeam(Team):
    """Each agent has a server of its own, `servers[m]`, which refits after every episode."""

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        super().__init__(env, n_agents, seed, **arguments)
        self.servers = [Server(self.planner, client.policy) for client in self.clients]

    def _end_episode(self, index: int) -> None:
        client = self.clients[index]
        if episode := client.unsent():
            with one_thread():
                client.receive(self.servers[index].exchange(episode))
                self._share(index, episode)

    def _share(self, index: int, episode: Data) -> None:
        """Decide whether to talk. By default, never."""


class SharingTeam(LiveTeam):
    """Live agents and a hub, which sends back its data for them to add their own to.

    `outboxes[m]` holds what m has not uploaded, and the policy of all else that m knows.
    """

    saved = (*LiveTeam.saved, "hub", "outboxes")

    def __init__(self, env: Any, n_agents: int, seed: int | None, **arguments: Any) -> None:
        super().__init__(env, n_agents, seed, **arguments)
        first = self.servers[0].policy
        self.hub = Server(self.planner, first)
        self.outboxes = [Client(self.space, first, generator(0, "unused")) for _ in self.clients]

    @property
    def server(self) -> Server:
        return self.hub

    def _log_ratio(self, index: int, episode: Data) -> float:
        """Add an episode to the outbox: the largest log det(A + ΔA)/det(A) over the steps."""
        outbox = self.outboxes[index]
        outbox.keep(episode)
        outbox.episodes += 1
        return self.space.log_ratios(outbox.policy, outbox.unsent() or episode).max()

    def _download(self, index: int) -> None:
        own, outbox = self.servers[index], self.outboxes[index]
        own.data, own.policy, outbox.policy = self.hub.data, self.hub.policy, self.hub.policy
        if unsent := outbox.unsent():
            own.exchange(unsent)
        self.clients[index].policy = own.policy

    def _synchronise(self) -> None:
        """Everyone uploads, and everyone downloads."""
        uploads = [outbox.unsent() for outbox in self.outboxes]
        self.hub.exchange(self.space.combine([upload for upload in uploads if upload]))
        for index, upload in enumerate(uploads):
            self.outboxes[index].clear()
            self._download(index)
            self.traffic.count(upload, self.hub.data)
