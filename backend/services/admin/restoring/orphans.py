"""Orphans ("strays" in the API): disks that the lab does not know. Admins adopt or discard them."""

from typing import Any

from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from backend.connect.keys import new_private_key
from backend.protocol.disk_metadata import DiskMetadata, ListedDisk
from backend.protocol.names import Label
from backend.protocol.quantities import quoted
from backend.services.accounts import directory
from backend.services.accounts.transactions import write_transaction
from backend.services.admin.restoring import adoption
from backend.services.catalog import specs
from backend.services.core import Actor, Lab, Request, audit, paging, topics
from backend.services.core.errors import Conflict, Invalid, NotFound
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet import allocations
from backend.services.scheduler.adoption import guarantee_again
from backend.services.scheduler.deletion import begin_deletion
from backend.services.workloads.environments import records
from backend.services.workloads.environments.view import EnvironmentView, view_of
from backend.store.columns import new_id
from backend.store.tables import Environment, Machine, Person, ReportedDisk

_ORPHANS = (
    select(ReportedDisk, Machine)
    .join(Machine)
    .where(col(Machine.is_on_hold).is_(False), col(Machine.retired_at).is_(None))
    .where(col(ReportedDisk.found).is_not(None), col(ReportedDisk.delete_asked_at).is_(None))
)
_ORDER = (Machine.name, ReportedDisk.disk_id)


class Adoption(Request):
    person: str | None = Field(default=None, max_length=256)
    """The new owner. The default is the former owner."""
    name: Label | None = None
    """A new name, in case the owner already has an environment with the former one."""


class StrayView(BaseModel):
    disk: str
    """Its id, which is also the name of its folder on the machine."""
    machine: str
    running: bool
    owner: str | None
    name: str | None
    size: str | None
    """The owner, name and size come from the machine. A copy that never ran has none of them."""


def listing(lab: Lab, actor: Actor, request: PageRequest) -> Page[StrayView]:
    actor.must_be_admin("see strays")
    with lab.database.read() as session:
        page = paging.fetch(session, _ORPHANS, request, _ORDER)
        return page.with_items(_view(row, machine) for row, machine in page)


def adopt(lab: Lab, actor: Actor, disk: str, request: Adoption) -> EnvironmentView:
    """Make an environment of an orphan. If it is running, it is not disturbed."""
    actor.must_be_admin("adopt strays")
    with lab.database.read() as session:
        former = _described(_find(session, disk)[0])[1].owner_name
    owner_id = directory.in_person_field(lab, actor, request.person or former)
    with write_transaction(lab, actor) as session:
        row, machine = _find(session, disk)
        (found, metadata), owner = _described(row), session.get_one(Person, owner_id)
        if (owner.name, owner.uid) != (metadata.owner_name, metadata.owner_uid):
            if found.alive and owner.uid != metadata.owner_uid:
                raise Conflict(
                    f'It runs as "{metadata.owner_name}" with the UID {metadata.owner_uid}, and '
                    f'"{owner.name}" has {owner.uid}. Make an account with that UID, or wait '
                    "until it has stopped.",
                    "still_running",
                )
            if not request.person:
                detail = f'It belonged to a "{owner.name}" with the UID {metadata.owner_uid}.'
                raise Invalid(f"{detail} Name the person who should own it.", field="person")
            if not found.alive:  # The old owner was root inside, and may have copied it.
                metadata = metadata.model_copy(update={"host_key": new_private_key()})
        name = request.name or metadata.name
        same_name = (Environment.owner_id == owner.id, Environment.name == name)
        if records.visible(lab, session, actor, *same_name):
            detail = (
                f'User "{owner.name}" has an environment named "{name}". Give this one a new name.'
            )
            raise Conflict(detail, "name_taken", field="name")
        environment = _take_in(lab, session, row, metadata, owner, name)
        if (run := allocations.of(session, environment)) and found.alive:
            guarantee_again(lab, session, run)
        detail = f'From "{machine.name}", where it was "{metadata.owner_name}/{metadata.name}".'
        audit.record(lab, session, actor, "environment.adopt", f"{owner.name}/{name}", detail)
        return view_of(lab, actor, records.reload(lab, session, actor, environment))


