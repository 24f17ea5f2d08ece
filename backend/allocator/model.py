"""What goes into the allocator, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
    cards: tuple[str, ...] = ()


@dataclass(frozen=True)
class Card:
    uuid: str
    model: str
    memory_bytes: int
    is_instance: bool = False
    is_usable: bool = True
    """It is well, and nobody from outside computes on it."""


@dataclass(frozen=True)
class Room:
    cpu_millis: int
    memory_bytes: int
    disk_bytes: int
    cards: tuple[Card, ...] = ()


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
    taken_from_outside: Room = Room(0, 0, 0)
    serves: Mapping[str, bool] = field(default_factory=dict)
    """By dataset, for those that it has tried."""
    dead_mounts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    spec: Spec
    starts_at: datetime
    ends_at: datetime
    disk_on: str | None = None
    """The machine that has this environment's disk already."""
    datasets: tuple[str, ...] = ()
    """All that it gets. Those that the spec names, it cannot do without."""
    home: str | None = None


@dataclass(frozen=True)
class Shortfall:
    what: Literal[
        "cpus", "memory", "disk", "gpus", "gpu_memory", "datasets", "home", "kind", "machine"
    ]
    needed: int = 0
    free: int = 0
    name: str = ""


@dataclass(frozen=True)
class Placement:
    machine: Machine
    reason: str
    cards: tuple[str, ...] = ()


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
