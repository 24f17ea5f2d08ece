from sqlmodel import Session

from backend.connect.keys import new_private_key
from backend.protocol.quantities import quoted, show_cpus, show_size
from backend.protocol.spec import Spec
from backend.services import audit
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.datasets import access
from backend.services.environments import records
from backend.services.environments.admission import admit
from backend.services.environments.request import NewEnvironment
from backend.services.environments.view import EnvironmentView, view_of
from backend.services.errors import Conflict, Invalid
from backend.services.images import records as images
from backend.services.lab import Lab
from backend.store.tables import Environment, Person


def create(lab: Lab, actor: Actor, request: NewEnvironment) -> EnvironmentView:
    environment = Environment(
        owner_id=actor.id,
        name=request.name,
        spec=request.spec(lab.settings.environments),
        duration_seconds=int(request.duration.total_seconds()) if request.duration else None,
        host_key=new_private_key(),
        start_id="",
        created_at=lab.now(),
    )
    with change(lab, actor) as session:
        same_name = (Environment.owner_id == actor.id, Environment.name == request.name)
        for other in records.visible(lab, session, actor, *same_name):
            step = "Choose another name, or delete that one first"
            if other.environment.delete_asked_at:
                step = "It is being deleted: wait a moment, or choose another name"
            raise Conflict(
                f"The name {request.name} is taken by one of your environments. {step}.",
                "name_taken",
                field="name",
            )
        environment.spec = _with_names_looked_up(lab, session, actor, environment.spec)
        try:
            admit(lab, session, environment, disk=None)
        except Conflict as refusal:
            if request.queue:
                refusal.detail += " This lab has no queue to wait in."
            raise
        record = records.find(lab, session, actor, request.name)
        record.announce(session)
        audit.record(lab, session, actor, "environment.create", record.full_name, _given(record))
        return view_of(lab, actor, record)


def _with_names_looked_up(lab: Lab, session: Session, actor: Actor, spec: Spec) -> Spec:
    owner = session.get_one(Person, actor.id)
    readable = access.rights_of(lab, session, owner, access.all_datasets(session))
    for name in spec.datasets or ():
        if name not in readable:
            raise Invalid(
                f"datasets names {quoted(name)}, and you may read no dataset of that name. Yours "
                f"are: {', '.join(readable) or 'none'}.",
                field="datasets",
            )
    origin = images.origin_of(lab, session, actor, spec.image) if spec.image else None
    return spec.model_copy(update={"origin": origin})


def _given(record: records.Record) -> str:
    spec = record.environment.spec
    size = f"{show_cpus(spec.cpu_millis)} and {show_size(spec.memory_bytes)}"
    size += "".join(f", {card}" for card in record.lease.cards)
    return f"{size} on {record.machine.name}, from {spec.image or 'the default image'}."
