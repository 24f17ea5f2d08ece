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
    default_cpus: amounts.CpuMillis = 1000
    default_memory: amounts.Memory = GIB
    default_disk: amounts.DiskSize = 10 * GIB
    default_duration: amounts.Duration = timedelta(days=1)
    cpus_per_gpu: amounts.CpuMillis = 4000
    memory_per_gpu: amounts.Memory = 16 * GIB
    delete_stopped_after: Annotated[amounts.Duration, at_least(14 * 86400)] | None = None
    trash_retention: amounts.Duration = timedelta(days=7)
    root: bool = True
    nesting: bool = True
    home: HomeRule = "found"


class DatasetSettings(Section):
    roots: Annotated[Several, AfterValidator(_roots)] = ()


class FirewallSettings(Section):
    open: Annotated[Several, AfterValidator(_openings)] = ()
    closed: Annotated[Several, AfterValidator(_ipv4_networks)] = ()


class ImageSettings(Section):
    others: bool = True
    """Whether members may use public images, besides those in the catalogue and their own."""
    folder: Annotated[Text, AfterValidator(_absolute_path)] | None = None
    registry: ImageName | None = None
    """`folder` and `registry` say where the first release stored saved images.

    Images that are saved now go to the snapshot store.
    """
    most_saved: int = Field(default=10, ge=0)


def _log_size(size: int) -> int:
    if not 64 * KIB <= size <= 1 * GIB:
        raise ValueError("must be from 64K to 1G")
    return size


class RunSettings(Section):
    log_size: Annotated[Size, AfterValidator(_log_size)] = 256 * MIB
    """How much of one run's output is kept in the database. The rest goes to the run's disk."""
    input_size: Size = 256 * MIB
    upload_size: Size = 512 * MIB
    """The maximum total size of the files that are uploaded for one run."""
    kept_size: Size = 1 * GIB
    """The maximum total size of one person's run logs. Their runs' files have the same limit."""
    forget_after: Annotated[amounts.Duration, at_least(3600)] = timedelta(days=30)
    most_environments_kept: int = Field(default=5, ge=1)
    """An array pauses while the results that are kept on its tasks' disks fill this many disks."""


class LeaseSettings(Section):
    warning: amounts.Duration = timedelta(hours=1)
    notice: amounts.Duration = timedelta(minutes=15)
    handover: amounts.Duration = timedelta(minutes=1)
    idle_after: Annotated[amounts.Duration, at_least(5)] = timedelta(hours=2)
    unused_grace: amounts.Duration = timedelta(minutes=30)

    @property
    def time_to_clear(self) -> timedelta:
        """The time from a borrower's warning until the next environment can use its resources."""
        return self.notice + self.handover


class QueueSettings(Section):
    enabled: bool = True
    half_life: Annotated[amounts.Duration, at_least(60)] = timedelta(days=7)
