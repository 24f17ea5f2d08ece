"""The sections about environments: their defaults, their access, leases, the queue and runs."""

import ipaddress
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from backend.protocol import amounts, locations
from backend.protocol.firewall import Opening
from backend.protocol.mounts import HomeRule
from backend.protocol.names import ImageName
from backend.protocol.quantities import GIB, KIB, MIB, quoted
from backend.settings.values import Section, Several, Size, Text, at_least


def _roots(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(locations.root, texts))


def _openings(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        Opening.parse(text)
    return texts


def _ipv4_networks(texts: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.IPv4Network(text)) for text in texts)
    except ValueError as error:
        raise ValueError(f"must hold IPv4 networks such as 10.0.0.0/8: {error}") from None


def _absolute_path(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError(f"must be a path that begins with /, not {quoted(text)}")
    return text


class EnvironmentSettings(Section):
    """What an environment gets by default, and what its owner can do inside."""

    default_cpus: amounts.CpuMillis = 1000
    """The CPUs of a request that names none."""
    default_memory: amounts.Memory = GIB
    """The memory of a request that names none."""
    default_disk: amounts.DiskSize = 10 * GIB
    """The disk size of a request that names none."""
    default_duration: amounts.Duration = timedelta(days=1)
    """The length of the guarantee for a request that names none."""
    cpus_per_gpu: amounts.CpuMillis = 4000
    """The most CPUs that a request gets by default for each GPU."""
    memory_per_gpu: amounts.Memory = 16 * GIB
    """The most memory that a request gets by default for each GPU."""
    delete_stopped_after: Annotated[amounts.Duration, at_least(14 * 86400)] | None = None
    """Delete environments that have been stopped for this long, which must be at least 14 days.
    Default: never. See docs/rules.md."""
    trash_retention: amounts.Duration = timedelta(days=7)
    """How long the trash keeps a disk. A change applies to later deletions."""
    root: bool = True
    """Whether owners can be root inside. A change applies from each environment's next start.
    See docs/security.md."""
    nesting: bool = True
    """Whether containers can mount file systems and run containers of their own. A change applies
    from each environment's next start. See docs/containers-inside.md."""
    home: HomeRule = "found"
    """Which home an environment gets. `lab` requires the owner's lab home, `own` is a folder on the
    environment's disk, and `found` is the lab home if the machine has it. See docs/files.md."""


class DatasetSettings(Section):
    """The lab's shared folders. See docs/files.md."""

    roots: Annotated[Several, AfterValidator(_roots)] = ()
    """The paths, servers and exports from which datasets can come."""


class FirewallSettings(Section):
    """The firewall around environments. See docs/security.md."""

    open: Annotated[Several, AfterValidator(_openings)] = ()
    """More destinations that environments can reach, such as `"db.example.org:5432"` or
    `"10.0.0.0/24:27000-27009"`."""
    closed: Annotated[Several, AfterValidator(_ipv4_networks)] = ()
    """More networks that environments cannot reach."""


class ImageSettings(Section):
    """Which images members can use. See docs/files.md."""

    others: bool = True
    """Whether members can use public images, in addition to the catalog's and their own."""
    folder: Annotated[Text, AfterValidator(_absolute_path)] | None = None
    """The folder in which the first release saved images. Saved images are now snapshots."""
    registry: ImageName | None = None
    """The registry in which the first release saved images. Keep this setting while any are there,
    because it stops members from naming images in that registry."""
    most_saved: int = Field(default=10, ge=0)
    """How many saved images each person can have."""


def _log_size(size: int) -> int:
    if not 64 * KIB <= size <= 1 * GIB:
        raise ValueError("must be from 64K to 1G")
    return size


class RunSettings(Section):
    """Limits on what the portal stores for runs. See docs/runs.md."""

    log_size: Annotated[Size, AfterValidator(_log_size)] = 256 * MIB
    """How much of one run's output the database keeps, from 64K to 1G. The rest goes to the run's
    disk."""
    input_size: Size = 256 * MIB
    """The largest standard input of one run. It stays in the database until the run ends."""
    upload_size: Size = 512 * MIB
    """The largest upload of one run. All of a person's uploads can take eight times as much."""
    kept_size: Size = 1 * GIB
    """The limit for one person's logs in the database. The same limit applies to their runs' packed
    files, and to their unfinished runs' input. Past it, the oldest logs are deleted, and
    environments are kept in place of packed files."""
    forget_after: Annotated[amounts.Duration, at_least(3600)] = timedelta(days=30)
    """How long a run and its log are kept after it has ended."""
    most_environments_kept: int = Field(default=5, ge=1)
    """An array pauses while the results that are kept on its tasks' disks fill this many disks."""


class LeaseSettings(Section):
    """When guarantees end, and when borrowers are stopped. See docs/time.md."""

    warning: amounts.Duration = timedelta(hours=1)
    """How long before a guarantee ends its owner is warned. Renewals also happen in this period."""
    notice: amounts.Duration = timedelta(minutes=15)
    """The warning time before a borrower is stopped, and before an idle environment loses its
    guarantee."""
    handover: amounts.Duration = timedelta(minutes=1)
    """How long before a reservation its resources are cleared. Keep it longer than each machine's
    `stop_grace`."""
    idle_after: Annotated[amounts.Duration, at_least(5)] = timedelta(hours=2)
    """How long an environment must be unused to count as idle."""
    unused_grace: amounts.Duration = timedelta(minutes=30)
    """A reservation that nobody has used is released after this time."""

    @property
    def time_to_clear(self) -> timedelta:
        """The time from a borrower's warning until the next environment can use its resources."""
        return self.notice + self.handover


class QueueSettings(Section):
    """Waiting for resources. See docs/time.md."""

    enabled: bool = True
    """Whether requests can wait in the queue."""
    half_life: Annotated[amounts.Duration, at_least(60)] = timedelta(days=7)
    """After this time, a person's past use counts half as much in the queue's order."""
