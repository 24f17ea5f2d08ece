"""The lab at a glance."""

from dataclasses import dataclass
from datetime import datetime

from labyard.models.machines import MachineCard
from labyard.models.reply import Reply


@dataclass(frozen=True)
class Amounts(Reply):
    cpus: float
    memory_bytes: int
    gpus: float


@dataclass(frozen=True)
class Use(Reply):
    environments: int
    leased: Amounts
    used: Amounts


@dataclass(frozen=True, eq=False)
class CardUse(MachineCard):
    leased: float
    holders: list[str]


@dataclass(frozen=True)
class PersonUse(Use):
    name: str


@dataclass(frozen=True)
class MachineUse(PersonUse):
    state: str
    offered: Amounts
    lent: Amounts
    cards: list[CardUse]


@dataclass(frozen=True)
class Idle(Reply):
    owner: str
    name: str
    what: str
    machine: str
    size: str
    seconds: int
    is_guaranteed: bool


@dataclass(frozen=True)
class Trouble(Reply):
    machine: str
    topic: str
    text: str


@dataclass(frozen=True)
class Overview(Use):
    offered: Amounts
    lent: Amounts
    machines: list[MachineUse]
    people: list[PersonUse]
    idle: list[Idle]
    troubles: list[Trouble]


@dataclass(frozen=True)
class Disk(Reply):
    owner: str
    name: str
    machine: str
    size_bytes: int
    used_bytes: int | None
    created_at: datetime
    stopped_at: datetime | None
    owner_is_gone: bool
