"""What goes into the allocator, and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from backend.protocol.spec import Kind, Spec


@dataclass(frozen=True)
class Lease:
    cpu_millis: int
    memory_bytes: int
    starts_at: datetime
    guaranteed_until: datetime
    in_use: bool
    """A start draws on it and has not been seen to end."""


@dataclass(frozen=True)
class Room:
    cpu_millis: int
    memory_bytes: int
    disk_bytes: int


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    offered: Room
    kinds: tuple[Kind, ...]
    free_disk_bytes: int
    leases: tuple[Lease, ...] = ()
    unavailable: str | None = None
    """Why it takes nothing for now, as in "is offline"."""


@dataclass(frozen=True)
class Request:
    spec: Spec
    starts_at: datetime
    ends_at: datetime
    disk_on: str | None = None
    """The machine that has this environment's disk already."""


@dataclass(frozen=True)
class Shortfall:
    what: Literal["cpus", "memory", "disk", "gpus", "kind", "machine"]
    needed: int = 0
    free: int = 0


@dataclass(frozen=True)
class Placement:
    machine: Machine
    reason: str


@dataclass(frozen=True)
class Misfit:
    machine: Machine
    shortfalls: tuple[Shortfall, ...]


@dataclass(frozen=True)
class Refusal:
    never: bool
    """It would not fit even if every machine were up and empty."""
    sentence: str
    reasons: dict[str, str]
    """Why not, by machine name."""
    field: str | None = None
