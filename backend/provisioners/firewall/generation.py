"""Asks the kernel whether any nftables rule has changed, which is far quicker than listing them."""

import socket
import struct
from contextlib import suppress

_NETFILTER, _GET_GENERATION, _GENERATION, _IS_A_REQUEST = 12, 0x0A10, 0x0A0F, 1
_REQUEST = struct.pack("IHHII4x", 20, _GET_GENERATION, _IS_A_REQUEST, 0, 0)
_NUMBER_AT = 24


def current() -> int | None:
    """Return a number that each change raises by one, or None if the kernel does not tell."""
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER) as kernel:
        kernel.send(_REQUEST)
        reply = kernel.recv(4096)
        if struct.unpack_from("4xH", reply) == (_GENERATION,):
            return int.from_bytes(reply[_NUMBER_AT : _NUMBER_AT + 4])
    return None
