"""Works out what `from` names for a new environment or a run, and the spec that follows."""

from dataclasses import dataclass
from typing import Any

from sqlmodel import Session, col, select

from backend.protocol.names import folded
from backend.protocol.quantities import exact_size, first_few, quoted
from backend.protocol.spec import Spec
from backend.services.accounts import account_status, audiences, person_records
from backend.services.catalog import snapshot_records, specs, variables
from backend.services.catalog.snapshot_store import repositories
from backend.services.catalog.specs import SpecFields
from backend.services.core import Actor, Invalid, Lab, NotFound, audit
from backend.services.workloads.environments import records
from backend.store.tables import Environment, Person, Snapshot, SnapshotKind


@dataclass(frozen=True)
class Source:
    snapshot: Snapshot
    spec: Spec
    """Its variables, secrets and command are the environment's present ones, if it is one's own."""
    label: str
    """As in OWNER/ENV@SNAPSHOT."""


def source_named(lab: Lab, session: Session, actor: Actor, typed: str) -> Source:
    """Without a snapshot's name, this may order a snapshot of the disk as it is now."""
    owner, _, rest = typed.strip().rpartition("/")
    name, has_snapshot, snapshot_name = (part.strip() for part in rest.partition("@"))
    if not name or (has_snapshot and not snapshot_name):
        detail = (
            f"from must look like ENV, ENV@SNAPSHOT or OWNER/ENV@SNAPSHOT, not {quoted(typed)}."
        )
        raise Invalid(detail, field="from")
    is_own = records.is_oneself(lab, actor, owner)
    scope = actor.environment
    if scope and (has_snapshot or not is_own or folded(name) != scope.name):
        raise scope.refusal(f'can copy only "{scope.name}" as it is now')
    try:
        if is_own:
            source = _own(lab, session, actor, name, snapshot_name)
        else:
            source = _shared(lab, session, actor, owner, name, snapshot_name)
    except NotFound as error:
        raise Invalid(error.detail, field="from") from None
    repositories.begin_use(session, source.snapshot.repository_id)
    audit.record(lab, session, actor, "snapshot.use", source.label)
    return source


def present_state_of(lab: Lab, session: Session, actor: Actor, name: str) -> Source:
    """The caller has checked that the actor may copy this environment of theirs."""
    source = _own(lab, session, actor, name, "")
    repositories.begin_use(session, source.snapshot.repository_id)
    return source


def spec_of_clone(
    lab: Lab, session: Session, actor: Actor, fields: SpecFields, source: Source
) -> Spec:
    """What the request leaves out is as in the source, except for its machine."""
    base, least = source.spec, source.spec.disk_bytes
    is_own = source.snapshot.owner_id == actor.id
    fresh: dict[str, Any] = {"image": None, "origin": None, "mentioned_datasets": ()}
    fresh["hardware"] = base.hardware.model_copy(update={"machine": None})
    # The other person's datasets and their consent to lose /scratch do not pass to the clone.
    fresh |= {} if is_own else {"datasets": None, "move_scratch": True}
    spec = _spec_on(lab, session, fields, source, base.model_copy(update=fresh))
    if fields.disk and spec.disk_bytes < least:
        detail = f'disk must be at least {exact_size(least)}, the size of "{source.label}".'
        raise Invalid(detail, field="disk")
    entrypoint = base.entrypoint if fields.entrypoint is None else spec.entrypoint
    disk = {"disk_bytes": max(spec.disk_bytes, least), "disk_is_exact": True}
    return spec.model_copy(update={"entrypoint": entrypoint, **disk})


def start_from(environment: Environment, source: Source) -> None:
    """Call this once the environment is added, so that the source's image is not looked up."""
    environment.spec = environment.spec.model_copy(update={"image": source.spec.image})
    environment.snapshot_id = source.snapshot.id


def spec_of_run(lab: Lab, session: Session, fields: SpecFields, source: Source) -> Spec:
    """The snapshot is the run's image, so the run's own disk and sizes are as for any other."""
    if source.spec.kind == "vm":
        detail = f'Snapshot "{source.label}" is a VM\'s snapshot, and a run needs a container.'
        raise Invalid(f"{detail} Use labyard create --from instead.", field="from")
    spec = _spec_on(lab, session, fields, source, None)
    spec = variables.merged(spec.with_startup_of(source.spec), dict(spec.variables))
    if fields.entrypoint is None:
        # A service that the source starts would take the run's command for its arguments.
        return spec.model_copy(
            update={"entrypoint": None if source.spec.entrypoint is None else ""}
        )
    return spec


