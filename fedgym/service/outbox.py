"""An outbox that survives a crash, and keeps what it delivered in case the server loses it."""

import hashlib
import time
import uuid

from fedgym.agents.served import Payload, ServedTeam, SiteLearner
from fedgym.federation.outbox import Outbox
from fedgym.federation.seams import Upload
from fedgym.federation.traffic import size_of
from fedgym.service import wire
from fedgym.service.decisions import Retention
from fedgym.service.journal import DATA, Journal
from fedgym.storage import state

SMALL_MODEL, SAVED_EVERY = 2**19, 60  # bytes; and seconds, for a larger model
MARK = 16  # characters


class JournalledOutbox(Outbox[Payload]):
    """An upload is on disk before it is sent, and is always sent again unchanged.

    In the table `uploads`, one that is delivered has the server's `time`, and `expires`. One that
    the server has erased keeps only its id, for good. Until it is delivered, the entries that it
    was made of stay in the journal, marked as its own.

    Attributes:
        refused: Uploads that the server would not take. The next `connect` tries them again.
        stored_at: When the server stored the upload that it last answered; None if it is erased.
    """

    def __init__(
        self, learner: SiteLearner, team: ServedTeam, journal: Journal, retention: Retention,
        limit: int,
    ) -> None:  # fmt: skip
        self.learner, self.team, self.limit = learner, team, limit
        self.journal, self.execute, self.retention = journal, journal.execute, retention
        self.waiting = journal.undelivered()
        self.refused: list[Upload[Payload]] = []
        self.stored_at: float | None = None
        self._saved, self._saved_at = None, 0.0

    @property
    def undelivered(self) -> int:
        posted = sum(each.data.n_samples for each in self.waiting + self.refused if each.data)
        return self.learner.n_unsent + posted

    def gather(self) -> None:
        """Queue the undelivered uploads of other processes too, since those may have died."""
        own = frozenset(each.id for each in self.waiting + self.refused)
        self.waiting += self.journal.undelivered(but=own)

    def put(self, data: Payload) -> None:
        pieces = self.team.upload_rules.pieces(data, self.limit)
        fresh = [Upload(uuid.uuid4().hex, each) for each in pieces]
        fresh[0] = fresh[0]._replace(id=self._next_mark() + fresh[0].id[MARK:])
        try:
            with self.journal.writing():
                query = f"UPDATE entries SET upload = ? WHERE {DATA} AND upload IS NULL"
                self.execute(query, (fresh[0].id,))
                self.journal.replace(unsent=[state.snapshot(self.learner.unsent)])
                if self.learner.explorer:
                    self.journal.replace(explorer=[state.snapshot(self.learner.explorer)])
                for name, piece, _ in fresh:
                    row = name, wire.pack({"id": name, "data": piece}), time.time()
                    self.execute("INSERT INTO uploads (id, content, made) VALUES (?, ?, ?)", row)
        except OSError:
            self.learner.take_back(data)
            raise
        self.waiting += fresh

    def acknowledge(self) -> None:
        name, data, _ = self.waiting[0]
        with self.journal.writing():
            is_due = time.monotonic() > self._saved_at + SAVED_EVERY
            if is_due or size_of(self.learner.model) < SMALL_MODEL:
                self.save_model()
            self.execute("DELETE FROM entries WHERE upload = ?", (name,))
            self.execute("DELETE FROM uploads WHERE expires <= ?", (self.retention.cutoff,))
            query = "UPDATE uploads SET time = ?, expires = ? WHERE id = ? AND content NOT NULL"
            self.execute(query, (self.stored_at, self.retention.kept_until, name))
            if data and self.stored_at is None:
                self._note_erased([name])
        super().acknowledge()

    def save_model(self) -> None:
        """Store the model, so that the site can start while the server is unreachable."""
        model = self.learner.model
        if self.journal.folder and self.learner.has_learnt and model is not self._saved:
            self.journal.replace(model=[model])
            self._saved, self._saved_at = model, time.monotonic()

    def withdraw(self, since: float) -> None:
        """Take back the undelivered uploads that were made from then on.

        Rows become unsent again. A sum is dropped whole: sent again with fewer rows, it would
        give the others away to a server that had seen it.
        """
        query = "SELECT id FROM uploads WHERE expires IS NULL AND content NOT NULL AND made >= ?"
        for upload in self.execute(query, (since,)).fetchall():
            if self.team.share == "rows":
                self.execute("UPDATE entries SET upload = NULL WHERE upload = ?", upload)
            self.execute("DELETE FROM entries WHERE upload = ?", upload)
            self.execute("DELETE FROM uploads WHERE id = ?", upload)

    def time_of(self, upload: Upload[Payload]) -> float | None:
        query = "SELECT max(time) FROM uploads WHERE id = ?"
        return self.execute(query, (upload.id,)).fetchone()[0]

    def receipts(self) -> tuple[list[str], list[str]]:
        """The ids of the uploads that are delivered, and of those that are erased."""
        delivered = self.execute("SELECT id FROM uploads WHERE expires NOT NULL")
        erased = self.execute("SELECT id FROM uploads WHERE content IS NULL")
        return [name for (name,) in delivered], [name for (name,) in erased]

    def marks(self) -> list[str]:
        """The prefixes of its next uploads' ids. A copy of the folder would use the same."""
        return [self._next_mark(), *(each.id[:MARK] for each in self.waiting if each.data)]

    def check_is_no_copy(self, marked: list[str]) -> None:
        """Raise if one of the server's uploads with those prefixes did not come from here."""
        for name in marked:
            if not self.execute("SELECT 1 FROM uploads WHERE id = ?", (name,)).fetchall():
                raise ValueError(
                    f"{self.journal.folder} is an old copy: the server has since had its rows "
                    "from another, and they would count twice. Use that folder, or a new one"
                )

    def reconcile(self, missing: list[str], erased: list[str]) -> None:
        """Queue again, ahead of the rest, what the server lacks and has not erased."""
        with self.journal.writing():
            self._note_erased(erased)
            for name in missing:
                self.execute("UPDATE uploads SET expires = NULL, made = NULL WHERE id = ?", (name,))
        if lost := set(missing):
            again = [each for each in self.journal.undelivered() if each.id in lost]
            self.waiting[:] = again + [each for each in self.waiting if each.id not in lost]

    def _next_mark(self) -> str:
        """A hash of the journal entry with which the unsent data begin."""
        query = (
            f"SELECT writer, time FROM entries WHERE (kind = 'unsent' OR {DATA}) AND upload IS NULL"
            " AND writer ORDER BY kind != 'unsent', number LIMIT 1"
        )
        first = self.execute(query).fetchall() or uuid.uuid4()
        return hashlib.sha256(repr(first).encode()).hexdigest()[:MARK]

    def _note_erased(self, ids: list[str]) -> None:
        for name in ids:
            self.execute("REPLACE INTO uploads (id) VALUES (?)", (name,))
            self.execute("DELETE FROM entries WHERE upload = ?", (name,))
