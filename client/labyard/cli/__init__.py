"""The `labyard` command."""

import sys
from typing import Annotated

import typer

from labyard.cli import (
    account,
    admin,
    admin_lending,
    admin_machines,
    admin_overview,
    admin_restoring,
    admin_rules,
    clusters,
    completion,
    datasets,
    environments,
    images,
    machines,
    notices,
    opening,
    reservations,
    resizing,
    room,
    run,
    runs,
    sharing,
    ssh,
    ssh_config,
    statuses,
    tokens,
    usage,
    watching,
)
from labyard.cli.help import MainGroup, examples
from labyard.cli.output import say
from labyard.errors import LabyardError
from labyard.version import __version__

_EXAMPLES = examples(
    "login lab.example.org", "free", "create train --gpus 1 --memory 32G", "ssh train", "stop train"
)
_STATUSES = "\n".join(f"  {status:<4}{words}" for status, words in statuses.IN_WORDS.items())

app = typer.Typer(
    cls=MainGroup,
    epilog=f"{_EXAMPLES}\n\nExit statuses:\n{_STATUSES}",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
for part in (
    *(environments, resizing, watching, ssh, ssh_config, opening, sharing),
    *(machines, room, usage, notices, account, completion),
):
    app.add_typer(part.app)
app.add_typer(run.app)
app.add_typer(runs.app, name="runs")
app.add_typer(reservations.booking)
app.add_typer(reservations.app, name="reservations")
for part in (admin_overview, admin_machines, admin_rules, admin_restoring):
    admin.app.add_typer(part.app)
admin.app.add_typer(usage.for_admins)
admin.app.add_typer(admin_lending.app, name="lending")
app.add_typer(clusters.app, name="cluster")
app.add_typer(datasets.app, name="datasets")
app.add_typer(images.app, name="images")
app.add_typer(tokens.app, name="tokens")
app.add_typer(admin.app, name="admin")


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
    """Ask your lab for a computer, and get into it.

    Begin with labyard login URL, or set LABYARD_URL and LABYARD_TOKEN.
    """


def main() -> None:
    try:
        app(prog_name="labyard")
    except (LabyardError, TimeoutError) as error:
        say(f"labyard: {error}")
        sys.exit(statuses.of(error))
