"""The images that a person can see and name."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel
from sqlmodel import Session, col, or_, select

from backend.protocol.images import Origin
from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services.actors import Actor
from backend.services.errors import Invalid, NotFound
from backend.services.lab import Lab
from backend.store.tables import Image, ImageState


class ImageView(BaseModel):
    name: str
    description: str
    private: bool
    """The caller saved it. The others are the catalogue's."""
    reference: str | None
    state: ImageState
    detail: str
    size_bytes: int | None
    created_at: datetime

    @classmethod
    def of(cls, image: Image) -> "ImageView":
        reference = image.origin.reference if image.origin and not image.owner_id else None
        return cls(**image.model_dump(), private=bool(image.owner_id), reference=reference)


def listing(lab: Lab, actor: Actor) -> list[ImageView]:
    with lab.database.read() as session:
        return [ImageView.of(image) for image in visible(session, actor)]


def show(lab: Lab, actor: Actor, name: str) -> ImageView:
    with lab.database.read() as session:
        return ImageView.of(find(session, actor, name))


def visible(session: Session, actor: Actor) -> Sequence[Image]:
    """Their own first. Not even an admin sees another's."""
    theirs = or_(Image.owner_id == actor.id, col(Image.owner_id).is_(None))
    query = select(Image).where(theirs, Image.state != ImageState.REMOVING)
    return session.exec(query.order_by(col(Image.owner_id).is_(None), Image.name)).all()


def find(session: Session, actor: Actor, name: str) -> Image:
    for image in visible(session, actor):
        if image.name == folded(name):
            return image
    raise NotFound(f"You can see no image named {quoted(name)}.")


def may_name_others(lab: Lab, actor: Actor) -> bool:
    # An image's own files run as root while it starts, so any image at all would be a way to root.
    return actor.is_admin or (lab.settings.images.others and lab.settings.environments.root)


def origin_of(lab: Lab, session: Session, actor: Actor, name: str) -> Origin | None:
    """None if the name is to be handed to Docker as it is."""
    images = visible(session, actor)
    for image in images:
        if image.name == name or (
            not image.owner_id and image.origin and image.origin.reference == name
        ):
            if image.state is not ImageState.READY:
                raise Invalid(f"image {name} cannot be used: it is {image.state}.", field="image")
            return image.origin
    registry = lab.settings.images.registry
    if registry and name.lower().startswith(f"{registry.lower()}/"):
        raise Invalid(
            "image is in the place of people's saved images. Name your own.", field="image"
        )
    if not may_name_others(lab, actor):
        names = ", ".join(image.name for image in images) or "it has none"
        raise Invalid(f"image must be left out, or be one of the lab's: {names}.", field="image")
    return None
