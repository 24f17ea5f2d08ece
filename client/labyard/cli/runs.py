"""`labyard runs`."""

import shlex
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import typer

from labyard.calls.runs import incomplete_message
from labyard.cli.base import App, connect, examples
from labyard.cli.options import Everyone
from labyard.cli.output import (
    exit_if_json,
    moment,
    printable,
    report,
    say,
    show_facts,
    show_if_json,
    show_list,
)
from labyard.cli.progress import CopyProgress
from labyard.cli.run_output import Steps, follow_run, print_log, say_how_it_ended, state_in_words
from labyard.cli.shared_flags import JSON, TIMEOUT, WAITING, flags
from labyard.errors import IncompleteCopy, IncompleteOutput, LabyardError, Refused
from labyard.models import Run
from labyard.sizes import size

app = App("Runs and clusters")
group = app.group("runs", "List runs, read their logs, fetch their files and cancel them.")

_LONGEST_COMMAND_LISTED = 60

RunId = Annotated[
    str,
    typer.Argument(
        metavar="RUN",
        help="The run's ID, such as 12, or its name. For one task of an array, write 12.3.",
    ),
]


@group.command("list", epilog=examples("runs list", "runs list --everyone --unended"))
def list_runs(
    everyone: Everyone = False,
    unended: Annotated[
        bool, typer.Option("--unended", help="List only the runs that are waiting or running.")
    ] = False,
    limit: Annotated[
        int,
        typer.Option(
            min=1, metavar="NUMBER", help="The maximum number of runs to list. Default: 50."
        ),
    ] = 50,
) -> None:
    """List your runs, the newest first."""
    show_list(
        connect().runs(everyone=everyone, ended=False if unended else None, limit=limit),
        "There are no runs. Start one: labyard run -- python train.py",
        f"id {'owner' if everyone else ''} name state status time command",
        state=_state,
        status=_status,
        time=_time,
        command=_command,
    )


@group.command(epilog=examples("runs show 12", "runs show 12.3 --json"))
def show(run: RunId) -> None:
    """Show a run, or an array with its tasks."""
    client = connect()
    job = client.show_run(run)
    tasks = client.run_tasks(job) if job.array and not flags.json else []
    exit_if_json(job)
    facts = {
        "id": job.id,
        "name": job.name,
        "owner": job.owner,
        "state": f"{state_in_words(job)}. {job.detail}",
        "exit status": _status(job),
        "entrypoint": job.entrypoint,
        "command": shlex.join(job.command or []),
        "folder": job.folder_note.removeprefix("Working folder: ") or job.folder,
        "variables": ", ".join(job.variables),
        "size": job.size,
        "image": job.image,
        "image id": job.image_id,
        "array": job.array and job.array + (f", {job.at_once} at once" if job.at_once else ""),
        "retries": job.retries,
        **{
            f"attempt {number}": f"{moment(attempt.ended_at)}. {attempt.detail}"
            for number, attempt in enumerate(job.earlier_attempts, 1)
        },
        "priority": job.priority,
        "after": ", ".join([*job.after, *job.after_any]),
        "time limit": job.time_limit_seconds and _length(job.time_limit_seconds),
        "machine": job.machine,
        "environment": job.environment,
        "began": job.began_at and moment(job.began_at),
        "ended": job.ended_at and f"{moment(job.ended_at)}{_time(job) and f', after {_time(job)}'}",
        "log": job.log_bytes and f"{size(job.log_bytes)}. {job.missing_output}".rstrip(". "),
        "files": job.files,
    }
    show_facts(facts)
    if tasks:
        print()
        columns = {"state": _state, "status": _status, "time": _time}
        show_list(tasks, "", "task state status time machine", task=lambda task: task.id, **columns)


@group.command(epilog=examples("runs logs 12", "runs logs --follow 12.3"), shared=(TIMEOUT,))
def logs(
    run: RunId,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow",
            "-f",
            help="Keep printing new output until the run ends, and exit with its exit status.",
        ),
    ] = False,
    attempt: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="NUMBER",
            help="If the run was retried, print only the attempt with this number. Default: all "
            "attempts.",
        ),
    ] = None,
) -> None:
    """Print a run's standard output and standard error. For an array, print each task's."""
    client = connect()
    job = client.show_run(run)
    if attempt:
        if follow or job.array:
            raise LabyardError("--attempt needs one run or task, and cannot go with --follow.")
        if not print_log(client.run_output(job, attempt=attempt)):
            raise IncompleteOutput(incomplete_message(job))
        return
    if follow and not job.array:
        follow_run(client, job, True)
    tasks = client.run_tasks(job)
    if follow:
        raise LabyardError(f"Run {job.id} is an array. Follow one task, as in {tasks[0].id}")
    problems = []
    for task in tasks:
        if job.array and task.log_bytes:
            print(f"==> {task.id} <==", flush=True)
        if (task.log_bytes or not job.array) and not print_log(client.run_output(task)):
            problems.append(incomplete_message(client.show_run(task)))
    if problems:
        raise IncompleteOutput(" ".join(problems))


