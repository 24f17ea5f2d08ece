"""The walls as nftables rules. In tables of their own, so Docker's and ufw's stay as they are.

A drop here is final, whatever those accept. An accept here only hands the packet on to them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

_LINK_LOCAL = IPv4Network("169.254.0.0/16")
# DNS, and the KDC for tickets and for new passwords. A machine may be either.
_FOR_EVERYONE = "{ 53, 88, 464 }"


@dataclass(frozen=True)
class Bridge:
    name: str
    subnet: IPv4Network
    address: IPv4Address


@dataclass(frozen=True)
class Hole:
    network: IPv4Network
    first_port: int
    last_port: int


@dataclass(frozen=True)
class Plan:
    bridge: Bridge
    nfs_ports: frozenset[int]
    machines: frozenset[IPv4Network]
    closed: frozenset[IPv4Network]
    resolvers: frozenset[IPv4Network]
    holes: tuple[Hole, ...]
    to_loopback: frozenset[int]
    """Ports of a portal and gateway that listen on this machine's loopback alone."""


def tables(bridge: Bridge) -> list[str]:
    return [f"{family} {bridge.name}" for family in ("inet", "bridge")]


def is_whole(listing: str) -> bool:
    return listing.count("jump judge") == listing.count("table ") == 2


def script(plan: Plan) -> str:
    """Replaces the tables in one step, so there is no moment without them."""
    bridge, (routed, bridged) = plan.bridge, tables(plan.bridge)
    # Where the packet was sent, and not where Docker's own rules have turned it since.
    to, port = "ct original ip daddr", "meta l4proto { tcp, udp } th dport"
    holes = [
        # nft cannot read back its own listing of one such rule for both protocols.
        f"{to} {one.network} meta l4proto {protocol} "
        f"ct original proto-dst {one.first_port}-{one.last_port} accept"
        for one in plan.holes
        for protocol in ("tcp", "udp")
    ]
    shut = _set(collapse_addresses([*plan.machines, *plan.closed]))
    judge = [
        "ct direction reply accept",
        "ct state invalid,untracked drop",
        "meta nfproto ipv6 drop",
        f"ip saddr != {bridge.subnet} drop",
        f"{port} {_set(plan.nfs_ports)} goto refuse",
        f'oifname "{bridge.name}" goto refuse',
        *holes,
        *(f"{to} {one} {port} 53 accept" for one in sorted(plan.resolvers)),
        f"{to} {_LINK_LOCAL} goto refuse",
        f"{port} {_FOR_EVERYONE} accept",
        # The machine's other containers and VMs are among its services.
        "ct status dnat goto refuse",
        *(f'oifname "{prefix}*" goto refuse' for prefix in ("docker", "labyard", "virbr")),
        *([f"{to} {shut} goto refuse"] if plan.machines or plan.closed else []),
    ]
    turned = [
        f'iifname "{bridge.name}" ip daddr {bridge.address} tcp dport {one} dnat ip to 127.0.0.1'
        for one in sorted(plan.to_loopback)
    ]
    ours = f'iifname "{bridge.name}"'
    return f"""
        table {routed}
        delete table {routed}
        table {routed} {{
            chain refuse {{ meta l4proto tcp reject with tcp reset; reject; }}
            chain judge {{ {"; ".join(judge)}; }}
            chain input {{
                type filter hook input priority -10
                {ours} jump judge
                {ours} goto refuse
            }}
            chain forward {{ type filter hook forward priority -10; {ours} jump judge; }}
            chain turn {{ {"; ".join(["type nat hook prerouting priority -110", *turned])}; }}
        }}
        table {bridged}
        delete table {bridged}
        table {bridged} {{
            chain forward {{
                type filter hook forward priority -10
                ip saddr {bridge.subnet} drop
            }}
        }}
    """


def _set(members: Iterable[IPv4Network] | Iterable[int]) -> str:
    return f"{{ {', '.join(sorted(map(str, members)))} }}"
