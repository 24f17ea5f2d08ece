"""The bridge that this machine's containers are on."""

from pathlib import Path

import docker
import psutil
from docker.errors import NotFound

NAME = "labyard"


def ensure(api: docker.APIClient) -> None:
    try:
        api.inspect_network(NAME)
    except NotFound:
        options = {
            # People's environments do not reach each other.
            "com.docker.network.bridge.enable_icc": "false",
            # With Docker's 1500 on a smaller uplink, as under a VPN, downloads hang.
            "com.docker.network.driver.mtu": str(_uplink_mtu()),
        }
        api.create_network(NAME, driver="bridge", options=options, check_duplicate=True)


def _uplink_mtu() -> int:
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    uplinks = {route[0] for route in routes if route[1] == "00000000"}
    mtus = [link.mtu for name, link in psutil.net_if_stats().items() if name in uplinks]
    return min([1500, *mtus])
