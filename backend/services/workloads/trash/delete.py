"""Moves environments to the trash, on request or after a long stop, and brings them back."""

from datetime import datetime, timedelta

from sqlmodel import Session, col, select

from backend.protocol.names import Label
from backend.services.accounts import account_status
from backend.services.accounts.notifications import earlier, notify, when
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import THE_PORTAL, Actor, Conflict, Lab, Request, audit
from backend.services.fleet import reservation_records
from backend.services.scheduler.deletion import announce_disks, begin_deletion
from backend.services.workloads.environments import records as environments
from backend.services.workloads.environments.records import with_reason
from backend.services.workloads.environments.view import EnvironmentView, view_of
from backend.services.workloads.reservations import manage
from backend.services.workloads.reservations.manage import DISK_FIELDS
from backend.services.workloads.trash import records
from backend.services.workloads.trash.records import Selection
from backend.store.tables import (
    Delivery,
    Environment,
    Machine,
    Person,
    QueueEntry,
    Reservation,
    Start,
)

_EXPIRY_WARNINGS = (timedelta(days=7), timedelta(days=1))
"""Each warning comes at least this long before the deletion, even if the rule is new."""


class DeletedView(EnvironmentView):
    purge_at: datetime | None
    """Until when the trash keeps its disk. None if it is purged, or has never run."""
    kept_reservations: list[str]
    """The reservations that would have started it. They still hold their resources."""
    cancelled_reservations: list[str]


def delete(
    lab: Lab,
    actor: Actor,
    name: str,
    owner: str | None = None,
    reason: str = "",
    purge: bool = False,
    cancel_reservations: bool = False,
) -> DeletedView:
    with write_transaction(lab, actor) as session:
        record = environments.find(lab, session, actor, name, owner).must_allow("delete")
        environment = record.environment
        is_change = not environment.delete_asked_at or (purge and environment.purge_at)
        kept, cancelled = [], []
        starts_it = Reservation.environment_id == environment.id
        for booking in reservation_records.present(session, starts_it):
            if booking.reservation.batch:  # The deletion itself releases a cluster member's part.
                cancelled.append(booking.name)
            elif cancel_reservations:
                manage.cancel_booking(lab, session, actor, booking, reason)
                cancelled.append(booking.name)
            else:
                kept.append(booking.name)
        begin_deletion(lab, session, environment, purge)
        if is_change:
            more = with_reason(_fate_of_disk(lab, record.owner, environment), reason)
            record.notify_owner(lab, session, actor, "deleted", more)
        detail = f"Purged. {reason}".strip() if purge else reason
        record.log_change(lab, session, actor, "delete", detail)
        return DeletedView(
            **dict(view_of(lab, actor, record)) | {"shares": []},
            purge_at=environment.purge_at,
            kept_reservations=kept,
            cancelled_reservations=cancelled,
        )


class Undeletion(Request):
    name: Label | None = None
    """A new name, which is needed if another environment now has the old name."""


class UndeletedView(EnvironmentView):
    reservations: list[str]
    """The reservations that would have started it before it was deleted, and now will again."""


def undelete(lab: Lab, actor: Actor, selection: Selection, request: Undeletion) -> UndeletedView:
    """Bring back the most recently deleted match, stopped and without its shares or cluster."""
    with write_transaction(lab, actor) as session:
        entry = records.named(lab, session, actor, selection)[0]
        entry.must_not_be_on_hold()
        environment, old_name = entry.environment, entry.environment.name
        if not environment.deleted_at:
            raise Conflict(
                f'Environment "{old_name}" is still stopping on "{entry.machine.name}". Its files '
                "are safe. Undelete it once it has stopped.",
                "still_stopping",
            )
        name = request.name or old_name
        if environments.is_name_taken(session, entry.owner.id, name):
            detail = f'The name "{name}" is taken by another environment. Give this one a new name.'
            raise Conflict(detail, "name_taken", field="name")
        environment.name, environment.wanted_at = name, lab.now()
        environment.delete_asked_at = environment.deleted_at = environment.purge_at = None
        environment.is_run_disk = False
        announce_disks(session, environment)
        Quotas(lab, session).must_allow_disks(entry.owner)
        reservations = _rejoin_reservations(session, environment)
        record = environments.reload(lab, session, actor, environment)
        detail = f'Its name was "{old_name}".' if name != old_name else ""
        record.notify_owner(lab, session, actor, "undeleted", detail)
        record.log_change(lab, session, actor, "undelete", detail)
        return UndeletedView(**dict(view_of(lab, actor, record)), reservations=reservations)


