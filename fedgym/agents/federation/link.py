"""The seam between a client and a server: an upload goes one way, and a download comes back."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from fedgym.agents.federation.traffic import Traffic
from fedgym.core.codec import stored_as

Data = TypeVar("Data")
Download = TypeVar("Download", covariant=True)
Site = int | str  # a member's number, or the name on a token


@stored_as("Upload")
@dataclass(frozen=True, eq=False)
class Upload(Generic[Data]):
    """It is sent again with the same id until it is answered. With no data, it only asks."""

    id: str
    data: Data | None


class Link(Protocol[Data, Download]):
    """A client's line to the server."""

    def exchange(self, upload: Upload[Data], held_version: int) -> Download | None:
        """The download, or None if none has come yet. It raises if the upload is refused."""


class Server(Protocol[Data, Download]):
    def receive(self, site: Site, upload: Upload[Data]) -> None:
        """Learn from an upload, unless it is a repeat. If it raises, nothing has changed."""

    def reply(self, site: Site, held_version: int) -> Download:
        """The download for a site that holds this version."""


@dataclass
class Direct(Generic[Data, Download]):
    """A link to a server in the same process."""

    server: Server[Data, Download]
    site: Site

    def exchange(self, upload: Upload[Data], held_version: int) -> Download:
        self.server.receive(self.site, upload)
        return self.server.reply(self.site, held_version)


@dataclass
class Counted(Generic[Data, Download]):
    """A link that counts each exchange once, when it is answered."""

    link: Link[Data, Download]
    traffic: Traffic

    def exchange(self, upload: Upload[Data], held_version: int) -> Download | None:
        download = self.link.exchange(upload, held_version)
        if download is not None:
            self.traffic.count(upload.data, download)
        return download
