"""A site's line to the server."""

import ssl
from typing import Any

from fedgym.core import checks
from fedgym.core.files import PathLike
from fedgym.service import wire


class Link:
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

    def request(self, route: str, message: Any = None) -> Any:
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
