"""Trees as bytes: packed for a folder, or with a checksum for the network."""

import ipaddress
import zlib

from fedgym.core.types import Tree
from fedgym.storage import codec

FORMAT, VERSION = "fedgym message", 3


class Damaged(ConnectionError):
    """A message changed on its way, and should be sent again."""


def pack(tree: Tree) -> bytes:
    return codec.encode_message(FORMAT, VERSION, tree)


def pack_quickly(tree: Tree) -> bytes:
    """As `pack`, but as an .npz archive: larger, and quicker for large arrays."""
    return codec.encode(FORMAT, VERSION, tree)


def unpack(content: bytes) -> Tree:
    return codec.decode(FORMAT, VERSION, content)


def encode(tree: Tree) -> bytes:
    return _checksum(packed := pack(tree)) + packed


def decode(message: bytes) -> Tree:
    if message[:8] != _checksum(packed := message[8:]):
        raise Damaged("the message fails its checksum")
    return unpack(packed)


def is_loopback(host: str) -> bool:
    """No name is looked up, since it could lead elsewhere the next time."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _checksum(packed: bytes) -> bytes:
    return b"%08x" % zlib.crc32(packed)
