"""The lab as the allocator sees it. Free room is derived here, and is stored nowhere.

What is lent is left out, so that it stands in nobody's way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy.orm import aliased
from sqlmodel import Session, and_, col, func, select

from backend.allocator import demand, model
from backend.allocator.fleet import Fleet
from backend.protocol.messages import Condition, Inventory, Surroundings, Wanted
from backend.protocol.vms import Vms
from backend.services.lab import Lab
from backend.services.lending.loans import written_bytes
from backend.services.restoring import findings
from backend.store.tables import (
    NOBODY,
    Dataset,
    Disk,
    Environment,
    HeldBack,
    Lease,
    Machine,
    Maintenance,
    QueueEntry,
    Start,
)

Plans = Literal["all", "head", "none"]
"""Which of the queue's plans count as taken."""
MachineState = Literal["online", "preparing", "broken", "offline"]

DRAINED = "is drained"

_DRAWN_ON = aliased(Lease)
_UNAVAILABLE: dict[MachineState, str] = {
    "preparing": "is still getting ready",
    "broken": "needs an admin",
    "offline": "is offline",
}


def state_of(lab: Lab, machine: Machine) -> MachineState:
    if machine.seen_at is None or lab.now() - machine.seen_at > lab.settings.portal.offline_after:
        return "offline"
    if machine.is_on_hold:
        return "broken"
    match machine.condition:
        case Condition.READY:
            return "online"
        case Condition.PREPARING:
            return "preparing"
        case Condition.BROKEN:
            return "broken"


def is_heard(lab: Lab, session: Session, machine_id: str) -> bool:
    """The figures of a silent machine are old."""
    return state_of(lab, session.get_one(Machine, machine_id)) != "offline"


def fleet(
    lab: Lab, session: Session, plans: Plans, found: Iterable[model.Machine] | None = None
) -> Fleet:
    """To place something on. `found` stands in for the machines as they are."""
    newest = select(col(Environment.spec)).order_by(col(Environment.created_at).desc())
    newest = newest.where(Environment.owner_id != NOBODY)
    specs = session.exec(newest.limit(demand.REMEMBERED)).all()
    return Fleet(
        machines(lab, session, plans) if found is None else found,
        lab.now(),
        lab.settings.leases.time_to_clear,
        demand.Demand(reversed(specs)),
    )


def machines(
    lab: Lab, session: Session, plans: Plans = "none", ids: Collection[str] | None = None
) -> list[model.Machine]:
    """All that have told what they offer, or these of them."""

    def on(column: Any) -> list[Any]:
        return [] if ids is None else [col(column).in_(ids)]

    held = defaultdict(list)
    for machine_id, lease in (
        *leases(lab, session, *on(Lease.machine_id)),
        *_plans(session, plans),
    ):
        held[machine_id].append(lease)
    closed = defaultdict(list)
    for one in session.exec(select(Maintenance).where(Maintenance.ends_at > lab.now())):
        closed[one.machine_id].append(one)
    disks = select(Disk.machine_id, func.sum(Disk.size_bytes)).where(col(Disk.deleted_at).is_(None))
    disks = disks.join(Environment).where(Environment.owner_id != NOBODY)
    disk_bytes = dict(session.exec(disks.group_by(Disk.machine_id)).all())
    datasets = dict(session.exec(select(Dataset.id, Dataset.name)).all())
    found, lent, strays = [], written_bytes(session), findings.taken(session)
    for row in session.exec(select(Machine).where(*on(Machine.id)).order_by(Machine.name)):
        if row.inventory:
            machine = _machine(lab, row, row.inventory, datasets, strays[row.id])
            machine = replace(machine, unwritten_bytes=row.free_disk_bytes + lent[row.id])
            # Disks are sparse and may be promised more than there is, but each new one must fit.
            unpromised = row.inventory.disk_bytes - disk_bytes.get(row.id, 0)
            unpromised -= strays[row.id].disk_bytes
            unpromised -= sum(lease.disk_bytes for lease in held[row.id])
            its_leases = (*held[row.id], *(_closure(machine, one) for one in closed[row.id]))
            found.append(replace(machine, leases=its_leases).with_disk_back(unpromised))
    return found


def machine(lab: Lab, session: Session, machine_id: str, plans: Plans = "none") -> model.Machine:
    return machines(lab, session, plans, [machine_id])[0]


def without(found: Iterable[model.Machine], lease_ids: Collection[str]) -> list[model.Machine]:
    """Whatever drew on one of these then stands for itself."""

    def rest(machine: model.Machine) -> Iterator[model.Lease]:
        for lease in machine.leases:
            if lease.id not in lease_ids:
                is_bare = lease.draws_on in lease_ids
                yield replace(lease, draws_on=None, covered=None) if is_bare else lease

    def held(machine: model.Machine) -> int:
        return sum(lease.disk_bytes for lease in machine.leases if lease.id in lease_ids)

    return [replace(one, leases=tuple(rest(one))).with_disk_back(held(one)) for one in found]


