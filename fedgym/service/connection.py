"""HTTP between a site and the server."""

import contextlib
import email.utils
import functools
import math
import ssl
import time
import uuid
from collections.abc import Callable

from fedgym.core import checks
from fedgym.core.files import PathLike, as_path
from fedgym.core.types import Tree
from fedgym.service import wire

SLOWEST = 10_000  # bytes a second, below which a reply counts as hung
LONGEST_WAIT = 3600  # seconds that a Retry-After may ask for
SMALLEST_PART = 256  # bytes
RESENDS = 2  # of a damaged message, with no pause


class Outage(ConnectionError):
    """The server is unreachable or busy. Try again after `wait` seconds."""

    wait = 0.0


class Refusal(ValueError):
    """The server will not take this message."""


class TooLarge(Refusal):
    """The server, or a proxy in front of it, refuses a message of this size."""


ERRORS = {400: wire.Damaged, 401: PermissionError, 413: TooLarge, 422: Refusal}


class Connection:
    """One request at a time.

    Attributes:
        sent, received: The bytes of all bodies so far.
    """

    def __init__(
        self, url: str, token: str, timeout: float, ca_file: PathLike | None, tls_proxy: bool
    ) -> None:
        self.httpx = httpx = checks.require("httpx", "server")
        if not isinstance(url, str) or not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, got {url!r}")
        local = wire.is_loopback(httpx.URL(url).host)
        if url.lower().startswith("http://") and not (local or tls_proxy is True):
            raise ValueError(
                f"the token would travel to {url} in the clear: use https://, or pass "
                "tls_proxy=True if a proxy or a tunnel encrypts the way there"
            )
        if not (isinstance(token, str) and token.isascii() and token.strip().isidentifier()):
            raise PermissionError("the token is wrong: pass what `fedgym token add` printed")
        self.url, self.timeout = url, checks.number("timeout", timeout, ends="()")
        self.sent = self.received = 0
        self._part_size, self._clock_offset = 2**40, -math.inf
        verify = ca_file is None or ssl.create_default_context(cafile=as_path(ca_file))
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=self.timeout,
            verify=verify,
            # Given a transport, httpx passes over the proxies that the environment names.
            transport=httpx.HTTPTransport(verify=verify) if local else None,
        )
        self.close = self.http.close

    def call(self, route: str, message: Tree = None) -> Tree:
        """The server's reply. It raises a ConnectionError, a Refusal or a PermissionError."""
        content = b"" if message is None else wire.encode(message)
        for _ in range(RESENDS):
            with contextlib.suppress(wire.Damaged):
                return self._in_parts(route, content)
        return self._in_parts(route, content)

    def server_time(self) -> float:
        """The server's clock, estimated from the Date of its first reply; −∞ before that."""
        return self._clock_offset + time.monotonic()

    def _in_parts(self, route: str, content: bytes) -> Tree:
        """Send a message, in parts of half the size each time that one is refused as too large."""
        while True:
            size, name = self._part_size, uuid.uuid4().hex
            try:
                if len(content) <= size:
                    return self._request(f"/v3/{route}", content)
                for start in range(0, len(content), size):
                    path = f"/v3/{route}/{name}/{start}/{len(content)}"
                    reply = self._request(path, content[start : start + size])
                return reply
            except TooLarge:
                if (smaller := min(size, len(content)) // 2) < SMALLEST_PART:
                    raise
                self._part_size = smaller

    def _request(self, path: str, content: bytes) -> Tree:
        method, self._deadline = "POST" if content else "GET", time.monotonic() + self.timeout
        try:
            reply = self.http.request(method, path, content=content, extensions={"trace": self._on})
        except self.httpx.RequestError as error:
            raise Outage(f"cannot reach {self.url}: {error!r}") from None
        self.sent, self.received = self.sent + len(content), self.received + len(reply.content)
        if self._clock_offset == -math.inf:
            self._clock_offset = _time_of(reply.headers.get("date", "")) - time.monotonic()
        problem = f"{self.url} answered {reply.status_code} {reply.reason_phrase}"
        said = repr(reply.headers.get("location") or reply.content[:300].decode(errors="replace"))
        if reply.status_code in (200, 404):
            with contextlib.suppress(wire.Damaged, ValueError):
                return wire.decode(reply.content)
            raise wire.Damaged(f"{problem}, but not as a fedgym server of this release: {said}")
        if reply.status_code in ERRORS:
            raise ERRORS[reply.status_code](f"{problem}: {said}")
        outage, after = Outage(f"{problem}: {said}"), reply.headers.get("retry-after", "0")
        seconds = float(after) if after.isdecimal() else _time_of(after) - time.time()
        outage.wait = min(max(seconds, 0), LONGEST_WAIT)
        raise outage

    def _on(self, event: str, details: Tree) -> None:
        """Put one deadline on the whole reply: httpx's timeout restarts at every read."""
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            stream = details["return_value"]
            stream.read = functools.partial(self._read_in_time, stream.read)
        elif event.endswith(".send_request_body.complete"):
            self._deadline = time.monotonic() + self.timeout

    def _read_in_time(self, read: Callable[..., Tree], max_bytes: int, timeout: float) -> Tree:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self.httpx.ReadTimeout("timed out")
        chunk = read(max_bytes, min(left, timeout))
        self._deadline += len(chunk) / SLOWEST
        return chunk


def _time_of(date: str) -> float:
    parsed = email.utils.parsedate_tz(date)
    return email.utils.mktime_tz(parsed) if parsed else -math.inf
