"""Makes the machine match its desired state. It never acts on what that state leaves out."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from agent import inventory
from agent.starts import Clone, Start
from agent.tasks import RetryingTask, RetryingTasks
from agent.transfer.incoming import IncomingDisks
from backend.protocol.messages import (
    Condition,
    DesiredStart,
    DesiredState,
    Observed,
    StartReport,
    Wanted,
)
from backend.protocol.quantities import MIB
from backend.protocol.spec import Kind
from backend.provisioners.disk_gate import DiskGate
from backend.provisioners.interface import Instance, Provisioner, ProvisionError
from backend.settings import MachineSettings

# A lent environment that hangs while it stops must not block all starts on the machine.
EXTRA_GRACE_SECONDS = 30.0


class PreemptionWait:
    """Delays people's starts until the lent environments that they preempt have stopped."""

    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}

    def is_waiting(self, desired: DesiredState, starts: Mapping[str, Start]) -> bool:
        now = time.monotonic()
        self._deadlines = {
            order.id: self._deadlines.get(order.id)
            or now + order.loan.grace_seconds + EXTRA_GRACE_SECONDS
            for order in desired.starts
            if order.loan and order.wanted is Wanted.STOPPED
            if not (order.id in starts and starts[order.id].has_ended)
        }
        return any(now < deadline for deadline in self._deadlines.values())


