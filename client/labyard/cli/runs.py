"""`labyard runs`."""

import io
import shlex
import zipfile
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import typer

from labyard.calls.runs import incomplete
from labyard.cli.attending import Steps, attend, print_log, state_in_words, tell_its_end
from labyard.cli.help import examples
from labyard.cli.options import Everyone, NoWait, Timeout
from labyard.cli.output import Json, moment, say, show_json, show_list, show_table, size, tell
from labyard.client import Client
from labyard.errors import IncompleteOutput, LabyardError, Refused
from labyard.models.runs import Run

app = typer.Typer(help="Runs and arrays: their logs, files and ends.", no_args_is_help=True)

_LONGEST_COMMAND_LISTED = 60

RunId = Annotated[
    str, typer.Argument(metavar="RUN", help="Such as 12, 12.3 for a task, or a name of yours.")
]


@app.command("list", epilog=examples("runs list", "runs list --everyone --unended"))
def list_them(
    everyone: Everyone = False,
    unended: Annotated[bool, typer.Option("--unended", help="Those that wait or run.")] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="NUMBER", help="Without it, 50.")] = 50,
    as_json: Json = False,
) -> None:
    """List your runs, the newest first."""
    with Client() as client:
        found = client.runs(everyone=everyone, ended=False if unended else None, limit=limit)
    show_list(
        found,
        as_json,
        "There are none. Ask for one: labyard run -- python train.py",
        id=lambda one: one.id,
        **({"owner": lambda one: one.owner} if everyone else {}),
        name=lambda one: one.name,
        state=_state,
        status=_status,
        time=_time,
        command=_command,
    )


@app.command(epilog=examples("runs show 12", "runs show 12.3 --json"))
def show(run: RunId, as_json: Json = False) -> None:
    """Show a run, or an array with its tasks."""
    with Client() as client:
        one = client.show_run(run)
        tasks = client.run_tasks(one) if one.array and not as_json else []
    if as_json:
        show_json(one)
        return
    facts = {
        "id": one.id,
        "name": one.name,
        "owner": one.owner,
        "state": f"{state_in_words(one)}. {one.detail}",
        "exit status": _status(one),
        "command": shlex.join(one.command or []),
        "folder": one.folder_note.removeprefix("Working folder: ") or one.folder,
        "variables": ", ".join(one.variables),
        "size": one.size,
        "image": one.image,
        "image id": one.image_id,
        "array": one.array and one.array + (f", {one.at_once} at once" if one.at_once else ""),
        "priority": one.priority,
        "after": ", ".join([*one.after, *one.after_any]),
        "time limit": one.time_limit_seconds and _length(one.time_limit_seconds),
        "machine": one.machine,
        "environment": one.environment,
        "began": one.began_at and moment(one.began_at),
        "ended": one.ended_at and f"{moment(one.ended_at)}{_time(one) and f', after {_time(one)}'}",
        "log": one.log_bytes and f"{size(one.log_bytes)}. {one.missing_output}".rstrip(". "),
        "files": one.files,
    }
    show_table((label, fact) for label, fact in facts.items() if fact)
    if tasks:
        print()
        columns = {"state": _state, "status": _status, "time": _time}
        show_list(tasks, False, "", task=lambda x: x.id, **columns, machine=lambda x: x.machine)


@app.command(epilog=examples("runs logs 12", "runs logs --follow 12.3"))
def logs(
    run: RunId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Until it ends, and with its exit status.")
    ] = False,
    timeout: Timeout = None,
) -> None:
    """Print a run's standard output and standard error. Of an array, each task's in turn."""
    with Client() as client:
        found = client.show_run(run)
        if follow and not found.array:
            attend(client, found, True, False, timeout)
        tasks = client.run_tasks(found)
        if follow:
            raise LabyardError(f"Run {found.id} is an array. Follow one task, as in {tasks[0].id}")
        problems = []
        for task in tasks:
            if found.array and task.log_bytes:
                print(f"==> {task.id} <==", flush=True)
            if (task.log_bytes or not found.array) and not print_log(client.run_output(task)):
                problems.append(incomplete(client.show_run(task)))
    if problems:
        raise IncompleteOutput(" ".join(problems))


@app.command(epilog=examples("runs wait 12 --timeout 2h"))
def wait(run: RunId, timeout: Timeout = None, as_json: Json = False) -> None:
    """Wait until a run has ended, and end with its exit status."""
    with Client() as client:
        attend(client, client.show_run(run), False, as_json, timeout)


@app.command(epilog=examples("runs cancel 12", "runs cancel 12.3 14 --no-wait"))
def cancel(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs, arrays or tasks.")],
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """End runs. Their programs get SIGTERM, and after a while SIGKILL."""
    with Client() as client:
        found = [client.cancel_run(one) for one in list(map(client.show_run, runs))]
        if not no_wait:
            found = [client.wait_for_run(one, timeout=timeout, on_change=Steps()) for one in found]
    for one in found:
        tell_its_end(one)
    if as_json:
        show_json(found if len(runs) > 1 else found[0])


@app.command(
    context_settings={"ignore_unknown_options": True}, epilog=examples("runs priority 12 -5")
)
def priority(
    run: RunId,
    priority: Annotated[int, typer.Argument(help="From -100, up to what your quota allows.")],
    as_json: Json = False,
) -> None:
    """Change the priority of a run that waits."""
    with Client() as client:
        changed = client.set_run_priority(run, priority)
    tell(changed, as_json, f"Run {changed.id} has priority {changed.priority}. {changed.detail}")


@app.command(epilog=examples("runs files 12", "runs files 12 --into results"))
def files(
    run: RunId,
    into: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new folder. Without it, NAME-ID.")
    ] = None,
) -> None:
    """Fetch the files that a run has left on its own disk. Each task gets a folder."""
    with Client() as client:
        found = client.show_run(run)
        tasks = client.run_tasks(found)
        if not found.has_archive:
            raise LabyardError(f"Run {found.id} has left no files to fetch. {found.files}".strip())
        top = into or Path(f"{found.name}-{found.id}")
        try:
            if top.exists() and any(top.iterdir()):
                raise LabyardError(f"{top} is not empty. Name another folder with --into.")
            for task in (one for one in tasks if one.has_archive):
                folder = top / task.id.partition(".")[2] if found.array else top
                with zipfile.ZipFile(io.BytesIO(client.run_files(task))) as archive:
                    for name in archive.namelist():
                        print(archive.extract(name, folder))
        except (OSError, zipfile.BadZipFile) as error:
            raise LabyardError(f"The files cannot be put into {top}: {error}") from None
    say(f"The lab keeps them until: labyard runs forget {found.id.partition('.')[0]} --files")


@app.command(epilog=examples("runs forget 12"))
def forget(
    run: RunId,
    with_files: Annotated[
        bool, typer.Option("--files", help="With the files it has left.")
    ] = False,
) -> None:
    """Delete a run that has ended, with its log."""
    with Client() as client:
        try:
            client.forget_run(found := client.show_run(run), with_files=with_files)
        except Refused as refusal:
            if refusal.code == "has_files":
                raise LabyardError(f"{refusal} Add --files for that.") from None
            raise
    say(f"Run {found.id} is forgotten.")


def _state(run: Run) -> str:
    counts = ", ".join(f"{n} {state.replace('_', ' ')}" for state, n in (run.tasks or {}).items())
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