@group.command(epilog=examples("runs wait 12 --timeout 2h"), shared=(TIMEOUT, JSON))
def wait(run: RunId) -> None:
    """Wait until a run has ended, and exit with its exit status."""
    client = connect()
    follow_run(client, client.show_run(run), False)


@group.command(epilog=examples("runs cancel 12", "runs cancel 12.3 14 --no-wait"), shared=WAITING)
def cancel(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="The IDs or names of the runs, arrays or tasks."),
    ],
) -> None:
    """Cancel runs. Their programs are asked to exit (SIGTERM), and later killed (SIGKILL)."""
    client = connect()
    cancelled = [client.cancel_run(run) for run in list(map(client.show_run, runs))]
    if not flags.no_wait:
        cancelled = [
            client.wait_for_run(run, timeout=flags.timeout, on_change=Steps()) for run in cancelled
        ]
    for run in cancelled:
        say_how_it_ended(run)
    show_if_json(cancelled if len(runs) > 1 else cancelled[0])


@group.command(
    context_settings={"ignore_unknown_options": True}, epilog=examples("runs priority 12 -5")
)
def priority(
    run: RunId,
    priority: Annotated[
        int,
        typer.Argument(
            help="The new priority, where higher numbers start first. It can be from -100 up to "
            "the limit in your quota."
        ),
    ],
) -> None:
    """Change the priority of a queued run."""
    changed = connect().set_run_priority(run, priority)
    report(changed, f"Run {changed.id} has priority {changed.priority}. {changed.detail}")


@group.command(epilog=examples("runs files 12", "runs files 12 --into results"), shared=())
def files(
    run: RunId,
    into: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="The folder to save the files in. Default: NAME-ID, from the run's name and ID.",
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace files in that folder if their contents are different."
        ),
    ] = False,
) -> None:
    """Download the files that a run wrote on its own disk.

    Each task of an array gets its own folder. If the download is interrupted, run the same command
    again to continue it.
    """
    client = connect()
    job = client.show_run(run)
    top = into or Path(f"{job.name}-{job.id}")
    try:
        with CopyProgress(f"Fetching run {job.id}") as progress:
            fetched = client.download_run_files(
                job,
                top,
                overwrite=overwrite,
                on_progress=progress if progress.is_shown else None,
                on_file=lambda path: progress.print_above(printable(str(path))),
            )
    except IncompleteCopy as error:
        for problem in error.problems:
            say(problem)
        raise
    count = f"{fetched.files} {'file' if fetched.files == 1 else 'files'}"
    say(f"{top} has {count} of the run, with {size(fetched.size_bytes)}.")
    if not job.ended_at:
        say("Some tasks have not ended. Run this command again for their files.")
    elif job.environment:
        say(f"The lab keeps them until: labyard delete {job.environment}")
    elif job.has_archive:
        say(f"The lab keeps them until: labyard runs forget {job.id.partition('.')[0]} --files")


@group.command(epilog=examples("runs forget 12"), shared=())
def forget(
    run: RunId,
    with_files: Annotated[
        bool, typer.Option("--files", help="Also delete the files that the run wrote.")
    ] = False,
) -> None:
    """Delete a run that has ended, with its log."""
    client = connect()
    try:
        client.forget_run(job := client.show_run(run), with_files=with_files)
    except Refused as refusal:
        if refusal.code == "has_files":
            raise LabyardError(f"{refusal} Add --files for that.") from None
        raise
    say(f"Run {job.id} is forgotten.")


def _state(run: Run) -> str:
    counts = ", ".join(
        f"{count} {state.replace('_', ' ')}" for state, count in (run.tasks or {}).items()
    )
    return counts or state_in_words(run)


def _status(run: Run) -> str:
    return "" if run.exit_status is None else str(run.exit_status)


def _time(run: Run) -> str:
    until = run.ended_at or datetime.now(timezone.utc)
    return _length(max((until - run.began_at).total_seconds(), 0)) if run.began_at else ""


def _length(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _command(run: Run) -> str:
    line = shlex.join(run.command or [])
    return line if len(line) <= _LONGEST_COMMAND_LISTED else f"{line[:_LONGEST_COMMAND_LISTED]}…"
