"""Finds and lists the entries in the trash. Only their owners and admins can see them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlmodel import Session, and_, col, func, or_, select

from backend.protocol.names import folded, one_line
from backend.protocol.quantities import quoted, show_duration
from backend.services.core import Actor, Conflict, Lab, NotFound, Request, paging
from backend.services.core.paging import Page, PageRequest
from backend.services.fleet import disk_copies
from backend.services.workloads.environments import records as environments
from backend.services.workloads.environments.disks import USED_BYTES
from backend.store.tables import Disk, Environment, Machine, Person, Start

IN_TRASH = (col(Environment.purge_at).is_not(None), col(Environment.deleted_at).is_not(None))
"""The environment has stopped, and its disk is kept."""

ID_LENGTH = 8
"""People see this much of an environment's id, to tell apart those of one name."""
SHORT_ID = func.substr(Environment.id, 1, ID_LENGTH)

_LAST_DISK = select(Start.disk_id).where(Start.id == Environment.start_id).correlate(Environment)
# After its machine has died, an environment's files may be only in a snapshot.
_HAS_NO_DISK = (col(Environment.snapshot_id).is_not(None), Disk.id == _LAST_DISK.scalar_subquery())

ENTRIES = (
    select(Environment, Person, Machine)
    .select_from(Environment)
    .join(Person, col(Person.id) == Environment.owner_id)
    .join(Disk, col(Disk.environment_id) == Environment.id)
    .join(Machine, col(Machine.id) == Disk.machine_id)
    .where(col(Environment.purge_at).is_not(None))
    .where(or_(and_(*disk_copies.IS_ORIGINAL), and_(*_HAS_NO_DISK)))
)
"""This includes environments that are still stopping."""

_COLUMNS: dict[str, Any] = {
    "id": SHORT_ID,
    "name": col(Environment.name),
    "owner": col(Person.name),
    "machine": col(Machine.name),
    "disk_bytes": col(Disk.size_bytes),
    "used_bytes": USED_BYTES,
    "from_run": col(Environment.is_run_disk),
    "stopping": col(Environment.deleted_at).is_(None),
    "created_at": col(Environment.created_at),
    "deleted_at": col(Environment.delete_asked_at),
    "purge_at": col(Environment.purge_at),
}
_ROWS = ENTRIES.with_only_columns(*_COLUMNS.values())
_ROWS = _ROWS.outerjoin(Start, col(Start.id) == Environment.start_id)
_NEWEST_FIRST = [col(Environment.delete_asked_at).desc(), col(Environment.id).desc()]


class Selection(Request):
    owner: str | None = Field(default=None, max_length=256)
    """Whose trash, if not the caller's."""
    everyone: bool = False
    """Select the trash of everyone whom the caller may see."""
    name: str | None = Field(default=None, max_length=256)
    id: str | None = Field(default=None, max_length=256)
    machine: str | None = Field(default=None, max_length=256)
    runs: bool | None = None
    """True for only the disks of finished runs, and false for all but those."""

    def conditions(self, lab: Lab, actor: Actor) -> list[Any]:
        conditions = environments.listed(lab, actor, self.owner, self.everyone)
        if not actor.is_admin:
            conditions.append(Environment.owner_id == actor.id)
        texts = ((Environment.name, self.name), (SHORT_ID, self.id), (Machine.name, self.machine))
        conditions += [
            column == folded(one_line(text)) for column, text in texts if text is not None
        ]
        if self.runs is not None:
            conditions.append(Environment.is_run_disk == self.runs)
        return conditions


@dataclass(frozen=True)
class Entry:
    environment: Environment
    owner: Person
    machine: Machine

    @property
    def full_name(self) -> str:
        return f"{self.owner.name}/{self.environment.name}"

    def must_not_be_on_hold(self) -> None:
        if self.machine.is_on_hold:
            raise Conflict(
                f'The lab was restored from a backup. The trash on "{self.machine.name}" cannot '
                "change until an admin has accepted the restore.",
                "on_hold",
            )


def entries(session: Session, *conditions: Any, limit: int | None = None) -> list[Entry]:
    newest_first = (col(Environment.delete_asked_at).desc(), col(Environment.created_at).desc())
    query = ENTRIES.where(*conditions).order_by(*newest_first).limit(limit)
    return [Entry(*row) for row in session.exec(query)]


def named(lab: Lab, session: Session, actor: Actor, selection: Selection) -> list[Entry]:
    """Return at least one entry. A hidden entry gives the same error as a missing one."""
    if matches := entries(session, *selection.conditions(lab, actor)):
        return matches
    what = f"named {quoted(selection.name)}"
    what += f" with the id {quoted(selection.id)}" if selection.id else ""
    if not environments.is_oneself(lab, actor, selection.owner):
        raise NotFound(
            f"The trash of {quoted(selection.owner)} has nothing {what} that you can see."
        )
    name = folded(one_line(selection.name or ""))
    is_live = (Environment.name == name, col(Environment.delete_asked_at).is_(None))
    if not selection.id and environments.visible(
        lab, session, actor, Person.id == actor.id, *is_live
    ):
        raise NotFound(
            f'Environment "{name}" is not in the trash: it has not been deleted. See: labyard list'
        )
    retention = show_duration(lab.settings.environments.trash_retention)
    raise NotFound(
        f"Your trash has nothing {what}. It keeps disks for up to {retention}. See: labyard trash"
    )


class TrashView(BaseModel):
    id: str
    """Distinguishes entries with the same name."""
    name: str
    owner: str
    machine: str
    disk_bytes: int
    used_bytes: int | None
    """What the disk held when the environment last ran."""
    from_run: bool
    """It is the disk of a finished run."""
    stopping: bool
    """It can be undeleted once it has stopped."""
    created_at: datetime
    deleted_at: datetime
    purge_at: datetime
    """When its disk is deleted permanently. That happens sooner if its machine needs the space."""


def listing(lab: Lab, actor: Actor, selection: Selection, request: PageRequest) -> Page[TrashView]:
    """List the trash, the most recently deleted first."""
    query = _ROWS.where(*selection.conditions(lab, actor))
    search = [Environment.name, Person.name, Machine.name]
    with lab.database.read() as session:
        page = paging.fetch(session, query, request, _NEWEST_FIRST, search)
    return page.with_items(TrashView(**dict(zip(_COLUMNS, row, strict=True))) for row in page)


def count(lab: Lab, actor: Actor, selection: Selection) -> int:
    with lab.database.read() as session:
        return paging.count(session, ENTRIES.where(*selection.conditions(lab, actor)))
