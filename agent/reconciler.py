"""Makes the machine match its orders. It acts on what they say, never on what they leave out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from agent import cores
from agent.chores import Chore
from agent.starts import Start
from backend.protocol.messages import Condition, Observed, Orders, StartReport
from backend.provisioners.interface import Instance, Provisioner, ProvisionError


@dataclass(frozen=True)
class Picture:
    """All that one pass saw."""

    condition: Condition
    detail: str
    starts: tuple[StartReport, ...]
    disks: tuple[str, ...]
    deleted_disks: tuple[str, ...]


class Reconciler:
    def __init__(
        self, provisioner: Provisioner, offered_cores: Sequence[int], wake: Callable[[], None]
    ) -> None:
        """`wake` is called from any thread when another pass is due."""
        self._provisioner = provisioner
        self._offered_cores = offered_cores
        self._wake = wake
        self._preparation = Chore(wake)
        self._preparing = ""
        self._starts: dict[str, Start] = {}
        self._deletions: dict[str, Chore] = {}
        self._leftovers: dict[str, Chore] = {}

    def run_pass(self, orders: Orders) -> Picture:
        """Never waits for a start, a stop or a deletion."""
        self._preparation.advance(partial(self._provisioner.prepare, self._progress))
        for start in self._starts.values():
            start.collect()
        try:
            instances = {found.start_id: found for found in self._provisioner.instances()}
        except ProvisionError as error:
            return self._blind(orders, str(error))

        pick_cores = partial(self._pick_cores, instances) if self._preparation.is_done else None
        reports = []
        for order in orders.starts:
            start = self._starts.setdefault(order.id, Start(self._provisioner, self._wake))
            start.advance(order, instances.get(order.id), pick_cores)
            reports.append(start.report(order.id, instances.get(order.id)))
        self._clear_leftovers(orders, instances)
        self._delete_disks(orders, instances)

        condition, detail = Condition.READY, ""
        if self._preparation.problem:
            condition, detail = Condition.BROKEN, self._preparation.problem
        elif not self._preparation.is_done:
            condition, detail = Condition.PREPARING, self._preparing
        return self._picture(condition, detail, reports)

    def _blind(self, orders: Orders, problem: str) -> Picture:
        unknown = [
            StartReport(id=order.id, observed=Observed.UNKNOWN, detail=problem)
            for order in orders.starts
        ]
        return self._picture(Condition.BROKEN, problem, unknown)

    def _picture(self, condition: Condition, detail: str, starts: list[StartReport]) -> Picture:
        deleted = tuple(disk for disk, chore in self._deletions.items() if chore.is_done)
        return Picture(condition, detail, tuple(starts), tuple(self._provisioner.disks()), deleted)

    def _progress(self, step: str) -> None:
        self._preparing = step
        self._wake()

    def _pick_cores(self, instances: dict[str, Instance], cpu_millis: int) -> Sequence[int]:
        taken = {
            key: start.claim
            for key, start in self._starts.items()
            if start.claim and not start.has_ended
        }
        taken |= {key: (one.cpu_millis, one.cores) for key, one in instances.items() if one.alive}
        return cores.pick(cpu_millis, self._offered_cores, taken.values())

    def _clear_leftovers(self, orders: Orders, instances: dict[str, Instance]) -> None:
        """An ended instance is the proof that its start has ended, until the portal has heard."""
        keep = {order.id for order in orders.starts}
        keep |= {key for key, instance in instances.items() if instance.alive}
        keep |= {key for key, start in self._starts.items() if start.is_busy}
        for start_id in (instances.keys() | self._starts.keys() | self._leftovers.keys()) - keep:
            self._starts.pop(start_id, None)
            chore = self._leftovers.setdefault(start_id, Chore(self._wake))
            chore.advance(partial(self._provisioner.forget, start_id))
            if chore.is_done:
                del self._leftovers[start_id]

    def _delete_disks(self, orders: Orders, instances: dict[str, Instance]) -> None:
        in_use = {instance.disk_id for instance in instances.values() if instance.alive}
        self._deletions = {
            disk: self._deletions.get(disk) or Chore(self._wake)
            for disk in orders.disks_to_delete
            if disk not in in_use
        }
        for disk, chore in self._deletions.items():
            chore.advance(partial(self._provisioner.delete_disk, disk))
