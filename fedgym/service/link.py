"""A site's line to the server: one exchange, from an upload to a model."""

from typing import NamedTuple

from fedgym.core.types import Tree
from fedgym.federation.seams import Upload
from fedgym.service.connection import Connection


class Download(NamedTuple):
    delta: Tree
    time: float | None  # when the server first stored the upload; None if it is erased


class HttpLink:
    """Exchanges over HTTP. Network errors and refusals are raised.

    Attributes:
        epoch: The server's, as of the last `reconcile`. A restart or an erasure begins a new
            one, and the two must then compare their uploads again.
        in_step: Whether the site holds the last reply, so that a delta to it is enough.
    """

    def __init__(self, connection: Connection, server_id: str) -> None:
        self.connection, self.server_id = connection, server_id
        self.epoch: str | None = None
        self.in_step = False

    def exchange(
        self, upload: Upload, time: float | None, waiting: tuple[int, int]
    ) -> Download | None:
        """Upload and download. It returns None if the site must first `reconcile`.

        Args:
            time: When the server first stored this upload, if it is being sent again.
            waiting: How many rows the site still holds, and how many of them are wild.
        """
        holds, self.in_step = upload.holds if self.in_step else None, False
        message: Tree = {"server": self.server_id, "epoch": self.epoch, "holds": holds}
        message |= {"waiting": waiting, "id": upload.id, "data": upload.data}
        if time:
            message["time"] = time
        reply = self.connection.call("exchange", message)
        return reply and Download(reply["delta"], reply["time"])

    def reconcile(
        self, delivered: list[str], erased: list[str], marks: list[str]
    ) -> dict[str, Tree]:
        """The answer of `DurableServer.reconcile`."""
        message = {"server": self.server_id, "delivered": delivered, "erased": erased}
        return self.connection.call("reconcile", message | {"marks": marks})
