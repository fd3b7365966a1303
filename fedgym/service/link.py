"""A site's line to the server: one exchange, from an upload to a policy."""

import logging
import uuid

from fedgym.agents.federation.link import Upload
from fedgym.agents.fitted import updates
from fedgym.agents.fitted.data import Data
from fedgym.agents.fitted.policy import Policy
from fedgym.core.codec import Tree
from fedgym.service import wire
from fedgym.service.connection import Connection, TooLarge

log = logging.getLogger("fedgym.site")

SMALLEST_PART = 256  # bytes


class HttpLink:
    """It raises whatever keeps it from a download.

    Attributes:
        receipt: How many of this site's uploads the server last said that it holds.
        epoch: That of the last download. Updates can only follow a policy of the same epoch.
    """

    def __init__(self, connection: Connection, about: dict[str, Tree], receipt: int) -> None:
        self.connection, self.server_id, self.receipt = connection, about["id"], receipt
        self.protocol, self.part_size = about.get("protocol", 1), about["upload_limit"]
        self.epoch: str | None = None
        self._check_receipt(about.get("uploads", receipt), expected=receipt)

    def exchange(self, upload: Upload[Data], held: Policy) -> Policy:
        message = wire.addressed(upload, self.server_id)
        if self.protocol == 1:
            if upload.data is None:
                return self.connection.request("/v1/policy")
            return self.connection.request("/v1/exchange", wire.encode_for_version_1(message))
        holds = {"epoch": self.epoch, "holds": list(updates.Holding.of(held))}
        self.epoch = None  # until the reply has come, and been taken
        reply = self._post(wire.encode(message | holds))
        policy = updates.applied(reply["update"], held)
        self.epoch = reply["epoch"]
        if upload.data is not None:
            self._check_receipt(reply["uploads"], expected=self.receipt + 1)
            self.receipt = reply["uploads"]
        return policy

    def _post(self, content: bytes) -> Tree:
        """A proxy may take less than the server does, which then gets it in parts."""
        while True:
            size, name = self.part_size, uuid.uuid4().hex
            try:
                if len(content) <= size:
                    return self.connection.request("/v2/exchange", content)
                for start in range(0, len(content), size):
                    route = f"/v2/parts/{name}/{start}/{len(content)}"
                    reply = self.connection.request(route, content[start : start + size])
                return reply
            except TooLarge as refusal:
                if (smaller := min(size, len(content)) // 2) < SMALLEST_PART:
                    raise
                self.part_size = smaller
                log.warning("%s. Uploads now go in parts of %d bytes", refusal, smaller)

    def _check_receipt(self, held: int, expected: int) -> None:
        if held < expected:
            self.receipt -= expected - held
            log.warning(
                "the server has lost %d uploads of this site, as when an older backup is restored",
                expected - held,
            )
