from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.admission import admit
from backend.services.environments.view import EnvironmentView, is_stopping, view_of
from backend.services.errors import Conflict
from backend.services.lab import Lab
from backend.store.tables import Disk


def start(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> EnvironmentView:
    """Starting one that runs already changes nothing."""
    with lab.database.write() as session:
        record = records.find(session, actor, name, owner)
        environment = record.environment
        if environment.delete_asked_at:
            raise Conflict(f"{environment.name} is being deleted.", "being_deleted")
        if record.start.ended_at:
            disk = session.get_one(Disk, record.start.disk_id)
            admit(lab, session, environment, None if disk.delete_asked_at else disk)
            record = records.find(session, actor, name, owner)
            record.announce(session)
        elif is_stopping(record.start):
            raise Conflict(
                f"{environment.name} is still stopping. Start it once it has stopped.",
                "still_stopping",
            )
        return view_of(lab, actor, record)
