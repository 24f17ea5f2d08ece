"""Begins a project's set-up, records its program's reports, and repeats it on request."""

from functools import partial

from sqlmodel import Session

from backend.protocol.masking import Mask
from backend.protocol.projects import Project
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import secret_records
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Actor, Conflict, Forbidden, Invalid, Lab, Problem, Request, topics
from backend.services.workloads.environments import lifecycle
from backend.services.workloads.environments.view import EnvironmentView
from backend.services.workloads.projects import stages, targets, view
from backend.services.workloads.projects.request import EnvironmentRequest, SetupReport
from backend.services.workloads.projects.view import SetupView
from backend.store.tables import Environment, Person, ProjectSetup, Stage


class Again(Request):
    rebuild: bool = False
    """Do not reuse an earlier build."""
    restart: bool = False
    """Allow the environment to restart. This is required, unless the last set-up failed."""


class _CannotGoOn(Exception):
    """Undoes the transaction, which may have changed the spec half-way."""


def create(
    lab: Lab, actor: Actor, request: EnvironmentRequest, key: str | None = None
) -> EnvironmentView:
    """Create an environment, with or without a project."""
    if request.project and request.from_:
        raise Invalid(
            "project cannot be given with from, which has its own files.", field="project"
        )
    prepare = partial(_begin, lab, actor, request) if request.project else None
    return lifecycle.create(lab, actor, request, key, prepare)


def _begin(
    lab: Lab, actor: Actor, request: EnvironmentRequest, session: Session, environment: Environment
) -> None:
    project, spec = request.project, environment.spec
    assert project
    if spec.kind == "vm":
        raise Invalid("project is for containers, and cannot be set up in a VM.", field="project")
    # As in a dev container, the image's own program would only be in the way.
    changes = {"project": Project(folder=project.place), "entrypoint": spec.entrypoint or ""}
    environment.spec = spec.model_copy(update=changes)
    chosen = [field for field in targets.SIZE_FIELDS if getattr(request, field) is not None]
    setup = ProjectSetup(
        environment_id=environment.id,
        source=project.source,
        is_a_folder=bool(project.folder),
        waits_for_client=bool(project.folder or project.clones_itself),
        requested=environment.spec.with_startup_of(None),
        chosen=[*chosen, *(["image"] if spec.image else [])],
        is_first=True,
        must_build=project.rebuild,
        plan=project.plan,
    )
    if project.plan:
        environment.spec = targets.target_of(lab, session, actor, setup, environment).spec
        Quotas(lab, session).must_allow_disks(session.get_one(Person, actor.id))
    session.flush()
    session.add(setup)


def deliver(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> SetupView:
    """The client says that it has uploaded or cloned the files, or has given up."""
    with write_transaction(lab, actor) as session:
        record, setup = view.find(lab, session, actor, name, owner)
        record.must_allow("configure")
        setup.waits_for_client = False
        topics.announce(session, topics.environments(record.owner.id))
        return view.view_of(record, setup)


def again(lab: Lab, actor: Actor, name: str, request: Again, owner: str | None = None) -> SetupView:
    """Read the project's files in the environment anew, and set it up from them."""
    with write_transaction(lab, actor) as session:
        record, setup = view.find(lab, session, actor, name, owner)
        environment, running = record.must_allow("configure").environment, record.running
        if environment.delete_asked_at:
            raise Conflict(f'Environment "{record.name}" is being deleted.', "being_deleted")
        if not setup.ended_at and not setup.waits_for_client:
            raise Conflict(f'The set-up of "{record.name}" is still running.', "busy")
        # After a failure the program waits for this request.
        is_waiting = bool(setup.problem or setup.waits_for_client)
        if running and (not is_waiting or stages.has_program_ended(running.start)):
            if not request.restart:
                detail = (
                    f'That restarts "{record.name}", which ends its programs and keeps its files.'
                )
                raise Conflict(detail, "needs_restart")
            stages.restart(lab, session, environment, environment.spec, "It restarts for a set-up.")
        setup.is_first &= setup.plan is None or setup.stage is Stage.FILES
        setup.ended_at, setup.problem, setup.stage = None, "", Stage.FILES
        setup.must_build, setup.waits_for_client, setup.log = request.rebuild, False, ""
        record.log_change(lab, session, actor, "setup")
        return view.view_of(record, setup)


def record_report(
    lab: Lab, actor: Actor, name: str, report: SetupReport, owner: str | None = None
) -> SetupView:
    try:
        return _record(lab, actor, name, report, owner)
    except _CannotGoOn as error:
        return _record(lab, actor, name, report.model_copy(update={"problem": str(error)}), owner)


def _record(lab: Lab, actor: Actor, name: str, report: SetupReport, owner: str | None) -> SetupView:
    with write_transaction(lab, actor) as session:
        record, setup = view.find(lab, session, actor, name, owner)
        if not actor.environment:
            raise Forbidden("Only the set-up program in the environment sends these reports.")
        environment, running = record.must_allow("configure").environment, record.running
        if running and not setup.ended_at and report.id != setup.last_report_id:
            mask = secret_records.mask_for(lab, running.start)
            setup.last_report_id = report.id
            stages.write(setup, _masked(mask, report.output))
            if report.step and report.output:
                setup.step = _masked(mask, report.step)
            if report.problem:
                stages.end(lab, session, setup, environment, _masked(mask, report.problem))
            else:
                try:
                    _finish_stage(lab, session, actor, setup, environment, report)
                except Problem as problem:
                    raise _CannotGoOn(problem.detail) from None
            topics.announce(session, topics.environments(record.owner.id))
        return view.view_of(record, setup)


def _finish_stage(
    lab: Lab,
    session: Session,
    actor: Actor,
    setup: ProjectSetup,
    environment: Environment,
    report: SetupReport,
) -> None:
    if report.finished is not setup.stage:
        return
    if setup.stage is Stage.RESTART:
        stages.advance(lab, session, setup, environment)
    elif setup.stage is Stage.FILES and report.plan:
        setup.plan = report.plan
        stages.after_files(lab, session, actor, setup, environment)
    elif setup.stage is Stage.BUILD and report.built:
        stages.after_build(lab, session, setup, environment, report.built)
    elif setup.stage is Stage.COMMANDS:
        stages.end(lab, session, setup, environment)


def _masked(mask: Mask, text: str) -> str:
    return mask(text.encode()).decode()
