"""A disk's way from one machine to another. The new machine fetches it from the old."""

from pydantic import Field, IPvAnyAddress

from backend.protocol.images import BaseId
from backend.protocol.message import Id, Message, Text
from backend.protocol.spec import Kind


class Dock(Message):
    """Where a machine hands out disks. It is open only while one is to be sent."""

    addresses: tuple[IPvAnyAddress, ...] = ()
    port: int = Field(default=0, ge=0, le=65535)
    certificate: Text = ""
    problem: Text = ""


class Shipment(Message):
    """For the old machine. The disk is at rest for as long as this stands."""

    secret: str = Field(repr=False, min_length=32)
    disk_id: Id
    kind: Kind
    with_scratch: bool = True


class BaseShipment(Message):
    """For a machine that has a run's image, which another machine cannot get elsewhere."""

    secret: str = Field(repr=False, min_length=32)
    base: BaseId


class Peer(Message):
    """A machine to fetch from."""

    secret: str = Field(repr=False)
    source: str
    """Its name."""
    dock: Dock | None = None


class CopyOrder(Peer):
    """For the new machine."""

    disk_id: Id
    """Of the copy."""
    kind: Kind
