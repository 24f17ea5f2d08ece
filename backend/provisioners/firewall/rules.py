"""Writes the nftables rules. They have their own tables, so Docker's and ufw's stay as they are.

A drop here is final, whatever those accept. An accept here only hands the packet on to them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from backend.protocol.clusters import PORT as TUNNELS
from backend.provisioners.inside.files import SSH_PORT

_LINK_LOCAL = IPv4Network("169.254.0.0/16")
# DNS, and the KDC for tickets and for new passwords. A machine may be either.
_ALWAYS_OPEN_PORTS = "{ 53, 88, 464 }"


@dataclass(frozen=True, order=True)
class Guest:
    """A VM, which can send any frame. Only its own addresses pass its link."""

    link: str
    mac: str
    address: IPv4Address


@dataclass(frozen=True)
class Guests:
    links: str
    """A pattern that matches the links of all VMs."""
    present: frozenset[Guest]


@dataclass(frozen=True, order=True)
class Forward:
    """An address and port of the machine that lead to an environment's sshd."""

    address: IPv4Address
    port: int
    target: IPv4Address


@dataclass(frozen=True)
class Bridge:
    name: str
    subnet: IPv4Network
    address: IPv4Address
    guests: Guests | None = None
    """This is None for containers, which cannot forge a frame."""


@dataclass(frozen=True)
class AllowRule:
    network: IPv4Network
    first_port: int
    last_port: int
    only_for: IPv4Address | None = None


@dataclass(frozen=True)
class Plan:
    bridge: Bridge
    nfs_ports: frozenset[int]
    machines: frozenset[IPv4Network]
    closed: frozenset[IPv4Network]
    resolvers: frozenset[IPv4Network]
    allow_rules: tuple[AllowRule, ...]
    to_loopback: frozenset[int]
    """Ports of a portal and gateway that listen on this machine's loopback alone."""
    outside_access: frozenset[IPv4Address] | None = None
    """The addresses that may go outside. Others get only DNS and `allow_rules`. None means all."""
    rpc_ports: frozenset[tuple[IPv4Address, int]] = frozenset()
    """These are blocked like `nfs_ports`, but only on their own server."""
    local_resolver: tuple[IPv4Address, int] | None = None
    """A DNS server on the machine's loopback, which containers ask at the bridge's address."""
    docker_bridges: frozenset[str] = frozenset()
    """Docker's bridges that have names of their own. The others are known by their prefixes."""
    other_bridges: frozenset[str] = frozenset()
    """Links whose names begin like those of Docker's bridges, but which are the machine's own."""


def tables(bridge: Bridge) -> list[str]:
    return [f"{family} {bridge.name}" for family in ("inet", "bridge")]


def is_complete(listing: str) -> bool:
    return listing.count("jump judge") == listing.count("table ") == 2


