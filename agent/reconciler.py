"""Makes the machine match its orders. It acts on what they say, never on what they leave out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from agent import cores
from agent.chores import Chore
from agent.giving_way import GivingWay
from agent.leftovers import Leftovers
from agent.moving.arrivals import Arrivals
from agent.starts import Start
from backend.protocol.messages import Condition, Observed, Orders, StartOrder, StartReport
from backend.protocol.quantities import MIB
from backend.protocol.spec import Kind
from backend.provisioners.interface import Instance, Provisioner, ProvisionError
from backend.settings import MachineSettings


@dataclass(frozen=True)
class Picture:
    """All that one pass saw."""

    condition: Condition
    detail: str
    starts: tuple[StartReport, ...]
    disks: tuple[str, ...]
    deleted_disks: tuple[str, ...]
    stored_mib: tuple[int, ...] = field(compare=False)
    """It changes with every write, which is no reason for a report."""


class Reconciler:
    def __init__(
        self,
        provisioners: Sequence[Provisioner],
        offered_cores: Sequence[int],
        settings: MachineSettings,
        wake: Callable[[], None],
        hand_in: Callable[[StartOrder], None] = lambda _: None,
    ) -> None:
        """The machine is as well as the first of them. `wake` is called when a pass is due.

        A start has ended only once `hand_in` has returned, which follows its stop.
        """
        self._hand_in = hand_in
        self._provisioners = {one.kind: one for one in provisioners}
        self._main_kind = provisioners[0].kind
        self._offered_cores = offered_cores
        self._wake = wake
        self._preparations = {kind: Chore(wake) for kind in self._provisioners}
        self._preparing: dict[Kind, str] = {}
        self._last_seen: dict[Kind, list[Instance]] = {}
        self.seen: list[Instance] | None = None
        """By the last pass, if every engine answered."""
        self._arrivals = Arrivals({one.kind: one.depot for one in provisioners}, settings, wake)
        self._starts: dict[str, Start] = {}
        self._giving_way = GivingWay()
        self._lent: set[str] = set()
        self._deletions: dict[str, Chore] = {}
        self._leftovers = Leftovers(wake)

    def run_pass(self, orders: Orders) -> Picture:
        """Never waits for a start, a stop or a deletion."""
        for start in self._starts.values():
            start.collect()
        blind = {kind: why for kind in self._provisioners if (why := self._look(kind))}
        instances = {one.start_id: one for found in self._last_seen.values() for one in found}
        self.seen = None if blind else list(instances.values())
        # A preparation clears away what is half made, which an arrival's image would be.
        self._arrivals.advance(
            [one for one in orders.copies if self._preparations[one.kind].is_done]
        )
        coming = {one.disk_id for one in orders.copies}
        must_wait = self._giving_way.is_under_way(orders, self._starts)
        self._lent = {order.id for order in orders.starts if order.loan}
        reports = [
            StartReport(id=order.id, observed=Observed.UNKNOWN, detail=blind[order.spec.kind])
            if order.spec.kind in blind
            else self._advance(order, instances, order.disk_id in coming, must_wait)
            for order in orders.starts
        ]
        if not orders.is_on_hold:
            self._clear_leftovers(orders, instances, blind)
        self._delete_disks(orders, instances, blind)

        problems = [blind.get(self._main_kind), *(c.problem for c in self._preparations.values())]
        if problem := next(filter(None, problems), None):
            return self._picture(Condition.BROKEN, problem, reports)
        for kind, preparation in self._preparations.items():
            if not preparation.is_done:
                return self._picture(Condition.PREPARING, self._preparing.get(kind, ""), reports)
        return self._picture(Condition.READY, "", reports)

    def _look(self, kind: Kind) -> str:
        """Return why it cannot see. What it last saw then still holds its cores and disks."""
        provisioner = self._provisioners[kind]
        preparing = partial(provisioner.prepare, partial(self._progress, kind))
        self._preparations[kind].advance(preparing)
        try:
            self._last_seen[kind] = provisioner.instances()
        except ProvisionError as error:
            return str(error)
        return ""

    def _advance(
        self, order: StartOrder, instances: dict[str, Instance], is_coming: bool, must_wait: bool
    ) -> StartReport:
        kind, instance = order.spec.kind, instances.get(order.id)
        new = Start(self._provisioners[kind], self._wake, self._hand_in)
        start = self._starts.setdefault(order.id, new)
        arrival = self._arrivals.awaited(order.disk_id) if is_coming else None
        if arrival:
            start.wait_for_its_disk(arrival.step, arrival.failure)
        can_start = self._preparations[kind].is_done and not arrival and not must_wait
        picking = partial(self._pick_cores, instances, order.id) if can_start else None
        start.advance(order, instance, picking)
        return start.report(order.id, instance)

    def _picture(self, condition: Condition, detail: str, starts: list[StartReport]) -> Picture:
        deleted = tuple(disk for disk, chore in self._deletions.items() if chore.is_done)
        disks: dict[str, int] = {}
        for provisioner in self._provisioners.values():
            disks |= provisioner.disks()
        stored_mib = tuple(stored // MIB for stored in disks.values())
        return Picture(condition, detail, tuple(starts), tuple(disks), deleted, stored_mib)

    def _progress(self, kind: Kind, step: str) -> None:
        self._preparing[kind] = step
        self._wake()

    def _pick_cores(
        self, instances: dict[str, Instance], start_id: str, cpu_millis: int
    ) -> Sequence[int]:
        taken: dict[str, tuple[int, Sequence[int]]] = {
            key: (one.cpu_millis, one.cores) for key, one in instances.items() if one.alive
        }
        taken |= {
            key: start.claim
            for key, start in self._starts.items()
            if start.claim and not start.has_ended
        }
        taken.pop(start_id, None)
        yielding = () if start_id in self._lent else self._lent & taken.keys()
        lent = [taken.pop(key) for key in yielding]
        return cores.pick(cpu_millis, self._offered_cores, taken.values(), lent)

    def _clear_leftovers(
        self, orders: Orders, instances: dict[str, Instance], blind: Collection[Kind]
    ) -> None:
        """An ended instance is the proof that its start has ended, until the portal has heard."""
        keep = {order.id for order in orders.starts}
        keep |= {key for key, instance in instances.items() if instance.alive}
        keep |= {key for key, start in self._starts.items() if start.is_busy}
        for kind in self._last_seen.keys() - blind:
            for start_id in {one.start_id for one in self._last_seen[kind]} - keep:
                self._leftovers.add(start_id, self._provisioners[kind])
        for start_id in self._starts.keys() - keep:
            self._leftovers.add(start_id, self._starts.pop(start_id).provisioner)
        self._leftovers.advance(but_for=keep)

    def _delete_disks(
        self, orders: Orders, instances: dict[str, Instance], blind: Collection[Kind]
    ) -> None:
        in_use = {instance.disk_id for instance in instances.values() if instance.alive}
        in_use |= {disk for kind in blind for disk in self._provisioners[kind].disks()}
        self._deletions = {
            disk: self._deletions.get(disk) or Chore(self._wake)
            for disk in orders.disks_to_delete
            if disk not in in_use and not self._arrivals.awaited(disk)
        }
        for disk, chore in self._deletions.items():
            chore.advance(partial(self._delete, disk))

    def _delete(self, disk_id: str) -> None:
        self._arrivals.discard(disk_id)
        for provisioner in self._provisioners.values():
            provisioner.delete_disk(disk_id)
