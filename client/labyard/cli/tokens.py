from typing import Annotated

import typer

from labyard.cli.help import examples
from labyard.cli.output import Json, moment, say, show_json, show_table
from labyard.client import Client

app = typer.Typer(help="Tokens for scripts.", no_args_is_help=True)


@app.command(epilog=examples("tokens create monitor --read-only --duration 30d"))
def create(
    name: Annotated[str, typer.Argument(help="What it is for.")],
    duration: Annotated[str | None, typer.Option(help="Such as 30d. At most a year.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="It changes nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Print a new token. It ends no later than the one that you use now."""
    with Client() as client:
        token = client.create_token(name, duration=duration, read_only=read_only)
    if as_json:
        show_json(token)
    else:
        say(f"It is shown this once, and ends on {moment(token.expires_at)}.")
        print(token.secret)


@app.command("list")
def list_them(as_json: Json = False) -> None:
    """List your tokens."""
    with Client() as client:
        found = client.tokens()
    if as_json:
        show_json(found)
    else:
        rows = (
            (t.id, "read" if t.read_only else "all", moment(t.expires_at), t.name) for t in found
        )
        show_table([("ID", "MAY", "ENDS", "NAME"), *rows])


@app.command()
def revoke(token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """End a token now."""
    with Client() as client:
        client.revoke_token(token_id.strip())
    say("The token is revoked.")
