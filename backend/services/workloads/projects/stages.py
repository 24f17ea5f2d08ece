"""Moves a set-up from one stage to the next.

    files -> [restart] -> build -> store -> [restart] -> commands

A restart gives the environment another image, size or variables. With a build that can be reused,
or with nothing to build, the commands follow the files.
"""

from sqlmodel import Session, col, select

from backend.protocol.images import Origin
from backend.protocol.messages import Observed, Wanted
from backend.protocol.projects import BuildPart
from backend.protocol.spec import Spec
from backend.services.accounts import account_status
from backend.services.accounts.notifications import notify
from backend.services.accounts.person_records import zone_of
from backend.services.catalog import snapshot_records, specs
from backend.services.core import Actor, Conflict, Lab, Problem, topics
from backend.services.fleet import allocations
from backend.services.scheduler import disk_growth, planning, rejections, restarts, stops
from backend.services.workloads.projects import builds, targets
from backend.services.workloads.projects.request import Built
from backend.store.tables import (
    Environment,
    Person,
    ProjectSetup,
    Snapshot,
    SnapshotKind,
    Stage,
    Start,
)

_LOG_CHARACTERS = 200_000


def write(setup: ProjectSetup, text: str) -> None:
    if text:
        setup.log = (setup.log + text)[-_LOG_CHARACTERS:]
        setup.log_length += len(text)


def end(
    lab: Lab, session: Session, setup: ProjectSetup, environment: Environment, problem: str = ""
) -> None:
    setup.ended_at, setup.problem, setup.step = lab.now(), problem, ""
    topics.announce(session, topics.environments(environment.owner_id))
    if problem:
        owner, name = session.get_one(Person, environment.owner_id), environment.name
        text = f'The set-up of "{name}" has failed. To see why: labyard setup {name}'
        notify(lab, session, owner, "failed", f'The set-up of "{name}" has failed', text)


def after_files(
    lab: Lab, session: Session, actor: Actor, setup: ProjectSetup, environment: Environment
) -> None:
    assert setup.plan
    target = targets.target_of(lab, session, actor, setup, environment)
    setup.is_built = bool(target.build)
    if target.build:
        day = f"{target.build.created_at.astimezone(actor.zone):%Y-%m-%d}"
        write(setup, f"The build of {day} is reused. For a new one, use --rebuild.\n")
    _continue_with(lab, session, setup, environment, target.spec, target.stage)


def after_build(
    lab: Lab, session: Session, setup: ProjectSetup, environment: Environment, built: Built
) -> None:
    assert setup.plan
    setup.is_built, setup.stage = True, Stage.COMMANDS
    if not built.fingerprint:
        return
    part: BuildPart = "image" if setup.plan.kind == "dockerfile" else "packages"
    try:
        snapshot = snapshot_records.order(
            lab, session, environment, SnapshotKind.IMAGE, f"build:{part}"
        )
    except Conflict as problem:
        _go_on_without_storing(setup, problem.detail)
        return
    snapshot.part, setup.snapshot_id = part, snapshot.id
    setup.build_key = builds.key_of(setup, environment, built.fingerprint)
    setup.built = Origin(**built.model_dump(exclude={"fingerprint"}))
    _begin(setup, Stage.STORE, "Storing the build, for your next environment from this project")


def advance_all(lab: Lab, session: Session) -> None:
    running = select(ProjectSetup, Environment).join(Environment)
    running = running.where(col(ProjectSetup.ended_at).is_(None))
    for setup, environment in session.exec(running).all():
        before = setup.stage
        try:
            advance(lab, session, setup, environment)
        except Problem as problem:
            end(lab, session, setup, environment, problem.detail)
        if setup.stage != before:
            topics.announce(session, topics.environments(environment.owner_id))


def advance(lab: Lab, session: Session, setup: ProjectSetup, environment: Environment) -> None:
    """Do what depends on the machine. A Problem says why the set-up cannot go on."""
    start = session.get(Start, environment.start_id) if environment.start_id else None
    if setup.stage is Stage.STORE:
        _after_storing(lab, session, setup, environment)
    elif setup.stage is Stage.RESTART and start and start.id != setup.former_start_id:
        _after_restart(lab, session, setup, environment, start)
    if start and has_program_ended(start):
        raise Conflict(
            "The set-up program has ended early, perhaps for lack of memory. Its messages are in "
            "/tmp/labyard-setup.log."
        )


def has_program_ended(start: Start) -> bool:
    notices = start.inside.notices if start.inside and not start.ended_at else ()
    return start.wanted is Wanted.RUNNING and any(notice.topic == "setup" for notice in notices)


