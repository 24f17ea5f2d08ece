import sys
from typing import Annotated

import typer

from labyard.cli.following import follow
from labyard.cli.help import examples
from labyard.cli.options import SIZE, EnvironmentName, Fields, NoWait, Owner, Timeout, with_fields
from labyard.cli.output import Json, say, tell
from labyard.client import Client
from labyard.errors import LabyardError, Refused

app = typer.Typer()


@app.command(epilog=examples("resize train --memory 64G", "resize train --gpus 2 --restart"))
@with_fields(**SIZE)
def resize(
    name: EnvironmentName,
    fields: Fields,
    owner: Owner = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="If it has to restart for that, do not ask first.")
    ] = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Give an environment other CPUs, memory or GPUs, and keep its files."""
    if not fields:
        raise typer.BadParameter("Name what is to change, as in --memory 16G.")
    with Client() as client:
        try:
            asked = client.resize(name, owner=owner, restart=restart, **fields)
        except Refused as refusal:
            if refusal.code != "needs_restart":
                raise
            if not sys.stdin.isatty():
                raise LabyardError(f"{refusal} Add --restart for that.") from None
            say(str(refusal))
            typer.confirm("Restart it?", abort=True, err=True)
            asked = client.resize(name, owner=owner, restart=True, **fields)
        if not asked.resizing:
            tell(asked, as_json, f"{asked.name} has {asked.size}.")
        elif (now := follow(client, asked, no_wait, as_json, timeout)) and not no_wait:
            if asked.state == "stopping" and now.size == asked.size and now.needs == asked.needs:
                raise LabyardError(f"The new room was taken meanwhile. It still has {now.size}.")
            where = "" if now.machine == asked.machine else f" {now.placement}"
            say(f"{now.name} has {now.size}.{where}")
