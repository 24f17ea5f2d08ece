"""The queue: who waits, and whose turn it is."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from sqlalchemy import bindparam
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, func, select, update

from backend.allocator import model, offer, queue
from backend.allocator.calendar import tick
from backend.allocator.preemption import LOOKAHEAD
from backend.allocator.queue import FairShare
from backend.protocol.quantities import from_seconds, seconds_of
from backend.services.core import Conflict, Lab, topics
from backend.services.fleet import capacity
from backend.services.scheduler import planning, reservation_use
from backend.services.scheduler.apply import apply
from backend.services.scheduler.placement_requests import PlacementRequest, RequestReader
from backend.services.scheduler.planning import Plan, State
from backend.store.columns import new_id
from backend.store.expressions import json_length
from backend.store.tables import Environment, Lease, QueueEntry

MOST_OF_ONE_PERSON = 1000

# A newcomer to a longer queue is planned behind the others, and the next tick finds its true place.
_REPLANNED_AT_ONCE = 10
# A statement takes only so many values.
_READ_AT_ONCE = 10_000

_COUNTS = select(
    func.count(func.distinct(QueueEntry.place)),
    func.max(QueueEntry.number),
    func.count().filter(col(Environment.owner_id) == bindparam("person")),
).join(Environment)
_RESERVATION = aliased(Lease)
_OF_A_PAST_LEASE: list[Any] = [Lease.person_id, Lease.cpu_millis, Lease.memory_bytes]
_OF_A_PAST_LEASE += [json_length(Lease.cards) * Lease.card_millis, Lease.starts_at]
_OF_A_PAST_LEASE += [Lease.guaranteed_until, Lease.released_at]
_OF_A_PAST_LEASE += [_RESERVATION.guaranteed_until, _RESERVATION.released_at]
_PAST_LEASES = (
    select(*_OF_A_PAST_LEASE)
    .select_from(Lease)
    .outerjoin(_RESERVATION, col(_RESERVATION.id) == Lease.draws_on)
    .where(col(Lease.person_id).in_(bindparam("people")), col(Lease.starts_at) < bindparam("now"))
    .where(col(Lease.guaranteed_until) > bindparam("oldest"))
)


def join(state: State, request: PlacementRequest, priority: int) -> None:
    """`state` is the one in which the request did not fit. A cluster's members wait as one."""
    session, owner = state.session, request.owner
    count, last, own = session.connection().execute(_COUNTS, {"person": owner.id}).one()
    if own + len(request.environments) > MOST_OF_ONE_PERSON:
        raise Conflict(
            f"You can have at most {MOST_OF_ONE_PERSON} requests in the queue.", "queue_full"
        )
    batch = new_id()
    entries = [
        QueueEntry(
            environment_id=environment.id,
            number=number,
            priority=priority,
            duration_seconds=seconds_of(request.duration),
            place=count + 1,
            batch=batch if environment.cluster_id else None,
        )
        for number, environment in enumerate(request.environments, (last or 0) + 1)
    ]
    session.add_all(entries)
    if count < _REPLANNED_AT_ONCE:
        take_turns(state.lab, session)
    elif count < queue.PLANNED:
        gang, quota = request.gang.at(state.fleet.now), state.quotas.of(owner)
        _set_plan(session, entries, count + 1, offer.planned(state.fleet, gang, quota) or ())
    topics.announce(session, topics.CAPACITY, topics.environments(owner.id))


def set_priority(session: Session, entry: QueueEntry, priority: int) -> None:
    entry.priority = priority
    if entry.batch:
        with_it = update(QueueEntry).where(col(QueueEntry.batch) == entry.batch)
        session.exec(with_it.values(priority=priority))


