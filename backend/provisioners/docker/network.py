"""The bridge that this machine's containers are on."""

from ipaddress import IPv4Network
from pathlib import Path

import docker
import psutil
from docker.errors import APIError, NotFound

from backend.provisioners.walls.rules import Bridge

_LABEL = "labyard.network"


def name_for(machine_id: str) -> str:
    """Of the network and its link. Two labs' agents may share a Docker, and not their walls."""
    return f"labyard{machine_id[:8]}"


def ensure(api: docker.APIClient, name: str) -> Bridge:
    try:
        details = api.inspect_network(name)
    except NotFound:
        try:
            _create(api, name)
        except APIError:
            # Docker has some thirty subnets to give, and labs that are gone still hold theirs.
            api.prune_networks({"label": _LABEL})
            _create(api, name)
        details = api.inspect_network(name)
    subnet = IPv4Network(details["IPAM"]["Config"][0]["Subnet"])
    return Bridge(name, subnet, subnet[1])


def _create(api: docker.APIClient, name: str) -> None:
    options = {
        "com.docker.network.bridge.name": name,
        "com.docker.network.bridge.enable_icc": "false",
        # With Docker's 1500 on a smaller uplink, as under a VPN, downloads hang.
        "com.docker.network.driver.mtu": str(_uplink_mtu()),
    }
    api.create_network(
        name, "bridge", options, check_duplicate=True, labels={_LABEL: ""}, enable_ipv6=False
    )


def _uplink_mtu() -> int:
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    uplinks = {route[0] for route in routes if route[1] == "00000000"}
    mtus = [link.mtu for name, link in psutil.net_if_stats().items() if name in uplinks]
    return min([1500, *mtus])
