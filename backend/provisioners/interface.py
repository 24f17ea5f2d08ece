"""What the agent asks of a provisioner. The docstrings are the contract."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from backend.protocol.messages import Endpoint, StartOrder
from backend.protocol.spec import Kind

Progress = Callable[[str], None]
"""Takes a short sentence on what is going on, for the person who waits."""


class ProvisionError(Exception):
    """Its text is a sentence for the environment's owner or the admin."""


class Cancelled(ProvisionError):
    pass


@dataclass(frozen=True)
class Instance:
    """One start's container or domain, as its labels and its engine describe it."""

    start_id: str
    disk_id: str
    alive: bool
    cpu_millis: int
    cores: tuple[int, ...]
    endpoint: Endpoint | None = None


class Provisioner(Protocol):
    """Methods block, are called from several threads, and are safe to call again after a crash.

    Calls for one start, or for one disk, never overlap. Any method may raise ProvisionError.
    """

    kind: Kind

    def prepare(self, progress: Progress) -> None:
        """Return once an environment of the default image can start without delay."""

    def watch(self, changed: Callable[[], None]) -> None:
        """Call `changed` whenever `instances` may have a new answer, until the engine goes away."""

    def instances(self) -> list[Instance]:
        """All that carry this machine's label. Raises rather than give a partial list."""

    def start(
        self, order: StartOrder, cores: Sequence[int], progress: Progress, cancel: Event
    ) -> None:
        """Return once sshd answers. Takes over whatever an earlier call for this start left.

        Raises Cancelled soon after `cancel` is set. After any error the caller calls `stop`.
        """

    def stop(self, order: StartOrder) -> str:
        """End this start's processes, by force if need be. Return once its disk is at rest.

        Returns a sentence on how it ended, if that was not by a plain stop, and else "".
        """

    def forget(self, start_id: str) -> None:
        """Remove an instance that is not alive. Its disk stays."""

    def disks(self) -> list[str]:
        """The ids of the disks on this machine. Works while the engine is down."""

    def delete_disk(self, disk_id: str) -> None:
        """Remove a disk for good, or raise if it is in use. One that is not there is no error."""
