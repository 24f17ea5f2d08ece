from dataclasses import field
from datetime import datetime

from labyard.models.machines import Card
from labyard.models.reply import Part, Reply


class Share(Reply):
    person: str
    until: datetime


class Usage(Reply):
    cpus: float
    memory_bytes: int
    disk_bytes: int


class SshAddress(Reply):
    user: str
    host: str
    port: int
    command: str
    host_key: str
    fingerprint: str
    vscode_url: str


class Mounted(Part):
    """A dataset in an environment."""

    name: str
    writable: bool
    problem: str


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
    cards: list[Card] = field(compare=False)
    home: str | None = field(compare=False)
    datasets: list[Mounted] = field(compare=False)
    move_scratch: bool
    resizing: bool
    """It has yet to get the size that was asked for."""
    created_at: datetime
    rights: list[str]
    """What the caller may do with it."""

    @property
    def cluster(self) -> str | None:
        """The one that it is a member of."""
        return self.raw.get("cluster")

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


class Jupyter(Reply):
    port: int
    path: str


class PastEvent(Reply):
    at: datetime
    what: str
    text: str
    why: str
