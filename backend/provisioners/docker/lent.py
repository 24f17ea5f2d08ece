"""Lent containers are on a bridge of their own, where each has the walls of its template."""

import threading
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from docker.errors import NotFound
from pydantic import BaseModel

from backend.protocol.lending import LentWalls
from backend.provisioners.docker import network
from backend.provisioners.docker.engine import Engine
from backend.provisioners.folders import write_whole
from backend.provisioners.walls.keeper import Walls
from backend.provisioners.walls.rules import Bridge

# Where they meet people's programs all the same, on a core or when memory runs out, they lose.
YIELDING: dict[str, Any] = {"cpu_shares": 2, "oom_score_adj": 1000}


def network_for(machine_id: str) -> str:
    """A link's name has at most 15 characters."""
    return f"{network.name_for(machine_id)[:-1]}x"


class _Tenant(BaseModel):
    """Kept in a file named by its address, so whoever gets that next takes its place."""

    start_folder: Path
    walls: LentWalls


class LentNetwork:
    def __init__(self, engine: Engine, walls: Walls, machine_id: str, folder: Path) -> None:
        self._engine, self._walls, self._name = engine, walls, network_for(machine_id)
        self._folder = folder
        self._turn = threading.RLock()
        self._bridge: Bridge | None = None

    def make(self) -> None:
        """Only for a lent start, so that a lack of subnets fails that and nothing else."""
        with self._turn:
            self._bridge = network.ensure(self._engine.api, self._name)

    def wall_in(self, address: str, walls: LentWalls, start_folder: Path) -> None:
        """It has no root and no raw sockets, so it can send from no other address."""
        tenant = _Tenant(start_folder=start_folder, walls=walls)
        with self._turn:
            self._folder.mkdir(exist_ok=True)
            write_whole(self._folder / f"{address}.json", tenant.model_dump_json())
            self.keep_walls()

    def keep_walls(self) -> None:
        with self._turn:
            tenants = self._tenants()
            if tenants and not self._bridge:  # An earlier run of the agent has made it.
                with suppress(NotFound):
                    self._bridge = network.find(self._engine.api, self._name)
            if self._bridge:
                self._walls.ensure_lent(self._bridge, tenants)

    def _tenants(self) -> dict[IPv4Address, LentWalls]:
        found = {}
        for file in sorted(self._folder.glob("*.json")):
            tenant = _Tenant.model_validate_json(file.read_bytes())
            if tenant.start_folder.exists():
                found[IPv4Address(file.stem)] = tenant.walls
            else:
                file.unlink()
        return found
