"""Commands for your secrets."""

import sys
from typing import Annotated

import typer
import webencodings

from labyard.cli.base import App, connect, examples
from labyard.cli.output import moment, report, show_list
from labyard.errors import LabyardError

app = App("Your account")
secrets = app.group("secrets", "Store tokens and passwords for your environments and runs.")

Name = Annotated[str, typer.Argument(help="The name of the variable, such as HF_TOKEN.")]

_MOST_BYTES = 64 * 1024


@secrets.command(
    "set",
    context_settings={"allow_extra_args": True},
    epilog=examples("secrets set HF_TOKEN", "secrets set GIT_SSH_KEY < deploy_key"),
)
def set_secret(context: typer.Context, name: Name) -> None:
    """Store or replace a secret. You are asked for the value, or it is read from standard input."""
    if context.args or "=" in name:
        raise typer.BadParameter(
            "Give only the name. A value on the command line would stay in your shell's history."
        )
    secret = connect().set_secret(name, _read_value(name))
    step = f"To use it, add --secret {secret.name} to labyard create, configure or run."
    if secret.used_by:
        step = f"The new value arrives at the next start of: {', '.join(secret.used_by)}."
    report(secret, f'Secret "{secret.name}" is stored. {step}')


@secrets.command("list")
def list_secrets() -> None:
    """List your secrets. Their values are never shown."""
    show_list(
        connect().secrets(),
        "You have no secrets. To store one: labyard secrets set NAME",
        "name set environments",
        set=lambda secret: moment(secret.set_at),
        environments=lambda secret: ", ".join(secret.used_by),
    )


@secrets.command()
def remove(name: Name) -> None:
    """Delete a secret, and remove it from the environments that use it."""
    removed = connect().remove_secret(name)
    names = ", ".join(removed.used_by)
    rest = names and f" These environments lose it at their next start: {names}."
    report(removed, f'Secret "{removed.name}" is removed.{rest}')


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(f'Value of "{name}"', hide_input=True, err=True))
    if len(raw := sys.stdin.buffer.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise LabyardError("Standard input is too large. A secret can have at most 16K.")
    try:
        return str(webencodings.decode(raw, "utf-8", "strict")[0])
    except UnicodeError:
        raise LabyardError("Standard input is not UTF-8 text. Encode it with base64.") from None
