"""The state and the output of a project's set-up."""

import hashlib
from typing import Literal

from pydantic import BaseModel
from sqlmodel import Session

from backend.protocol.messages import Wanted
from backend.services.core import Actor, Lab, NotFound
from backend.services.workloads.environments import records
from backend.services.workloads.environments.records import Record
from backend.store.tables import Plan, ProjectSetup, Stage

_CHARACTERS_ON_A_PAGE = 30_000


class SetupView(BaseModel):
    environment: str
    source: str
    """The git address, or the folder on the owner's computer."""
    url: str | None
    folder: str
    """Where the files are in the environment."""
    state: Literal["running", "done", "failed"]
    step: str
    problem: str
    paused_for: str
    """Why a running set-up makes no progress: the environment is stopped, or has failed."""
    waits_for_client: bool
    """The client that created the environment has not delivered the files yet."""
    ports: list[int]
    """The `forwardPorts` of devcontainer.json."""
    output: str
    """What follows `since`, as far as it is kept."""
    output_length: int
    """The `since` for the next request."""
    revision: str = ""
    # The rest is for the set-up program.
    stage: Stage
    is_due: bool
    """The stage is the program's, and can begin."""
    plan: Plan | None
    variables: list[str]
    """The names of the variables that the owner has given the environment."""
    secrets: list[str]
    """The names of the secrets that the owner has given the environment."""
    has_image: bool
    """The owner has chosen the image."""
    is_built: bool


def find(
    lab: Lab, session: Session, actor: Actor, name: str, owner: str | None
) -> tuple[Record, ProjectSetup]:
    """The output is as private as the inside of the environment."""
    record = records.find(lab, session, actor, name, owner).must_allow("enter")
    if not (setup := _setup_of(session, record)):
        raise NotFound(f'Environment "{record.name}" was not created with --project.', "no_project")
    return record, setup


def show(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, since: int | None = None
) -> SetupView:
    with lab.database.read() as session:
        return view_of(*find(lab, session, actor, name, owner), since)


def for_the_page(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> SetupView | None:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        setup = _setup_of(session, record) if "enter" in record.rights else None
        if not setup:
            return None
        return view_of(record, setup, max(0, setup.log_length - _CHARACTERS_ON_A_PAGE))


def view_of(record: Record, setup: ProjectSetup, since: int | None = None) -> SetupView:
    """Without `since`, the view has no output, and new output does not change its revision."""
    spec, running = record.environment.spec, record.running
    assert spec.project
    state = "running" if not setup.ended_at else "failed" if setup.problem else "done"
    is_inside = setup.stage in (Stage.FILES, Stage.BUILD, Stage.COMMANDS)
    # A new start's program reports first, which ends the restart.
    has_restarted = (
        setup.stage is Stage.RESTART and record.environment.start_id != setup.former_start_id
    )
    new_characters = 0 if since is None else min(max(0, setup.log_length - since), len(setup.log))
    view = SetupView.model_validate(
        {
            **setup.model_dump(include={"source", "step", "problem", "stage", "is_built"}),
            "environment": record.name,
            "url": None if setup.is_a_folder else setup.source,
            "folder": spec.project.folder,
            "state": state,
            "paused_for": _reason_to_pause(record, setup) if state == "running" else "",
            "waits_for_client": setup.waits_for_client,
            "ports": setup.plan.ports if setup.plan else (),
            "output": setup.log[len(setup.log) - new_characters :],
            "output_length": setup.log_length,
            "is_due": state == "running"
            and bool(running and running.start.ran_at and (is_inside or has_restarted))
            and not (setup.waits_for_client or record.shares),
            "plan": setup.plan,
            "variables": [name for name, _ in spec.variables],
            "secrets": spec.secrets,
            "has_image": "image" in setup.chosen,
        }
    )
    left_out = {"output", *(("output_length",) if since is None else ())}
    view.revision = hashlib.sha256(view.model_dump_json(exclude=left_out).encode()).hexdigest()[:16]
    return view


def _reason_to_pause(record: Record, setup: ProjectSetup) -> str:
    if record.shares:
        return (
            f'Environment "{record.name}" is shared. The set-up continues when the share has ended.'
        )
    if record.allocation or record.entry or not record.last:
        return ""
    start = record.last.start
    if not start.ran_at and start.wanted is Wanted.RUNNING:
        # The control loop is about to start the environment as it was before.
        return (
            ""
            if setup.stage is Stage.RESTART
            else f'Environment "{record.name}" did not start. {start.detail}'
        )
    return f'Environment "{record.name}" is stopped. The set-up continues at its next start.'


def _setup_of(session: Session, record: Record) -> ProjectSetup | None:
    project = record.environment.spec.project
    return (
        session.get(ProjectSetup, record.environment.id) if project and project.has_setup else None
    )
