"""Creates, starts, resizes and stops an environment, and sets its priority in the queue."""

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.connect.keys import new_private_key
from backend.protocol.amounts import DiskSize, Priority
from backend.protocol.quantities import from_seconds, seconds_of, show_cpus, show_gpus, show_size
from backend.protocol.spec import Spec
from backend.services.accounts import account_status
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import specs
from backend.services.catalog.quota_rules import Quotas
from backend.services.catalog.specs import SizeFields
from backend.services.core import Actor, Conflict, Lab, Problem, Request, audit
from backend.services.core.idempotency import IdempotentRequest
from backend.services.fleet import attached_commands, restores
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import (
    disk_growth,
    planning,
    queue,
    rejections,
    resizing,
    restarts,
    stops,
)
from backend.services.scheduler.admission import NewEnvironment, NewStart, admit
from backend.services.scheduler.placement_requests import request_for, request_for_spec
from backend.services.scheduler.rejections import size_of
from backend.services.scheduler.unmet_demand import marked
from backend.services.workloads.environments import cloning, image_correction, records
from backend.services.workloads.environments.records import with_reason
from backend.services.workloads.environments.view import EnvironmentView, state_of, view_of
from backend.store.tables import Environment, Person

_NAMESAKE = select(Environment.delete_asked_at).where(
    col(Environment.owner_id) == bindparam("owner"),
    col(Environment.name) == bindparam("name"),
    col(Environment.deleted_at).is_(None),
)


def create(
    lab: Lab,
    actor: Actor,
    request: NewEnvironment,
    key: str | None = None,
    prepare: Callable[[Session, Environment], None] | None = None,
) -> EnvironmentView:
    """`prepare` may change the environment before it is placed."""
    attempt = IdempotentRequest(lab, actor, request, key)
    with write_transaction(lab, actor) as session:
        if earlier := attempt.earlier(session, EnvironmentView):
            return earlier
        duration = request.duration or specs.duration_of(session, request)
        if request.from_ is None:
            spec = specs.spec_of(lab, session, request)
            environment = add(lab, session, actor, request.name, spec, duration)
        else:
            source = cloning.source_named(lab, session, actor, request.from_)
            spec = cloning.spec_of_clone(lab, session, actor, request, source)
            environment = add(lab, session, actor, request.name, spec, duration)
            cloning.start_from(environment, source)
        if prepare:
            prepare(session, environment)
        admit(lab, session, actor, request_for(lab, session, [environment], duration), request)
        record = records.reload(lab, session, actor, environment)
        record.log_change(lab, session, actor, "create", _describe_placement(record, request))
        return attempt.answered(session, view_of(lab, actor, record))


def add(
    lab: Lab,
    session: Session,
    actor: Actor,
    name: str,
    spec: Spec,
    duration: timedelta | None = None,
    field: str = "name",
) -> Environment:
    """Add an environment's row, without giving it resources."""
    if other := session.connection().execute(_NAMESAKE, {"owner": actor.id, "name": name}).first():
        step = "Choose another name, or delete that one first"
        if other.delete_asked_at:
            step = "It is being deleted: wait a moment, or choose another name"
        detail = f'The name "{name}" is taken by one of your environments. {step}.'
        raise Conflict(detail, "name_taken", field=field)
    environment = Environment(
        owner_id=actor.id,
        name=name,
        spec=specs.with_names_looked_up(lab, session, actor, spec),
        duration_seconds=seconds_of(duration),
        host_key=new_private_key(),
        created_at=lab.now(),
    )
    session.add(environment)
    Quotas(lab, session).must_allow_disks(session.get_one(Person, actor.id))
    return environment


def start(
    lab: Lab, actor: Actor, name: str, request: NewStart, owner: str | None = None
) -> EnvironmentView:
    """Starting an environment that is already running or waiting changes nothing."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("start")
        environment = record.environment
        must_be_startable(lab, session, record)
        if request.image:
            image_correction.correct(lab, session, actor, record, request.image)
        spec = request.over(environment.spec)
        if spec != environment.spec:
            record.must_allow_spec(spec)
            if record.allocation or record.entry:
                detail = f'To change its size, resize "{environment.name}", or stop it first.'
                raise Conflict(detail, "still_running")
        if not record.allocation and not record.entry:
            environment.spec = spec
            audit.record(lab, session, actor, "environment.start", record.full_name)
            duration = request.duration or from_seconds(environment.duration_seconds)
            admit(lab, session, actor, request_for(lab, session, [environment], duration), request)
            record = records.reload(lab, session, actor, environment)
            record.announce(session)
        return view_of(lab, actor, record)


def must_be_startable(lab: Lab, session: Session, record: records.Record) -> None:
    environment = record.environment
    if not account_status.is_active(lab, record.owner):
        raise Conflict(
            f'Environment "{environment.name}" would run as "{record.owner.name}", who may not '
            "use this lab. Hand it over first.",
            "owner_gone",
        )
    if environment.delete_asked_at:
        raise Conflict(f'Environment "{environment.name}" is being deleted.', "being_deleted")
    if record.allocation and record.allocation.is_stopping:
        detail = (
            f'Environment "{environment.name}" is still stopping. Start it once it has stopped.'
        )
        raise Conflict(detail, "still_stopping")
    if (restore := restores.under_way(session, environment)) and not environment.snapshot_id:
        raise Conflict(
            f'Environment "{environment.name}" is being restored to "{restore.snapshot_name}". '
            "Start it afterwards, or cancel the restore: labyard snapshots cancel "
            f"{environment.name}",
            "restoring",
        )


def stop(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, reason: str = ""
) -> EnvironmentView:
    """The disk is kept. The resources are freed when the machine reports the stop."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("stop")
        if record.needs_stopping:
            more = with_reason("Its disk is kept.", reason)
            record.notify_owner(lab, session, actor, "stopped", more)
        stops.stop(lab, session, record.environment, record.stop_reason(actor, reason))
        record.log_change(lab, session, actor, "stop", reason)
        return view_of(lab, actor, records.reload(lab, session, actor, record.environment))


