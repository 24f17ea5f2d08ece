"""The address and the link by which other machines reach this one."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address

import psutil

from backend.protocol.clusters import Underlay
from backend.provisioners.routes import uplinks


def find(address: IPv4Address | IPv6Address, own: Sequence[IPv4Address]) -> Underlay | None:
    """`address` is where the gateway reaches it, which may be loopback, IPv6 or behind NAT."""
    links = {one.address: link for link, found in psutil.net_if_addrs().items() for one in found}
    outward, stats = uplinks(), psutil.net_if_stats()
    for one in sorted(own, key=lambda a: (a != address, links.get(str(a)) not in outward)):
        if (link := stats.get(links.get(str(one), "").partition(":")[0])) and link.isup:
            return Underlay(address=one, mtu=min(link.mtu, 65535))
    return None
