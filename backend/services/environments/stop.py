from backend.protocol.messages import Wanted
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.view import EnvironmentView, view_of
from backend.services.lab import Lab


def stop(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> EnvironmentView:
    """The disk stays. The room comes back when the machine reports that the start has ended."""
    with lab.database.write() as session:
        record = records.find(session, actor, name, owner)
        record.start.wanted = Wanted.STOPPED
        record.announce(session)
        return view_of(lab, actor, record)
