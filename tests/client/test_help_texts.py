"""The reference manual is made from these texts, so none may be missing."""

from collections.abc import Iterator
from typing import Any

import pytest
import typer
from fastapi import FastAPI

from backend.api import routes
from backend.cli import main as server
from labyard import cli


def _texts(command: Any, path: str) -> Iterator[tuple[str, str | None]]:
    yield path, command.help
    for parameter in command.params:
        if not parameter.hidden:
            yield f"{path} {parameter.name}", parameter.help
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _texts(subcommand, f"{path} {name}")


@pytest.mark.parametrize("app", [cli.app, server.app], ids=["labyard", "labyard-server"])
def test_every_command_flag_and_argument_has_help(app: typer.Typer) -> None:
    texts = dict(_texts(typer.main.get_command(app), ""))
    assert len(texts) > 30
    assert [name for name, text in texts.items() if not text] == []


def test_every_route_and_parameter_has_a_description() -> None:
    routes.add_to(app := FastAPI())
    operations = [each for path in app.openapi()["paths"].values() for each in path.values()]
    assert len(operations) > 100
    assert [
        (operation["operationId"], part.get("name"))
        for operation in operations
        for part in (operation, *operation.get("parameters", ()))
        if not part.get("description")
    ] == []