def script(plan: Plan) -> str:
    """Return a script that replaces the tables in one step, so they are never missing."""
    bridge, (routed, bridged) = plan.bridge, tables(plan.bridge)
    # Match where the packet was sent, not where Docker's own rules have redirected it.
    to, port = "ct original ip daddr", "meta l4proto { tcp, udp } th dport"
    to_resolver = [AllowRule(IPv4Network(bridge.address), 53, 53)] if plan.local_resolver else []
    allow_rules = [
        # nft cannot read back its own listing of one such rule for both protocols.
        (f"ip saddr {rule.only_for} " if rule.only_for else "")
        + f"{to} {rule.network} meta l4proto {protocol} "
        f"ct original proto-dst {rule.first_port}-{rule.last_port} accept"
        for rule in (*plan.allow_rules, *to_resolver)
        for protocol in ("tcp", "udp")
    ]
    blocked = _set(collapse_addresses([*plan.machines, *plan.closed]))
    without_access = (
        f"ip saddr != {_set(map(IPv4Network, plan.outside_access))} " if plan.outside_access else ""
    )
    filters = [
        "ct direction reply accept",
        "ct state invalid,untracked drop",
        "meta nfproto ipv6 drop",
        f"ip saddr != {bridge.subnet} drop",
        f"{to} 127.0.0.0/8 drop",
        f"{port} {_set(plan.nfs_ports)} goto refuse",
        *(
            f"{to} {server} {port} {number} goto refuse"
            for server, number in sorted(plan.rpc_ports)
        ),
        # Such a packet would leave with the machine's address, which clusters' tunnels trust.
        *(f"udp {end} {TUNNELS} goto refuse" for end in ("dport", "sport")),
        'oifname "labyard*" goto refuse',
        *allow_rules,
        *(f"{to} {resolver} {port} 53 accept" for resolver in sorted(plan.resolvers)),
        f"{to} {_LINK_LOCAL} goto refuse",
        *([] if plan.outside_access is None else [f"{without_access}goto refuse"]),
        f"{port} {_ALWAYS_OPEN_PORTS} accept",
        # The machine's other containers and VMs are among its services.
        "ct status dnat goto refuse",
        *(f'oifname "{prefix}*" goto refuse' for prefix in ("docker", "virbr")),
        *(f'oifname "{name}" goto refuse' for name in sorted(plan.docker_bridges)),
        'oifname "br-*" '
        + "".join(f'oifname != "{name}" ' for name in sorted(plan.other_bridges))
        + "goto refuse",
        *([f"{to} {blocked} goto refuse"] if plan.machines or plan.closed else []),
    ]
    redirects = [
        f'iifname "{bridge.name}" ip daddr {bridge.address} tcp dport {number} dnat ip to 127.0.0.1'
        for number in sorted(plan.to_loopback)
    ]
    own = f'iifname "{bridge.name}"'
    as_local = ""
    if plan.local_resolver:
        resolver, number = plan.local_resolver
        asked = f"{own} ip daddr {bridge.address} {port} 53"
        redirects.append(f"{asked} dnat ip to {resolver}:{number}")
        # Such a server usually answers only its own machine.
        as_local = f"{own} ip daddr {resolver} {port} {number} snat ip to 127.0.0.1;"
    return f"""
        table {routed}
        delete table {routed}
        table {routed} {{
            chain refuse {{ meta l4proto tcp reject with tcp reset; reject; }}
            chain judge {{ {"; ".join(filters)}; }}
            chain input {{
                type filter hook input priority -10
                {own} jump judge
                {own} goto refuse
            }}
            chain forward {{ type filter hook forward priority -10; {own} jump judge; }}
            chain turn {{ {"; ".join(["type nat hook prerouting priority -110", *redirects])}; }}
            chain as_local {{ type nat hook input priority 90; {as_local} }}
            {_routing_of(bridge)}
        }}
        table {bridged}
        delete table {bridged}
        table {bridged} {{
            chain forward {{
                type filter hook forward priority -10
                ip saddr {bridge.subnet} drop
            }}
            {_links_of(bridge.guests) if bridge.guests else ""}
        }}
    """


def forwarding_script(bridge: Bridge, forwards: Iterable[Forward]) -> str:
    """These rules change with each start, so they have a small table of their own."""
    table = f"ip {bridge.name}"
    rules = "".join(
        f"ip daddr {forward.address} tcp dport {forward.port} dnat to {forward.target}:{SSH_PORT}; "
        for forward in sorted(forwards)
    )
    return f"""
        table {table}
        flush table {table}
        table {table} {{
            chain published {{ {rules} }}
            chain arriving {{ type nat hook prerouting priority -109; jump published; }}
            chain from_here {{ type nat hook output priority -109; jump published; }}
        }}
    """


def _routing_of(bridge: Bridge) -> str:
    """Return the chains that masquerade environments, and let only forwarded ports reach them."""
    return f"""
        chain leaving {{
            type nat hook postrouting priority 90
            ip saddr {bridge.subnet} oifname != "{bridge.name}" oifname != "lo" masquerade
        }}
        chain entering {{
            type filter hook forward priority -9
            oifname "{bridge.name}" ct state established,related accept
            oifname "{bridge.name}" ct status dnat accept
            oifname "{bridge.name}" drop
        }}
    """


def _links_of(guests: Guests) -> str:
    own = "".join(
        f'iifname "{vm.link}" ether saddr {vm.mac} {sender} accept; '
        for vm in sorted(guests.present)
        for sender in (
            f"ip saddr {vm.address}",
            f"arp saddr ether {vm.mac} arp saddr ip {vm.address}",
        )
    )
    return f"""
        chain own {{ {own}drop; }}
        chain sent {{
            type filter hook prerouting priority -10
            iifname "{guests.links}" goto own
        }}
        chain across {{ type filter hook forward priority -9; iifname "{guests.links}" drop; }}
    """


def _set(members: Iterable[IPv4Network] | Iterable[int]) -> str:
    return f"{{ {', '.join(sorted(map(str, members)))} }}"
