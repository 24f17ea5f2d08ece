"""Adds, saves and removes images.

A saved image is a snapshot. The first release saved a file instead, which a machine must remove.
"""

from typing import Annotated

from pydantic import AfterValidator
from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.protocol import images
from backend.protocol.images import Origin, Removal
from backend.protocol.messages import Report
from backend.protocol.names import Label
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import image_records, snapshot_records
from backend.services.catalog.image_records import ImageView
from backend.services.core import Actor, Conflict, Description, Invalid, Lab, Request, audit, topics
from backend.services.workloads.environments import records as environments
from backend.store.columns import new_id
from backend.store.tables import (
    Environment,
    Image,
    ImageState,
    Machine,
    QueueEntry,
    Run,
    Snapshot,
    SnapshotKind,
)

_TO_REMOVE = (
    select(Image)
    .where(col(Image.machine_id) == bindparam("machine"))
    .where(Image.state == ImageState.REMOVING)
    .order_by(Image.id)
)


class NewSave(Request):
    name: Label
    description: Description = ""


class NewImage(NewSave):
    reference: Annotated[str, AfterValidator(images.reference)]
    """The name of a Docker image, or the URL or path of a disk image for VMs."""
    checksum: Annotated[str, AfterValidator(images.checksum)] | None = None
    """The checksum of a VM's disk image."""

    def origin(self) -> Origin:
        if not images.is_a_disk(self.reference):
            if self.checksum:
                detail = "checksum is only for a VM's image. For Docker, put @sha256:… in the name."
                raise Invalid(detail, field="checksum")
            return Origin(reference=self.reference)
        if self.reference.lower().startswith("http:") and not self.checksum:
            raise Invalid("checksum must be given for an address without TLS.", field="checksum")
        return Origin(disk=self.reference, checksum=self.checksum)


def add(lab: Lab, actor: Actor, request: NewImage) -> ImageView:
    actor.must_be_admin("add to the catalogue")
    image = Image(
        name=request.name,
        description=request.description,
        state=ImageState.READY,
        origin=request.origin(),
        created_at=lab.now(),
    )
    with write_transaction(lab, actor) as session:
        _must_be_free(request.name, list(image_records.visible(session, actor)))
        session.add(image)
        reference = images.without_secrets(request.reference)
        audit.record(lab, session, actor, "image.add", image.name, reference)
    return ImageView.of(image)


def save(
    lab: Lab, actor: Actor, name: str, request: NewSave, owner: str | None = None
) -> ImageView:
    """The environment may be running or stopped, and stays so."""
    settings = lab.settings.images
    with write_transaction(lab, actor) as session:
        record = environments.find(lab, session, actor, name, owner).must_allow("save")
        if record.environment.spec.kind == "vm":
            raise Conflict("Only a container can be saved as an image.", "not_a_container")
        visible = list(image_records.visible(session, actor))
        _must_be_free(request.name, visible)
        if sum(bool(image.owner_id) for image in visible) >= settings.most_saved:
            detail = f"You can keep at most {settings.most_saved} images. Remove one first."
            raise Conflict(detail, "too_many_images")
        image_id = new_id()
        # No name that a person can give a snapshot has a colon.
        kind, label = SnapshotKind.IMAGE, f"image:{image_id}"
        image = Image(
            id=image_id,
            owner_id=actor.id,
            name=request.name,
            description=request.description,
            state=ImageState.SAVING,
            snapshot_id=snapshot_records.order(lab, session, record.environment, kind, label).id,
            created_at=lab.now(),
        )
        session.add(image)
        record.announce(session)
        subject = f"{actor.name}/{image.name}"
        audit.record(lab, session, actor, "image.save", subject, f'From "{record.full_name}".')
    return ImageView.of(image)


def remove(lab: Lab, actor: Actor, name: str) -> None:
    """Environments that were made from it keep their own copy."""
    with write_transaction(lab, actor) as session:
        image = image_records.find(session, actor, name)
        if image.snapshot_id:
            if snapshot := session.get(Snapshot, image.snapshot_id):
                snapshot_records.delete(session, snapshot, lab.now())
            session.delete(image)
        elif image.owner_id and image.machine_id:
            image.state = ImageState.REMOVING
            topics.announce(
                session, topics.machine(image.machine_id), topics.environments(actor.id)
            )
        else:
            actor.must_be_admin("remove from the catalogue")
            session.delete(image)
        prefix = f"{actor.name}/" if image.owner_id else ""
        audit.record(lab, session, actor, "image.remove", prefix + image.name)


def _must_be_free(name: str, others: list[Image]) -> None:
    if any(image.name == name for image in others):
        detail = f'The name "{name}" is taken by an image. Choose another, or remove that one.'
        raise Conflict(detail, "name_taken", field="name")


def removals(session: Session, machine_id: str) -> list[Removal]:
    unused = (image for image in _to_remove(session, machine_id) if not _is_needed(session, image))
    return [Removal(id=image.id, folder=image.folder) for image in unused]


def record_report(session: Session, machine: Machine, report: Report) -> None:
    for image in _to_remove(session, machine.id) if report.removed_images else ():
        if image.id in report.removed_images:
            session.delete(image)
            owner = topics.environments(image.owner_id or "")
            topics.announce(session, topics.machine(machine.id), owner)


def _is_needed(session: Session, image: Image) -> bool:
    """The image's file is kept while a run or a queued environment still needs it."""
    runs = select(col(Run.spec)).where(Run.owner_id == image.owner_id, col(Run.ended_at).is_(None))
    queued = select(col(Environment.spec)).where(
        Environment.owner_id == image.owner_id,
        col(Environment.id).in_(select(QueueEntry.environment_id)),
    )
    specs = (*session.exec(runs), *session.exec(queued))
    return bool(image.origin) and any(spec.origin == image.origin for spec in specs)


def _to_remove(session: Session, machine_id: str) -> list[Image]:
    return list(session.exec(_TO_REMOVE, params={"machine": machine_id}))
