"""Reads the machine's routes and interfaces, to fit the networks of environments to them."""

import fcntl
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from pathlib import Path

import psutil

from backend.protocol.clusters import Underlay

_GET_MTU = 0x8921


def uplink_mtu() -> int:
    """Return the MTU. With the usual 1500 on a smaller uplink, as under a VPN, downloads hang."""
    return min([1500, *map(mtu_of, uplinks() - {"*"})])


def mtu_of(link: str) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        reply = fcntl.ioctl(any_socket, _GET_MTU, struct.pack("16s24x", link.encode()))
    return int(struct.unpack_from("16xi", reply)[0])


def uplinks() -> set[str]:
    return {link for link, network in _routes() if not network.prefixlen}


def is_taken(subnet: IPv4Network) -> bool:
    """Return whether a route overlaps the subnet. A VPN's catch-all routes do not count."""
    return any(network.prefixlen >= 8 and network.overlaps(subnet) for _, network in _routes())


def _routes() -> list[tuple[str, IPv4Network]]:
    rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    return [
        (row[0], IPv4Network((socket.ntohl(int(row[1], 16)), int(row[7], 16).bit_count())))
        for row in rows
    ]


def own_addresses() -> tuple[IPv4Address, ...]:
    found = set()
    for link, addresses in psutil.net_if_addrs().items():
        # Docker's bridges have the same addresses on every machine, so others cannot use them.
        if not link.startswith(("labyard", "docker", "virbr")):
            for entry in addresses:
                with suppress(ValueError):
                    found.add(IPv4Address(entry.address))
    return tuple(sorted(address for address in found if not address.is_loopback))


def find_underlay(
    address: IPv4Address | IPv6Address, own: Sequence[IPv4Address]
) -> Underlay | None:
    """Return the address and MTU for other machines. `address` may be loopback, IPv6 or NATed."""
    links = {
        entry.address: link for link, found in psutil.net_if_addrs().items() for entry in found
    }
    outward, stats = uplinks(), psutil.net_if_stats()
    for candidate in sorted(own, key=lambda ip: (ip != address, links.get(str(ip)) not in outward)):
        if (link := stats.get(links.get(str(candidate), "").partition(":")[0])) and link.isup:
            return Underlay(address=candidate, mtu=min(link.mtu, 65535))
    return None
