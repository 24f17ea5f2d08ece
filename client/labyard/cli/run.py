"""`labyard run`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from labyard.calls.runs import current_folder
from labyard.cli.base import App, examples
from labyard.cli.options import PRIORITY, VARIABLES, ZONE, Fields, From, spec_without, with_fields
from labyard.cli.output import say, show_if_json
from labyard.cli.progress import CopyProgress
from labyard.cli.run_input import Sender, Source
from labyard.cli.run_output import follow_run
from labyard.cli.shared_flags import JSON, TIMEOUT
from labyard.cli.snapshots import wait_for_copy
from labyard.client import Client
from labyard.models import Uploaded
from labyard.sizes import size

app = App("Runs and clusters")

_RUNS_SUBCOMMANDS = ("list", "show", "logs", "wait", "cancel", "priority", "files", "forget")
_SECONDS_FOR_FIRST_INPUT = 1
_LONGEST_PAUSE_OF_INPUT = 10


def _flag(metavar: str, text: str, *names: str, section: str = "The run") -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=section)


@app.command(
    context_settings={"allow_interspersed_args": False},
    epilog=examples(
        "run --gpus 1 -- python train.py",
        "run --image my-tools --entrypoint bash -- -c 'ls /app'",
        "run --detach --name prepare --time-limit 2h -- make data",
        "run --detach --after prepare --array 0-99 --at-once 4 -- python fit.py",
    ),
    shared=(TIMEOUT, JSON),
)
@with_fields(
    **spec_without("kind", "disk", "move_scratch"),
    disk="The size of the run's own disk, such as 50G. Files in your lab home and in datasets do "
    "not use this disk.",
    kind="A run is always a container, so the only value is container.",
    start="Do not start before this time, such as 'tomorrow 9:00'.",
    duration="How long the run is guaranteed, so that it cannot be stopped for someone else. "
    "Default: the time limit. Without a time limit, the guarantee is renewed while the "
    "run is busy.",
    **VARIABLES,
    **ZONE,
    **PRIORITY,
)
def run(
    fields: Fields,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            help="The program and its arguments. No shell is used, so pipes and wildcards do not "
            "work. Default: the image's CMD."
        ),
    ] = None,
    name: Annotated[
        str | None,
        _flag(
            "NAME",
            "A name for the run, of up to 20 characters. It is shown in lists, and you can give "
            "it to --after.",
        ),
    ] = None,
    folder: Annotated[
        str | None,
        _flag(
            "PATH",
            "The folder in which the command runs. By default this is your current folder, if "
            "that is uploaded or is in a lab home or a dataset. Otherwise it is the image's "
            "WORKDIR, or a new empty folder.",
        ),
    ] = None,
    upload: Annotated[
        bool | None,
        typer.Option(
            "--upload/--no-upload",
            help="Upload the git work tree that you are in, or the current folder if you are not "
            "in one. By default, only a git work tree is uploaded, and only without --folder.",
            rich_help_panel="The run",
            show_default=False,
        ),
    ] = None,
    retries: Annotated[
        int | None,
        _flag(
            "NUMBER",
            "How many times to start the run again, on the same disk, if it fails or is stopped "
            "for someone else.",
        ),
    ] = None,
    with_input: Annotated[
        bool | None,
        typer.Option(
            "--input/--no-input",
            help="Send standard input to the run. Default: yes, unless it is a terminal.",
            rich_help_panel="The run",
            show_default=False,
        ),
    ] = None,
    keep: Annotated[
        str | None,
        _flag("files|environment|nothing", "What to keep of the run's disk. Default: files."),
    ] = None,
    array: Annotated[
        str | None,
        _flag(
            "LIST",
            "Run the command once for each number, such as 0-99, 1,5,7 or 0-98:2 (every second "
            "number). Each of these tasks finds its number in $LABYARD_INDEX.",
        ),
    ] = None,
    at_once: Annotated[
        int | None,
        _flag("NUMBER", "The maximum number of the array's tasks that run at the same time."),
    ] = None,
    time_limit: Annotated[
        str | None,
        _flag("LENGTH", "Stop the run after this much time, such as 8h.", section="Time"),
    ] = None,
    after: Annotated[
        list[str] | None,
        _flag(
            "RUN",
            "Start only after the given run has succeeded. If it fails, this run is skipped.",
            section="Time",
        ),
    ] = None,
    after_any: Annotated[
        list[str] | None,
        _flag(
            "RUN", "Start only after the given run has ended, even if it failed.", section="Time"
        ),
    ] = None,
    copy_of: From = None,
    queue: Annotated[
        bool,
        typer.Option(
            "--queue/--no-queue",
            help="If not enough resources are free now, wait in the queue. This is the default.",
        ),
    ] = True,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach",
            "-d",
            "--no-wait",
            help="Print the run's ID and return at once. The run continues in the background.",
        ),
    ] = False,
) -> None:
    """Run one command in a new environment, which stops when the command exits.

    This is called a run. You see the command's output, and labyard exits with the command's exit
    status. If you press Ctrl-C, the run continues. To stop it, use: labyard runs cancel RUN
    """
    if command and command[0] in _RUNS_SUBCOMMANDS and "--" not in sys.argv:
        raise typer.BadParameter(
            f"You may mean: labyard runs {command[0]}. To run such a program, put -- first.",
            param_hint="COMMAND",
        )
    given: Fields = {
        "name": name,
        "retries": retries,
        "from_": copy_of,
        "folder": folder and _absolute(folder),
        "usual_folder": None if folder else current_folder(),
        **{"keep": keep, "array": array, "at_once": at_once, "time_limit": time_limit},
        "after": [run_id for named in after or [] for run_id in named.split(",")],
        "after_any": [run_id for named in after_any or [] for run_id in named.split(",")],
    }
    source = None if with_input is False else Source.of_this_process(bool(with_input))
    # With --detach, this process exits, and cannot send input that comes late.
    exits_early = detach and not with_input
    has_input = source and source.wait(_SECONDS_FOR_FIRST_INPUT if exits_early else 0.02)
    if source and not has_input:
        if exits_early and not source.has_ended:
            given["stdin"] = "unreadable"
        source = None if exits_early or source.has_ended else source
    if source:
        given["stdin"] = "sent"
    with Client() as client:
        uploaded = _upload(client, upload, is_expected=bool(command and not folder))
        given |= {"usual_folder": None} if uploaded else {}
        asked = client.run(command or [], queue=queue, upload=uploaded, **fields, **given)
        sender = Sender(client, asked, source) if source else None
        each = f" is an array of {sum(asked.tasks.values())}, and each task" if asked.tasks else ""
        say(f"Run {asked.id}{each} gets {asked.size}.")
        if has_input:
            say("Standard input goes to the run. Inside a `while read` loop, add --no-input.")
        if copy_of and detach:
            wait_for_copy(client, copy_of)
        if not detach:
            when = " after it has all its input" if has_input else ""
            say(
                f"It continues if you press Ctrl-C{when}. To end it: labyard runs cancel {asked.id}"
            )
            if sender:
                sender.send_in_background()
            follow_run(client, asked, True, sender)
        if sender:
            try:
                sender.send(_LONGEST_PAUSE_OF_INPUT if exits_early else None)
            except BaseException:
                sender.leave()
                raise
    if given.get("stdin") == "unreadable":
        say(
            "Standard input is open, but nothing has come. The run gets an error if it reads it. "
            "Add --input to wait for input, or --no-input for none."
        )
    if asked.detail:
        say(asked.detail)
    if typed := given["usual_folder"]:
        say(
            f"It will run in {typed} only if that is in a lab home or a dataset. To see which "
            f"folder it used: labyard runs show {asked.id}"
        )
    if not show_if_json(asked):
        print(asked.id)


def _upload(client: Client, asked: bool | None, is_expected: bool) -> Uploaded | None:
    if not (asked or (asked is None and is_expected and current_folder())):
        return None
    from labyard.copying.work_trees import Tree  # This is slow to import.

    if not ((tree := Tree.around(Path())).is_git or asked):
        return None
    with CopyProgress(f'Uploading "{tree.name}"') as progress:
        sent = client.upload_for_run(tree, on_progress=progress if progress.is_shown else None)
    news = f"{size(sent.sent_bytes)} was new" if sent.sent_bytes else "nothing has changed"
    files = f"{sent.files} {'file' if sent.files == 1 else 'files'}"
    say(f'Uploaded "{tree.name}": {files}, {size(sent.size_bytes)}, of which {news}.')
    return sent


def _absolute(folder: str) -> str:
    return folder if folder.startswith("/") else os.path.normpath(Path.cwd() / folder)
