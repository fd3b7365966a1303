"""Clients, links and a server, put together. It knows no algorithm."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from fedgym.agents.base import Agent
from fedgym.core.types import Action, Array
from fedgym.federation.link import Counted
from fedgym.federation.loop import Client, Direct, sent, synchronise
from fedgym.federation.network import Network, Transit, Unreliable
from fedgym.federation.seams import Aggregator, Learner, Link, Step
from fedgym.federation.triggers import Trigger


class Team(Agent):
    """Agents that each run a `Learner`, and talk to one `Aggregator` when `trigger` says so.

    For a team of your own, write `new_learner`, `new_aggregator` and a method `trigger(client)`,
    which is asked after every step. `client.samples` and `client.episodes` count from the last
    exchange, and `client.learner` is the agent's.

    Attributes:
        synchronous: Whether everyone exchanges when one agent's trigger fires, or it alone.
        steps_together: Whether `run` lets the agents take one step each in turn, in envs of their
            own. Otherwise they take turns by the episode.
        download_on_join: Whether an agent downloads before its first action.
    """

    saved: tuple[str, ...] = ("clients", "servers")
    synchronous = steps_together = download_on_join = False
    why_no_network: str | None = None
    trigger: Trigger

    @abstractmethod
    def new_learner(self, index: int, seed: int) -> Learner:
        """One agent's learner. All that it draws should follow from its number and the seed."""

    @abstractmethod
    def new_aggregator(self) -> Aggregator: ...

    def wrap(self, link: Link, learner: Learner, index: int) -> Link:
        """The link as a learner uses it: a place to compress what passes."""
        return link

    # These are made at first use: a site needs no server, and a server no clients.
    @functools.cached_property
    def servers(self) -> list[Aggregator]:
        return [self.new_aggregator()]

    @functools.cached_property
    def clients(self) -> list[Client]:
        clients = [self.new_client(link, m, self.seed) for m, link in enumerate(self._links)]
        for index, client in enumerate(clients):
            client.on_trigger = functools.partial(self.exchange, index)
        return clients

    @functools.cached_property
    def _lines(self) -> list[Direct]:
        return [Direct(self.servers[m % len(self.servers)], m) for m in range(self.n_agents)]

    @functools.cached_property
    def _links(self) -> list[Link]:
        return [Counted(line, self.traffic) for line in self._lines]

    @property
    def server(self) -> Aggregator:
        return self.servers[0]

    def new_client(self, link: Link, index: int, seed: int) -> Client:
        if not hasattr(self, "trigger"):
            raise ValueError(f"{type(self).__name__} needs a method `trigger(self, client)`")
        learner = self.new_learner(index, seed)
        client = Client(learner, self.trigger, self.wrap(link, learner, index))
        client.joined = not self.download_on_join
        return client

    def join(self, index: int) -> None:
        """Let an agent download the model, with nothing to upload."""
        self.clients[index].refresh()

    def exchange(self, index: int) -> None:
        """Let an agent upload what it has not yet sent, and download the new model."""
        if self.synchronous:
            synchronise(self.clients, self._lines)
        else:
            self.clients[index].exchange()

    def _act(self, index: int, x: Array, legal: Array | None) -> Action:
        if not (client := self.clients[index]).joined:
            self.join(index)
        return client.act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        self.clients[index].observe(step)

    def _reset(self, index: int) -> None:
        self.clients[index].reset()

    def _greedy(self, index: int | None, x: Array, steps: Array, legal: Array | None) -> Array:
        return self._learner(index).greedy(x, steps, legal)

    def _probabilities(self, index: int, x: Array, legal: Array | None, step: int | None) -> Array:
        learner = self._learner(index if self.clients[index].joined else None)
        return learner.probabilities(x, legal, step)

    def _learner(self, index: int | None) -> Learner:
        """An agent's learner, or for None a new one that holds the server's model."""
        if index is not None:
            return self.clients[index].learner
        self._newcomer.download(sent(self.server.model("")))
        return self._newcomer

    @functools.cached_property
    def _newcomer(self) -> Learner:
        return self.new_learner(0, self.seed)

    @contextmanager
    def _over(self, network: Network, seed: int | None) -> Iterator[Transit]:
        transit = Transit(network, seed, counts_steps=not self.looks_ahead)
        parts = list(zip(self._links, self._lines, self.clients, strict=True))
        for counted, line, client in parts:
            counted.link = Unreliable(line, transit, client.deliver)  # type: ignore[attr-defined]
        try:
            yield transit
        finally:
            for counted, line, _ in parts:
                counted.link = line  # type: ignore[attr-defined]
