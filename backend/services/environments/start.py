from backend.services import audit
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.admission import admit
from backend.services.environments.view import EnvironmentView, is_stopping, view_of
from backend.services.errors import Conflict
from backend.services.lab import Lab
from backend.services.people import standing
from backend.store.tables import Disk


def start(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> EnvironmentView:
    """Starting one that runs already changes nothing."""
    with change(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("start")
        environment = record.environment
        if not standing.is_welcome(lab, record.owner):
            raise Conflict(
                f"{environment.name} would run as {record.owner.name}, who may not use this lab. "
                "Hand it over first.",
                "owner_gone",
            )
        if environment.delete_asked_at:
            raise Conflict(f"{environment.name} is being deleted.", "being_deleted")
        if record.start.ended_at:
            disk = session.get_one(Disk, record.start.disk_id)
            admit(lab, session, environment, None if disk.delete_asked_at else disk)
            record = records.find(lab, session, actor, name, owner)
            record.announce(session)
            audit.record(lab, session, actor, "environment.start", record.full_name)
        elif is_stopping(record.start):
            raise Conflict(
                f"{environment.name} is still stopping. Start it once it has stopped.",
                "still_stopping",
            )
        return view_of(lab, actor, record)
