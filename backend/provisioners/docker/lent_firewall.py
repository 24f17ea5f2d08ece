"""The firewall rules of lent containers, which differ by address."""

import threading
from ipaddress import IPv4Address
from pathlib import Path

from pydantic import BaseModel

from backend.protocol.firewall import LentFirewall
from backend.provisioners.atomic import write_atomic
from backend.provisioners.docker.network import Network
from backend.provisioners.firewall.enforcer import Firewall


class _Tenant(BaseModel):
    """Stored in a file named by its address, so the next container with it replaces the file."""

    start_folder: Path
    walls: LentFirewall


class LentRules:
    def __init__(self, network: Network, firewall: Firewall, folder: Path) -> None:
        self._network, self._firewall, self._folder = network, firewall, folder
        self._lock = threading.RLock()

    def add(self, address: IPv4Address, firewall: LentFirewall, start_folder: Path) -> None:
        """Add a container's rules. Without root or raw sockets it cannot forge its address."""
        tenant = _Tenant(start_folder=start_folder, walls=firewall)
        with self._lock:
            self._folder.mkdir(exist_ok=True)
            write_atomic(self._folder / f"{address}.json", tenant.model_dump_json())
            self.ensure()

    def ensure(self) -> None:
        """Only a lent start creates the bridge, so a lack of subnets fails nothing else."""
        with self._lock:
            tenants = self._tenants()
            if bridge := self._network.bridge:
                self._firewall.ensure_lent(bridge, tenants)
                self._network.ensure_forwards()

    def _tenants(self) -> dict[IPv4Address, LentFirewall]:
        found = {}
        for file in sorted(self._folder.glob("*.json")):
            tenant = _Tenant.model_validate_json(file.read_bytes())
            if tenant.start_folder.exists():
                found[IPv4Address(file.stem)] = tenant.walls
            else:
                file.unlink()
        return found
