"""Gives an environment a larger disk. Its machine grows the disk's file at the next start."""

from sqlmodel import Session, select

from backend.protocol.quantities import MIB, exact_size, show_size
from backend.protocol.spec import Spec
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Conflict, Invalid, Lab, topics
from backend.services.fleet import allocations, capacity, disk_copies
from backend.store.tables import Disk, Environment, Person, Reservation


def grow(lab: Lab, session: Session, environment: Environment, spec: Spec) -> Spec:
    """Record the disk size of `spec`, and return the spec for the next start.

    The size counts against quotas and the machine's space at once, so nobody can take it first.
    """
    size, before = spec.disk_bytes, environment.spec.disk_bytes
    if size == before:
        return spec
    if size < before:
        raise Invalid(
            f'The disk of "{environment.name}" has {exact_size(before)}, and a disk cannot '
            "shrink. For a smaller one, create a new environment and copy your files there.",
            "cannot_shrink",
            field="disk",
        )
    environment.spec = environment.spec.model_copy(update={"disk_bytes": size})
    Quotas(lab, session).must_allow_disks(session.get_one(Person, environment.owner_id))
    if disk := disk_copies.disk_of(session, environment):
        _must_have_space(lab, session, environment, disk)
    for row in filter(None, (disk, disk_copies.copy_of(session, environment))):
        row.size_bytes = size
        topics.announce(session, topics.CAPACITY, topics.machine(row.machine_id))
    chosen = {"disk_bytes": size, "disk_is_exact": True}
    # A reservation starts the environment with its own spec, which must not undo this.
    reservations = select(Reservation).where(Reservation.environment_id == environment.id)
    for reservation in session.exec(reservations):
        reservation.spec = reservation.spec.model_copy(update=chosen)
    return spec.model_copy(update=chosen)


def _must_have_space(lab: Lab, session: Session, environment: Environment, disk: Disk) -> None:
    for machine in capacity.machines(lab, session, ids=[disk.machine_id]):
        largest = disk.size_bytes + machine.free_disk_bytes
        if environment.spec.kind == "container" and not allocations.of(session, environment):
            # Its next start must also get back the space that it gave up when it stopped.
            largest = min(largest, disk.stored_bytes + machine.free_space_bytes)
        if environment.spec.disk_bytes > largest:
            limit = "cannot grow"
            if (largest := largest // MIB * MIB) > disk.size_bytes:
                limit = f"can grow to at most {show_size(largest)}"
            raise Conflict(
                f'Machine "{machine.name}" does not have enough free disk space, so the disk of '
                f'"{environment.name}" {limit}. Delete an environment there, or ask an admin.',
                "no_room",
                field="disk",
            )
