"""A site's line to the server."""

import ssl
import time

from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.policy import Policy
from fedgym.core import checks
from fedgym.core.codec import Tree
from fedgym.core.files import PathLike
from fedgym.service import wire

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0  # seconds between tries, doubling


class Connection:
    """A ConnectionError is worth a retry. A PermissionError or a ValueError is a refusal."""

    def __init__(self, url: str, token: str, timeout: float, ca_file: PathLike | None) -> None:
        self.httpx, self.url = checks.require("httpx", "server"), url
        if not isinstance(url, str) or not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, got {url!r}")
        if not (isinstance(token, str) and token.isascii() and token.strip().isidentifier()):
            raise PermissionError("the token is wrong: pass what `fedgym token add` printed")
        self.http = self.httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=checks.number("timeout", timeout, ends="()"),
            verify=True if ca_file is None else ssl.create_default_context(cafile=ca_file),
        )

    def request(self, route: str, message: Tree = None) -> Tree:
        content = None if message is None else wire.encode(message)
        try:
            reply = self.http.request("POST" if content else "GET", f"/v1/{route}", content=content)
        except self.httpx.RequestError as error:
            raise ConnectionError(f"cannot reach {self.url}: {error!r}") from None
        problem = f"{self.url} answered {reply.status_code}"
        if reply.status_code in (401, 413, 422):
            refusal = PermissionError if reply.status_code == 401 else ValueError
            raise refusal(f"{problem}: {reply.text[:500]}")
        try:
            return wire.decode(reply.content)
        except ValueError as error:  # an error page, as from a proxy whose server is down
            raise ConnectionError(f"{problem}: {error}") from None

    def close(self) -> None:
        self.http.close()


class HttpLink:
    """While the server is away it gives no download, and tries less and less often.

    Attributes:
        outage: Why the last try failed, if it did.
    """

    def __init__(self, connection: Connection, server_id: str) -> None:
        self.connection, self.server_id = connection, server_id
        self.pause = self.quiet_until = 0.0
        self.outage: ConnectionError | None = None

    def exchange(self, upload: Upload[Data], held_version: int) -> Policy | None:
        if time.monotonic() < self.quiet_until:
            return None
        try:
            if upload.data is None:
                download = self.connection.request("policy")
            else:
                download = self.connection.request(
                    "exchange", wire.addressed(upload, self.server_id)
                )
        except ConnectionError as error:
            self.pause = min(max(2 * self.pause, FIRST_PAUSE), LONGEST_PAUSE)
            self.quiet_until, self.outage = time.monotonic() + self.pause, error
            return None
        self.pause, self.outage = 0.0, None
        return download
