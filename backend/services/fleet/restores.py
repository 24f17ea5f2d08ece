"""Finds and ends the restore of an environment. The use case is in `workloads/snapshots`."""

from sqlmodel import Session

from backend.services.accounts.notifications import notify
from backend.services.core import Lab, topics
from backend.services.fleet import disk_copies
from backend.store.tables import Disk, Environment, Person, Restore


def under_way(session: Session, environment: Environment) -> Restore | None:
    restore = session.get(Restore, environment.id)
    return restore if restore and not restore.ended_at else None


def end(lab: Lab, session: Session, restore: Restore, problem: str = "") -> None:
    """With a problem, the new disk is dropped, and the old one stays as it was."""
    restore.ended_at, restore.step, restore.problem = lab.now(), "", problem
    if problem and restore.disk_id:
        disk = session.get_one(Disk, restore.disk_id)
        if disk.snapshot_id:
            disk_copies.drop(session, disk, lab.now())
    owner_id = session.get_one(Environment, restore.environment_id).owner_id
    topics.announce(session, topics.CAPACITY, topics.environments(owner_id))


def fail(lab: Lab, session: Session, restore: Restore, problem: str) -> None:
    """End the restore, and tell the owner, who may have stopped watching."""
    end(lab, session, restore, problem)
    environment = session.get_one(Environment, restore.environment_id)
    name, owner = environment.name, session.get_one(Person, environment.owner_id)
    files = "Its files are as they were."
    if environment.snapshot_id:
        files = "Its next start makes the disk from that snapshot."
    text = f'Environment "{name}" was not restored to "{restore.snapshot_name}". {problem} {files}'
    notify(lab, session, owner, "restore-failed", f'Environment "{name}" was not restored', text)


def cancel_for_a_start(lab: Lab, session: Session, environment: Environment) -> None:
    """A restore must not replace a disk on which someone has worked since its backup."""
    if not (restore := under_way(session, environment)):
        return
    if environment.snapshot_id:  # The start makes its disk from the same snapshot.
        end(lab, session, restore, "It was started, and the start makes the disk.")
    else:
        fail(lab, session, restore, "It was started before the restore had finished.")
