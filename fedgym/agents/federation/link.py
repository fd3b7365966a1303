"""The seam between a client and a server: an upload goes one way, and a download comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from fedgym.agents.federation.traffic import Traffic
from fedgym.core.codec import stored_as

Data = TypeVar("Data")
Download = TypeVar("Download")
Site = int | str  # a member's number, or the name on a token


@stored_as("Upload")
@dataclass(frozen=True, eq=False)
class Upload(Generic[Data]):
    """It is sent again with the same id until it is answered. With no data, it only asks.

    Attributes:
        logged: Whether it ends a log, which the server should then learn all that it can from.
    """

    id: str
    data: Data | None
    logged: bool | None = None


class Link(Protocol[Data, Download]):
    """A client's line to the server."""

    def exchange(self, upload: Upload[Data], held: Download) -> Download | None:
        """The download that replaces `held`, or None if none has come yet. A refusal raises."""


class Server(Protocol[Data, Download]):
    def receive(self, site: Site, upload: Upload[Data]) -> None:
        """Learn from an upload, unless it is a repeat. If it raises, nothing has changed."""

    def reply(self, site: Site, held: Download) -> Download:
        """The download for a site that holds this one."""


@dataclass
class Direct(Generic[Data, Download]):
    """A link to a server in the same process."""

    server: Server[Data, Download]
    site: Site

    def exchange(self, upload: Upload[Data], held: Download) -> Download:
        self.server.receive(self.site, upload)
        return self.server.reply(self.site, held)


@dataclass
class Counted(Generic[Data, Download]):
    """A link that counts each exchange once, when it is answered.

    Attributes:
        size: The bytes of an upload's data, and of the way from the held download to the new.
    """

    link: Link[Data, Download]
    traffic: Traffic
    size: Callable[[Data | None, Download, Download], int]

    def exchange(self, upload: Upload[Data], held: Download) -> Download | None:
        download = self.link.exchange(upload, held)
        if download is not None:
            self.traffic.add(messages=2, size=self.size(upload.data, held, download))
        return download
