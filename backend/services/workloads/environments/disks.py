"""Lets an admin list all disks, and hand over those whose owner has left."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, case, func
from sqlmodel import col, delete, select

from backend.connect.keys import new_private_key
from backend.protocol.names import Label
from backend.services.accounts import account_status, directory
from backend.services.accounts.people import is_barred
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import snapshot_records
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Actor, Conflict, Invalid, Lab, Request, audit, paging, topics
from backend.services.core.paging import Page, PageRequest
from backend.services.fleet import cluster_members
from backend.services.workloads.environments import records
from backend.services.workloads.environments.records import PRESENT
from backend.services.workloads.environments.view import EnvironmentView, view_of
from backend.store.expressions import by_code_point, json_integer, total, unindexed
from backend.store.tables import Disk, Environment, Machine, Person, ProjectSetup, Start

Order = Literal["used", "size", "owner", "made", "stopped"]

USED_BYTES = json_integer(Start.inside, "usage", "disk_bytes")

_COLUMNS: dict[str, Any] = {
    "id": Disk.id,
    "owner": Person.name,
    "name": Environment.name,
    "machine": Machine.name,
    "size_bytes": Disk.size_bytes,
    "used_bytes": USED_BYTES,
    "created_at": Environment.created_at,
    "stopped_at": Start.ended_at,
    "is_a_copy": col(Disk.copy_of).is_not(None),
    "is_being_deleted": col(Disk.delete_asked_at).is_not(None),
}
_ORDERS: dict[Order, list[Any]] = {
    "used": [func.coalesce(USED_BYTES, 0).desc()],
    "size": [col(Disk.size_bytes).desc()],
    "owner": [],
    "made": [Environment.created_at],
    "stopped": [
        case((col(Start.ended_at).is_(None), 1), else_=0),
        func.coalesce(Start.ended_at, Environment.created_at),
    ],
}
_PRESENT = (
    select(Disk)
    .select_from(Disk)
    .join(Environment, col(Environment.id) == Disk.environment_id)
    .join(Start, col(Start.id) == Environment.start_id)
    .where(col(Disk.deleted_at).is_(None), *PRESENT)
)


class DiskView(BaseModel):
    id: str
    owner: str
    name: str
    """The name of its environment."""
    machine: str
    size_bytes: int
    used_bytes: int | None
    """What the disk held when its environment last ran."""
    created_at: datetime
    stopped_at: datetime | None
    """None while its environment runs."""
    is_a_copy: bool
    is_being_deleted: bool
    owner_is_gone: bool


class DiskOwner(NamedTuple):
    name: str
    is_gone: bool
    disks: int
    used_bytes: int
    oldest: datetime


def listing(lab: Lab, actor: Actor, request: PageRequest, order: Order = "owner") -> Page[DiskView]:
    actor.must_be_admin("list everyone's disks")
    columns = _COLUMNS | {"owner_is_gone": _is_gone(lab)}
    query = _PRESENT.with_only_columns(*columns.values())
    query = query.join(Person, col(Person.id) == Environment.owner_id)
    query = query.join(Machine, col(Machine.id) == Disk.machine_id)
    keys = [*_ORDERS[order], Person.name, Environment.name, Disk.id]
    search = [Person.name, Environment.name, Machine.name, paging.label_if(_is_gone(lab), "gone")]
    with lab.database.read() as session:
        page = paging.fetch(session, query, request, keys, search, is_costly=True)
    return page.with_items(DiskView(**dict(zip(columns, row, strict=True))) for row in page)


def largest_owners(lab: Lab, actor: Actor, limit: int) -> list[DiskOwner]:
    """List the people whose disks hold the most."""
    actor.must_be_admin("list everyone's disks")
    owner_id = unindexed(Environment.owner_id).label("id")
    sums = (func.count(), total(USED_BYTES).label("used"), func.min(Environment.created_at))
    owners = _PRESENT.with_only_columns(owner_id, *sums).group_by(owner_id).subquery()
    query = select(Person.name, _is_gone(lab)).add_columns(owners)
    query = query.join(owners, owners.c.id == Person.id)
    query = query.order_by(owners.c.used.desc(), by_code_point(Person.name)).limit(limit)
    with lab.database.read() as session:
        rows = session.execute(query).all()
    return [
        DiskOwner(name, gone, disks, int(used), oldest)
        for name, gone, _, disks, used, oldest in rows
    ]


def _is_gone(lab: Lab) -> ColumnElement[bool]:
    return col(Person.blocked).is_not(None) | is_barred(lab)


class HandOver(Request):
    person: str = Field(max_length=256)
    name: Label | None = None
    """A new name, needed if the person already has an environment with this one."""


def hand_over(
    lab: Lab, actor: Actor, name: str, request: HandOver, owner: str | None = None
) -> EnvironmentView:
    """Give a blocked or departed person's stopped environment, with its disk, to someone else."""
    with lab.database.read() as session:
        records.find(lab, session, actor, name, owner)
    actor.must_be_admin("hand an environment over")
    new_owner_id = directory.in_person_field(lab, actor, request.person)
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner)
        new_owner = session.get_one(Person, new_owner_id)
        environment = record.environment
        _must_be_abandoned(lab, record)
        if not account_status.is_active(lab, new_owner):
            raise Invalid(f'User "{new_owner.name}" may not use this lab.', field="person")
        new_name = request.name or environment.name
        if records.is_name_taken(session, new_owner.id, new_name):
            detail = (
                f'User "{new_owner.name}" has an environment named "{new_name}". Choose a new name.'
            )
            raise Conflict(detail, "name_taken", field="name")
        detail = f'It is now "{new_owner.name}/{new_name}".'
        audit.record(lab, session, actor, "environment.hand-over", record.full_name, detail)
        cluster_members.leave(session, environment, lab.now())
        # The old owner was root inside, and may have copied its host key.
        environment.owner_id, environment.name = new_owner.id, new_name
        environment.host_key = new_private_key()
        snapshot_records.hand_over(session, environment)
        session.exec(delete(ProjectSetup).where(col(ProjectSetup.environment_id) == environment.id))
        # A program that the old owner chose must not start by itself with the new owner's home.
        spec = environment.spec.with_startup_of(None).with_project_files_of(environment.spec)
        environment.spec = spec.model_copy(update={"entrypoint": ""})
        Quotas(lab, session).must_allow_disks(new_owner)
        topics.announce(session, topics.CAPACITY, topics.environments(new_owner.id))
        return view_of(lab, actor, records.reload(lab, session, actor, environment))


def _must_be_abandoned(lab: Lab, record: records.Record) -> None:
    name = record.environment.name
    if account_status.is_active(lab, record.owner):
        detail = (
            f'User "{record.owner.name}" still uses this lab, so "{name}" cannot be handed over.'
        )
        raise Conflict(detail, "owner_present")
    if record.environment.delete_asked_at:
        raise Conflict(f'Environment "{name}" is being deleted.', "being_deleted")
    if record.allocation:
        raise Conflict(
            f'Environment "{name}" runs as "{record.owner.name}". Stop it first.', "still_running"
        )
