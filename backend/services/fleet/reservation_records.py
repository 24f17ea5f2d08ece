"""Finds reservations, for those who may see them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import BindParameter
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, func, or_, select

from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services.accounts.notifications import notify
from backend.services.accounts.person_records import owned_by
from backend.services.core import Actor, Forbidden, Invalid, Lab, NotFound, paging, topics
from backend.services.core.paging import Page, PageRequest
from backend.store.tables import Lease, Membership, Person, Reservation

_IS_BOOKED = (col(Lease.released_at).is_(None), col(Lease.reservation_id).is_not(None))


@dataclass(frozen=True)
class Booking:
    reservation: Reservation
    owner: Person
    leases: list[Lease]
    """One for each seat of each remaining occurrence, in order of time."""
    seat: int = 0
    """The seat that `of_seat` has selected."""

    @property
    def occurrences(self) -> list[list[Lease]]:
        """The leases of each occurrence. Maintenance may have shortened only some of its seats."""
        found: list[list[Lease]] = []
        end = None
        for lease in self.leases:
            if end is None or lease.starts_at >= end:
                found.append([])
            found[-1].append(lease)
            end = max(end or lease.guaranteed_until, lease.guaranteed_until)
        return found

    def of_seat(self, seat: int) -> "Booking":
        """One seat's weeks can be treated like a reservation without seats."""
        return replace(self, leases=[x for x in self.leases if x.seat == seat], seat=seat)

    @property
    def name(self) -> str:
        return self.reservation.name

    @property
    def full_name(self) -> str:
        return f"{self.owner.name}/{self.name}"

    def is_used_by(self, actor: Actor) -> bool:
        return actor.id == self.owner.id or actor.is_in(self.reservation.group)

    def is_changed_by(self, actor: Actor) -> bool:
        is_managed = self.reservation.group in (*actor.manages, *actor.teaches)
        return actor.id == self.owner.id or actor.is_admin or is_managed

    def must_be_changed_by(self, actor: Actor) -> "Booking":
        if not self.is_changed_by(actor):
            raise Forbidden(
                f'You may use "{self.name}", but only "{self.owner.name}" may change it.'
            )
        return self

    def announce(self, session: Session) -> None:
        """Its machines are woken too, because they fetch its image."""
        machines = {topics.machine(lease.machine_id) for lease in self.leases}
        topics.announce(session, topics.CAPACITY, topics.environments(self.owner.id), *machines)

    def notify(
        self, lab: Lab, session: Session, topic: str, subject: str, text: str, once: object = None
    ) -> None:
        """Notify the owner. `subject` follows the reservation's name."""
        once = once and f"{self.reservation.id}:{once}"
        notify(
            lab, session, self.owner, topic, f'Reservation "{self.name}" {subject}', text, once=once
        )


def span_of(seats: Sequence[Lease]) -> tuple[datetime, datetime]:
    return min(seat.starts_at for seat in seats), max(seat.guaranteed_until for seat in seats)


def present(session: Session, *conditions: Any) -> list[Booking]:
    query = select(Reservation, Person).join(Person).where(*conditions)
    rows = session.exec(query.where(col(Reservation.ended_at).is_(None))).all()
    occurrences = select(Lease).where(col(Lease.reservation_id).in_([row.id for row, _ in rows]))
    leases = defaultdict(list)
    occurrences = occurrences.order_by(col(Lease.starts_at), col(Lease.seat))
    for lease in session.exec(occurrences.where(col(Lease.released_at).is_(None))):
        leases[lease.reservation_id].append(lease)
    found = [Booking(reservation, owner, leases[reservation.id]) for reservation, owner in rows]
    return sorted(
        found,
        key=lambda booking: ([lease.starts_at for lease in booking.leases[:1]], booking.full_name),
    )


def with_id(session: Session, reservation_id: str | None) -> Booking:
    return present(session, Reservation.id == reservation_id)[0]


def having(session: Session, *conditions: Any) -> list[tuple[Booking, Lease]]:
    """Return each lease that meets these conditions, with its reservation."""
    query = select(Lease).where(*_IS_BOOKED, *conditions)
    if not (leases := session.exec(query.order_by(col(Lease.starts_at), col(Lease.seat))).all()):
        return []
    ids = {lease.reservation_id for lease in leases}
    by_id = {x.reservation.id: x for x in present(session, col(Reservation.id).in_(ids))}
    return [(by_id[str(lease.reservation_id)], lease) for lease in leases]


def seat_users(
    session: Session, reservation_ids: Collection[str | None]
) -> list[tuple[Lease, str]]:
    """Return each seat of these reservations that is in use, with the id of its user."""
    user = aliased(Lease)
    query = select(Lease, user.person_id).join(user, col(user.draws_on) == Lease.id)
    query = query.where(*_IS_BOOKED, col(Lease.reservation_id).in_(reservation_ids))
    return list(session.exec(query.where(col(user.released_at).is_(None))))


def with_a_lease(condition: Any) -> Any:
    return col(Reservation.id).in_(select(Lease.reservation_id).where(*_IS_BOOKED, condition))


def open_to(person_id: str | BindParameter[str]) -> Any:
    """Select this person's reservations and those of their groups."""
    groups = select(Membership.folded_name).where(Membership.person_id == person_id)
    return or_(Reservation.owner_id == person_id, col(Reservation.group).in_(groups))


def visible(session: Session, actor: Actor, *conditions: Any) -> list[Booking]:
    return present(session, *conditions, *_seen_by(actor))


def visible_page(
    session: Session, actor: Actor, request: PageRequest, *conditions: Any
) -> Page[Booking]:
    """The reservation whose next occurrence starts first comes first."""
    query = select(Reservation.id).join(Person).where(col(Reservation.ended_at).is_(None))
    next_start = select(func.min(Lease.starts_at)).where(Lease.reservation_id == Reservation.id)
    order = [next_start.where(*_IS_BOOKED).scalar_subquery(), Person.name, Reservation.name]
    page = paging.fetch(session, query.where(*conditions, *_seen_by(actor)), request, order)
    found = present(session, col(Reservation.id).in_(page.items))
    by_id = {booking.reservation.id: booking for booking in found}
    return page.with_items(by_id[key] for key in page)


def _seen_by(actor: Actor) -> list[Any]:
    is_seen = or_(open_to(actor.id), col(Reservation.group).in_(actor.manages))
    return [] if actor.is_admin else [is_seen]


def find(lab: Lab, session: Session, actor: Actor, name: str, owner: str | None) -> Booking:
    """A reservation that the actor may not see gives the same error as a missing one."""
    found = visible(session, actor, owned_by(lab, actor, owner), Reservation.name == folded(name))
    if not found:
        whose = f"can see no reservation of {quoted(owner)}" if owner else "have no reservation"
        raise NotFound(f"You {whose} named {quoted(name)}.")
    return found[0]


def find_usable(lab: Lab, session: Session, actor: Actor, name: str, owner: str | None) -> Booking:
    """Without an owner, this also finds a group's reservation, if only one has this name."""
    found = [] if owner else present(session, open_to(actor.id), Reservation.name == folded(name))
    if len(found) > 1 and all(booking.owner.id != actor.id for booking in found):
        owners = " and ".join(quoted(booking.owner.name) for booking in found)
        raise Invalid(f"Users {owners} each have a reservation with this name. Name its owner too.")
    return found[0] if len(found) == 1 else find(lab, session, actor, name, owner)
