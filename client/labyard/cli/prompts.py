import sys

import typer


def password(label: str, twice: bool = False) -> str:
    """From the terminal, or else one line of standard input. Never a flag, which `ps` shows."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n")
    return str(typer.prompt(label, hide_input=True, confirmation_prompt=twice, err=True))
