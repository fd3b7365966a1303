"""An outbox that survives a crash."""

import uuid

from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.outbox import Outbox
from fedgym.agents.fitted.policy import Policy
from fedgym.agents.fitted.space import FunctionSpace
from fedgym.service import wire
from fedgym.service.journal import Journal


class JournalledOutbox(Outbox):
    """An upload is on disk before it is sent, and is sent again unchanged until it is answered."""

    def __init__(self, space: FunctionSpace, journal: Journal, server_id: str, limit: int) -> None:
        super().__init__(space)
        self.journal, self.server_id, self.limit = journal, server_id, limit
        self.sealed = [Upload(each["id"], each["data"]) for each in journal.read("upload")]

    def acknowledge(self, download: Policy) -> None:
        self.journal.replace(upload=self._entries(self.sealed[1:]), policy=[download])
        super().acknowledge(download)

    def take_back(self) -> None:
        """It stays as it is: an earlier try may have arrived, and only its id can tell."""

    def _uploads_of(self, data: Data) -> list[Upload[Data]]:
        fresh = [Upload(uuid.uuid4().hex, piece) for piece in wire.pieces(data, self.limit)]
        self.journal.replace(step=[], upload=self._entries(self.sealed + fresh))
        return fresh

    def _entries(self, uploads: list[Upload[Data]]) -> list[object]:
        return [wire.addressed(each, self.server_id) for each in uploads if each.data]