def _spec_on(
    lab: Lab, session: Session, fields: SpecFields, source: Source, base: Spec | None
) -> Spec:
    """The result names no image, so that none is looked up. The caller adds the source's."""
    if fields.image:
        detail = "image cannot be given with from, since a snapshot has its own image."
        raise Invalid(detail, field="image")
    fixed = {"kind": source.spec.kind, "architecture": source.snapshot.architecture}
    for field, value in fixed.items():
        if getattr(fields, field) not in (None, value):
            raise Invalid(f'{field} must be {value}, as in "{source.label}".', field=field)
    spec = specs.spec_of(lab, session, fields.model_copy(update=fixed), base)
    return spec.model_copy(update={"image": None})


def _own(lab: Lab, session: Session, actor: Actor, name: str, snapshot_name: str) -> Source:
    record = records.find(lab, session, actor, name)
    environment = record.environment
    if snapshot_name:
        snapshots = snapshot_records.of_environment(session, environment.id)
        snapshot = snapshot_records.named(snapshots, record.name, snapshot_name)
        spec = snapshot_records.must_be_ready(snapshot).spec.with_startup_of(environment.spec)
        spec = spec.with_project_files_of(snapshot.spec)
        return Source(snapshot, spec, f"{record.full_name}@{snapshot.name}")
    known = snapshot_records.latest(session, environment.id)
    last_start = record.last.start if record.last else None
    if environment.snapshot_id:  # It has no disk yet, and will have this one.
        known = session.get(Snapshot, environment.snapshot_id)
        known = known if known and known.owner_id == actor.id and not known.deleted_at else None
    elif known and not snapshot_records.is_current(known, last_start):
        known = None
    if not known:
        record.must_allow("save")
        stamp = f"{lab.now().astimezone(actor.zone):%Y-%m-%d-%H%M}"
        kind = SnapshotKind.TEMPORARY
        known = snapshot_records.order(lab, session, environment, kind, f"copy-{stamp}")
    spec = environment.spec.with_project_files_of(environment.spec)
    return Source(known, spec, f"{record.full_name}@{known.name}")


def _shared(
    lab: Lab, session: Session, actor: Actor, owner: str, name: str, snapshot_name: str
) -> Source:
    """No role gives this right. A snapshot that is not shared looks like a missing one."""
    rows = shared_with(lab, session, actor, person_records.owned_by(lab, actor, owner))
    labels = {f"{row[1].name}@{row[0].name}": row for row in rows}
    if found := labels.get(f"{folded(name)}@{folded(snapshot_name)}"):
        snapshot, environment, person = found
        spec = snapshot.spec.with_startup_of(None).with_project_files_of(snapshot.spec)
        return Source(snapshot, spec, f"{person.name}/{environment.name}@{snapshot.name}")
    if not rows:
        raise NotFound(
            f"{quoted(owner)} has shared no snapshot with you. They can do that with: "
            f"labyard snapshots share ENV SNAPSHOT {actor.name}"
        )
    names = first_few([f"{rows[0][2].name}/{label}" for label in labels], 8)
    raise NotFound(
        f'Name one of the snapshots that "{rows[0][2].name}" has shared with you: {names}.'
    )


def shared_with(
    lab: Lab, session: Session, actor: Actor, *conditions: Any
) -> list[tuple[Snapshot, Environment, Person]]:
    """Return other people's snapshots that the actor may start from, the newest first."""
    rows = session.exec(
        select(Snapshot, Environment, Person)
        .join(Environment, col(Environment.id) == Snapshot.environment_id)
        .join(Person, col(Person.id) == Snapshot.owner_id)
        .where(col(Snapshot.shared_with).is_not(None), Person.id != actor.id, *conditions)
        .where(*snapshot_records.IS_BACKUP)
        .order_by(col(Snapshot.created_at).desc(), Snapshot.id)
    )
    return [
        (snapshot, environment, person)
        for snapshot, environment, person in rows
        if audiences.includes(snapshot.shared_with, actor) and account_status.is_active(lab, person)
    ]