def _rejoin_reservations(session: Session, environment: Environment) -> list[str]:
    """Skip a reservation that has been changed to another image or disk in the meantime."""
    detached = select(Reservation).where(
        Reservation.deleted_environment_id == environment.id, col(Reservation.ended_at).is_(None)
    )
    names = []
    for reservation in session.exec(detached.order_by(Reservation.name)).all():
        reservation.deleted_environment_id = None
        booked, spec = reservation.spec, environment.spec
        if all(getattr(booked, field) == getattr(spec, field) for field in DISK_FIELDS):
            reservation.environment_id = environment.id
            names.append(reservation.name)
    return names


def expire_disks(lab: Lab, session: Session) -> None:
    """Delete the environments that have been stopped for too long, if the lab has a limit."""
    if not (limit := lab.settings.environments.delete_stopped_after):
        return
    booked = select(Reservation.environment_id).where(col(Reservation.ended_at).is_(None))
    rows = session.exec(
        select(Environment, Person, Start)
        .join(Person, col(Person.id) == Environment.owner_id)
        .join(Start, col(Start.id) == Environment.start_id)
        .where(col(Start.ended_at) <= lab.now() - limit + _EXPIRY_WARNINGS[0])
        .where(col(Environment.delete_asked_at).is_(None))
        .where(col(Start.machine_id).not_in(select(Machine.id).where(Machine.is_on_hold)))
        .where(col(Environment.id).not_in(select(QueueEntry.environment_id)))
        .where(~booked.where(Reservation.environment_id == Environment.id).exists())
    ).all()
    for environment, owner, start in rows:
        assert start.ended_at
        since = max(start.ended_at, environment.wanted_at or start.ended_at)
        # A blocked owner could not act on a warning.
        if account_status.is_active(lab, owner):
            _warn_or_delete(lab, session, environment, owner, since + limit)


def _warn_or_delete(
    lab: Lab, session: Session, environment: Environment, owner: Person, due: datetime
) -> None:
    now, name, occasion = lab.now(), environment.name, f"{environment.id}:{due}"
    for ahead in _EXPIRY_WARNINGS:
        once = f"{occasion}:{ahead.days}"
        if not (warning := earlier(session, owner, "disk-expiring", once)):
            if now >= due - ahead:
                text = (
                    f'Environment "{name}" has been stopped for a long time. It will be deleted '
                    f"with all its files on {when(lab, owner, max(due, now + ahead))}. To keep "
                    f"it, start it once: labyard start {name}"
                )
                subject = f'Environment "{name}" will be deleted'
                notify(lab, session, owner, "disk-expiring", subject, text, once=once)
            return
        deliveries = select(Delivery.sent_at).where(Delivery.notice_id == warning.id)
        sent = [*session.exec(deliveries.where(Delivery.way == "mail"))] or [warning.created_at]
        # A warning counts only once it has reached the owner.
        if not (reached := sent[0] or warning.read_at):
            return
        due = max(due, reached + ahead)
    if now >= due:
        begin_deletion(lab, session, environment)
        text = (
            f'Environment "{name}" was deleted, as you were warned. '
            f"{_fate_of_disk(lab, owner, environment)}"
        )
        notify(lab, session, owner, "disk-expired", f'Environment "{name}" is deleted', text)
        audit.record(lab, session, THE_PORTAL, "environment.expire", f"{owner.name}/{name}")


def _fate_of_disk(lab: Lab, owner: Person, deleted: Environment) -> str:
    if not deleted.purge_at:
        return "Its disk is gone."
    return (
        f"Its disk is in the trash until {when(lab, owner, deleted.purge_at)}, unless its machine "
        f"needs the space sooner. To bring it back, use labyard undelete {deleted.name}."
    )
