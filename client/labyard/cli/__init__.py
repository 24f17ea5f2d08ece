"""The `labyard` command."""

import sys
from typing import Annotated

import typer

from labyard.cli import (
    account,
    admin,
    catalog,
    clusters,
    completion,
    doctor,
    environments,
    files,
    groups,
    monitoring,
    ports,
    projects,
    reservations,
    resources,
    run,
    runs,
    secrets,
    snapshots,
    ssh,
    ssh_config,
    statuses,
    trash,
    usage,
)
from labyard.cli.base import Group, examples
from labyard.cli.output import say
from labyard.errors import LabyardError
from labyard.version import __version__

_EXAMPLES = examples(
    "login lab.example.org", "free", "create train --gpus 1 --memory 32G", "ssh train", "stop train"
)
_STATUSES = "\n".join(f"  {status:<4}{meaning}" for status, meaning in statuses.MEANINGS.items())

app = typer.Typer(
    cls=Group,
    epilog=f"{_EXAMPLES}\n\nExit statuses:\n{_STATUSES}",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
# This is the order of the help.
for _module in (
    *(environments, projects, files, trash, snapshots, ssh, ports, ssh_config, monitoring, usage),
    *(resources, reservations, groups, run, runs, clusters, catalog, account, secrets, doctor),
    *(completion, admin),
):
    app.add_typer(_module.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Create environments on your lab's machines, and connect to them.

    An environment is your own container or virtual machine (VM), with a disk that keeps your files.
    To begin, sign in with: labyard login URL. A script can set the variables LABYARD_URL and
    LABYARD_TOKEN instead.
    """


def main() -> None:
    try:
        app(prog_name="labyard")
    except (LabyardError, TimeoutError) as error:
        say(f"labyard: {error}")
        sys.exit(statuses.of(error))
