"""Retires a machine. It leaves the lab once no environment, reservation or disk is left on it."""

from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel
from sqlmodel import Session, col, delete, select, update

from backend.protocol.quantities import show_size
from backend.services.accounts.notifications import notify
from backend.services.accounts.transactions import write_transaction
from backend.services.admin.machines import impact, recovery
from backend.services.admin.machines.impact import Affected, Impact
from backend.services.admin.restoring import orphans
from backend.services.core import (
    THE_PORTAL,
    Actor,
    Description,
    Lab,
    Request,
    access_revision,
    audit,
    topics,
)
from backend.services.core.errors import Conflict
from backend.services.fleet import allocations, disk_copies, machine_states, reservation_records
from backend.services.fleet.machine_records import named, present
from backend.services.fleet.usage import accumulator
from backend.services.scheduler import loan_recall, stops
from backend.services.scheduler.deletion import begin_deletion, finish_deletion, purge_disks
from backend.services.scheduler.reservations import release, repair
from backend.store.columns import new_id
from backend.store.tables import (
    NOBODY,
    Disk,
    Enrolment,
    Environment,
    Image,
    Lease,
    Machine,
    Maintenance,
    Person,
    ReportedDisk,
    Start,
)


class Retirement(Request):
    reason: Description = ""
    """The reason, which members can see."""
    give_up_disks: bool = False
    """Use this if the machine will never work again. Environments with no snapshot are deleted."""


class RetirementView(BaseModel):
    machine: str
    retired: bool
    running: list[str]
    """What the retirement still waits for, like the next two fields, each as OWNER/NAME."""
    reservations: list[str]
    disks: list[str]


def retire(lab: Lab, actor: Actor, name: str, request: Retirement) -> RetirementView:
    """Drain the machine, and move each disk when its environment stops. Undraining cancels this."""
    actor.must_be_admin("retire machines")
    with write_transaction(lab, actor) as session:
        machine = named(session, name)
        if request.give_up_disks:
            _must_be_silent(lab, session, machine)
        was_retiring, machine.is_retiring = machine.is_retiring, True
        machine.drained = request.reason or machine.drained or "It is being retired."
        topics.announce(session, topics.CAPACITY, topics.machine(machine.id))
        repair.repair_all(lab, session)
        lost = _give_up(lab, session, machine) if request.give_up_disks else []
        if not was_retiring:
            _notify_owners(lab, session, machine)
        detail = " ".join([request.reason, *(f'Given up: "{name}".' for name in lost)])
        audit.record(lab, session, actor, "machine.retire", machine.name, detail)
        return _finish_if_empty(lab, session, machine)


def preview(lab: Lab, actor: Actor, name: str, request: Retirement) -> Impact:
    """What `retire` would do, and to whom. Nothing changes."""
    actor.must_be_admin("retire machines")
    with lab.database.trial() as session:
        machine = named(session, name)
        if not request.give_up_disks:
            waits = "It cannot move yet, and the machine waits for it."
            affected = impact.try_draining(lab, session, machine, waits)
            affected += impact.still_running(session, machine)
            return Impact(machine=machine.name, affected=affected)
        _must_be_silent(lab, session, machine)
        affected = impact.try_draining(lab, session, machine, "It cannot move, and is cancelled.")
        return Impact(
            machine=machine.name, affected=[*affected, *_disks_given_up(lab, session, machine)]
        )


def _must_be_silent(lab: Lab, session: Session, machine: Machine) -> None:
    if machine_states.is_reporting(lab, session, machine.id):
        raise Conflict(
            f'Machine "{machine.name}" is online, so its disks can move and do not need to be '
            "given up.",
            "still_there",
        )


def _disks_given_up(lab: Lab, session: Session, machine: Machine) -> Iterator[Affected]:
    recoverable = recovery.recoverable(lab, session, machine)
    yield from recoverable.values()
    for disk, environment, owner in _disks(session, machine):
        if environment.id in recoverable or not _holds_its_files(session, disk, environment):
            continue
        size = show_size(environment.spec.disk_bytes)
        effect = f"It is deleted permanently, with its disk of {size}."
        if environment.deleted_at:
            effect = "It is in the trash, and can no longer be undeleted."
        names = {"owner": owner.name, "name": environment.name}
        yield Affected(**names, what="environment", is_promised=True, effect=effect)
    for orphan, _ in orphans.present(session, Machine.id == machine.id):
        metadata = orphan.found.papers if orphan.found else None
        yield Affected(
            owner=metadata.owner_name if metadata else "unknown",
            name=metadata.name if metadata else orphan.disk_id,
            what="disk",
            is_promised=True,
            effect="This stray disk is forgotten, and can no longer be adopted.",
        )


def _holds_its_files(session: Session, disk: Disk, environment: Environment) -> bool:
    return bool(disk.made_at) and disk == disk_copies.disk_of(session, environment)


def finish_those_empty(lab: Lab, session: Session) -> None:
    for machine in present(session, Machine.is_retiring):
        _finish_if_empty(lab, session, machine)