class NewPriority(Request):
    priority: Priority


def prioritise(
    lab: Lab, actor: Actor, name: str, request: NewPriority, owner: str | None = None
) -> EnvironmentView:
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("start")
        if not record.entry:
            raise Conflict(
                f'Environment "{record.environment.name}" is not in the queue.', "not_queued"
            )
        if not actor.is_admin:
            Quotas(lab, session).must_allow_priority(record.owner, request.priority)
        queue.set_priority(session, record.entry, request.priority)
        queue.take_turns(lab, session)
        detail = f"To {request.priority}."
        audit.record(lab, session, actor, "environment.priority", record.full_name, detail)
        return view_of(lab, actor, records.reload(lab, session, actor, record.environment))


def _describe_placement(record: records.Record, request: NewEnvironment) -> str:
    spec = record.environment.spec
    size = f"{show_cpus(spec.cpu_millis)} and {show_size(spec.memory_bytes)}"
    if spec.gpus:
        least = f"at least {show_size(spec.gpu_memory_bytes)} each" if spec.gpu_memory_bytes else ""
        kind = ", ".join(filter(None, (" or ".join(spec.hardware.gpu_models), least)))
        size = f"{show_gpus(spec.gpu_millis)}{kind and f' ({kind})'}, {size} of memory"
    where = f'on "{record.machine.name}"' if record.machine else "in the queue"
    if record.allocation and (given := record.allocation.lease.cards):
        where += f" ({', '.join(given)})"
    return f"{size} {where}, from {request.from_ or spec.image or 'the default image'}."


class NewSize(SizeFields):
    disk: DiskSize | None = None
    """A disk can only grow. A running environment needs a restart for that."""
    restart: bool = False
    """Allow a restart, on another machine if necessary, when it cannot be resized in place."""


def resize(
    lab: Lab, actor: Actor, name: str, request: NewSize, owner: str | None = None
) -> EnvironmentView:
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("resize")
        environment, state = record.environment, state_of(lab, record)
        if state not in ("running", "stopped", "failed"):
            detail = (
                f'Environment "{environment.name}" is {state}. Resize it once it runs or has '
                "stopped."
            )
            raise Conflict(detail, "busy")
        if (spec := request.over(environment.spec)) != environment.spec:
            record.must_allow_spec(spec)
            grows_disk = spec.disk_bytes != environment.spec.disk_bytes
            spec = disk_growth.grow(lab, session, environment, spec)
            size = specs.view_of(spec).size if grows_disk else size_of(spec)
            choice = {"move_scratch": spec.move_scratch}
            environment.spec = environment.spec.model_copy(update=choice)
            if not record.allocation:
                asked = request_for_spec(lab, session, record.owner, spec, None, environment)
                rejections.must_ever_fit(planning.state(lab, session), asked, actor.zone)
                environment.spec = spec
            elif grows_disk:
                why = "a disk grows only at a start"
                _restart(lab, session, actor, record.allocation, spec, request.restart, why)
            elif not (why_not := resizing.why_not(lab, session, record.allocation, spec)):
                resizing.begin(lab, session, record.allocation, spec)
            else:
                _restart(lab, session, actor, record.allocation, spec, request.restart, why_not)
            record.notify_owner(lab, session, actor, "resized", f"It gets {size}.")
            record.log_change(lab, session, actor, "resize", size)
        return view_of(lab, actor, records.reload(lab, session, actor, environment))


def _restart(
    lab: Lab,
    session: Session,
    actor: Actor,
    allocation: Allocation,
    spec: Spec,
    may_restart: bool,
    why: str,
) -> None:
    """Restart it with the new size, but only if the resources are free right now."""
    if attached_commands.of(session, allocation.environment.id):
        detail = f'That needs a restart, since {why}, and "{allocation.name}" runs a command.'
        raise Conflict(detail, "busy")
    request = restarts.request_after(lab, session, allocation, spec)
    state = planning.state(lab, session, without={allocation.lease.id})
    if not (plan := planning.plan(state, request)).starts_at_once:
        refusal: Problem = Conflict(
            "Those resources are in use by a borrowed environment. To wait for them, stop "
            f'"{allocation.name}" and start it with the new size.',
            "no_room",
        )
        if not plan.must_wait:
            refusal = rejections.for_now(state, request, actor.zone).as_problem()
        raise marked(refusal, state, request)
    if not may_restart:
        machine = plan.placements[0].machine
        stays = machine.id == allocation.start.machine_id
        move = "" if stays else f', with a move to "{machine.name}"'
        raise Conflict(
            f'Environment "{allocation.name}" cannot be resized while it runs, since {why}. It '
            f"needs a restart{move}. That ends its programs, and keeps its files.",
            "needs_restart",
        )
    reason = f"It restarts with {size_of(spec)}."
    stops.stop(lab, session, allocation.environment, reason, restart_with=spec)
