"""What a run needs to be a Slurm batch job: the software and the folders of its environment.

The software is a snapshot of the environment that submitted the job. Folders on that environment's
own disk are mounted in the job, which therefore runs on the same machine and ends with it.
"""

import json
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlmodel import Session, col, or_, select

from backend.protocol.commands import Binary, CommandSpec, SharedFolders
from backend.protocol.messages import Observed, Wanted
from backend.protocol.quantities import KIB
from backend.protocol.spec import Spec
from backend.services.catalog import snapshot_records
from backend.services.catalog.snapshot_store import repositories
from backend.services.catalog.variables import Folder, Word
from backend.services.core import Actor, Invalid, Lab, Request
from backend.services.fleet import attached_commands
from backend.services.workloads.environments import cloning
from backend.services.workloads.environments import records as environments
from backend.services.workloads.runs import endings, records
from backend.store.expressions import json_text
from backend.store.tables import BatchJob, Ending, Environment, Machine, Run, Snapshot, Start

_Short = Annotated[Word, Field(max_length=4096)]


class NewBatchJob(Request):
    script: Binary = Field(max_length=400 * KIB, repr=False)
    """In base64."""
    variables: dict[_Short, Word] = Field(default_factory=dict, max_length=5000, repr=False)
    """The job's variables. Leave out the environment's secrets, which the job gets anyway."""
    options: dict[_Short, _Short] = Field(default_factory=dict, max_length=60)
    """The Slurm options. `squeue` and `sacct` show them, and they set the job's SLURM variables."""
    shared_folders: list[Folder] = Field(default_factory=list, max_length=20)
    """Folders on the environment's own disk that the job must see as they change."""
    same_software_as: Annotated[str, Field(max_length=40)] | None = None
    """An earlier job. Since it was submitted, only the files in `shared_folders` have changed."""
    after_failure: list[Annotated[str, Field(max_length=40)]] = Field(
        default_factory=list, max_length=100
    )
    """The job starts only if these runs, which are also in `after_any`, do not succeed."""
    notifies: bool = False
    """Send a notification when the job ends, even if it wrote no files."""


@dataclass(frozen=True)
class Submitter:
    job: NewBatchJob
    start: Start
    machine: str
    source: cloning.Source

    def placed(self, spec: Spec) -> Spec:
        if not self.job.shared_folders:
            return spec
        if spec.hardware.machine not in (None, self.machine):
            raise Invalid(
                "The job's folder is on this environment's own disk, so it can run only on "
                f'"{self.machine}". Submit it from your lab home or a dataset.',
                field="machine",
            )
        hardware = spec.hardware.model_copy(update={"machine": self.machine})
        return spec.model_copy(update={"hardware": hardware})

    def add_to(self, order: CommandSpec, spec: Spec) -> CommandSpec:
        job = self.job.model_dump(mode="json", include={"script", "variables", "options"})
        for name in spec.secrets:
            job["variables"].pop(name, None)
        paths = tuple(self.job.shared_folders)
        shared = SharedFolders(start_id=self.start.id, paths=paths) if paths else None
        return order.model_copy(update={"batch_job": json.dumps(job), "shared_folders": shared})

    def stored(self) -> BatchJob:
        after_failure = tuple(self.job.after_failure)
        return BatchJob(
            start_id=self.start.id, options=self.job.options, after_failure=after_failure
        )


def submitter_of(lab: Lab, session: Session, actor: Actor, job: NewBatchJob) -> Submitter:
    """A job that a job submits has the same software and folders as that one."""
    if not actor.environment:
        raise Invalid("A batch job is submitted inside a container, with sbatch.", field="slurm")
    record = environments.find(lab, session, actor, actor.environment.name)
    start_id = record.environment.start_id
    task = attached_commands.of(session, record.environment.id)
    if (
        run := task and task.submission_id and session.get(Run, task.submission_id)
    ) and run.batch_job:
        start_id = run.batch_job.start_id
    if (start := session.get_one(Start, start_id)).ended_at:
        raise Invalid("The environment that submitted this job has stopped.", field="slurm")
    environment = session.get_one(Environment, start.environment_id)
    if snapshot := _earlier_snapshot(session, actor, environment, job.same_software_as):
        repositories.begin_use(session, snapshot.repository_id)
        spec = environment.spec.with_project_files_of(environment.spec)
        source = cloning.Source(snapshot, spec, f"{environment.name}@{snapshot.name}")
    else:
        source = cloning.present_state_of(lab, session, actor, environment.name)
    return Submitter(job, start, session.get_one(Machine, start.machine_id).name, source)


def end_without_their_folders(lab: Lab, session: Session) -> None:
    """An environment cannot finish stopping while a job has its folders mounted."""
    is_ending = or_(
        col(Start.ended_at).is_not(None),
        Start.wanted == Wanted.STOPPED,
        Start.observed == Observed.STOPPING,
    )
    rows = session.exec(
        select(Run, Environment.name)
        .join(Start, col(Start.id) == json_text(Run.order, "shared_folders", "start_id"))
        .join(Environment, col(Environment.id) == Start.environment_id)
        .where(col(Run.ended_at).is_(None), col(Run.batch_job).is_not(None), is_ending)
    )
    for run, name in rows.all():
        run.is_watched = False
        detail = (
            f'It was cancelled, because its folder is on the disk of "{name}", which was stopped. '
            "A job that is submitted from a lab home or a dataset does not depend on that."
        )
        endings.stop_all(lab, session, records.of(session, run), Ending.CANCELLED, detail)


def _earlier_snapshot(
    session: Session, actor: Actor, environment: Environment, run_id: str | None
) -> Snapshot | None:
    run = (
        session.get(Run, int(run_id))
        if run_id and run_id.isdecimal() and len(run_id) < 16
        else None
    )
    use = run and run.owner_id == actor.id and run.spec.origin and run.spec.origin.snapshot
    snapshot = session.get(Snapshot, use.id) if use else None
    if not snapshot or snapshot.deleted_at or snapshot.environment_id != environment.id:
        return None
    return None if snapshot_records.state_of(snapshot) == "failed" else snapshot
