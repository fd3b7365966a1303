"""The loop that every team runs, beside the paper's Algorithm 1 (bandits) and Algorithm 2 (MDPs).

    Alg. 1  Alg. 2
    3       3       every agent starts from the model of no data       Team.new_learner
    6       7       an agent acts on its last download                 Client.act
    7       8       and stores what it sees                            Client.record
    8       10      if its trigger fires,                          Client.talk_if_due
    9       11          it uploads its data                            Client.post
    11      13          the server adds them to its own,               Direct.exchange: add
    12      14-18       fits a function and a width,
    13      19          and sends them back                            Direct.exchange: model
    15      21          the agent downloads them                       Client.deliver

The paper's learner and server are in agents/lsvi, and lines 14 to 18 in value_iteration.py there.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from fedgym.core.records import Record
from fedgym.core.threads import one_thread
from fedgym.core.types import Action, Array
from fedgym.federation.outbox import Outbox
from fedgym.federation.seams import Aggregator, Learner, Link, M, Refused, Site, Step, U, Upload

T = TypeVar("T")


class Client(Generic[U, M]):
    """A learner, a trigger that says when it talks, and a link to the server.

    Attributes:
        episodes, samples: How many it has finished, and how many steps, since its last exchange.
        in_episode: How many steps it has taken of an episode that is unfinished.
        joined: False while it has yet to download before its first action.
        on_trigger: Its own `exchange`, or in a synchronous team everyone's.
    """

    saved = ("learner", "link", "outbox", "episodes", "samples", "in_episode", "joined")

    def __init__(
        self, learner: Learner[U, M], trigger: "Callable[[Client], bool]", link: Link[U, M]
    ) -> None:
        self.learner, self.trigger, self.link = learner, trigger, link
        self.outbox = Outbox[U]()
        self.episodes = self.samples = 0
        self.in_episode, self.joined = 0, True
        self.on_trigger: Callable[[], None] = self.exchange

    def act(self, x: Array, legal: Array | None) -> Action:
        return self.learner.act(x, legal)

    def observe(self, step: Step) -> None:
        self.record(step)
        self.talk_if_due()

    def record(self, step: Step) -> None:
        self.learner.observe(step)
        self.in_episode = 0 if step.terminated or step.truncated else self.in_episode + 1
        self.samples += 1
        self.episodes += not self.in_episode

    def talk_if_due(self) -> None:
        awaits_reply = self.outbox.waiting and not self.deliver()
        if not awaits_reply and self.trigger(self):
            self.on_trigger()

    def reset(self) -> None:
        """Abandon the episode in progress."""
        self.in_episode = 0
        self.learner.reset()

    def exchange(self) -> None:
        """Upload what is new, and download the new model."""
        with one_thread():
            self.post()
            self.refresh()

    def post(self) -> None:
        """Put what is new into the outbox."""
        if (data := self.learner.upload()) is not None:
            self.outbox.put(sent(data))
        self.episodes = self.samples = 0

    def refresh(self) -> None:
        """Download, with nothing more to upload."""
        self.joined = True
        self.outbox.ask()
        self.deliver()

    def deliver(self) -> bool:
        """Send what waits in the outbox, and say whether all of it has been answered."""
        while self.outbox.waiting:
            try:
                model = self.link.exchange(self.outbox.waiting[0])
            except Refused as refusal:
                self.learner.take_back(cast(U, self.outbox.waiting.pop(0).data))
                raise cast(Exception, refusal.__cause__) from None
            if model is None:
                return False
            self.learner.download(model)
            self.outbox.acknowledge()
        return True


@dataclass(eq=False)
class Direct(Generic[U, M]):
    """A line to a server in the same process.

    Attributes:
        received: The id of the last upload. A client sends no other until that is answered.
        answers: False while the server waits for the other sites' uploads.
    """

    server: Aggregator[U, M]
    site: Site
    received: str = ""
    answers: bool = True

    saved = ("received",)

    def exchange(self, upload: Upload[U]) -> M | None:
        if upload.data is not None and upload.id != self.received:
            try:
                self.server.add(self.site, upload.data)
            except Exception as error:
                raise Refused from error
            self.received = upload.id
        if not self.answers:
            return None
        if upload.holds is None:
            return sent(self.server.model(self.site))
        return self.server.delta(self.site, upload.holds)


def sent(message: T) -> T:
    """As the other side gets it: nothing that one side then changes can reach the other."""
    return message if isinstance(message, Record) else copy.deepcopy(message)


def synchronise(clients: Sequence[Client[U, M]], lines: Sequence[Direct[U, M]]) -> None:
    """All upload, and only then do all download."""
    try:
        for client, line in zip(clients, lines, strict=True):
            line.answers = False
            client.exchange()
    finally:
        for client, line in zip(clients, lines, strict=True):
            line.answers = True
            client.deliver()
