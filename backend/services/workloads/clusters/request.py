"""The requests that create and change a cluster."""

from datetime import datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from backend.protocol.amounts import Duration, Whole
from backend.protocol.clusters import MOST_MEMBERS
from backend.protocol.names import Label, any_case, folded
from backend.protocol.spec import Spec
from backend.services.catalog.specs import SpecFields, TypedImageName
from backend.services.catalog.variables import Folder, StartupFields, for_a_command
from backend.services.core import Invalid
from backend.services.core.spans import Span
from backend.services.scheduler.admission import Waiting
from backend.services.workloads.environments.records import Why
from backend.services.workloads.runs.request import Arguments

Layout = Literal["packed", "spread"]
Count = Annotated[Whole, Field(ge=1, le=MOST_MEMBERS)]
MemberName = Annotated[str, Field(max_length=63)]


class MemberCommand(StartupFields):
    command: Arguments | None = None
    """Each new member runs this command as a run with the member's name, and stops when it ends."""
    usual_folder: Folder | None = None
    """A working folder that is used only if it is in a lab home or a dataset."""

    def applied_to(self, spec: Spec) -> Spec:
        """With a command, the variables are the command's, as for any run."""
        return (
            for_a_command(spec, self.variables, self.secrets, self.on_start)
            if self.command
            else super().applied_to(spec)
        )


class ClusterStart(Span, Waiting):
    """With a `start` or an `end`, the cluster is reserved and starts by itself at that time."""

    image: TypedImageName | None = None
    """Another image. It can be changed only before the members' disks have been created."""

    def booked(
        self, zone: ZoneInfo, now: datetime, length: timedelta | None
    ) -> tuple[datetime, datetime] | None:
        if self.start is None and self.end is None:
            return None
        if self.queue:
            raise Invalid("queue cannot be combined with a start or an end.", field="queue")
        return self.read(zone, now, length=length)


class NewCluster(ClusterStart, MemberCommand, SpecFields):
    """The spec applies to each member."""

    name: Label
    size: Count
    """The number of members."""
    layout: Annotated[Layout, BeforeValidator(any_case)] = "packed"
    """`packed` uses as few machines as possible, and `spread` uses as many as possible."""
    same_cpu_level: bool = False
    """Use only machines that have the same x86-64 level."""
    keep_alive: Duration | None = None
    """The cluster is stopped if no keep-alive arrives for this long."""
    ssh_key: str | None = Field(default=None, max_length=16384, repr=False)
    """A public key that can sign in as the owner while the cluster is kept alive."""


class Growth(Waiting, MemberCommand, SpecFields):
    """Fields of the spec that are left out are taken from the cluster."""

    count: Count = 1
    """The number of members to add."""
    duration: Duration | None = None
    """By default, the new members are guaranteed for as long as the others."""


class Shrinking(Why):
    """Give `count` or `members`."""

    count: Count | None = None
    """Members that are not running are removed first, then those with the highest numbers."""
    members: list[MemberName] | None = Field(default=None, min_length=1, max_length=MOST_MEMBERS)
    """The names of the members to remove."""
    purge: bool = False
    """Delete their disks permanently, instead of moving them to the trash."""

    @property
    def names(self) -> set[str]:
        return {folded(name) for name in self.members or ()}
