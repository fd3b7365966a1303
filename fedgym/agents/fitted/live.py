"""Teams whose agents also learn from their own data between exchanges."""

from abc import abstractmethod
from collections.abc import Collection

from fedgym.agents.fitted import sizes
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.outbox import Outbox
from fedgym.agents.fitted.planner import Planner
from fedgym.agents.fitted.references import OwnServers
from fedgym.agents.fitted.server import Server
from fedgym.agents.fitted.settings import Settings
from fedgym.agents.fitted.triggers import WidthTrigger, log_ratios
from fedgym.core.task import Problem
from fedgym.core.threads import one_thread


class LiveTeam(OwnServers):
    """Each agent refits after every episode."""

    def __init__(self, env: Problem, n_agents: int, seed: int | None, settings: Settings) -> None:
        super().__init__(env, n_agents, seed, settings)
        self.trigger = WidthTrigger(0.0)


class Unshared:
    """An agent's episodes that the hub lacks, and the policy of all else that the agent knows."""

    saved = ("policy", "outbox", "episodes")

    def __init__(self, planner: Planner) -> None:
        self.policy, self.outbox, self.episodes = planner.first_policy, Outbox(planner.space), 0

    def add(self, episode: Data) -> None:
        self.outbox.keep(episode)
        self.episodes += 1

    def take(self) -> Data | None:
        data = self.outbox.unsent()
        self.outbox.clear()
        self.episodes = 0
        return data

    def log_ratio(self, data: Data | None = None) -> float:
        """The largest log det(A + ΔA)/det(A) over the steps; by default ΔA is its own episodes'."""
        data = data or self.outbox.unsent()
        return log_ratios(self.outbox.space, self.policy, data).max() if data else 0.0


class SharingTeam(LiveTeam):
    """Live agents and a hub, which sends them its data, unasked, to add their own to."""

    saved: tuple[str, ...] = ("hub", "unshared")
    stored_as = {"unshared": "outboxes"}  # noqa: RUF012
    why_no_network = "its server sends data to agents that did not ask"

    def __init__(self, env: Problem, n_agents: int, seed: int | None, settings: Settings) -> None:
        super().__init__(env, n_agents, seed, settings)
        self.hub = Server(self.planner)
        self.unshared = [Unshared(self.planner) for _ in range(self.n_agents)]

    @abstractmethod
    def _share(self, index: int) -> None:
        """Decide whether to talk, now that this agent has one more unshared episode."""

    @property
    def server(self) -> Server:
        return self.hub

    @property
    def steps_taken(self) -> int:
        unsent = [own.outbox for own in self.unshared] + [own.outbox for own in self.clients]
        return self.hub.samples + sum(outbox.samples for outbox in unsent)

    def _end_episode(self, index: int) -> None:
        with one_thread():
            if self._learn_alone(index):
                self._share(index)

    def _hand_in(self, senders: Collection[int]) -> None:
        with one_thread():
            for index in senders:
                self._learn_alone(index)
            self._synchronise()

    def _learn_alone(self, index: int) -> bool:
        """Refit to an agent's latest steps, which stay unshared. Say whether it had any."""
        episode = self.clients[index].outbox.unsent()
        super()._end_episode(index)
        if episode:
            self.unshared[index].add(episode)
        return bool(episode)

    def _count(self, *messages: Data | None) -> None:
        self.traffic.add(len(messages), sum(map(sizes.of_data, messages)))

    def _download(self, index: int) -> None:
        own, unshared = self.servers[index], self.unshared[index]
        own.memory, own.policy, unshared.policy = self.hub.memory, self.hub.policy, self.hub.policy
        if unsent := unshared.outbox.unsent():
            own.learn(index, unsent)
        self.clients[index].policy = own.policy

    def _synchronise(self) -> None:
        """Everyone uploads, and everyone downloads."""
        uploads = [unshared.take() for unshared in self.unshared]
        self.hub.learn("all", self.hub.memory.pack([upload for upload in uploads if upload]))
        for index, upload in enumerate(uploads):
            self._download(index)
            self._count(upload, self.hub.memory.data)
