"""The `labyard` command."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from labyard.cli import statuses
from labyard.cli.help import MainGroup, examples
from labyard.cli.output import say
from labyard.errors import LabyardError
from labyard.version import __version__

_EXAMPLES = examples(
    "login lab.example.org", "free", "create train --gpus 1 --memory 32G", "ssh train", "stop train"
)
_STATUSES = "\n".join(f"  {status:<4}{words}" for status, words in statuses.IN_WORDS.items())

# The commands of each module, so that a call imports only its own.
_COMMANDS = {
    "environments": "create list show history boot-log stop start extend delete",
    "resizing": "resize",
    "watching": "wait top events",
    "ssh": "ssh",
    "ssh_config": "ssh-config",
    "opening": "open",
    "sharing": "share unshare",
    "machines": "machines",
    "room": "free availability calendar queue priority presets quota",
    "usage": "usage chart",
    "notices": "notices",
    "account": "login logout whoami time-zone keys",
    "completion": "completion",
    "run": "run",
    "reservations": "reserve reservations",
    "runs": "runs",
    "clusters": "cluster",
    "datasets": "datasets",
    "images": "images",
    "tokens": "tokens",
    "admin": "admin",
}
# Their commands come after that one word.
_GROUPS = ("runs", "clusters", "datasets", "images", "tokens", "admin")


def application(command: str = "") -> typer.Typer:
    """With all commands, or with that one if there is such."""
    app = typer.Typer(
        cls=MainGroup,
        callback=_options,
        epilog=f"{_EXAMPLES}\n\nExit statuses:\n{_STATUSES}",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )
    needed = [module for module, names in _COMMANDS.items() if command in names.split()]
    for module in needed or _COMMANDS:
        part = import_module(f"labyard.cli.{module}").app
        app.add_typer(part, name=_COMMANDS[module] if module in _GROUPS else None)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Ask your lab for a computer, and get into it.

    Begin with labyard login URL, or set LABYARD_URL and LABYARD_TOKEN.
    """


def main() -> None:
    # Else httpx imports click, rich and pygments, for a command of its own.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        application(*sys.argv[1:2])(prog_name="labyard")
    except (LabyardError, TimeoutError) as error:
        say(f"labyard: {error}")
        sys.exit(statuses.of(error))
