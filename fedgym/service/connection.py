"""HTTP between a site and the server."""

import contextlib
import email.utils
import ssl
import time
from collections.abc import Iterator

from fedgym.core import checks
from fedgym.core.codec import Tree
from fedgym.core.files import PathLike, as_path
from fedgym.service import wire

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
SLOWEST = 10_000  # bytes a second, below which a reply counts as hung
LONGEST_WAIT = 3600  # seconds that a Retry-After may ask for


class Outage(ConnectionError):
    """It is worth a retry, though not for `wait` seconds."""

    wait = 0.0


class Refusal(ValueError):
    """The server will not take this message."""


class TooLarge(Refusal):
    """Nor will it, or a proxy before it, take one of this size."""


class Connection:
    """Attributes:
    bytes: Of all bodies so far, both ways.
    """

    def __init__(self, url: str, token: str, timeout: float, ca_file: PathLike | None) -> None:
        self.httpx, self.url, self.bytes = checks.require("httpx", "server"), url, 0
        if not isinstance(url, str) or not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, got {url!r}")
        if not (isinstance(token, str) and token.isascii() and token.strip().isidentifier()):
            raise PermissionError("the token is wrong: pass what `fedgym token add` printed")
        self.timeout = checks.number("timeout", timeout, ends="()")
        self.http = self.httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=self.timeout,
            verify=ca_file is None or ssl.create_default_context(cafile=as_path(ca_file)),
            # HTTP_PROXY would be shown the token of a server on this very machine.
            mounts={f"all://{host}": None for host in LOOPBACK},
        )

    def request(self, route: str, content: bytes | None = None) -> Tree:
        """The decoded reply. It raises an Outage, a Refusal or a PermissionError."""
        try:
            with self.http.stream("POST" if content else "GET", route, content=content) as reply:
                body = b"".join(self._in_time(reply.iter_bytes()))
        except self.httpx.RequestError as error:
            raise Outage(f"cannot reach {self.url}: {error!r}") from None
        self.bytes += len(content or b"") + len(body)
        problem = f"{self.url} answered {reply.status_code} {reply.reason_phrase}"
        if reply.status_code == 200:
            with contextlib.suppress(ValueError):
                return wire.decode(body)
            problem += ", but not as a fedgym server of this release does"
        problem += f": {reply.headers.get('location') or body[:300].decode(errors='replace')!r}"
        if refusal := {401: PermissionError, 413: TooLarge, 422: Refusal}.get(reply.status_code):
            raise refusal(problem)
        outage = Outage(problem)
        outage.wait = min(_seconds(reply.headers.get("retry-after", "0")), LONGEST_WAIT)
        raise outage

    def close(self) -> None:
        self.http.close()

    def _in_time(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """httpx times each read alone, so a reply that drips would never time out."""
        deadline = time.monotonic() + self.timeout
        for chunk in chunks:
            deadline += len(chunk) / SLOWEST
            if time.monotonic() > deadline:
                raise Outage(f"the reply of {self.url} comes too slowly")
            yield chunk


def _seconds(retry_after: str) -> float:
    """It is a number of them, or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    return max(0, email.utils.mktime_tz(date) - time.time()) if date else 0.0
