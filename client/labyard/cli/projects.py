"""Brings a project's files to a new environment, and follows its set-up."""

import os
import shlex
import subprocess
import sys
from typing import Annotated, Any

import typer

from labyard.calls.projects import project_of
from labyard.cli import prompts
from labyard.cli.base import App, connect, examples
from labyard.cli.options import EnvironmentName, Fields, Owner
from labyard.cli.output import printable, say, show_if_json
from labyard.cli.progress import CopyProgress, Progress
from labyard.cli.shared_flags import WAITING, flags
from labyard.cli.ssh import line_to
from labyard.client import Client
from labyard.errors import LabyardError, Refused, SetupFailed
from labyard.models import Environment, Setup

app = App("Environments")

Project = Annotated[
    str | None,
    typer.Option(
        metavar="URL_OR_FOLDER",
        help="Copy this git repository or local folder into /workspaces, and install what its "
        "files ask for, such as requirements.txt.",
        rich_help_panel="Inside",
    ),
]
Rebuild = Annotated[
    bool,
    typer.Option(
        "--rebuild",
        help="Build the project again, even if an earlier build could be reused.",
        rich_help_panel="Inside",
    ),
]

_CLONE = ("/.labyard/kit/python/bin/python3", "-I", "-m", "labyard.projects.inside.fetching")


def request_for(source: str, fields: Fields, rebuild: bool) -> dict[str, Any]:
    project: dict[str, Any] = {**project_of(source, fields), "rebuild": rebuild}
    url = project.get("url", "").strip()
    is_ssh = url.startswith("ssh://") or ("@" in url and "://" not in url)
    has_a_key = "GIT_SSH_KEY" in fields.get("secrets", ())
    return project | {"clones_itself": is_ssh and not has_a_key and "SSH_AUTH_SOCK" in os.environ}


def set_up(client: Client, asked: Environment, project: dict[str, Any]) -> Environment:
    """Even with --no-wait, this waits for the start if the files come through this computer."""
    brings_files = "folder" in project or project["clones_itself"]
    if flags.no_wait and not brings_files:
        return asked
    if brings_files or asked.state == "waiting":
        with Progress() as progress:
            running = client.wait(asked, timeout=flags.timeout, on_change=progress)
        if running and brings_files:
            _deliver(client, running, project.get("folder"))
    if not flags.no_wait:
        _follow(client, asked.name, None)
    return client.environment(asked.name)


@app.command(epilog=examples("setup train", "setup train --again"), shared=WAITING)
def setup(
    name: EnvironmentName,
    again: Annotated[
        bool,
        typer.Option(
            "--again",
            help="Repeat the set-up, using the project's files as they are in the environment now.",
        ),
    ] = False,
    rebuild: Rebuild = False,
    restart: Annotated[
        bool,
        typer.Option("--restart", help="If the change needs a restart, restart without asking."),
    ] = False,
    owner: Owner = None,
) -> None:
    """Show the output of a project's set-up, or repeat the set-up."""
    client = connect()
    now = client.setup(name, owner=owner, since=None)
    if now.waits_for_client and not owner:
        if not again:
            raise LabyardError(
                f"The files have not arrived. Send them: labyard setup {name} --again"
            )
        _deliver(client, client.environment(name), None if now.url else now.source)
    elif again or rebuild:
        try:
            now = client.set_up_again(name, rebuild=rebuild, restart=restart)
        except Refused as refusal:
            prompts.confirm_retry(refusal, "needs_restart", "Restart it?", "--restart")
            now = client.set_up_again(name, rebuild=rebuild, restart=True)
    show_if_json(now if flags.no_wait else _follow(client, name, owner))


def _deliver(client: Client, environment: Environment, folder: str | None) -> None:
    name = environment.name
    try:
        if folder:
            say(f"Uploading {folder}, without the files that git ignores.")
        else:
            _clone_with_agent(client, environment)
        with CopyProgress("Uploading") as progress:
            client.deliver_project(
                name, folder, on_progress=progress if progress.is_shown else None
            )
    except (LabyardError, KeyboardInterrupt) as error:
        for problem in getattr(error, "problems", ()):
            say(problem)
        say(f'The project has not arrived in "{name}". To try again: labyard setup {name} --again')
        raise


def _clone_with_agent(client: Client, environment: Environment) -> None:
    """The agent is forwarded only for the clone, before any of the project's code has run."""
    url = client.setup(environment.name, since=None).url
    assert environment.ssh
    assert url
    say("Your SSH agent is forwarded for the clone.")
    line = line_to(client, environment.ssh, None, ["-A", "-T", "-o", "ControlPath=none"])
    command = [*line, shlex.join([*_CLONE, url])]
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        raise LabyardError(
            f"{url} could not be cloned. Check that your agent has a key: ssh-add -l"
        )


def _follow(client: Client, name: str, owner: str | None) -> Setup:
    def show(output: str) -> None:
        for line in output.splitlines():
            print(printable(line), file=sys.stderr, flush=True)

    try:
        done = client.wait_for_setup(name, owner=owner, timeout=flags.timeout, on_output=show)
    except KeyboardInterrupt:
        say(f"The set-up continues. To follow it: labyard setup {name}")
        raise
    except SetupFailed as failure:
        if client.setup(name, owner=owner, since=None).state != "failed":
            raise
        show(str(failure))
        raise SetupFailed(
            f'The set-up has failed, and "{name}" stays so that you can look: labyard ssh {name}. '
            f"To try again: labyard setup {name} --again"
        ) from None
    say(f"The project is set up in {done.folder}.")
    for port in done.ports:
        say(f"To open its port {port}: labyard open {name} {port}")
    return done
