"""The `labyard` command."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from labyard.cli import statuses
from labyard.cli.contents import MODULES, WORDS
from labyard.cli.help import MainGroup, examples
from labyard.cli.plain_values import pass_plain_values
from labyard.errors import LabyardError
from labyard.version import __version__

_EXAMPLES = examples(
    "login lab.example.org", "free", "create train --gpus 1 --memory 32G", "ssh train", "stop train"
)
_STATUSES = "\n".join(f"  {status:<4}{words}" for status, words in statuses.IN_WORDS.items())


def application(first_word: str = "") -> typer.Typer:
    """With the commands that a call which begins so may need."""
    app = typer.Typer(
        cls=MainGroup,
        callback=_options,
        epilog=f"{_EXAMPLES}\n\nExit statuses:\n{_STATUSES}",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )
    if first_word in ("--help", "-h", "--version"):
        return app
    needed = [MODULES[first_word]] if first_word in MODULES else dict.fromkeys(MODULES.values())
    for module in needed:
        app.add_typer(import_module(f"labyard.cli.{module}").app, name=WORDS.get(module))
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
    pass_plain_values()
    try:
        application(*sys.argv[1:2])(prog_name="labyard")
    except (LabyardError, TimeoutError) as error:
        from labyard.cli.output import say

        say(f"labyard: {error}")
        sys.exit(statuses.of(error))