def _finish_if_empty(lab: Lab, session: Session, machine: Machine) -> RetirementView:
    booked = reservation_records.having(session, Lease.machine_id == machine.id)
    running = allocations.present(session, Start.machine_id == machine.id)
    disks = [
        f"{owner.name}/{environment.name}" for _, environment, owner in _disks(session, machine)
    ]
    disks += [row.disk_id for row, _ in orphans.present(session, Machine.id == machine.id)]
    is_empty = not (booked or running or disks) and loan_recall.have_left(lab, session, machine)
    if is_empty:
        _finish(lab, session, machine)
    return RetirementView(
        machine=machine.name,
        retired=is_empty,
        running=[allocation.full_name for allocation in running],
        reservations=sorted({booking.full_name for booking, _ in booked}),
        disks=sorted(set(disks)),
    )


def _finish(lab: Lab, session: Session, machine: Machine) -> None:
    """Forget the machine's hardware, since its name can be enrolled again for another."""
    accumulator.close(lab, session, machine)
    machine.retired_at, machine.is_retiring, machine.credential_digest = lab.now(), False, new_id()
    access_revision.note_change(session)
    machine.inventory = machine.surroundings = machine.held_back = None
    machine.drained = machine.seen_at = None
    machine.labels, machine.shares_cards, machine.is_on_hold = [], False, False
    session.exec(delete(Maintenance).where(col(Maintenance.machine_id) == machine.id))
    session.exec(delete(Enrolment).where(col(Enrolment.machine_name) == machine.name))
    saved_here = update(Image).where(col(Image.machine_id) == machine.id)
    # The first release saved images in a place that all machines share, so any can remove one.
    if heirs := [other for other in present(session) if other.inventory and not other.is_retiring]:
        session.exec(saved_here.values(machine_id=heirs[0].id))
    audit.record(lab, session, THE_PORTAL, "machine.retired", machine.name)
    topics.announce(session, topics.CAPACITY, topics.ALL_MACHINES, topics.MAINTENANCE)
    topics.announce(session, topics.machine(machine.id), topics.FIREWALL)


def _notify_owners(lab: Lab, session: Session, machine: Machine) -> None:
    on_it = Start.machine_id == machine.id
    for allocation in allocations.present(session, on_it, *allocations.AT_WORK):
        text = (
            f'Machine "{machine.name}", where "{allocation.name}" runs, is being retired. Stop '
            f'"{allocation.name}" when you can. Its disk then moves to another machine, and you '
            "can start it again."
        )
        allocation.notify(lab, session, "retiring", "is on a machine that is being retired", text)


def _give_up(lab: Lab, session: Session, machine: Machine) -> list[str]:
    """Return the environments that are lost. One with a snapshot or a copy is not."""
    now, why, lost = lab.now(), f'its machine, "{machine.name}", is gone', []
    session.exec(delete(ReportedDisk).where(col(ReportedDisk.machine_id) == machine.id))
    recovery.recover_all(lab, session, machine)
    for allocation in allocations.present(session, Start.machine_id == machine.id):
        stops.stop(lab, session, allocation.environment, f"It has ended, since {why}.")
        stops.record_end(lab, session, allocation.start)
    for booking, lease in reservation_records.having(session, Lease.machine_id == machine.id):
        release.release(lab, session, booking, lease, why)
        text = f'Your reservation "{booking.name}" was cancelled, because {why}.'
        if booking.reservation.seats:
            text = f'Your reservation "{booking.name}" has lost seats, because {why}.'
        booking.notify(lab, session, "reservation-cancelled", "was cancelled", text, machine.id)
    in_trash: Counter[str] = Counter()
    for disk, environment, owner in _disks(session, machine):
        if _holds_its_files(session, disk, environment):
            if environment.deleted_at:
                in_trash[owner.id] += 1
                purge_disks(session, [environment], now)
            else:
                begin_deletion(lab, session, environment, purge=True)
                text = (
                    f'Environment "{environment.name}" is deleted with the files on its disk, '
                    f"since {why}."
                )
                notify(
                    lab,
                    session,
                    owner,
                    "deleted",
                    f'Environment "{environment.name}" is lost',
                    text,
                )
                lost.append(f"{owner.name}/{environment.name}")
        disk.delete_asked_at, disk.deleted_at = disk.delete_asked_at or now, now
        finish_deletion(session, environment, now)
    for owner_id, count in in_trash.items():
        owner, subject = session.get_one(Person, owner_id), "Disks in your trash are lost"
        text = f"{count} of the disks in your trash can no longer be undeleted, since {why}."
        notify(lab, session, owner, "purged", subject, text)
    return lost


def _disks(session: Session, machine: Machine) -> list[tuple[Disk, Environment, Person]]:
    query = (
        select(Disk, Environment, Person)
        .join(Environment, col(Environment.id) == Disk.environment_id)
        .join(Person, col(Person.id) == Environment.owner_id)
        .where(Disk.machine_id == machine.id, col(Disk.deleted_at).is_(None))
        .where(Person.id != NOBODY)
    )
    return list(session.exec(query))
