"""An agent whose server is on another machine."""

import contextlib
import time
import uuid
from pathlib import Path
from typing import Any, Self

from fedgym.agents.base import Agent, Step
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.files import PathLike
from fedgym.core.randomness import Stream, generator
from fedgym.service import wire
from fedgym.service.journal import Journal
from fedgym.service.link import Link

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0  # seconds between tries, doubling


def connect(
    url: str,
    token: str,
    *,
    seed: int | None = None,
    timeout: float = 5,
    state: PathLike | None = None,
    index: int = 0,
    ca_file: PathLike | None = None,
) -> "RemoteAgent":
    """An agent that learns with the server at `url`. A wrong token raises PermissionError.

    Args:
        timeout: The seconds that an exchange may wait for the network.
        state: A folder in which unsent data survives a crash. With one that was used before,
            the agent also starts while the server is away.
        index: The member of a team with this `seed` whose random stream it uses.
        ca_file: The certificate to trust, for a server whose own is not publicly signed.
    """
    with contextlib.ExitStack() as opened:
        link = opened.enter_context(contextlib.closing(Link(url, token, timeout, ca_file)))
        folder = None if state is None else Path(state)
        journal = opened.enter_context(contextlib.closing(Journal(folder)))
        agent = RemoteAgent(link, journal, seed, checks.integer("index", index, low=0))
        opened.pop_all()
    return agent


class RemoteAgent(Agent):
    """The same client and trigger as in one process, with the network in the server's place.

    Attributes:
        site: The name that the token belongs to.
        local: The team as one process would build it, of which only a client is used.
        uploads: Those that have an id and no reply yet. They are sent again unchanged, so that
            the server knows a retry.
    """

    def __init__(self, link: Link, journal: Journal, seed: int | None, index: int) -> None:
        self.link, self.journal, self.closed = link, journal, False
        self.about = self._meet()
        self.local = wire.build(self.about)
        super().__init__(self.local.task, 1, seed)
        self.site, self.looks_ahead = self.about["site"], self.local.looks_ahead
        self.client = client = self.local.clients[0]
        client.ties = Stream(generator(self.seed, "ties", index))
        self.pause = self.quiet_until = 0.0

        self.uploads = journal.read("upload")
        for policy in journal.read("policy"):
            client.policy = policy
        if not client.joined:  # now, since `act` must not wait
            with contextlib.suppress(ConnectionError):
                client.policy = link.request("policy")
                self.traffic.count(None, client.policy)
        for client.step, *step in journal.read("step"):
            client.store(Step(*step))
        client.step = 0

    def __repr__(self) -> str:
        return f"RemoteAgent(site={self.site!r}, url={self.link.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.close()
        finally:
            if self.journal.folder:  # nothing is lost, and the next `connect` needs the folder
                self._release()

    @property
    def unsent(self) -> int:
        """The samples that the server has not acknowledged."""
        parts = [self.client.unsent(), *(upload["data"] for upload in self.uploads)]
        return sum(part.samples for part in parts if part)

    def close(self) -> None:
        """Upload what is left. If that fails it raises, keeps the data, and can be called again."""
        if self.closed:
            return
        try:
            self._deliver()
        except (ConnectionError, PermissionError) as error:
            folder = self.journal.folder
            kept = f"in {folder} for the next connect" if folder else "in memory only"
            raise type(error)(
                f"{self.unsent:,} samples were not delivered, and are kept {kept}: {error}"
            ) from None
        self._release()

    def save(self, path: PathLike) -> None:
        raise ValueError("the server keeps a connected agent's model: pass state= to connect")

    def _release(self) -> None:
        self.link.close()
        self.journal.close()
        self.closed = True

    def _meet(self) -> dict[str, Any]:
        """The server's description of the team, or the last one if the server is away."""
        known = next(iter(self.journal.read("team")), None)
        try:
            about = self.link.request("team")
        except ConnectionError:
            if known is None:
                raise
            return known
        if known and (known["id"], known["site"]) != (about["id"], about["site"]):
            raise ValueError(
                f"{self.journal.folder} belongs to another server or site ({known['site']!r}): "
                "give this one a folder of its own"
            )
        self.journal.replace(team=[about])
        return about

    def _act(self, index: int, x: Array, legal: Array | None) -> int:
        return self.client.act(x, legal)

    def _observe(self, index: int, step: Step) -> None:
        if self.closed:
            raise ValueError("this agent is closed: connect again")
        client = self.client
        client.stage_of(step.x)  # a step that will be refused must not reach the journal
        self.journal.append("step", (client.step, *step))
        client.store(step)
        ended = step.terminated or step.truncated or not self.looks_ahead
        due = ended and time.monotonic() >= self.quiet_until
        if due and (self.uploads or self.local.trigger.fires(client)):
            try:
                self._deliver()
                self.pause = 0.0
            except ConnectionError:
                self.pause = min(max(2 * self.pause, FIRST_PAUSE), LONGEST_PAUSE)
                self.quiet_until = time.monotonic() + self.pause

    def _deliver(self) -> None:
        while self.uploads or self._seal():
            policy = self.link.request("exchange", self.uploads[0])
            self.journal.replace(upload=self.uploads[1:], policy=[policy])
            self.traffic.count(self.uploads.pop(0)["data"], policy)
            self.client.policy = policy

    def _seal(self) -> bool:
        """Turn the client's unsent data into uploads, if it has any."""
        if unsent := self.client.unsent():
            uploads = [
                {"id": uuid.uuid4().hex, "server": self.about["id"], "data": piece}
                for piece in wire.pieces(unsent, self.about["upload_limit"])
            ]
            self.journal.replace(step=[], upload=uploads)
            self.uploads = uploads
            self.client.clear()
        return bool(unsent)

    def _reset(self, index: int) -> None:
        self.client.step = 0

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        return self.local._values(0, x, steps)

    @property
    def _counts_steps(self) -> bool:
        return self.local._counts_steps