class Cleanup:
    """Removes the containers and domains of starts that have ended. Their disks stay."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._tasks: dict[str, tuple[RetryingTask, Provisioner]] = {}

    def add(self, start_id: str, provisioner: Provisioner) -> None:
        self._tasks.setdefault(start_id, (RetryingTask(self._wake), provisioner))

    def advance(self, keep: Collection[str]) -> None:
        for start_id, (task, provisioner) in list(self._tasks.items()):
            if start_id not in keep:
                task.advance(partial(provisioner.forget, start_id))
            if task.is_done:
                del self._tasks[start_id]


@dataclass(frozen=True)
class ObservedState:
    """What one reconcile saw. The fields are sent as part of a report."""

    condition: Condition
    detail: str
    starts: tuple[StartReport, ...]
    disks: tuple[str, ...]
    deleted_disks: tuple[str, ...]
    stored_mib: tuple[int, ...] = field(compare=False)
    """This changes with every write, so a change does not trigger a report."""


class Reconciler:
    def __init__(
        self,
        provisioners: Sequence[Provisioner],
        offered_cores: Sequence[int],
        settings: MachineSettings,
        wake: Callable[[], None],
        flush_log: Callable[[DesiredStart], None] = lambda _: None,
        gate: DiskGate | None = None,
        clone: Clone = lambda *_: None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """The first provisioner decides the machine's condition. `wake` requests a reconcile.

        `flush_log` is called after a stop, and the start has ended only once it has returned.
        """
        self._flush_log, self._gate, self._clone = flush_log, gate or DiskGate(), clone
        self._provisioners = {provisioner.kind: provisioner for provisioner in provisioners}
        self._main_kind = provisioners[0].kind
        self._offered_cores = offered_cores
        self._wake, self._on_progress = wake, on_progress
        self._preparations = {kind: RetryingTask(wake) for kind in self._provisioners}
        self._preparing: dict[Kind, str] = {}
        self._last_seen: dict[Kind, list[Instance]] = {}
        self.seen: list[Instance] | None = None
        """The instances from the last reconcile, or None if an engine did not answer."""
        self._incoming = IncomingDisks(
            {provisioner.kind: provisioner.transfer for provisioner in provisioners}, settings, wake
        )
        self._starts: dict[str, Start] = {}
        self._preemption_wait = PreemptionWait()
        self._lent: set[str] = set()
        self._deletions = RetryingTasks[str](wake)
        self._cleanup = Cleanup(on_progress)

    def reconcile(self, desired: DesiredState) -> ObservedState:
        """Take the next steps. This never waits for a start, a stop or a deletion."""
        for start in self._starts.values():
            start.collect()
        unreachable = {
            kind: why for kind in self._provisioners if (why := self._list_instances(kind))
        }
        instances = {
            instance.start_id: instance for found in self._last_seen.values() for instance in found
        }
        self.seen = None if unreachable else list(instances.values())
        # Preparation removes unfinished images, so downloads must wait until it is done.
        self._incoming.advance(
            [order for order in desired.copies if self._preparations[order.kind].is_done]
        )
        incoming = {order.disk_id for order in desired.copies}
        must_wait = self._preemption_wait.is_waiting(desired, self._starts)
        self._lent = {order.id for order in desired.starts if order.loan}
        reports = [
            StartReport(id=order.id, observed=Observed.UNKNOWN, detail=unreachable[order.spec.kind])
            if order.spec.kind in unreachable
            else self._advance(order, instances, order.disk_id in incoming, must_wait)
            for order in desired.starts
        ]
        if not desired.is_on_hold:
            self._clean_up(desired, instances, unreachable)
        self._delete_disks(desired, instances, unreachable)

        problems = [
            unreachable.get(self._main_kind),
            *(task.problem for task in self._preparations.values()),
        ]
        if problem := next(filter(None, problems), None):
            return self._state(Condition.BROKEN, problem, reports)
        for kind, preparation in self._preparations.items():
            if not preparation.is_done:
                return self._state(Condition.PREPARING, self._preparing.get(kind, ""), reports)
        return self._state(Condition.READY, "", reports)

    def _list_instances(self, kind: Kind) -> str:
        """Return the error, if any. The instances last seen then keep their cores and disks."""
        provisioner = self._provisioners[kind]
        preparing = partial(provisioner.prepare, partial(self._progress, kind))
        self._preparations[kind].advance(preparing)
        try:
            self._last_seen[kind] = provisioner.instances()
        except ProvisionError as error:
            return str(error)
        return ""

    def _advance(
        self,
        order: DesiredStart,
        instances: dict[str, Instance],
        is_incoming: bool,
        must_wait: bool,
    ) -> StartReport:
        kind, instance = order.spec.kind, instances.get(order.id)
        if not (start := self._starts.get(order.id)):
            hooks = self._wake, self._on_progress, self._flush_log, self._gate, self._clone
            start = self._starts[order.id] = Start(self._provisioners[kind], *hooks)
        download = self._incoming.awaited(order.disk_id) if is_incoming else None
        if download:
            start.wait_for_disk(download.step, download.failure)
        can_start = self._preparations[kind].is_done and not download and not must_wait
        pick_cores = partial(self._pick_cores, instances, order.id) if can_start else None
        start.advance(order, instance, pick_cores)
        return start.report(order.id, instance)

    def _state(self, condition: Condition, detail: str, starts: list[StartReport]) -> ObservedState:
        deleted = self._deletions.done()
        disks: dict[str, int] = {}
        for provisioner in self._provisioners.values():
            disks |= provisioner.disks()
        stored_mib = tuple(stored // MIB for stored in disks.values())
        return ObservedState(condition, detail, tuple(starts), tuple(disks), deleted, stored_mib)

    def _progress(self, kind: Kind, step: str) -> None:
        self._preparing[kind] = step
        self._on_progress()

    def _pick_cores(
        self, instances: dict[str, Instance], start_id: str, cpu_millis: int
    ) -> Sequence[int]:
        taken: dict[str, tuple[int, Sequence[int]]] = {
            key: (instance.cpu_millis, instance.cores)
            for key, instance in instances.items()
            if instance.alive
        }
        taken |= {
            key: start.claim
            for key, start in self._starts.items()
            if start.claim and not start.has_ended
        }
        taken.pop(start_id, None)
        lent_ids = () if start_id in self._lent else self._lent & taken.keys()
        lent = [taken.pop(key) for key in lent_ids]
        return inventory.pick_cores(cpu_millis, self._offered_cores, taken.values(), lent)

    def _clean_up(
        self, desired: DesiredState, instances: dict[str, Instance], unreachable: Collection[Kind]
    ) -> None:
        """Remove ended instances. Each proves that its start ended, so it stays while listed."""
        keep = {order.id for order in desired.starts}
        keep |= {key for key, instance in instances.items() if instance.alive}
        keep |= {key for key, start in self._starts.items() if start.is_busy}
        for kind in self._last_seen.keys() - unreachable:
            for start_id in {instance.start_id for instance in self._last_seen[kind]} - keep:
                self._cleanup.add(start_id, self._provisioners[kind])
        for start_id in self._starts.keys() - keep:
            self._cleanup.add(start_id, self._starts.pop(start_id).provisioner)
        self._cleanup.advance(keep=keep)

    def _delete_disks(
        self, desired: DesiredState, instances: dict[str, Instance], unreachable: Collection[Kind]
    ) -> None:
        in_use = {instance.disk_id for instance in instances.values() if instance.alive}
        in_use |= {disk for kind in unreachable for disk in self._provisioners[kind].disks()}
        unused = (disk for disk in desired.disks_to_delete if disk not in in_use)
        due = (disk for disk in unused if not self._incoming.awaited(disk))
        self._deletions.advance({disk: partial(self._delete, disk) for disk in due})

    def _delete(self, disk_id: str) -> None:
        self._incoming.discard(disk_id)
        with self._gate.changing(disk_id):
            for provisioner in self._provisioners.values():
                provisioner.delete_disk(disk_id)
