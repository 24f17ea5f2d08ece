"""The images that a person can see and name."""

from datetime import datetime
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from pydantic import BaseModel
from sqlmodel import Session, case, col, or_, select

from backend.protocol.images import Origin
from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.protocol.spec import Kind, Spec
from backend.services.accounts import account_status
from backend.services.accounts.person_records import groups_of
from backend.services.core import Actor, Invalid, Lab, NotFound, paging
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.store.tables import NOBODY, Image, ImageState, Person, Role

# An agent of the first release was saving it, in a way that no longer exists.
_CUT_OFF = {
    "state": ImageState.FAILED,
    "detail": "Labyard was upgraded while it was being saved. Remove it, and save it again.",
}


class ImageView(BaseModel):
    name: str
    description: str
    private: bool
    """The caller has saved this image. All others are from the catalogue."""
    kind: Kind
    reference: str | None
    """For a VM's image this is only the file name, because a URL may contain a secret."""
    state: ImageState
    detail: str
    size_bytes: int | None
    created_at: datetime

    @classmethod
    def of(cls, image: Image) -> "ImageView":
        origin = image.origin if image.origin and not image.owner_id else Origin()
        reference = origin.disk and PurePosixPath(urlsplit(origin.disk).path).name
        is_cut_off = image.state is ImageState.SAVING and not image.snapshot_id
        return cls(
            **image.model_dump() | (_CUT_OFF if is_cut_off else {}),
            private=bool(image.owner_id),
            kind="vm" if origin.disk else "container",
            reference=reference or origin.reference,
        )


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[ImageView]:
    with lab.database.read() as session:
        page = visible(session, actor, request)
        return page.with_items(map(ImageView.of, page))


def show(lab: Lab, actor: Actor, name: str) -> ImageView:
    with lab.database.read() as session:
        return ImageView.of(find(session, actor, name))


def visible(session: Session, actor: Actor, request: PageRequest = WHOLE) -> Page[Image]:
    """The actor's own images come first. Not even an admin sees another person's."""
    is_in_catalog = col(Image.owner_id).is_(None)
    query = select(Image).where(or_(Image.owner_id == actor.id, is_in_catalog))
    order = [case((is_in_catalog, 1), else_=0), Image.name]
    return paging.fetch(session, query.where(Image.state != ImageState.REMOVING), request, order)


def find(session: Session, actor: Actor, name: str) -> Image:
    for image in visible(session, actor):
        if image.name == folded(name):
            return image
    raise NotFound(f"There is no image named {quoted(name)} that you can see.")


def may_name_others(lab: Lab, actor: Actor) -> bool:
    # An image's own files run as root while it starts, so any image at all would be a way to root.
    return actor.is_admin or (lab.settings.images.others and lab.settings.environments.root)


def for_machine(lab: Lab, session: Session, spec: Spec, owner_id: str) -> Spec:
    """Say whether the machine may use its own images and registry credentials for this spec.

    This is decided anew each time, so a start that failed works once its image is in the catalog.
    """
    if not spec.image or spec.origin or owner_id == NOBODY:  # Only admins lend.
        return spec
    owner = session.get_one(Person, owner_id)
    catalog = session.exec(select(col(Image.origin)).where(col(Image.owner_id).is_(None))).all()
    is_listed = any(origin and origin.reference == spec.image for origin in catalog)
    is_admin = account_status.role_of(lab, owner, groups_of(session, owner))[0] is Role.ADMIN
    is_allowed = is_listed or (is_admin and not spec.public_image_only)
    return spec.model_copy(update={"public_image_only": not is_allowed})


def is_for_vms(session: Session, name: str) -> bool:
    in_catalogue = select(Image).where(col(Image.owner_id).is_(None), Image.name == name)
    return any(image.origin and image.origin.disk for image in session.exec(in_catalogue))


def origin_of(lab: Lab, session: Session, actor: Actor, name: str, kind: Kind) -> Origin | None:
    """Return None if the name is not in the catalogue and not a saved image. See `for_machine`."""
    if kind == "container" and is_for_vms(session, name):
        raise Invalid(f'image "{name}" is for VMs, so kind must be "vm".', field="image")
    images = [image for image in visible(session, actor) if ImageView.of(image).kind == kind]
    for image in images:
        reference = image.origin.reference if image.origin and not image.owner_id else None
        if name in (image.name, reference):
            if (state := ImageView.of(image).state) is not ImageState.READY:
                raise Invalid(f'image "{name}" cannot be used: it is {state}.', field="image")
            return image.origin
    registry = lab.settings.images.registry
    if registry and name.lower().startswith(f"{registry.lower()}/"):
        raise Invalid(
            "image cannot be in the registry of people's saved images. Give the name of one of "
            "your own.",
            field="image",
        )
    if kind == "vm" or not may_name_others(lab, actor):
        names = ", ".join(image.name for image in images) or "it has none"
        which = "the lab's for VMs" if kind == "vm" else "the lab's"
        raise Invalid(f"image must be left out, or be one of {which}: {names}.", field="image")
    return None
