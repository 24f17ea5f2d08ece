import sys

import typer

from labyard.errors import LabyardError


def confirm(consequence: str, yes: bool) -> None:
    """Ask whether to go on. Without a terminal, only --yes says so."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise LabyardError(f"{consequence} Add --yes to do that.")
    typer.confirm(f"{consequence} Go on?", abort=True, err=True)


def password(label: str, twice: bool = False) -> str:
    """From the terminal, or else one line of standard input. Never a flag, which `ps` shows."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n")
    return str(typer.prompt(label, hide_input=True, confirmation_prompt=twice, err=True))
