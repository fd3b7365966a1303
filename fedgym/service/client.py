"""An agent whose server is on another machine."""

import contextlib
from typing import Self

from fedgym.agents.base import Agent, Step
from fedgym.agents.federation.link import Counted
from fedgym.core import checks
from fedgym.core.checks import Array
from fedgym.core.codec import Tree
from fedgym.core.files import PathLike, as_path
from fedgym.service import wire
from fedgym.service.journal import Journal
from fedgym.service.link import Connection, HttpLink
from fedgym.service.outbox import JournalledOutbox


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
        connection = Connection(url, token, timeout, ca_file)
        opened.callback(connection.close)
        folder = None if state is None else as_path(state)
        journal = opened.enter_context(contextlib.closing(Journal(folder)))
        agent = RemoteAgent(connection, journal, seed, checks.integer("index", index, low=0))
        opened.pop_all()
    return agent


class RemoteAgent(Agent):
    """The same client as in one process, with an HTTP link and an outbox on disk.

    Attributes:
        site: The name that the token belongs to.
        algorithm: The server's team, which holds the settings and no data.
    """

    why_no_network = "it already talks over a real one"

    def __init__(self, connection: Connection, journal: Journal, seed: int | None, index: int):
        self.connection, self.journal, self.closed = connection, journal, False
        about = self._meet()
        self.algorithm = algorithm = wire.build(about)
        super().__init__(algorithm.task, 1, seed)
        self.site, self.looks_ahead = about["site"], algorithm.looks_ahead
        self.link = HttpLink(connection, about["id"])
        self.client = client = algorithm.new_client(
            Counted(self.link, self.traffic), self.seed, index
        )
        client.outbox = JournalledOutbox(client.space, journal, about["id"], about["upload_limit"])
        for policy in journal.read("policy"):
            client.policy = policy
        if not client.joined:  # now, since `act` must not wait
            client.join()
        for client.step, *step in journal.read("step"):
            client.store(Step(*step))
        client.step = 0

    def __repr__(self) -> str:
        return f"RemoteAgent(site={self.site!r}, url={self.connection.url!r})"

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
        outbox = self.client.outbox
        return outbox.samples + sum(each.data.samples for each in outbox.sealed if each.data)

    def close(self) -> None:
        """Upload what is left. If that fails it raises, keeps the data, and can be called again."""
        if self.closed:
            return
        try:
            self.link.quiet_until = 0.0
            self.client.exchange()
            if self.unsent and self.link.outage:
                raise self.link.outage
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
        self.connection.close()
        self.journal.close()
        self.closed = True

    def _meet(self) -> dict[str, Tree]:
        """The server's description of the team, or the last one if the server is away."""
        known = next(iter(self.journal.read("team")), None)
        try:
            about = self.connection.request("team")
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
        if step.terminated or step.truncated or not self.looks_ahead:
            behind = bool(client.outbox.sealed)
            fires = client.end_episode()
            if fires or (behind and not client.outbox.sealed):  # the server is back: send it all
                client.exchange()

    def _reset(self, index: int) -> None:
        self.client.step = 0

    def _values(self, index: int | None, x: Array, steps: Array) -> Array:
        return self.algorithm.values_under(self.client.policy, x, steps)

    def _probabilities(self, index: int, x: Array, legal: Array | None) -> Array:
        return self.algorithm.chances_under(self.client.policy, x, self.client.step, legal)

    @property
    def _counts_steps(self) -> bool:
        return self.algorithm._counts_steps
