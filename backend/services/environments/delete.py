from backend.services import audit
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.deletion import begin_deletion
from backend.services.environments.telling import tell_owner, with_reason
from backend.services.environments.view import EnvironmentView, view_of
from backend.services.lab import Lab


def delete(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, reason: str = ""
) -> EnvironmentView:
    with change(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("delete")
        if not record.environment.delete_asked_at:
            more = with_reason("Its disk is gone.", reason)
            tell_owner(lab, session, actor, record, "deleted", more)
        begin_deletion(lab, session, record.environment)
        record.announce(session)
        audit.record(lab, session, actor, "environment.delete", record.full_name, reason)
        return view_of(lab, actor, record)
