"""Keeps the machine's part of each cluster's network, for as long as a member's container is there.

All that it goes by is in the start folders, so a new agent takes over without a gap.
"""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from backend.protocol.clusters import ClusterOrder
from backend.protocol.messages import StartOrder
from backend.provisioners.clusters import links
from backend.provisioners.folders import write_whole
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run
from backend.provisioners.walls import tunnels

log = logging.getLogger(__name__)

_ORDER = "cluster.json"


class ClusterNetworks:
    def __init__(self, starts_folder: Path, machine_id: str) -> None:
        self._starts, self._machine_id = starts_folder, machine_id
        self._turn = threading.RLock()
        self._rules: tuple[str, str] | None = None
        """As they were written, and as nft then listed them."""
        self._newest: dict[str, ClusterOrder] = {}
        self._aimed: dict[str, ClusterOrder] = {}
        """Both by tunnel."""
        self._plugged: dict[str, ClusterOrder] = {}
        """By start."""

    def join(self, order: StartOrder, pid: int) -> None:
        """A start takes its time, and the members that run may have had a newer order since."""
        if not order.cluster:
            return
        with self._turn:
            known = self._newest.get(self._name_of(order.cluster))
            if known and order.cluster.member(order.name).mac in {one.mac for one in known.members}:
                order = order.model_copy(update={"cluster": known})
            self.follow(order, pid)

    def follow(self, order: StartOrder, pid: int) -> None:
        """Returns once this member's link is as ordered."""
        if not (cluster := order.cluster):
            return
        with self._turn:
            if self._plugged.get(order.id) == cluster:
                return
            write_whole(self._starts / order.id / _ORDER, cluster.model_dump_json(), lasting=False)
            self._newest[self._name_of(cluster)] = cluster
            try:
                self._guard()
                self._provide_tunnel(cluster)
                links.plug_in(cluster, cluster.member(order.name), pid)
            except ProvisionError as error:
                log.warning("The network of %s is not as ordered. %s", order.name, error)
                raise ProvisionError(f"Its cluster's network is not up. {error}") from None
            self._plugged[order.id] = cluster

    def keep(self) -> None:
        """Puts rules back that were removed, and removes what no member needs any more."""
        with self._turn:
            clusters = self._guard()
            # What is lost, the next `follow` makes again.
            if not clusters.keys() <= links.present(self._machine_id):
                self._plugged.clear()

    def _guard(self) -> dict[str, ClusterOrder]:
        """No tunnel is ever there without its rules. Return the clusters, by tunnel."""
        clusters = self._clusters()
        self._aimed = {name: one for name, one in self._aimed.items() if name in clusters}
        for name in links.present(self._machine_id) - clusters.keys():
            links.remove(name)
        script = tunnels.script(list(clusters.values()), self._machine_id)
        if self._rules != (script, self._listing() if clusters else ""):
            run("nft", "--file", "-", stdin=script)
            listing = self._listing()
            if clusters and "drop" not in listing:
                raise ProvisionError("Something removes the rules around clusters' networks.")
            self._rules = script, listing
        return clusters

    def _provide_tunnel(self, cluster: ClusterOrder) -> None:
        if (name := self._name_of(cluster)) not in links.present(self._machine_id):
            self._aimed.pop(name, None)
            self._plugged.clear()
            links.make_tunnel(cluster, self._machine_id)
        if self._aimed.get(name) != cluster:
            links.aim_tunnel(cluster, self._machine_id)
            self._aimed[name] = cluster

    def _clusters(self) -> dict[str, ClusterOrder]:
        """Those that a start folder names, each with its newest order."""
        kept = {}
        for file in sorted(self._starts.glob(f"*/{_ORDER}")):
            # It may be going. After a power cut it may be empty, and nothing runs then.
            with suppress(FileNotFoundError, ValueError):
                start_id = file.parent.name
                known = self._plugged.get(start_id)
                kept[start_id] = known or ClusterOrder.model_validate_json(file.read_text())
        found = {self._name_of(one): one for one in kept.values()}
        self._plugged = {key: one for key, one in self._plugged.items() if key in kept}
        self._newest = {name: self._newest.get(name, one) for name, one in found.items()}
        return self._newest

    def _name_of(self, cluster: ClusterOrder) -> str:
        return links.name_of(cluster, self._machine_id)

    def _listing(self) -> str:
        return run("nft", f"list table {tunnels.table_of(self._machine_id)}", accept=(0, 1))
