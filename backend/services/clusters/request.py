"""What a person may ask of a cluster."""

from datetime import datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from backend.protocol.amounts import Duration, Priority, Whole
from backend.protocol.clusters import MOST_MEMBERS
from backend.protocol.names import Label, any_case, folded
from backend.services.environments.telling import Why
from backend.services.errors import Invalid
from backend.services.requests import Request
from backend.services.spans import Span
from backend.services.specs.fields import SpecFields

Layout = Literal["packed", "spread"]
Count = Annotated[Whole, Field(ge=1, le=MOST_MEMBERS)]
MemberName = Annotated[str, Field(max_length=63)]


class Waiting(Request):
    queue: bool = False
    priority: Priority = 0


class ClusterStart(Span, Waiting):
    """With a `start` or an `end` it is booked, and starts by itself then."""

    def booked(
        self, zone: ZoneInfo, now: datetime, length: timedelta | None
    ) -> tuple[datetime, datetime] | None:
        if self.start is None and self.end is None:
            return None
        if self.queue:
            raise Invalid("queue is for now, and cannot go with a start or an end.", field="queue")
        return self.read(self.zone(zone), now, length=length)


class NewCluster(ClusterStart, SpecFields):
    """The spec is that of each member."""

    name: Label
    size: Count
    layout: Annotated[Layout, BeforeValidator(any_case)] = "packed"
    """On as few machines as there is room for, or over as many."""
    same_cpu_level: bool = False
    """Its machines are all of one x86-64 level, whichever that is."""


class Growth(Waiting, SpecFields):
    """What is left out of the spec is as the cluster was asked for."""

    count: Count = 1
    duration: Duration | None = None
    """Without it, as long as the rest."""


class Shrinking(Why):
    """Give `count` or `members`."""

    count: Count | None = None
    """Those that do not run go first, and then those with the highest numbers."""
    members: list[MemberName] | None = Field(default=None, min_length=1, max_length=MOST_MEMBERS)

    @property
    def names(self) -> set[str]:
        return {folded(name) for name in self.members or ()}
