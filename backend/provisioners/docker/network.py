"""The bridge that this machine's containers are on."""

from ipaddress import IPv4Network

import docker
from docker.errors import APIError, NotFound

from backend.provisioners.routes import uplink_mtu
from backend.provisioners.walls.rules import Bridge

_LABEL = "labyard.network"


def name_for(machine_id: str) -> str:
    """Of the network and its link. Two labs' agents may share a Docker, and not their walls."""
    return f"labyard{machine_id[:8]}"


def ensure(api: docker.APIClient, name: str) -> Bridge:
    try:
        return find(api, name)
    except NotFound:
        try:
            _create(api, name)
        except APIError:
            # Docker has some thirty subnets to give, and labs that are gone still hold theirs.
            api.prune_networks({"label": _LABEL})
            _create(api, name)
        return find(api, name)


def find(api: docker.APIClient, name: str) -> Bridge:
    subnet = IPv4Network(api.inspect_network(name)["IPAM"]["Config"][0]["Subnet"])
    return Bridge(name, subnet, subnet[1])


def _create(api: docker.APIClient, name: str) -> None:
    options = {
        "com.docker.network.bridge.name": name,
        "com.docker.network.bridge.enable_icc": "false",
        "com.docker.network.driver.mtu": str(uplink_mtu()),
    }
    api.create_network(
        name, "bridge", options, check_duplicate=True, labels={_LABEL: ""}, enable_ipv6=False
    )
