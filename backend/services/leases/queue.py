"""The queue: who waits, and whose turn it is."""

from collections import defaultdict

from sqlmodel import Session, col, func, select

from backend.allocator import model, queue
from backend.allocator.displacement import LOOKAHEAD
from backend.allocator.fair_share import Scales
from backend.protocol.quantities import from_seconds, seconds_of
from backend.services import capacity, topics
from backend.services.errors import Conflict
from backend.services.lab import Lab
from backend.services.leases import displace, drawing
from backend.services.leases.grant import begin, grant, record
from backend.services.leases.wishes import Wish, wish_of
from backend.services.quotas.rules import Quotas
from backend.store.changes import announce
from backend.store.tables import Environment, Lease, QueueEntry

MOST_OF_ONE_PERSON = 1000

_HALF_LIVES_COUNTED = 6


def join(lab: Lab, session: Session, wish: Wish, priority: int) -> None:
    assert wish.environment
    theirs = select(func.count()).select_from(QueueEntry).join(Environment)
    theirs = theirs.where(Environment.owner_id == wish.owner.id)
    if session.exec(theirs).one() >= MOST_OF_ONE_PERSON:
        raise Conflict(f"You may have {MOST_OF_ONE_PERSON} requests in the queue.", "queue_full")
    count, last = session.exec(select(func.count(), func.max(QueueEntry.number))).one()
    session.add(
        QueueEntry(
            environment_id=wish.environment.id,
            number=(last or 0) + 1,
            priority=priority,
            duration_seconds=seconds_of(wish.duration),
            place=count + 1,
        )
    )
    if count < queue.PLANNED:  # Else its true place comes with the next pass.
        take_turns(lab, session)


def take_turns(lab: Lab, session: Session) -> None:
    """Orders the queue anew, starts all who can start, and plans the rest."""
    query = select(QueueEntry, Environment).join(Environment).order_by(col(QueueEntry.number))
    if not (rows := session.exec(query).all()):
        return None
    entries = {entry.environment_id: entry for entry, _ in rows}
    wishes = {
        one.id: wish_of(lab, session, one, from_seconds(entry.duration_seconds))
        for entry, one in rows
    }
    fleet, quotas = capacity.fleet(lab, session, "none"), Quotas(lab, session)
    people = {wish.owner.id: wish.owner for wish in wishes.values()}
    allowed = {key: quotas.of(person) for key, person in people.items()}
    waiting = [
        queue.Waiting(
            key, w.owner.id, entries[key].priority, w.request.at(fleet.now), allowed[w.owner.id]
        )
        for key, w in wishes.items()
    ]
    scales = Scales(fleet, lab.settings.queue.half_life)
    ordered = queue.in_order(waiting, _usage(lab, session, scales, set(people)), scales)

    # A reservation's room is nobody else's, so taking it delays nobody.
    booked = {key for key, one in people.items() if drawing.has_any(lab, session, one)}
    for one in [one for one in ordered if one.person in booked]:
        if drawn := drawing.place(lab, session, capacity.machines(lab, session), wishes[one.id]):
            grant(lab, session, wishes[one.id], drawn, is_unattended=True)
            ordered.remove(one)
    if len(ordered) < len(waiting):
        return take_turns(lab, session)

    granted, place = [], 0
    for turn in queue.turns(fleet, ordered, LOOKAHEAD):
        if turn.placement and turn.is_due:
            run = record(lab, session, wishes[turn.waiting.id], turn.placement, is_unattended=True)
            granted.append((run, turn.placement.must_wait))
        elif _plan(entries[turn.waiting.id], place := place + 1, turn.placement):
            announce(session, topics.environments(turn.waiting.person))
    # Only now do the new plans stand, which these must not grow into.
    for run, must_wait in granted:
        if not must_wait:
            begin(lab, session, run)
    for machine_id in {run.start.machine_id for run, _ in granted}:
        displace.on(lab, session, machine_id)
    return None


def _plan(entry: QueueEntry, place: int, plan: model.Placement | None) -> bool:
    """Return whether its owner would see a difference."""
    before = entry.place, entry.starts_at
    entry.place, entry.machine_id = place, plan.machine.id if plan else None
    entry.cards = list(plan.lease.cards) if plan else []
    entry.starts_at = plan.lease.starts_at if plan else None
    entry.ends_at = plan.lease.guaranteed_until if plan else None
    return before != (entry.place, entry.starts_at)


def _usage(lab: Lab, session: Session, scales: Scales, people: set[str]) -> dict[str, float]:
    """Guarantees count, reservations too. Borrowing what nobody wanted costs nothing."""
    now, usage = lab.now(), defaultdict[str, float](float)
    oldest = now - _HALF_LIVES_COUNTED * lab.settings.queue.half_life
    theirs = select(Lease).where(col(Lease.person_id).in_(people), Lease.starts_at < now)
    for lease in session.exec(theirs.where(Lease.guaranteed_until > oldest)):
        start, end = lease.starts_at, min(lease.guaranteed_until, lease.released_at or now, now)
        if lease.draws_on:
            booked = session.get_one(Lease, lease.draws_on)
            start = max(start, min(booked.guaranteed_until, booked.released_at or now))
        amounts = lease.cpu_millis, lease.memory_bytes
        held = model.Lease(*amounts, start, end, False, tuple(lease.cards), lease.card_millis)
        usage[lease.person_id] += scales.usage(held, start, end)
    return usage
