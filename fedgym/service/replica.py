"""A site's client, kept in step with its journal, and so with the other processes that share it."""

from collections.abc import Callable
from typing import cast

from fedgym.agents.served import ServedTeam, SiteLearner
from fedgym.core.types import Tree
from fedgym.data.learnt import LearntRows
from fedgym.federation.loop import Client
from fedgym.federation.privacy import system_noise
from fedgym.federation.seams import Link, Step
from fedgym.service import wire
from fedgym.service.decisions import Decisions, Outcome
from fedgym.service.description import Description, build, columns_of, with_schema_of
from fedgym.service.journal import DATA, Journal
from fedgym.service.outbox import JournalledOutbox
from fedgym.storage import state

Erasure = tuple[float, float]  # from when until when, by the server's clock


class Replica(Client):
    """A client that is rebuilt from the journal whenever any process rewrites that.

    Attributes:
        team: Built from the server's description. It holds the settings and no data.
    """

    learner: SiteLearner
    outbox: JournalledOutbox
    team: ServedTeam

    def __init__(
        self,
        journal: Journal,
        decisions: Decisions,
        link: Link,
        learnt: LearntRows,
        index: int,
        seed: int,
    ) -> None:
        self.journal, self.decisions, self.line = journal, decisions, link
        self.learnt, self.index, self.seed = learnt, index, seed
        self._saved_ids = learnt.ids
        self.load()

    def load(self) -> None:
        with self.journal.locked():
            (about,) = self.journal.read("team")
            self.team = team = build(about)
            team.noise_source, team.learnt = system_noise, self.learnt
            made = team.new_client(self.line, self.index, self.seed)
            super().__init__(made.learner, made.trigger, made.link)
            self.joined, self.about = made.joined, about
            parts = self.learner, team, self.journal, self.decisions.retention
            self.outbox = JournalledOutbox(*parts, about["upload_limit"])
            self.outbox.waiting[:] = [
                each._replace(data=team.upgraded(each.data)) for each in self.outbox.waiting
            ]
            entries = self.journal.news(everything=True)
            self._apply([each for each in entries if each[0] in ("unsent", "learnt")])
            for stored in self.journal.read("explorer"):
                state.restore(self.learner.explorer, stored)
            for model in self.journal.read("model") or [self.learner.model]:
                self.learner.download(team.upgraded(model))
            self._apply([each for each in entries if each[0] not in ("unsent", "learnt")])

    def catch_up(self) -> None:
        """Take in what the other processes have done."""
        entries = self.journal.news() if self.journal.folder else []
        kinds = {kind for kind, _, _ in entries}
        if kinds & {"team", "erasures"}:
            self.load()
        else:
            self._apply(entries)
        if kinds & {"team", "erasures", "unsent"}:  # the server has a newer model, or soon will
            self.refresh()

    def post(self) -> None:
        with self.journal.locked():
            self.catch_up()
            super().post()

    def save_learnt(self) -> None:
        if self.learnt.ids is not self._saved_ids:
            self.journal.replace(learnt=[state.snapshot(self.learnt)])
            self._saved_ids = self.learnt.ids

    def take(self, kind: str, moment: float, entry: Tree) -> None:
        """Hand the learner one entry of data, without asking the trigger."""
        self.learner.date(moment)
        if kind == "log":
            self.learner.keep_log(entry)
        elif kind == "correction":
            self.learner.correct(Step(*entry[1:]))
        else:
            self.learner.step = entry[0]
            self.record(Step(*entry[1:]))

    def settle(self, change: Callable[[], list[Outcome]]) -> int:
        """Apply `change` and journal its outcomes in one transaction. Returns their number."""
        with self.journal.locked():
            self.catch_up()
            with self.journal.writing():
                entries = [
                    (kind, moment, (0, *Step(x, action, reward, None, None, True, False)))
                    for x, action, reward, moment, kind in change()
                ]
                for kind, moment, entry in entries:
                    self.journal.append(kind, entry, moment)
            for each in entries:
                self.take(*each)
        return len(entries)

    def sweep(self) -> int:
        """Learn from the decisions that have waited too long. Returns their number."""
        n = 0
        while self.decisions.is_due() and (more := self.settle(self.decisions.sweep)):
            n += more
        return n

    def erase(self, erasures: list[Erasure], ahead: float) -> None:
        """Drop the site's data of these periods. The server's clock is `ahead` seconds ahead."""
        journal = self.journal
        with journal.locked():
            self.catch_up()
            new = [each for each in erasures if each not in journal.read("erasures")]
            if not new:
                return
            try:
                with journal.writing():
                    for since, until in new:
                        self._erase(since and since - ahead, until - ahead)
                    journal.replace(erasures=erasures, model=[])
            finally:
                self.load()

    def grow(self, about: Description) -> None:
        """Go on with the server's schema, which has more columns, categories or actions."""
        journal = self.journal
        with journal.locked():
            self.catch_up()
            # Nothing else is taken up, since `connect` has checked what the site agreed to.
            about = with_schema_of(self.about, about)
            new = build(about)
            if columns_of(new.task) == columns_of(self.team.task):
                self.about = about
                return
            translation = new.translation_from(self.team)
            with journal.writing():
                query = f"SELECT number, kind, content FROM entries WHERE {DATA} OR kind = 'unsent'"
                for number, kind, content in journal.execute(query).fetchall():
                    row = wire.pack(translation.entry(kind, wire.unpack(content))), number
                    journal.execute("UPDATE entries SET content = ? WHERE number = ?", row)
                query = "SELECT id, content FROM uploads WHERE content NOT NULL"
                for name, content in journal.execute(query).fetchall():
                    upload = {"id": name, "data": translation.data(wire.unpack(content)["data"])}
                    row = wire.pack(upload), name
                    journal.execute("UPDATE uploads SET content = ? WHERE id = ?", row)
                self.decisions.translate(
                    translation.inputs, translation.actions, new.task.n_actions
                )
                journal.replace(team=[about], model=[])
            self.load()

    def _erase(self, since: float, until: float) -> None:
        self.decisions.erase(since, until)
        self.outbox.withdraw(since)
        learner = cast(SiteLearner, self.team.new_learner(self.index, self.seed))
        for stored in self.journal.read("unsent"):
            state.restore(learner.unsent, self.team.upgraded(stored))
        learner.erase(since, until)
        self.journal.replace(unsent=[state.snapshot(learner.unsent)])
        query = f"DELETE FROM entries WHERE {DATA} AND time BETWEEN ? AND ?"
        self.journal.execute(query, (since, until))

    def _apply(self, entries: list[tuple[str, float, bytes]]) -> None:
        """Replay journal entries, without disturbing this process's own episode."""
        own = self.learner.step, self.in_episode
        for kind, moment, content in entries:
            if kind in ("unsent", "learnt"):
                part = self.learnt if kind == "learnt" else self.learner.unsent
                state.restore(part, self.team.upgraded(wire.unpack(content)))
                self._saved_ids = self.learnt.ids if kind == "learnt" else self._saved_ids
            elif kind in ("step", "correction", "log"):
                entry = wire.unpack(content)
                self.take(kind, moment, _steps(entry) if kind == "log" else entry)
        self.learner.step, self.in_episode = own


def _steps(entry: Tree) -> Tree:
    from fedgym.data.logs.steps import Steps  # which loads pandas

    return Steps(*entry)