def restart(lab: Lab, session: Session, environment: Environment, spec: Spec, reason: str) -> None:
    """An environment that is not running gets the spec for its next start."""
    if not (allocation := allocations.of(session, environment)):
        environment.spec = spec
        return
    if allocation.is_stopping:
        environment.spec, allocation.start.next_spec = spec, allocation.start.next_spec and spec
        return
    request = restarts.request_after(lab, session, allocation, spec)
    state = planning.state(lab, session, without={allocation.lease.id})
    if not planning.plan(state, request).starts_at_once:
        zone = zone_of(lab, allocation.owner)
        why = rejections.for_now(state, request, zone).as_problem().detail
        raise Conflict(
            f"The project needs a restart with {specs.view_of(spec).size}. {why} Your own --cpus, "
            "--memory, --disk and --gpus replace the project's values.",
            "no_room",
        )
    environment.spec = environment.spec.with_startup_of(spec)
    stops.stop(lab, session, environment, reason, restart_with=spec)


def _continue_with(
    lab: Lab,
    session: Session,
    setup: ProjectSetup,
    environment: Environment,
    spec: Spec,
    stage: Stage,
) -> None:
    if spec == (former := environment.spec):
        setup.stage = stage
        return
    what = "the project's variables"
    if not targets.has_same_size(spec, former):
        spec = disk_growth.grow(lab, session, environment, spec)
        what = specs.view_of(spec).size
    if not targets.has_same_image(spec, former):
        spec = targets.with_project(spec, changes_image=True)
        what = f'the image "{spec.image}"' if spec.image else "the default image"
        what = "the project's build" if setup.is_built else what
    restart(lab, session, environment, spec, "It restarts for the set-up of its project.")
    disk = {"disk_bytes": spec.disk_bytes, "disk_is_exact": spec.disk_is_exact}
    setup.former_start_id, setup.former_spec = environment.start_id, former.model_copy(update=disk)
    setup.next_spec, setup.next_stage = spec, stage
    _begin(setup, Stage.RESTART, f"Restarting with {what}")


def _after_restart(
    lab: Lab, session: Session, setup: ProjectSetup, environment: Environment, start: Start
) -> None:
    former, wanted = setup.former_spec, setup.next_spec
    assert former
    assert wanted
    if start.ran_at:
        environment.spec = spec = targets.with_project(environment.spec, changes_image=False)
        if not (targets.has_same_image(spec, wanted) and spec.gpus >= wanted.gpus):
            environment.spec = spec.model_copy(update={"project": former.project})
            raise Conflict("The environment was started without the project's image or size.")
        setup.stage, setup.step = setup.next_stage, ""
    elif start.observed is Observed.FAILED:
        # The owner must be able to look at the files, and to mend them.
        spec = environment.spec.model_copy(update={"project": former.project})
        environment.spec = former.with_startup_of(spec)
        [ended] = allocations.of_any_time(session, Start.id == start.id)
        if account_status.is_active(lab, ended.owner) and not environment.delete_asked_at:
            restarts.restart(lab, session, ended, environment.spec)
        raise Conflict(f'The step "{setup.step}" has failed. {start.detail}')


def _after_storing(
    lab: Lab, session: Session, setup: ProjectSetup, environment: Environment
) -> None:
    snapshot = session.get(Snapshot, setup.snapshot_id)
    if snapshot and not snapshot.finished_at:
        return
    if not (snapshot and snapshot.contents):
        _go_on_without_storing(setup, snapshot.problem if snapshot else "")
        return
    assert setup.build_key
    assert setup.built
    build = builds.keep(lab, session, setup.build_key, snapshot, setup.built)
    setup.stage, setup.step = Stage.COMMANDS, ""
    if snapshot.part == "image":
        spec = targets.with_build(environment.spec, setup, build)
        _continue_with(lab, session, setup, environment, spec, Stage.COMMANDS)


def _go_on_without_storing(setup: ProjectSetup, reason: str) -> None:
    assert setup.plan
    if setup.plan.kind == "dockerfile":
        raise Conflict(f"The image was built, but could not be stored. {reason}".strip())
    write(setup, f"The packages could not be stored for reuse. {reason}\n")
    setup.stage, setup.step = Stage.COMMANDS, ""


def _begin(setup: ProjectSetup, stage: Stage, step: str) -> None:
    setup.stage, setup.step = stage, step
    write(setup, f"==> {step}\n")
