"""What the machine's own routes mean for a network of environments."""

import socket
from ipaddress import IPv4Network
from pathlib import Path

import psutil


def uplink_mtu() -> int:
    """With the usual 1500 on a smaller uplink, as under a VPN, downloads hang."""
    mtus = [link.mtu for name, link in psutil.net_if_stats().items() if name in uplinks()]
    return min([1500, *mtus])


def uplinks() -> set[str]:
    return {link for link, network in _routes() if not network.prefixlen}


def is_taken(subnet: IPv4Network) -> bool:
    """A VPN's route to half of all addresses takes none of them."""
    return any(network.prefixlen >= 8 and network.overlaps(subnet) for _, network in _routes())


def _routes() -> list[tuple[str, IPv4Network]]:
    rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    return [
        (row[0], IPv4Network((socket.ntohl(int(row[1], 16)), int(row[7], 16).bit_count())))
        for row in rows
    ]