def leases(lab: Lab, session: Session, *conditions: Any) -> Iterator[tuple[str, model.Lease]]:
    """Those that are not released, each with its machine's id."""
    now, drawn_on = lab.now(), _DRAWN_ON
    columns: list[Any] = [Lease.id, Lease.machine_id, Lease.reservation_id, Lease.note]
    columns += [
        Lease.cpu_millis,
        Lease.memory_bytes,
        Lease.disk_bytes,
        Lease.cards,
        Lease.card_millis,
    ]
    columns += [Lease.starts_at, Lease.guaranteed_until, Lease.booked_at, Lease.stop_at]
    columns += [Start.is_held_back, Start.wanted, Start.quiet_seconds, Lease.draws_on]
    columns += [col(drawn_on.starts_at).label("since"), col(drawn_on.guaranteed_until).label("to")]
    query = (
        select(*columns)
        .outerjoin(Start, col(Start.lease_id) == Lease.id)
        .outerjoin(
            drawn_on, and_(col(drawn_on.id) == Lease.draws_on, col(drawn_on.released_at).is_(None))
        )
        .where(col(Lease.released_at).is_(None), Lease.person_id != NOBODY, *conditions)
        .order_by(col(Lease.starts_at), Lease.id)
    )
    for row in session.exec(query):
        lease = model.Lease(
            cpu_millis=row.cpu_millis,
            memory_bytes=row.memory_bytes,
            starts_at=row.starts_at,
            guaranteed_until=row.guaranteed_until,
            in_use=row.is_held_back is False,
            cards=tuple(row.cards),
            card_millis=row.card_millis,
            id=row.id,
            purpose="reservation" if row.reservation_id else "start",
            draws_on=row.draws_on if row.to else None,
            covered=(row.since, row.to) if row.to else None,
            is_idle=is_idle(lab, row.quiet_seconds),
            stop_at=now if row.wanted is Wanted.STOPPED else row.stop_at,
            booked_at=row.booked_at,
            disk_bytes=row.disk_bytes,
            is_endangered=bool(row.reservation_id and row.note),
        )
        yield row.machine_id, lease


def lease_on(machine: model.Machine, lease_id: str) -> model.Lease:
    return next(lease for lease in machine.leases if lease.id == lease_id)


def is_idle(lab: Lab, quiet_seconds: int | None) -> bool:
    """Without figures it is not."""
    return timedelta(seconds=quiet_seconds or 0) >= lab.settings.leases.idle_after


def _plans(session: Session, plans: Plans) -> Iterator[tuple[str, model.Lease]]:
    query = (
        select(QueueEntry, col(Environment.spec)).join(Environment).order_by(col(QueueEntry.place))
    )
    planned = query.where(col(QueueEntry.machine_id).is_not(None))
    if plans == "head":  # All members of a batch have the same place.
        first = select(func.min(QueueEntry.place)).where(col(QueueEntry.machine_id).is_not(None))
        planned = planned.where(QueueEntry.place == first.correlate(None).scalar_subquery())
    for entry, spec in () if plans == "none" else session.exec(planned):
        if not (entry.machine_id and entry.starts_at and entry.ends_at):
            continue
        amounts, cards = (spec.cpu_millis, spec.leased_memory_bytes), tuple(entry.cards)
        plan = model.Lease(*amounts, entry.starts_at, entry.ends_at, False, cards, spec.card_millis)
        yield entry.machine_id, replace(plan, purpose="plan")


def _closure(machine: model.Machine, maintenance: Maintenance) -> model.Lease:
    room, span = machine.offered, (maintenance.starts_at, maintenance.ends_at)
    return model.Lease(
        room.cpu_millis,
        room.memory_bytes,
        *span,
        cards=tuple(card.uuid for card in room.cards),
        id=maintenance.id,
        purpose="maintenance",
        booked_at=maintenance.created_at,
    )


def _machine(
    lab: Lab, machine: Machine, offer: Inventory, datasets: dict[str, str], strays: findings.Taken
) -> model.Machine:
    found, held = machine.surroundings or Surroundings(), machine.held_back or HeldBack()
    # What strays use is off the offer too, until they stop or are adopted.
    held = HeldBack(
        cpu_millis=held.cpu_millis + strays.cpu_millis,
        memory_bytes=held.memory_bytes + strays.memory_bytes,
        cards=(*held.cards, *strays.cards),
    )
    cards = tuple(
        model.Card(
            uuid=card.uuid,
            model=card.model,
            memory_bytes=card.memory_bytes,
            is_instance=bool(card.parent),
            is_usable=not (card.problem or card.outsiders),
            capability=tuple(int(n) for n in card.capability.split(".") if n.isdecimal()),
            for_vms=card.for_vms,
        )
        for card in found.cards.found
        if not card.is_split and card.uuid not in held.cards
    )
    is_drained, vms = machine.drained is not None, found.vms or Vms()
    return model.Machine(
        id=machine.id,
        name=machine.name,
        offered=model.Room(
            max(0, offer.cpu_millis - held.cpu_millis),
            max(0, offer.memory_bytes - held.memory_bytes),
            offer.disk_bytes,
            cards,
        ),
        no_vms="" if vms.accelerator else vms.reason,
        can_start_vms=not vms.problem,
        free_disk_bytes=0,
        unavailable=DRAINED if is_drained else _UNAVAILABLE.get(state_of(lab, machine)),
        taken_from_outside=model.Room(
            max(0, found.outside.taken_cpu_millis - held.cpu_millis),
            max(0, found.outside.taken_memory_bytes - held.memory_bytes),
            0,
        ),
        serves={
            datasets[c.source_id]: not c.problem for c in found.checks if c.source_id in datasets
        },
        dead_mounts=tuple(c.location for c in found.checks if c.problem and not c.source_id),
        architecture=offer.architecture,
        cpu_vendor=offer.cpu_vendor,
        cpu_flags=frozenset(offer.cpu_flags),
        labels=frozenset(machine.labels),
        shares_cards=machine.shares_cards,
    )
