"""An outbox that survives a crash."""

import contextlib
import uuid

from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.gates import Gate
from fedgym.agents.fitted.outbox import Outbox
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.service import wire
from fedgym.service.journal import Journal
from fedgym.service.link import HttpLink


class JournalledOutbox(Outbox):
    """An upload is on disk before it is sent, and is sent again unchanged until it is answered.

    Attributes:
        refused: Uploads that the server would not take. The next `connect` tries them again.
    """

    def __init__(
        self, space: FunctionSpace, gate: Gate | None, journal: Journal, link: HttpLink, limit: int
    ) -> None:
        super().__init__(space, gate)
        self.journal, self.link, self.limit = journal, link, limit
        kept = journal.read("refused") + journal.read("upload")
        self.sealed = [Upload(each["id"], each["data"], each.get("logged")) for each in kept]
        self.parts, self.released = journal.read("waiting"), sum(journal.read("released"))
        self.refused: list[Upload[Data]] = []

    def acknowledge(self, download: Policy) -> None:
        receipt = [self.link.receipt]
        self.journal.replace(**self._lists(self.sealed[1:]), policy=[download], receipt=receipt)
        super().acknowledge(download)

    def take_back(self) -> None:
        """It stays as it is: an earlier try may have arrived, and only its id can tell."""

    def set_aside(self) -> int:
        """Pass over the first upload, and say how many samples it has."""
        self.refused.append(upload := self.sealed.pop(0))
        with contextlib.suppress(OSError):  # it is on disk either way
            self.journal.replace(**self._lists(self.sealed))
        return upload.data.samples if upload.data else 0

    def _uploads_of(self, data: Data, waiting: list[Data], logged: bool) -> list[Upload[Data]]:
        *pieces, last = wire.pieces(data, self.limit)
        fresh = [Upload(uuid.uuid4().hex, piece) for piece in pieces]
        fresh.append(Upload(uuid.uuid4().hex, last, logged or None))
        rest = {"waiting": waiting, "released": [self.released + data.samples]}
        self.journal.replace(step=[], **rest, **self._lists(self.sealed + fresh))  # type: ignore[arg-type]
        return fresh

    def _lists(self, sealed: list[Upload[Data]]) -> dict[str, list[object]]:
        lists = {"upload": sealed, "refused": self.refused}
        return {
            kind: [wire.addressed(each, self.link.server_id) for each in uploads if each.data]
            for kind, uploads in lists.items()
        }
