"""A class's starting point: the snapshot of which each seat gets a copy."""

from collections.abc import Collection
from dataclasses import replace

from sqlmodel import Session, col, select

from backend.protocol.quantities import exact_size
from backend.protocol.spec import Spec
from backend.services.accounts import audiences
from backend.services.catalog.specs import SpecFields
from backend.services.core import Actor, Conflict, Invalid, Lab, audit
from backend.services.workloads.environments import cloning
from backend.store.tables import Audience, Environment, Person, Reservation, Snapshot


def set_first(
    lab: Lab,
    session: Session,
    actor: Actor,
    reservation: Reservation,
    fields: SpecFields,
    typed: str,
) -> None:
    """A new reservation takes the sizes that it leaves out from the snapshot."""
    _set(lab, session, actor, reservation, fields, _source(lab, session, actor, reservation, typed))


def change(
    lab: Lab,
    session: Session,
    actor: Actor,
    reservation: Reservation,
    fields: SpecFields,
    typed: str | None,
) -> None:
    """Replace the starting point, remove it with "", or keep it with None. Sizes do not change."""
    if typed:
        source = _source(lab, session, actor, reservation, typed)
        source = replace(source, spec=source.spec.with_size_of(reservation.spec))
        _set(lab, session, actor, reservation, fields, source)
    elif typed == "":
        reservation.starting_point = None
    elif snapshot := session.get(Snapshot, reservation.starting_point or ""):
        _must_suit(reservation.spec, snapshot.spec)
        if reservation.group and "group" in fields.model_fields_set:
            _share(lab, session, actor, snapshot, reservation.group)


def _source(
    lab: Lab, session: Session, actor: Actor, reservation: Reservation, typed: str
) -> cloning.Source:
    if not reservation.seats or "@" not in typed:
        detail = "A starting point needs seats, and must name a snapshot, as in ENV@SNAPSHOT."
        raise Invalid(detail, field="from")
    return cloning.source_named(lab, session, actor, typed)


def _set(
    lab: Lab,
    session: Session,
    actor: Actor,
    reservation: Reservation,
    fields: SpecFields,
    source: cloning.Source,
) -> None:
    """This also shares the snapshot with the reservation's group."""
    copy = cloning.spec_of_clone(lab, session, actor, fields, source).with_startup_of(None)
    # The students may lack a dataset that the teacher's environment names.
    reservation.spec = copy.model_copy(update={"datasets": reservation.spec.datasets})
    reservation.starting_point = source.snapshot.id
    if reservation.group:
        _share(lab, session, actor, source.snapshot, reservation.group)


def _must_suit(seat: Spec, saved: Spec) -> None:
    if seat.image or seat.kind != saved.kind:
        field = "image" if seat.image else "kind"
        raise Invalid(f"{field} cannot change while the seats start from a snapshot.", field=field)
    if seat.disk_bytes < saved.disk_bytes:
        detail = f"disk must be at least {exact_size(saved.disk_bytes)}, as in the starting point."
        raise Invalid(detail, field="disk")


def labels(session: Session, ids: Collection[str | None]) -> dict[str | None, str]:
    """Return OWNER/ENV@SNAPSHOT for each of these snapshots that still exists."""
    if not any(ids):
        return {}
    rows = session.exec(
        select(Snapshot.id, Person.name, Environment.name, Snapshot.name)
        .join(Environment, col(Environment.id) == Snapshot.environment_id)
        .join(Person, col(Person.id) == Snapshot.owner_id)
        .where(col(Snapshot.id).in_(ids), col(Snapshot.deleted_at).is_(None))
        .where(col(Environment.deleted_at).is_(None))
    )
    return {key: f"{owner}/{environment}@{name}" for key, owner, environment, name in rows}


def source_for(
    lab: Lab, session: Session, actor: Actor, reservation: Reservation
) -> cloning.Source:
    """The snapshot must still be shared with the actor: a reservation by itself gives no right."""
    try:
        label = labels(session, [reservation.starting_point])[reservation.starting_point]
        return cloning.source_named(lab, session, actor, label)
    except (KeyError, Invalid):
        owner = session.get_one(Person, reservation.owner_id).name
        raise Conflict(
            f'The starting point of "{reservation.name}" was deleted, or is no longer shared with '
            f'you. Ask "{owner}" to set it again.',
            "no_starting_point",
        ) from None


def _share(lab: Lab, session: Session, actor: Actor, snapshot: Snapshot, group: str) -> None:
    before = snapshot.shared_with or Audience()
    label = labels(session, [snapshot.id]).get(snapshot.id)  # A deleted snapshot has none.
    if before.is_whole_lab or group in before.groups or not label:
        return
    if snapshot.spec.kind == "vm":
        raise Invalid("A VM's snapshot cannot be shared with a group.", field="from")
    if snapshot.owner_id != actor.id:
        detail = f'Snapshot "{label}" is not shared with @{group}, and only its owner can share it.'
        raise Invalid(detail, field="from")
    snapshot.shared_with = audiences.joined(before, Audience(groups=(group,)))
    environment, _, name = label.partition("@")
    audit.record(
        lab, session, actor, "environment.snapshot-share", environment, f"{name}, with @{group}."
    )
