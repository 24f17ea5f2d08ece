from typing import Annotated

import typer

from labyard.cli.output import Json, moment, show_list
from labyard.client import Client
from labyard.errors import Refused

app = typer.Typer()


@app.command()
def notices(
    every: Annotated[bool, typer.Option("--all", help="Also those that you have read.")] = False,
    as_json: Json = False,
) -> None:
    """Show what Labyard has to tell you, and mark it as read."""
    with Client() as client:
        found = client.notices(unread=not every)
        show_list(
            found[::-1],
            as_json,
            "There is nothing new.",
            when=lambda one: moment(one.created_at),
            notice=lambda one: one.text,
        )
        try:
            if any(not one.read_at for one in found):
                client.mark_read(found[0])
        except Refused as refusal:
            if refusal.code != "read_only":
                raise
