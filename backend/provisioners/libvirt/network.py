"""The bridge that this machine's VMs are on, and each VM's address there."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network
from typing import Self

import psutil

from backend.protocol.messages import Endpoint
from backend.provisioners import routes
from backend.provisioners.firewall.rules import Bridge, Forward, Guest, Guests
from backend.provisioners.host import Host
from backend.provisioners.inside.files import SSH_PORT
from backend.provisioners.interface import ProvisionError
from backend.provisioners.libvirt.domain import node, to_xml
from backend.provisioners.libvirt.engine import Engine

SLOTS = range(2, 255)

_USUAL = [IPv4Network(f"192.168.{third}.0/24") for third in range(240, 256)]
# This is above the ports that Linux and Docker assign.
_FIRST_PORT = 61000


class Network:
    def __init__(self, host: Host, subnet: IPv4Network) -> None:
        if not isinstance(host.address, IPv4Address):
            raise ProvisionError("VMs need an IPv4 address in [machine] address.")
        self._reached_at = None if host.address.is_loopback else host.address
        self.name, self._links = _name(host), f"lyv{host.machine_id[:7]}-"
        self.subnet = subnet

    @classmethod
    def existing(cls, host: Host) -> Self | None:
        """Read the network from the kernel, so the firewall is maintained while libvirt is down."""
        for entry in psutil.net_if_addrs().get(_name(host), ()):
            if entry.family == socket.AF_INET:
                return cls(host, IPv4Network(f"{entry.address}/24", strict=False))
        return None

    @classmethod
    def ensure(cls, engine: Engine, host: Host) -> Self:
        """Create the network if needed. It lasts until the machine restarts."""
        if engine.has_network(_name(host)) and (found := cls.existing(host)):
            return found
        new = cls(host, host.settings.vm_network or _free_subnet())
        engine.create_network(new._xml())
        return new

    def guest(self, slot: int) -> Guest:
        third = self.subnet.network_address.packed[2]
        mac = f"52:54:00:00:{third:02x}:{slot:02x}"
        return Guest(f"{self._links}{slot}", mac, self.subnet[slot])

    def endpoint(self, slot: int) -> Endpoint:
        if self._reached_at:
            return Endpoint(address=self._reached_at, port=self._port(slot))
        return Endpoint(address=self.guest(slot).address, port=SSH_PORT)

    def bridge(self, slots: Iterable[int] = ()) -> Bridge:
        guests = Guests(f"{self._links}*", frozenset(map(self.guest, slots)))
        return Bridge(self.name, self.subnet, self.subnet[1], guests)

    def forwards(self, slots: Iterable[int]) -> list[Forward]:
        """A gateway on this machine connects to VMs directly, and needs none."""
        if not (address := self._reached_at):
            return []
        return [Forward(address, self._port(slot), self.subnet[slot]) for slot in slots]

    def _port(self, slot: int) -> int:
        return _FIRST_PORT + self.subnet.network_address.packed[2] % len(_USUAL) * 256 + slot

    def _xml(self) -> str:
        """libvirt serves DNS. Its own NAT would block the gateway, so the firewall does the NAT."""
        return to_xml(
            node(
                "network",
                node("name", self.name),
                node("forward", mode="route"),
                node("bridge", name=self.name, stp="off", delay=0),
                node("mtu", size=routes.uplink_mtu()),
                node("ip", address=self.subnet[1], prefix=24),
            )
        )


def _name(host: Host) -> str:
    return f"labyardv{host.machine_id[:7]}"


def _free_subnet() -> IPv4Network:
    for subnet in _USUAL:
        if not routes.is_taken(subnet):
            return subnet
    raise ProvisionError(
        f"The machine has routes to all of {_USUAL[0]} to {_USUAL[-1]}. Name a free /24 in "
        "[machine] vm_network."
    )
