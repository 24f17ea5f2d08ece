"""The one place where room is given out. It runs inside the caller's writing transaction."""

from datetime import timedelta

from sqlmodel import Session

from backend.allocator.model import Refusal, Request
from backend.allocator.place import place
from backend.services import capacity
from backend.services.datasets import access
from backend.services.errors import Conflict, Invalid
from backend.services.lab import Lab
from backend.services.people.records import as_owner
from backend.store.tables import Disk, Environment, Lease, Person, Start


def admit(lab: Lab, session: Session, environment: Environment, disk: Disk | None) -> None:
    """Give the environment a lease and a new start, and a disk if it has none."""
    now, spec = lab.now(), environment.spec
    duration = lab.settings.environments.default_duration
    if environment.duration_seconds:
        duration = timedelta(seconds=environment.duration_seconds)
    owner = session.get_one(Person, environment.owner_id)
    mounted = access.mounted_for(
        spec, access.rights_of(lab, session, owner, access.all_datasets(session))
    )
    request = Request(
        spec,
        now,
        now + duration,
        disk_on=disk.machine_id if disk else None,
        datasets=tuple(mounted),
        # A disk knows where its home is, and its start says if that cannot be opened.
        home=owner.home if lab.settings.environments.home != "own" and not disk else None,
    )
    answer = place(capacity.machines(lab, session), request, now)
    if isinstance(answer, Refusal):
        if answer.never:
            raise Invalid(
                answer.sentence, "never_fits", field=answer.field, machines=answer.reasons
            )
        raise Conflict(answer.sentence, "no_room", machines=answer.reasons)

    machine_id = answer.machine.id
    disk = disk or Disk(
        environment_id=environment.id,
        machine_id=machine_id,
        size_bytes=spec.disk_bytes,
        created_at=now,
    )
    lease = Lease(
        machine_id=machine_id,
        person_id=environment.owner_id,
        cpu_millis=spec.cpu_millis,
        memory_bytes=spec.memory_bytes,
        cards=list(answer.cards),
        starts_at=request.starts_at,
        guaranteed_until=request.ends_at,
    )
    start = Start(
        environment_id=environment.id,
        machine_id=machine_id,
        lease_id=lease.id,
        disk_id=disk.id,
        owner=as_owner(session, owner),
        placement=answer.reason,
        created_at=now,
    )
    environment.start_id = start.id
    session.add_all([environment, disk, lease, start])
