"""A cluster's private network, as machines are told of it."""

from ipaddress import IPv4Address, IPv4Network
from typing import Annotated

from pydantic import Field

from backend.protocol.message import Message

# Set aside for benchmarks, so no lab routes it. All clusters have it, since none meets another.
SUBNET = IPv4Network("198.19.0.0/16")
# Not VXLAN's usual 4789, whose filtering belongs to Docker's overlays, nor Kubernetes' 8472.
PORT = 4799
MOST_MEMBERS = 256

Name = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,63}$")]
Mac = Annotated[str, Field(pattern=r"^02(:[0-9a-f]{2}){5}$")]


def address_of(number: int) -> IPv4Address:
    return SUBNET[number + 1]


class Underlay(Message):
    """How other machines reach this one."""

    address: IPv4Address
    mtu: int = Field(ge=68, le=2**20)


class Site(Message):
    """A machine that has members."""

    machine_id: str
    underlay: Underlay | None
    senders: tuple[IPv4Address, ...]
    """All that its packets may come from."""


class Member(Message):
    name: Name
    address: IPv4Address
    mac: Mac
    host_key: str
    """The public one."""
    machine_id: str
    slots: int
    """For processes. One that is stopping has none."""


class ClusterOrder(Message):
    """All of it but the first three may change while a member runs."""

    name: Name
    vni: int = Field(ge=1, lt=2**24)
    key: str = Field(repr=False)
    """With which members sign in to each other."""
    public_key: str
    members: tuple[Member, ...]
    """Those that have been ordered to start, and not seen to end, by number."""
    sites: tuple[Site, ...]
    cpu_level: int = 0
    """The lowest of its machines, if they are x86-64."""

    def member(self, name: str) -> Member:
        return next(one for one in self.members if one.name == name)
