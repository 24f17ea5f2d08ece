"""Finds the environments that a person may see, and records what the person does to them."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from sqlalchemy import bindparam, exists, false
from sqlalchemy.orm import aliased
from sqlmodel import Session, and_, col, func, or_, select

from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.protocol.spec import Spec
from backend.services.accounts import account_status, audiences
from backend.services.accounts.notifications import notify
from backend.services.accounts.person_records import name_from, owned_by
from backend.services.core import Actor, Description, Lab, Request, audit, topics
from backend.services.core.errors import Conflict, Forbidden, NotFound
from backend.services.fleet.allocations import Allocation
from backend.store.tables import (
    NOBODY,
    Disk,
    Environment,
    Lease,
    Machine,
    Membership,
    Person,
    PortShare,
    QueueEntry,
    Reservation,
    Share,
    Start,
)

PRESENT = (col(Environment.deleted_at).is_(None), Environment.owner_id != NOBODY)

Right = Literal[
    "enter", "start", "stop", "delete", "share", "save", "extend", "resize", "configure"
]

# Whoever enters acts as the owner, so no role grants that right. Only the owner can share it.
_OWNER_RIGHTS: set[Right] = set(get_args(Right))
_ADMIN_RIGHTS: set[Right] = {"start", "stop", "delete", "extend", "resize"}
_MANAGER_RIGHTS: set[Right] = {"start", "stop"}
_GUEST_RIGHTS: set[Right] = {"enter"}

_HAS_SHARES = exists().where(col(Share.environment_id) == Environment.id).correlate(Environment)
_SHARES = (
    select(Share, Person.name)
    .join(Person)
    .where(col(Share.environment_id).in_(bindparam("ids")), col(Share.until) > bindparam("now"))
    .order_by(Person.name)
)


class Why(Request):
    reason: Description = ""
    """The owner is told the reason, if someone else makes the request."""


@dataclass(frozen=True)
class Record:
    environment: Environment
    owner: Person
    last: Allocation | None
    """The latest start, which may have ended. None if the environment has only waited."""
    machine: Machine | None
    entry: QueueEntry | None
    reservation: str | None
    """The name of the reservation that the environment uses."""
    booked_start: datetime | None
    """When a reservation will next start the environment."""
    shares: dict[str, Share]
    """The shares that are valid now, by the guest's name."""
    rights: set[Right]
    """What the actor may do with the environment."""

    @property
    def name(self) -> str:
        return self.environment.name

    @property
    def full_name(self) -> str:
        return f"{self.owner.name}/{self.name}"

    @property
    def allocation(self) -> Allocation | None:
        """The current start, until its machine reports that it has ended."""
        return self.last if self.last and not self.last.start.ended_at else None

    @property
    def running(self) -> Allocation | None:
        """The current start, unless it is pending or stopping."""
        current = self.allocation
        return None if not current or current.is_stopping or current.start.is_held_back else current

    @property
    def secrets(self) -> set[str]:
        """The names of the secrets that it has now, or gets at its next start."""
        startup = self.allocation.start.startup if self.allocation else None
        return {*self.environment.spec.secrets, *(startup.secrets if startup else ())}

    @property
    def needs_stopping(self) -> bool:
        return bool(self.entry or (self.allocation and not self.allocation.is_stopping))

    def must_allow(self, right: Right) -> "Record":
        if right not in self.rights:
            raise Forbidden(
                f'You may not {right} "{self.name}". Its owner, "{self.owner.name}", may.'
            )
        if self.machine and self.machine.is_on_hold and right not in ("enter", "share"):
            raise Conflict(
                f'The lab was restored from a backup. Nothing can change on "{self.machine.name}" '
                "until an admin has accepted the restore. Running environments keep running.",
                "on_hold",
            )
        return self

    def must_be_running(self, lab: Lab) -> Allocation:
        if not (allocation := self.running):
            raise Conflict(f'Environment "{self.name}" is not running.', "not_running")
        if not account_status.is_active(lab, self.owner):
            raise Conflict(f'User "{self.owner.name}" may not use this lab.', "owner_gone")
        return allocation

    def must_allow_spec(self, spec: Spec) -> None:
        self.must_allow("resize")
        drops_scratch = self.environment.spec.move_scratch and not spec.move_scratch
        if drops_scratch and "save" not in self.rights:
            raise Forbidden(
                f'Only "{self.owner.name}" may agree to lose the files in its /scratch.'
            )

    def announce(self, session: Session) -> None:
        topics.announce(session, topics.CAPACITY, topics.environments(self.owner.id))
        if self.last:
            self.last.announce(session)

    def log_change(
        self, lab: Lab, session: Session, actor: Actor, action: str, detail: str = ""
    ) -> None:
        """Announce a change, and write it to the audit log."""
        self.announce(session)
        audit.record(lab, session, actor, f"environment.{action}", self.full_name, detail)

    def notify_owner(
        self, lab: Lab, session: Session, actor: Actor, verb: str, more: str, cluster: str = ""
    ) -> None:
        """Tell the owner if someone else has "stopped" (`verb`) the environment or its cluster."""
        if actor.id != self.owner.id:
            name, on = cluster or self.name, self.allocation.start if self.allocation else None
            text = f'User "{actor.name}" has {verb} "{name}". {more}'.strip()
            notify(
                lab,
                session,
                self.owner,
                "stepped-in",
                f'Environment "{name}" was {verb}',
                text,
                on=on,
            )

    def stop_reason(self, actor: Actor, reason: str) -> str:
        by = "" if actor.id == self.owner.id else f'User "{actor.name}" has stopped it.'
        return with_reason(by, reason).strip()