def take_turns(lab: Lab, session: Session) -> None:
    """Order the queue again, start all that can start, and plan the rest."""
    query = select(QueueEntry, Environment).join(Environment).order_by(col(QueueEntry.number))
    if not (rows := session.exec(query).all()):
        return None
    entries, members = defaultdict(list), defaultdict(list)
    for entry, environment in rows:
        entries[key := entry.batch or environment.id].append(entry)
        members[key].append(environment)
    requests = _requests(lab, session, entries, members)
    state = planning.state(lab, session, "none")
    owners = {request.owner.id: request.owner for request in requests.values()}
    now = state.fleet.now
    quotas = {key: state.quotas.of(owner) for key, owner in owners.items()}
    waiting = [
        queue.Waiting(key, owner, entries[key][0].priority, request.gang.at(now), quotas[owner])
        for key, request in requests.items()
        for owner in [request.owner.id]
    ]
    for entry in (entry for aging in queue.aging(waiting) for entry in entries[aging.id]):
        entry.aging_since = entry.aging_since or now
    since = {key: first.aging_since for key, [first, *_] in entries.items() if first.aging_since}
    ordered = queue.in_order(waiting, since, _usage(state, set(owners)))

    # Nobody else can use a reservation, so a start inside one delays nobody.
    machines = state.fleet.machines
    booked = {key for key in owners if reservation_use.has_any(lab, session, machines, owners[key])}
    with_reservations = [requests[asking.id] for asking in ordered if asking.person in booked]
    if sum(_use_reservations(lab, session, request) for request in with_reservations):
        return take_turns(lab, session)

    due, place = [], 0
    for turn in queue.turns(state.fleet, ordered, LOOKAHEAD):
        if turn.is_due:
            due.append(Plan(requests[turn.waiting.id], turn.placements))
        elif _set_plan(session, entries[turn.waiting.id], place := place + 1, turn.placements):
            topics.announce(session, topics.environments(turn.waiting.person))
    return apply(lab, session, *due, is_unattended=True)


def _requests(
    lab: Lab,
    session: Session,
    entries: dict[str, list[QueueEntry]],
    members: dict[str, list[Environment]],
) -> dict[str, PlacementRequest]:
    keys, requests = list(entries), {}
    for part in (keys[n : n + _READ_AT_ONCE] for n in range(0, len(keys), _READ_AT_ONCE)):
        reader = RequestReader(lab, session, [member for key in part for member in members[key]])
        for key in part:
            duration = from_seconds(entries[key][0].duration_seconds)
            requests[key] = reader.request(members[key], duration, bool(entries[key][0].batch))
    return requests


def _use_reservations(lab: Lab, session: Session, request: PlacementRequest) -> bool:
    """Start the request in its owner's reservations, if all of it fits there."""
    found = reservation_use.place(lab, session, capacity.machines(lab, session), request)
    if fits := all(found):
        apply(lab, session, Plan(request, list(filter(None, found))), is_unattended=True)
    return fits


def _set_plan(
    session: Session, entries: list[QueueEntry], place: int, placements: Sequence[model.Placement]
) -> bool:
    """Return whether the owner would see a difference."""
    before = entries[0].place, entries[0].starts_at
    for entry, plan in zip_longest(entries, placements):
        values = {
            "place": place,
            "machine_id": plan.machine.id if plan else None,
            "cards": list(plan.lease.cards) if plan else [],
            "starts_at": plan.lease.starts_at if plan else None,
            "ends_at": plan.lease.guaranteed_until if plan else None,
        }
        # Most stay as they are, and a row that is set at all is compared again when it is written.
        for name, value in values.items():
            if getattr(entry, name) != value:
                setattr(entry, name, value)
                topics.announce(session, topics.QUEUE)
    return before != (entries[0].place, entries[0].starts_at)


def _usage(state: State, people: set[str]) -> FairShare:
    """Guarantees and reservations count. Borrowing what nobody wanted costs nothing."""
    session, now = state.session, state.fleet.now
    usage = FairShare(state.fleet, state.lab.settings.queue.half_life)
    past, given = defaultdict(list), {"people": list(people), "now": now, "oldest": usage.oldest}
    for row in session.connection().execute(_PAST_LEASES, given).all():
        person, cpu, memory, gpu, start, end, released, covered_until, uncovered_at = row
        if covered_until:  # Until then it was part of a reservation, which is counted itself.
            start = max(start, min(covered_until, uncovered_at or now))
        past[person].append((cpu, memory, gpu, tick(start), tick(min(end, released or now))))
    for person, rows in past.items():
        usage.add(person, rows)
    return usage
