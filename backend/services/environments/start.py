from backend.services import audit
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.admission import admit
from backend.services.environments.request import NewStart
from backend.services.environments.view import EnvironmentView, view_of
from backend.services.errors import Conflict
from backend.services.lab import Lab
from backend.services.people import standing


def start(
    lab: Lab, actor: Actor, name: str, request: NewStart, owner: str | None = None
) -> EnvironmentView:
    """Starting one that runs or waits already changes nothing."""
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
        if record.run and record.run.is_stopping:
            raise Conflict(
                f"{environment.name} is still stopping. Start it once it has stopped.",
                "still_stopping",
            )
        spec = request.over(environment.spec)
        if spec != environment.spec:
            record.must_allow_spec(spec)
            if record.run or record.entry:
                raise Conflict(
                    f"To change its size, resize {environment.name}, or stop it first.",
                    "still_running",
                )
        if not record.run and not record.entry:
            environment.spec = spec
            audit.record(lab, session, actor, "environment.start", record.full_name)
            admit(lab, session, actor, environment, request)
            record = records.again(lab, session, actor, environment)
            record.announce(session)
        return view_of(lab, actor, record)
