"""The thread that waits for the network, so that nothing else has to."""

import logging
import math
import threading
import time
from typing import cast

from fedgym.agents.federation.link import Upload
from fedgym.agents.federation.traffic import Traffic
from fedgym.agents.fitted.client import Client
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.policy import Policy
from fedgym.service.connection import Outage, Refusal
from fedgym.service.link import HttpLink
from fedgym.service.outbox import JournalledOutbox

log = logging.getLogger("fedgym.site")

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0  # seconds between tries, doubling
REMINDER = 300  # seconds after which the same trouble is logged again


class Courier:
    """A link that never blocks: its thread fetches the reply, and has the client ask again.

    Attributes:
        lock: Whoever touches the client holds it. The network is never used while it is held.
        trouble: Why the last try failed, if it did.
    """

    client: Client

    def __init__(self, link: HttpLink, traffic: Traffic, refresh: float | None) -> None:
        self.link, self.traffic, self.refresh = link, traffic, refresh or math.inf
        self.lock = threading.Condition()
        self.trouble: Exception | None = None
        self.pause = 0.0
        self._reply: Policy | None = None
        self._running = self._stopped = False
        self._tries = self._failed_try = 0
        self._retry_at = self._allowed_at = self._logged_at = 0.0
        self._refresh_at = time.monotonic() + self.refresh

    def exchange(self, upload: Upload[Data], held: Policy) -> Policy | None:
        reply, self._reply = self._reply, None
        if reply is None:
            self.start()
        return reply

    def start(self) -> None:
        """The thread lives while there is something to carry, or to refresh."""
        if not self._running:
            self._running = True
            threading.Thread(target=self._work, name="fedgym courier", daemon=True).start()
        self.lock.notify_all()

    def stop(self) -> None:
        with self.lock:
            self._stopped = True
            self.lock.notify_all()

    def wait(self, seconds: float | None = None) -> Exception | None:
        """Try at once to deliver what is now sealed. If it fails, or takes too long, say why."""
        outbox, tries = self.client.outbox, self._tries
        if not outbox.sealed:
            return None
        if self._allowed_at > time.monotonic() + self.link.connection.timeout:
            return self.trouble
        last, self._retry_at = outbox.sealed[-1], 0.0
        self.start()

        def ended() -> bool:
            return last not in outbox.sealed or self._failed_try > tries or self._stopped

        if not self.lock.wait_for(ended, seconds):
            self._log(late := Outage(f"{self.link.connection.url} gave no answer in {seconds:g} s"))
            return late
        return self.trouble if self._failed_try > tries else None

    def _work(self) -> None:
        while job := self._next_job():
            before = self.link.connection.bytes
            try:
                policy = self.link.exchange(*job)
                with self.lock:
                    self.traffic.add(messages=2, size=self.link.connection.bytes - before)
                    self._hand_over(policy)
            except Exception as error:  # no caller is here to see it
                with self.lock:
                    self._fail(error)

    def _next_job(self) -> tuple[Upload[Data], Policy] | None:
        with self.lock:
            self.lock.notify_all()
            outbox = self.client.outbox
            while not self._stopped:
                now = time.monotonic()
                if not outbox.sealed and now >= self._refresh_at:
                    outbox.ask()
                due = max(self._retry_at, self._allowed_at) if outbox.sealed else self._refresh_at
                if due <= now:
                    self._tries += 1
                    return outbox.sealed[0], self.client.policy
                if due == math.inf:
                    break
                self.lock.wait(due - now)
            self._running = False
        return None

    def _hand_over(self, policy: Policy) -> None:
        if self._stopped:
            return
        client, self._reply = self.client, policy
        answered, was_away = client.deliver(), self.trouble is not None
        if was_away:
            log.info("the server answers again")
        self.trouble, self.pause, self._logged_at = None, 0.0, 0.0
        self._refresh_at = time.monotonic() + self.refresh
        # The trigger was not asked while the reply was awaited.
        waiting = answered and client.episodes and not client.step
        if waiting and (was_away or client.trigger.fires(client)):
            client.exchange()

    def _fail(self, error: Exception) -> None:
        if self._stopped:
            return
        self._failed_try, self.link.epoch = self._tries, None
        if isinstance(error, Refusal):  # the uploads behind it may be sound
            samples = cast(JournalledOutbox, self.client.outbox).set_aside()
            self.trouble = Refusal(f"{samples:,} samples are set aside: {error}")
            return log.error("%s", self.trouble)
        self._log(error)
        self.trouble, self.pause = error, min(max(2 * self.pause, FIRST_PAUSE), LONGEST_PAUSE)
        self._retry_at = time.monotonic() + self.pause
        self._allowed_at = time.monotonic() + getattr(error, "wait", 0)

    def _log(self, error: Exception) -> None:
        if str(error) != str(self.trouble) or time.monotonic() > self._logged_at + REMINDER:
            self._logged_at = time.monotonic()
            log.warning(
                "%s. The site acts on its last model, keeps its data and tries again", error
            )
