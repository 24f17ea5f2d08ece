"""Gives each container an address and a link on a bridge, and gateways a way to its sshd.

All state is in the kernel and in the start folders, so a new agent takes over without a gap.
"""

import threading
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

from pydantic import BaseModel

from backend.protocol.messages import DesiredStart, Endpoint
from backend.provisioners import resolvers, routes
from backend.provisioners.atomic import write_atomic
from backend.provisioners.docker import bridges
from backend.provisioners.docker.engine import Engine
from backend.provisioners.docker.ports import Port
from backend.provisioners.firewall import other_firewalls
from backend.provisioners.firewall.enforcer import Firewall
from backend.provisioners.firewall.rules import Bridge, Forward
from backend.provisioners.host import Host
from backend.provisioners.inside.files import SSH_PORT
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run, run_batch

_STANDARD_HOSTS = """127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
ff00::0\tip6-mcastprefix
ff02::1\tip6-allnodes
ff02::2\tip6-allrouters
"""


class Link(BaseModel):
    address: IPv4Interface
    port: int | None
    """This is None if the gateway is on this machine, and connects to the container directly."""


class Network:
    """One bridge with its containers. Lent containers have another one than people's."""

    def __init__(
        self, engine: Engine, firewall: Firewall, host: Host, starts: Path, is_lent: bool
    ) -> None:
        self._engine, self._firewall, self._host, self._starts = engine, firewall, host, starts
        self.name = bridges.name_for(host.machine_id, is_lent)
        configured = host.settings.container_network
        # Each of the two bridges gets a half of that network.
        self._wanted = list(configured.subnets())[is_lent] if configured else None
        self._lock = threading.RLock()
        self.bridge = bridges.find(self.name)
        self._from_docker: set[IPv4Address] | None = set()
        """The addresses that Docker has given out, or None once the bridge is known to be ours."""
        self._links: dict[str, Link] = {}
        self._ports: dict[str, Port] = {}
        for file in starts.glob(f"*/{self.name}.json"):
            # After a power cut the file may be empty, and nothing runs then.
            with suppress(OSError, ValueError):
                self._links[file.parent.name] = link = Link.model_validate_json(file.read_bytes())
                if link.port:
                    self._ports[file.parent.name] = Port(host.address, link.address.ip, link.port)

    def ensure_bridge(self) -> Bridge:
        """Create the bridge. An unused one is replaced if it is Docker's or has another subnet."""
        with self._lock:
            api, before = self._engine.api, self.bridge
            if self._from_docker is not None:
                self._from_docker = bridges.addresses_from_docker(api, self.name)
                before = self.bridge = bridges.find(self.name) or before
            is_right = (
                before and self._from_docker is None and self._wanted in (None, before.subnet)
            )
            if bridges.exists(self.name) and before and not (is_right or self._links):
                bridges.remove(api, self.name)
            if not (self.bridge and bridges.exists(self.name)):
                self.bridge = self._create_bridge()
            return self.bridge

    def add(self, order: DesiredStart) -> None:
        """Choose a start's address and port, and write its network files to its start folder."""
        folder, own = self._starts / order.id, self._host.address
        with self._lock:
            bridge = self.ensure_bridge()
            address, port = self._free_address(bridge, order), None
            if not own.is_loopback:
                self._ports[order.id] = Port(own, address, 0)
                port = self._ports[order.id].number
            link = Link(address=IPv4Interface((address, bridge.subnet.prefixlen)), port=port)
            self._links[order.id] = link
        if bridges.exists(left := self._link_name(address)):
            with suppress(ProvisionError):  # The kernel removes an ended container's link too.
                run("ip", "link", "delete", left)
        write_atomic(folder / f"{self.name}.json", link.model_dump_json(), lasting=False)
        names = [*self._firewall.host_names(bridge).items(), (order.name, str(address))]
        texts = {
            "hostname": f"{order.name}\n",
            "hosts": _STANDARD_HOSTS + "".join(f"{ip}\t{name}\n" for name, ip in names),
            "resolv.conf": resolvers.of_machine().resolv_conf(bridge.address),
        }
        for name, text in texts.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o644)

    def connect(self, start_id: str, pid: int) -> None:
        """Give a container its link, which is removed together with the container."""
        own = self._links[start_id].address
        outer, mtu = self._link_name(own.ip), routes.mtu_of(self.name)
        inner = f"name eth0 address {bridges.mac_of(own.ip)} mtu {mtu} netns {pid}"
        pair = f"link add {outer} mtu {mtu} type veth peer {inner}"
        run_batch(["ip"], *([] if bridges.exists(outer) else [pair]), *self._joining(outer))
        inside = [
            f"address replace {own} broadcast + dev eth0",
            "link set eth0 up",
            f"route replace default via {own.network[1]}",
        ]
        run_batch(["nsenter", f"--net=/proc/{pid}/ns/net", "ip"], *inside)

    def remove(self, start_id: str) -> None:
        with self._lock:
            (self._starts / start_id / f"{self.name}.json").unlink(missing_ok=True)
            self._links.pop(start_id, None)
            if port := self._ports.pop(start_id, None):
                port.close()

    def has(self, start_id: str) -> bool:
        return start_id in self._links

    def address_of(self, start_id: str) -> IPv4Address:
        return self._links[start_id].address.ip

    def endpoint_of(self, start_id: str) -> Endpoint | None:
        if not (link := self._links.get(start_id)):
            return None
        if link.port:
            return Endpoint(address=self._host.address, port=link.port)
        return Endpoint(address=link.address.ip, port=SSH_PORT)

    def ensure_forwards(self) -> None:
        if self.bridge:
            self._firewall.forward(self.bridge, self._forwards)

    def repair(self) -> None:
        """Create the bridge again if something has removed it from under its containers."""
        if self._links and not bridges.exists(self.name):
            self.ensure_bridge()

    def _forwards(self) -> list[Forward]:
        if not isinstance(own := self._host.address, IPv4Address):
            return []
        links = list(self._links.values())
        return [Forward(own, link.port, link.address.ip) for link in links if link.port]

    def _create_bridge(self) -> Bridge:
        addresses = (link.address for link in self._links.values())
        left = [address for address in addresses if bridges.exists(self._link_name(address.ip))]
        subnet = left[0].network if left else self._wanted
        earlier = self.bridge and not routes.is_taken(self.bridge.subnet) and self.bridge.subnet
        other_firewalls.open_iptables()
        bridge = bridges.create(
            self.name, subnet or earlier or bridges.free_subnet(self._engine.api)
        )
        other_firewalls.join_dockers_zone([self.name])
        for address in left:
            with suppress(ProvisionError):  # The container has just ended.
                run_batch(["ip"], *self._joining(self._link_name(address.ip)))
        return bridge

    def _joining(self, link: str) -> list[str]:
        return [
            f"link set {link} master {self.name}",
            f"link set {link} type bridge_slave isolated on",
            f"link set {link} up",
        ]

    def _link_name(self, address: IPv4Address) -> str:
        return f"veth{self._host.machine_id[:3]}{address.packed.hex()}"

    def _free_address(self, bridge: Bridge, order: DesiredStart) -> IPv4Address:
        """An environment usually gets the same one at each start, and rarely another's old one."""
        taken = {link.address.ip for link in self._links.values()} | (self._from_docker or set())
        first, count = int(order.environment_id, 16), bridge.subnet.num_addresses - 3
        for step in range(count):
            if (address := bridge.subnet[2 + (first + step) % count]) not in taken:
                return address
        raise ProvisionError(
            f"The machine's containers use all addresses of {bridge.subnet}. An admin can name a "
            "larger network in [machine] container_network."
        )
