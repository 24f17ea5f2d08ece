"""What the portal answers. Fields that a later portal adds are in `raw`."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, TypeVar

R = TypeVar("R", bound="Reply")


@dataclass(frozen=True)
class Reply:
    raw: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(cls: type[R], raw: dict[str, Any]) -> R:
        values = {}
        for one in fields(cls)[1:]:
            value = raw[one.name]
            if value is not None and one.type in (datetime, datetime | None):
                value = datetime.fromisoformat(value.replace("Z", "+00:00"))
            values[one.name] = value
        return cls(raw, **values)


@dataclass(frozen=True)
class Person(Reply):
    name: str
    uid: int
    groups: list[str]
    role: str
    manages: list[str]
    source: str
    state: str
    detail: str
    time_zone: str
    has_own_time_zone: bool


@dataclass(frozen=True)
class Token(Reply):
    id: str
    name: str
    read_only: bool
    expires_at: datetime

    @property
    def secret(self) -> str | None:
        """Only in the answer that made it."""
        return self.raw.get("token")


@dataclass(frozen=True)
class AuditEntry(Reply):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str
    way: str
    address: str


@dataclass(frozen=True)
class Sync(Reply):
    checked: int
    unclear: list[str]


@dataclass(frozen=True)
class Share(Reply):
    person: str
    until: datetime


@dataclass(frozen=True)
class Key(Reply):
    id: str
    fingerprint: str
    comment: str
    source: str


@dataclass(frozen=True)
class Machine(Reply):
    name: str
    state: str
    detail: str
    cpus: float
    memory_bytes: int
    free_cpus: float
    free_memory_bytes: int
    free_disk_bytes: int
    gpus: int
    free_gpus: int
    cards: list[dict[str, Any]]
    outside_cpus: float
    outside_memory_bytes: int
    warnings: list[str]
    labels: list[str]
    shares_cards: bool
    vms: str | None
    vms_reason: str
    drained: str | None


@dataclass(frozen=True)
class Dataset(Reply):
    name: str
    description: str
    path: str
    readable: bool
    writable: bool
    machines: dict[str, str]
    source: str | None
    readers: list[str] | None
    writers: list[str] | None


@dataclass(frozen=True)
class Image(Reply):
    name: str
    description: str
    private: bool
    kind: str
    reference: str | None
    state: str
    detail: str
    size_bytes: int | None


@dataclass(frozen=True)
class Usage(Reply):
    cpus: float
    memory_bytes: int
    disk_bytes: int


@dataclass(frozen=True)
class Enrolment(Reply):
    machine: str
    token: str = field(repr=False)
    expires_at: datetime


@dataclass(frozen=True)
class SshAddress(Reply):
    user: str
    host: str
    port: int
    command: str
    host_key: str


@dataclass(frozen=True)
class Environment(Reply):
    name: str
    owner: str
    state: str
    detail: str
    machine: str | None
    placement: str
    kind: str
    image: str | None
    cpus: float
    memory_bytes: int
    disk_bytes: int
    guaranteed_until: datetime | None
    borrowed: bool
    gpus: int
    gpu_share: float | None
    size: str
    needs: list[str]
    reservation: str | None
    queue_place: int | None
    priority: int | None
    expected_start: datetime | None = field(compare=False)
    stops_at: datetime | None = field(compare=False)
    guarantee: str = field(compare=False)
    cards: list[dict[str, Any]] = field(compare=False)
    home: str | None = field(compare=False)
    datasets: list[dict[str, Any]] = field(compare=False)

    @property
    def usage(self) -> Usage | None:
        return Usage.of(self.raw["usage"]) if self.raw["usage"] else None

    @property
    def notices(self) -> list[str]:
        return [notice["text"] for notice in self.raw["notices"]]

    @property
    def shares(self) -> list[Share]:
        return [Share.of(one) for one in self.raw["shares"]]

    @property
    def ssh(self) -> SshAddress | None:
        """None for those who may not enter."""
        return SshAddress.of(self.raw["ssh"]) if self.raw["ssh"] else None


@dataclass(frozen=True)
class BookedTime(Reply):
    start: datetime
    end: datetime
    when: str
    machine: str
    cards: list[str]
    state: str
    detail: str


@dataclass(frozen=True)
class Reservation(BookedTime):
    """With the facts of the next of its times."""

    name: str
    owner: str
    group: str | None
    environment: str | None
    time_zone: str
    cpus: float
    memory_bytes: int
    gpus: int
    size: str
    needs: list[str]

    @property
    def times(self) -> list[BookedTime]:
        return [BookedTime.of(one) for one in self.raw["times"]]


@dataclass(frozen=True)
class Availability(Reply):
    fits: bool
    detail: str
    machine: str | None
    machines: dict[str, str]
    earliest_start: datetime | None
    smaller: dict[str, Any] | None
    shorter: str | None


@dataclass(frozen=True)
class CalendarEntry(Reply):
    machine: str
    what: str
    start: datetime
    end: datetime | None
    when: str
    size: str
    name: str | None


@dataclass(frozen=True)
class Notice(Reply):
    id: int
    topic: str
    text: str
    created_at: datetime
    read_at: datetime | None


@dataclass(frozen=True)
class Unsent(Reply):
    person: str
    way: str
    subject: str
    tries: int
    problem: str
    due_at: datetime | None


@dataclass(frozen=True)
class Preset(Reply):
    name: str
    description: str
    size: str
    needs: list[str]


@dataclass(frozen=True)
class Limit(Reply):
    whose: str
    limit: str
    label: str
    most: float
    used: float | None
    in_words: str
    until: datetime | None


@dataclass(frozen=True)
class Quota(Reply):
    id: str
    whose: str
    limits: dict[str, float]
    in_words: str
    until: datetime | None


@dataclass(frozen=True)
class Maintenance(Reply):
    id: str
    machine: str
    start: datetime
    end: datetime
    when: str
    reason: str
