"""The `labyard` command."""

import sys
from typing import Annotated

import typer

from labyard.cli import (
    account,
    admin,
    admin_rules,
    datasets,
    environments,
    images,
    machines,
    notices,
    reservations,
    room,
    sharing,
    ssh,
    ssh_config,
    tokens,
)
from labyard.cli.output import printable
from labyard.errors import LabyardError
from labyard.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for part in (environments, ssh, ssh_config, sharing, machines, room, notices, account):
    app.add_typer(part.app)
app.add_typer(reservations.booking)
app.add_typer(reservations.app, name="reservations")
admin.app.add_typer(admin_rules.app)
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
    except LabyardError as error:
        sys.exit(f"labyard: {printable(str(error))}")