def with_reason(sentence: str, reason: str) -> str:
    return f"{sentence} The reason: {reason.removesuffix('.')}." if reason else sentence


def find(lab: Lab, session: Session, actor: Actor, name: str, owner: str | None = None) -> Record:
    """An environment that the actor may not see gives the same error as a missing one."""
    has_name = Environment.name == folded(name)
    if records := visible(lab, session, actor, owned_by(lab, actor, owner), has_name):
        return records[0]
    raise not_found(lab, actor, "environment", name, owner)


def with_shared_port(
    lab: Lab, session: Session, actor: Actor, port: int, *conditions: Any
) -> list[Record]:
    """Return the environments whose port is shared with the actor. They may not see the rest."""
    shares = select(PortShare).join(Environment).join(Person).where(*PRESENT, *conditions)
    ids = [
        share.environment_id
        for share in session.exec(shares.where(PortShare.port == port, PortShare.until > lab.now()))
        if audiences.includes(share.audience, actor)
    ]
    query = _with_rights(actor.manages).where(col(Environment.id).in_(ids))
    return _records(lab, session, actor, session.exec(query).all()) if ids else []


def find_for_port(
    lab: Lab, session: Session, actor: Actor, name: str, owner: str | None, port: int
) -> Record:
    """Return the environment if the actor may enter it, or if this port is shared with them."""
    is_it = owned_by(lab, actor, owner), Environment.name == folded(name)
    is_own = is_oneself(lab, actor, owner)
    if not is_own and (shared := with_shared_port(lab, session, actor, port, *is_it)):
        return shared[0]
    return find(lab, session, actor, name, owner).must_allow("enter")


def not_found(lab: Lab, actor: Actor, kind: str, name: str, owner: str | None) -> NotFound:
    if is_oneself(lab, actor, owner):
        return NotFound(f"You have no {kind} named {quoted(name)}.")
    return NotFound(f"User {quoted(owner)} has no {kind} named {quoted(name)} that you can see.")


def reload(lab: Lab, session: Session, actor: Actor, environment: Environment) -> Record:
    """Read an environment again after the actor has changed it."""
    rows = session.exec(_by_id(actor.manages), params={"id": environment.id}).all()
    return _records(lab, session, actor, rows)[0]


def is_name_taken(session: Session, owner_id: str, name: str) -> bool:
    same = select(Environment.id).where(Environment.owner_id == owner_id, Environment.name == name)
    return session.exec(same.where(col(Environment.deleted_at).is_(None))).first() is not None


def is_oneself(lab: Lab, actor: Actor, owner: str | None) -> bool:
    return not owner or name_from(lab, owner) == actor.name


def shared_with(lab: Lab, actor: Actor) -> Any:
    shared = select(Share.environment_id).where(Share.person_id == actor.id)
    return col(Environment.id).in_(shared.where(Share.until > lab.now()))


def listed(lab: Lab, actor: Actor, owner: str | None, everyone: bool) -> list[Any]:
    return [] if everyone and not owner else [owned_by(lab, actor, owner)]


