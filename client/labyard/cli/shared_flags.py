"""--json, --no-wait and --timeout, which change only how a command waits and prints.

`App.command` adds them, and puts their values in `flags`, so they need not be passed around.
"""

import re
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any

import typer


@dataclass
class Flags:
    json: bool = False
    no_wait: bool = False
    timeout: float | None = None


flags = Flags()
"""The values for the command that is running."""


def parameter(name: str, kind: Any, option: Any, default: object = None) -> Parameter:
    annotation = Annotated[kind, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _switch(name: str, text: str) -> Parameter:
    return parameter(name, bool, typer.Option(f"--{name.replace('_', '-')}", help=text), False)


def _seconds(typed: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd]?)", typed.strip().lower())):
        raise typer.BadParameter("It must be seconds, or a length such as 10m or 2h.")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1)


JSON = _switch("json", "Print the portal's reply as JSON.")
NO_WAIT = _switch("no_wait", "Send the request and return at once, without waiting for the result.")
TIMEOUT = parameter(
    "timeout",
    float | None,
    typer.Option(
        parser=_seconds,
        metavar="LENGTH",
        help="Stop waiting after this much time, such as 10m. The request is not cancelled.",
    ),
)
WAITING = (NO_WAIT, TIMEOUT, JSON)
