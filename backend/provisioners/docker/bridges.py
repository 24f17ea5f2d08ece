"""Makes the bridges of containers. Docker's own networks would take half of each start's time."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

import docker
import psutil
from docker.errors import APIError, NotFound

from backend.provisioners import resolvers, routes
from backend.provisioners.firewall.rules import Bridge
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run, run_batch

# Docker's defaults, without the network of its first bridge.
_POOLS: list[dict[str, Any]] = [
    *({"Base": f"172.{second}.0.0/16", "Size": 16} for second in range(18, 32)),
    {"Base": "192.168.0.0/17", "Size": 20},
]


def name_for(machine_id: str, is_lent: bool) -> str:
    """Two labs may share a machine, but not their rules. A link's name has up to 15 characters."""
    return f"labyard{machine_id[:7]}{'x' if is_lent else machine_id[7]}"


def mac_of(address: IPv4Address) -> str:
    """An address always has the same MAC, so no neighbour's cache gets out of date."""
    return f"02:42:{address.packed.hex(':')}"


def exists(link: str) -> bool:
    with suppress(OSError):
        return bool(socket.if_nametoindex(link))
    return False


def find(name: str) -> Bridge | None:
    for entry in psutil.net_if_addrs().get(name, ()):
        if entry.family == socket.AF_INET:
            own = IPv4Interface(f"{entry.address}/{entry.netmask}")
            return Bridge(name, own.network, own.ip)
    return None


def create(name: str, subnet: IPv4Network) -> Bridge:
    if routes.is_taken(subnet):
        raise ProvisionError(
            f"The machine already has a route to {subnet}. Name another network in [machine] "
            "container_network."
        )
    address, mtu = subnet[1], routes.uplink_mtu()
    # A killed agent may have left the link without its address.
    steps = [] if exists(name) else [f"link add {name} address {mac_of(address)} type bridge"]
    steps += [
        f"link set {name} mtu {mtu} up",
        f"address add {address}/{subnet.prefixlen} broadcast + dev {name}",
    ]
    run_batch(["ip"], *steps)
    return Bridge(name, subnet, address)


def remove(api: docker.APIClient, name: str) -> None:
    """Remove a bridge, unless Docker has made it and still has containers on it."""
    try:
        api.remove_network(name)
    except NotFound:
        run("ip", "link", "delete", name)
    except APIError:
        pass


def addresses_from_docker(api: docker.APIClient, name: str) -> set[IPv4Address] | None:
    """Return the addresses on a bridge that Docker has made for an earlier release, else None."""
    with suppress(NotFound):
        members = (api.inspect_network(name)["Containers"] or {}).values()
        return {IPv4Interface(member["IPv4Address"]).ip for member in members}
    return None


def named_by_docker(api: docker.APIClient) -> frozenset[str]:
    options = (network.get("Options") or {} for network in api.networks())
    names = (given.get("com.docker.network.bridge.name", "") for given in options)
    return frozenset(name for name in names if name and not name.startswith(("docker", "labyard")))


def free_subnet(api: docker.APIClient) -> IPv4Network:
    """Choose as Docker would, since admins configure its pools to avoid their own networks."""
    servers = {*resolvers.of_machine().servers, *resolvers.system_servers()}
    for subnet in _subnets(api):
        if not (routes.is_taken(subnet) or any(server in subnet for server in servers)):
            return subnet
    raise ProvisionError(
        "The machine has routes to all of Docker's address pools. Name a free network in "
        "[machine] container_network."
    )


def _subnets(api: docker.APIClient) -> Iterator[IPv4Network]:
    for pool in api.info().get("DefaultAddressPools") or _POOLS:
        if ":" not in pool["Base"]:
            base = IPv4Network(pool["Base"], strict=False)
            yield from base.subnets(new_prefix=max(pool["Size"], base.prefixlen))
