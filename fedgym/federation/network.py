"""A network that is slow and loses messages, simulated in one process."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from fedgym.core import checks
from fedgym.core.randomness import generator
from fedgym.federation.seams import Link, M, U, Upload

LONG_EPISODE = 200  # steps, after which triggers and delays stop waiting for an episode's end
MAX_LOSS = 0.99  # at this loss an exchange already takes 10,000 tries


@dataclass(frozen=True)
class Network:
    """What lies between the agents and the server, for `fedgym.run(network=…)`.

    An agent that waits for a reply plays on with the model that it has.

    Args:
        delay: A reply comes this many episodes of the whole team later. Every 200 steps of a long
            episode count as one.
        loss: The probability that an upload or a reply is lost. The upload is then sent again when
            the reply is overdue, and counts once.
    """

    delay: int = 0
    loss: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delay", checks.integer("delay", self.delay, low=0))
        object.__setattr__(self, "loss", checks.number("loss", self.loss, 0, MAX_LOSS, "[]"))


class Transit:
    """A network during one run. Its clock counts the team's episodes.

    Args:
        counts_steps: Whether each step is an episode to the team, as it is to bandits.
    """

    def __init__(self, network: Network, seed: int | None, counts_steps: bool = False) -> None:
        self.counts_steps = counts_steps
        self.network, self.rng, self.now = network, generator(seed, "network"), 0
        self.alarms: dict[int, list[Callable[[], object]]] = defaultdict(list)

    def delivers(self) -> bool:
        return self.rng.random() >= self.network.loss

    def tick(self) -> None:
        """An episode has ended: wake the clients whose replies are due."""
        for wake in self.alarms.pop(self.now, []):
            wake()
        self.now += 1

    def step(self, length: int) -> None:
        """An episode has reached this length and goes on, which may count as an episode too."""
        if self.counts_steps or not length % LONG_EPISODE:
            self.tick()

    def drain(self) -> None:
        """Let time pass until nothing is on its way."""
        while self.alarms:
            self.now = min(self.alarms)
            self.tick()


class Unreliable(Generic[U, M]):
    """A link through a network. It calls `wake` when the client should ask again."""

    saved = ("link",)

    def __init__(self, link: Link[U, M], transit: Transit, wake: Callable[[], object]) -> None:
        self.link, self.transit, self.wake = link, transit, wake
        self.reply: M | None = None
        self.due = 0

    def exchange(self, upload: Upload[U]) -> M | None:
        if self.transit.now >= self.due and self.reply is None:
            self._send(upload)
        if self.transit.now < self.due:
            return None
        reply, self.reply = self.reply, None
        return reply

    def _send(self, upload: Upload[U]) -> None:
        transit, wait = self.transit, self.transit.network.delay
        reply = self.link.exchange(upload) if transit.delivers() else None
        self.reply = reply if transit.delivers() else None
        self.due = transit.now + (max(wait, 1) if self.reply is None else wait)
        if self.due > transit.now:
            transit.alarms[self.due].append(self.wake)
