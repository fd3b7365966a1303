"""The thread that waits for the network, so that nothing else has to."""

import contextlib
import logging
import math
import sqlite3
import threading
import time
from multiprocessing.util import Finalize

from fedgym.core.types import Tree
from fedgym.federation.seams import Upload
from fedgym.federation.traffic import Traffic
from fedgym.service.connection import Outage, Refusal
from fedgym.service.link import HttpLink
from fedgym.service.outbox import JournalledOutbox
from fedgym.service.replica import Replica

log = logging.getLogger("fedgym.site")

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0  # seconds between tries, doubling
TICK = 1.0  # seconds between two looks for unanswered decisions
SAME_CLOCK = 2.0  # seconds of difference that the network's delay may explain
REMINDER = 300  # seconds after which the same trouble is logged again


class Uploader:
    """A link that never blocks: its thread fetches the reply, and has the client ask again.

    Attributes:
        lock: Whoever touches the client holds it. The network is never used while it is held.
        trouble: Why the last try failed, if it did.
    """

    client: Replica
    _request: Upload

    def __init__(self, link: HttpLink, traffic: Traffic, refresh: float | None) -> None:
        self.link, self.traffic = link, traffic
        self.refresh, self.timeout = refresh or math.inf, link.connection.timeout
        self.lock = threading.Condition()
        self.trouble: Exception | None = None
        self._reply: Tree = None
        self._awake = self._abandoned = self._stopped = False
        self._tries = self._failed_try = 0
        self._sweep_at = time.monotonic() + TICK
        self._pause = self._retry_at = self._allowed_at = self._logged_at = 0.0
        self._refresh_at = time.monotonic() + self.refresh

    @property
    def outbox(self) -> JournalledOutbox:
        return self.client.outbox

    def start(self, client: Replica) -> None:
        """Start the thread now, since none can be started while the program exits."""
        self.client = client
        self._thread = threading.Thread(target=self._work, name="fedgym uploader", daemon=True)
        self._thread.start()
        # Unlike atexit, this also runs in a worker process, and never in a forked child.
        self._at_exit = Finalize(None, self._last_try, exitpriority=0)

    def exchange(self, upload: Upload) -> Tree:
        reply, self._reply, self._request = self._reply, None, upload
        self.wake()
        return reply

    def wake(self) -> None:
        self._awake = True
        self.lock.notify_all()

    def wait(self, seconds: float | None = None) -> Exception | None:
        """Try at once to deliver what now waits. If it fails, or takes too long, say why."""
        outbox, tries = self.outbox, self._tries
        if not outbox.waiting:
            return None
        if self._allowed_at > time.monotonic() + self.timeout:
            return self.trouble
        last, self._retry_at = outbox.waiting[-1], 0.0
        self.wake()

        def ended() -> bool:
            if self.outbox is not outbox:  # the journal was rewritten
                return not self.outbox.waiting or self._failed_try > tries or self._stopped
            is_answered = all(each is not last for each in outbox.waiting)
            return is_answered or self._failed_try > tries or self._stopped

        if not self.lock.wait_for(ended, seconds):
            self._log(late := Outage(f"{self.link.connection.url} gave no answer in {seconds:g} s"))
            return late
        return self.trouble if self._failed_try > tries else None

    def flush(self, seconds: float | None = None) -> Exception | None:
        """Deliver all that may leave. If some of it would be left, say why."""
        self.client.post()
        outbox = self.outbox
        outbox.gather()
        if not outbox.journal.folder:  # so there is no next `connect` to offer them again
            outbox.waiting, outbox.refused = outbox.waiting + outbox.refused, []
        if outbox.learner.n_unsent or outbox.receipts()[0]:
            outbox.ask()  # to say what waits; and the server may have been restored since
        trouble, outbox = self.wait(seconds), self.outbox
        left = outbox.waiting + ([] if outbox.journal.folder else outbox.refused)
        return (trouble or self.trouble) if any(each.data for each in left) else None

    def reconcile(self) -> None:
        """Compare uploads with the server, which may have lost or erased some."""
        with self.lock:
            receipts = *self.outbox.receipts(), self.outbox.marks()
        reply = self.link.reconcile(*receipts)
        ahead = reply["now"] - time.time()
        grown = reply["schema"] != self.client.about["schema"] and self.link.connection.call("team")
        with self.lock:
            outbox = self.outbox
            outbox.check_is_no_copy(reply["marked"])
            outbox.reconcile(reply["missing"], reply["erased"])
            self.client.erase(reply["erasures"], ahead if abs(ahead) > SAME_CLOCK else 0)
            if grown:
                self.client.grow(grown)
            self.link.epoch = reply["epoch"]
            if lost := len(reply["missing"]):
                log.warning("the server has lost %d uploads, which are sent again", lost)
            if self.outbox is not outbox:  # it has no model now
                self.client.post()
                self.outbox.ask()
            if lost or self.outbox is not outbox:
                self.wake()

    def abandon(self) -> None:
        """Its agent was garbage-collected. With no folder, the thread stays to deliver the rest."""
        self._abandoned = True
        if threading.current_thread() is not self._thread:  # which the collector may interrupt
            with self.lock:
                if self._stopped or self.outbox.journal.folder or not self.flush(self.timeout):
                    self.stop()

    def stop(self) -> None:
        with self.lock:
            self._stopped = True
            self._at_exit.cancel()
            with contextlib.suppress(OSError, sqlite3.ProgrammingError):
                self.outbox.save_model()
            self.outbox.journal.close()
            self.link.connection.close()
            self.lock.notify_all()

    def _last_try(self) -> None:
        with self.lock:
            if not self.outbox.journal.folder:
                trouble = self.flush() or "they are too few to be sent"
                if lost := self.outbox.undelivered:
                    log.error("%d samples are lost, with no state folder: %s", lost, trouble)

    def _work(self) -> None:
        while not self._stopped:
            try:
                if not (job := self._next_job()):
                    return
                *request, outbox = job
                connection = self.link.connection
                sent, received = connection.sent, connection.received
                if (download := self.link.exchange(*request)) is None:
                    self.reconcile()
                    continue
                with self.lock:
                    self.traffic.add(connection.sent - sent, connection.received - received)
                    if outbox is self.outbox:  # else it is sent again, from the new journal
                        self._reply, outbox.stored_at = download
                        self._hand_over()
            except Exception as error:  # no caller is here to see it
                with self.lock:
                    self._fail(error)
                    self.lock.notify_all()
                    self.lock.wait(FIRST_PAUSE / 10)  # so that an error of its own cannot spin

    def _next_job(self) -> tuple[Tree, ...] | None:
        """The arguments of the next exchange, and the outbox that it is for."""
        with self.lock:
            self.lock.notify_all()
            while not self._stopped:
                self._sweep()
                now, outbox = time.monotonic(), self.outbox
                if self._abandoned:
                    self.client.post()
                    if not outbox.waiting:
                        self.stop()
                        break
                if not outbox.waiting and now >= self._refresh_at:
                    outbox.gather()
                    outbox.ask()
                due = max(self._retry_at, self._allowed_at) if outbox.waiting else self._refresh_at
                if self._awake and due <= now:
                    self._tries += 1
                    self.client.deliver()  # which brings the request
                    waiting = outbox.learner.n_unsent, outbox.learner.n_wild
                    return self._request, outbox.time_of(self._request), waiting, outbox
                self.lock.wait(min(due - now, TICK) if self._awake else TICK)
        return None

    def _sweep(self) -> None:
        """A site that is idle learns from its unanswered decisions too."""
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + TICK
            if self.client.sweep():
                self.client.talk_if_due()

    def _hand_over(self) -> None:
        client = self.client
        answered, was_away = client.deliver(), self.trouble is not None
        if was_away:
            log.info("the server answers again")
        self.trouble, self._pause, self._logged_at, self.link.in_step = None, 0.0, 0.0, True
        self._refresh_at = time.monotonic() + self.refresh
        # The trigger was not asked while the reply was awaited.
        waiting = answered and client.samples and not client.in_episode
        if waiting and (was_away or client.trigger(client)):
            client.exchange()

    def _fail(self, error: Exception) -> None:
        if self._stopped:  # which closed the journal and the connection under it
            return
        self._failed_try = self._tries
        if isinstance(error, Refusal):  # the uploads behind it may be sound
            self.outbox.refused.append(self.outbox.waiting.pop(0))
            self.trouble = Refusal(f"an upload is set aside: {error}")
            return log.error("%s", self.trouble)
        self._log(error)
        self.trouble, self._pause = error, min(max(2 * self._pause, FIRST_PAUSE), LONGEST_PAUSE)
        self._retry_at = time.monotonic() + self._pause
        self._allowed_at = time.monotonic() + getattr(error, "wait", 0)

    def _log(self, error: Exception) -> None:
        if str(error) != str(self.trouble) or time.monotonic() > self._logged_at + REMINDER:
            self._logged_at = time.monotonic()
            log.warning("%s. The site keeps its data and its model, and tries again", error)
