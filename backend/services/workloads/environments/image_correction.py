"""Gives another image to an environment that has no disk yet, as after a mistyped image name.

Only a machine can tell whether a registry has an image, so a wrong name shows at the first start.
"""

from sqlmodel import Session, col, select

from backend.protocol.spec import Spec
from backend.services.catalog import specs
from backend.services.core import Actor, Conflict, Lab
from backend.services.workloads.environments import records
from backend.services.workloads.environments.records import Record
from backend.store.tables import Disk, ProjectSetup, Reservation


def is_possible(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> bool:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        return "configure" in record.rights and not _obstacle(session, record)


def correct(lab: Lab, session: Session, actor: Actor, record: Record, image: str) -> None:
    """Run this inside the transaction of a start. Naming the present image changes nothing."""
    environment = record.environment
    if image == environment.spec.image:
        return
    record.must_allow("configure")
    if obstacle := _obstacle(session, record):
        detail = f'The image of "{record.name}" cannot be changed, because {obstacle}.'
        raise Conflict(f"{detail} Create a new environment instead.", "image_in_use", field="image")
    spec = environment.spec.model_copy(update={"image": image})
    environment.spec = spec = specs.with_names_looked_up(lab, session, actor, spec)
    # A reservation and a project's set-up each keep a spec, which must not bring the old name back.
    booked = select(Reservation).where(Reservation.environment_id == environment.id)
    for reservation in session.exec(booked):
        reservation.spec = with_image_of(spec, reservation.spec)
    if setup := session.get(ProjectSetup, environment.id):
        setup.requested = with_image_of(spec, setup.requested)
        setup.chosen = list(dict.fromkeys([*setup.chosen, "image"]))
    record.log_change(lab, session, actor, "configure", f'Its image is now "{image}".')


def with_image_of(source: Spec, spec: Spec) -> Spec:
    names = ("image", "origin", "public_image_only")
    return spec.model_copy(update={name: getattr(source, name) for name in names})


def _obstacle(session: Session, record: Record) -> str:
    environment, spec = record.environment, record.environment.spec
    made = select(Disk.id).where(
        Disk.environment_id == environment.id, col(Disk.made_at).is_not(None)
    )
    if session.exec(made).first():
        return "its disk has already been made from that image"
    if environment.snapshot_id or (spec.project and spec.origin and spec.origin.snapshot):
        return "it starts from a snapshot"
    return "it is starting" if record.allocation or record.entry else ""