def seen_by(lab: Lab, actor: Actor) -> list[Any]:
    return [or_(condition, shared_with(lab, actor)) for condition in stoppable_by(actor)]


def stoppable_by(actor: Actor) -> list[Any]:
    if actor.is_admin:
        return []
    managed = [_in_groups(actor.manages)] if actor.manages else []
    return [or_(Environment.owner_id == actor.id, *managed)]


def _in_groups(groups: tuple[str, ...]) -> Any:
    members = select(Membership.person_id).where(col(Membership.folded_name).in_(groups))
    return col(Environment.owner_id).in_(members)


def visible(lab: Lab, session: Session, actor: Actor, *conditions: Any) -> list[Record]:
    query = _with_rights(actor.manages).where(*conditions, *seen_by(lab, actor))
    return _records(lab, session, actor, session.exec(query).all())


def _records(lab: Lab, session: Session, actor: Actor, rows: Sequence[Any]) -> list[Record]:
    all_shares = _shares(lab, session, [row[0].id for row in rows if row[-1]])
    records = []
    for environment, owner, start, lease, machine, entry, reservation, booked, managed, _ in rows:
        shares = all_shares[environment.id]
        roles = (
            (_OWNER_RIGHTS, owner.id == actor.id),
            (_ADMIN_RIGHTS, actor.is_admin),
            (_MANAGER_RIGHTS, managed),
            (_GUEST_RIGHTS, any(share.person_id == actor.id for share in shares.values())),
        )
        rights = {right for granted, has_role in roles if has_role for right in granted}
        last = Allocation(environment, owner, start, lease) if start else None
        record = Record(
            environment, owner, last, machine, entry, reservation, booked, shares, rights
        )
        records.append(record)
    return records


@functools.cache
def joined() -> Any:
    """Select environments with the rows that tell their state. This is slow to build."""
    # SQLModel has types for a select of at most four entities.
    selected: tuple[Any, ...] = (Environment, Person, Start, Lease, Machine, QueueEntry)
    selected += (Reservation.name,)
    reserved, source = aliased(Lease), aliased(Disk)
    return (
        select(*selected)
        .select_from(Environment)
        .join(Person, col(Person.id) == Environment.owner_id)
        .outerjoin(Start, col(Start.id) == Environment.start_id)
        .outerjoin(Lease, col(Lease.id) == Start.lease_id)
        .outerjoin(Disk, col(Disk.id) == Start.disk_id)
        # After a failed move, the environment is still on its old machine.
        .outerjoin(source, and_(col(source.id) == Disk.copy_of, col(Start.ended_at).is_not(None)))
        .outerjoin(Machine, col(Machine.id) == func.coalesce(source.machine_id, Disk.machine_id))
        .outerjoin(QueueEntry, col(QueueEntry.environment_id) == Environment.id)
        .outerjoin(
            reserved, and_(col(reserved.id) == Lease.draws_on, col(reserved.released_at).is_(None))
        )
        .outerjoin(Reservation, col(Reservation.id) == reserved.reservation_id)
        .where(*PRESENT)
        .order_by(Person.name, Environment.name)
    )


@functools.cache
def _with_rights(manages: tuple[str, ...]) -> Any:
    reservation, occurrence = aliased(Reservation), aliased(Lease)
    booked_start = (
        select(func.min(occurrence.starts_at))
        .join(reservation, col(reservation.id) == occurrence.reservation_id)
        .where(reservation.environment_id == Environment.id, col(occurrence.released_at).is_(None))
        .where(~col(occurrence.has_started_environment))
        .scalar_subquery()
    )
    is_managed = _in_groups(manages) if manages else false()
    return joined().add_columns(booked_start, is_managed, _HAS_SHARES)


@functools.cache
def _by_id(manages: tuple[str, ...]) -> Any:
    return _with_rights(manages).where(Environment.id == bindparam("id"))


def _shares(lab: Lab, session: Session, ids: list[str]) -> defaultdict[str, dict[str, Share]]:
    shares: defaultdict[str, dict[str, Share]] = defaultdict(dict)
    for share, name in session.exec(_SHARES, params={"ids": ids, "now": lab.now()}) if ids else ():
        shares[share.environment_id][name] = share
    return shares