def discard(lab: Lab, actor: Actor, disk: str, purge: bool = False) -> None:
    """It goes to its owner's trash, or to the admin's if the lab does not know that person.

    A copy that never ran cannot be adopted either, so it is removed at once.
    """
    actor.must_be_admin("discard strays")
    with write_transaction(lab, actor) as session:
        row, machine = _find(session, disk)
        if (view := _view(row, machine)).running:
            raise Conflict("It is running. Adopt it, and then delete it.", "still_running")
        was = f'It was "{view.owner}/{view.name}".' if view.name else ""
        audit.record(lab, session, actor, "disk.discard", f"{row.disk_id} on {machine.name}", was)
        topics.announce(session, topics.machine(machine.id))
        if purge or not (row.found and (metadata := row.found.papers)) or metadata.is_lent:
            row.delete_asked_at = lab.now()
            return
        same = (Person.name == metadata.owner_name, Person.uid == metadata.owner_uid)
        if not (owner := session.exec(select(Person).where(*same)).first()):
            owner = session.get_one(Person, actor.id)
            metadata = metadata.model_copy(update={"host_key": new_private_key()})
        # Its own name may be in use, and needs to be free only outside the trash.
        environment = _take_in(lab, session, row, metadata, owner, new_id())
        begin_deletion(lab, session, environment)
        environment.name = metadata.name


def present(session: Session, *conditions: Any) -> list[tuple[ReportedDisk, Machine]]:
    return paging.fetch(session, _ORPHANS.where(*conditions), WHOLE, _ORDER).items


def _find(session: Session, disk: str) -> tuple[ReportedDisk, Machine]:
    if found := present(session, ReportedDisk.disk_id == disk.strip().lower()):
        return found[0]
    raise NotFound(f"There is no stray disk with the ID {quoted(disk)}.")


def _described(row: ReportedDisk) -> tuple[ListedDisk, DiskMetadata]:
    if not (row.found and row.found.papers):
        raise Conflict(
            "This disk cannot be adopted: the machine has no metadata for it. It may be a copy "
            "that was never started.",
            "no_papers",
        )
    return row.found, row.found.papers


def _take_in(
    lab: Lab, session: Session, row: ReportedDisk, metadata: DiskMetadata, owner: Person, name: str
) -> Environment:
    found = _described(row)[0]
    environment = _row_for(lab, session, found, metadata)
    environment.owner_id, environment.name, environment.deleted_at = owner.id, name, None
    session.delete(row)
    adoption.take_in(lab, session, row.machine_id, found, metadata, environment)
    return environment


def _row_for(lab: Lab, session: Session, found: ListedDisk, metadata: DiskMetadata) -> Environment:
    """A running environment accepts only certificates with its own id, so it must keep the id."""
    known = session.get(Environment, metadata.environment_id)
    if not known or (known.deleted_at and (found.alive or not known.purge_at)):
        return known or adoption.new_environment(lab, metadata, metadata.environment_id)
    if found.alive:
        raise Conflict(
            f'It runs, and "{known.name}" is another copy of it. Delete that one first, or shut '
            "this one down on its machine.",
            "still_running",
        )
    return adoption.new_environment(lab, metadata, new_id())


def _view(row: ReportedDisk, machine: Machine) -> StrayView:
    metadata = row.found.papers if row.found else None
    return StrayView(
        disk=row.disk_id,
        machine=machine.name,
        running=bool(row.found and row.found.alive),
        owner=metadata.owner_name if metadata else None,
        name=metadata.name if metadata else None,
        size=specs.view_of(metadata.spec).size if metadata else None,
    )
