"""The lab at a glance."""

from datetime import datetime

from labyard.models.machines import MachineCard
from labyard.models.reply import Reply


class Amounts(Reply):
    cpus: float
    memory_bytes: int
    gpus: float


class Use(Reply):
    environments: int
    leased: Amounts
    used: Amounts


class CardUse(MachineCard):
    leased: float
    holders: list[str]


class PersonUse(Use):
    name: str


class MachineUse(PersonUse):
    state: str
    offered: Amounts
    lent: Amounts
    cards: list[CardUse]


class Idle(Reply):
    owner: str
    name: str
    what: str
    machine: str
    size: str
    seconds: int
    is_guaranteed: bool


class Trouble(Reply):
    machine: str
    topic: str
    text: str


class Overview(Use):
    offered: Amounts
    lent: Amounts
    machines: list[MachineUse]
    people: list[PersonUse]
    idle: list[Idle]
    troubles: list[Trouble]


class Disk(Reply):
    owner: str
    name: str
    machine: str
    size_bytes: int
    used_bytes: int | None
    created_at: datetime
    stopped_at: datetime | None
    owner_is_gone: bool
