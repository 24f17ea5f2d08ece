"""The command's help, and its steps where there is no terminal."""

import io
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer.main

from labyard.cli import application
from labyard.cli.progress import Progress


def commands(command, *path):
    yield path, command
    for name, under in getattr(command, "commands", {}).items():
        yield from commands(under, *path, name)


def test_every_command_has_help_and_every_example_is_understood():
    found, tried = dict(commands(typer.main.get_command(application()))), 0
    for path, command in found.items():
        page = command.get_help(command.context_class(command, info_name=" ".join(path)))
        assert not page.startswith("Usage"), path
        for line in re.findall(r"^  labyard ([^<>\n]+)", page, re.MULTILINE):
            words = shlex.split(line)
            depth = 2 if tuple(words[:2]) in found else 1
            found[tuple(words[:depth])].make_context(line, words[depth:])
            tried += 1
    assert tried > 40


def test_each_command_is_found_without_building_the_others():
    every = typer.main.get_command(application()).commands
    for name in every:
        assert {name} <= typer.main.get_command(application(name)).commands.keys() < every.keys()


@pytest.mark.parametrize(
    ("line", "unneeded"),
    [("--help", {"httpx", "rich", "pydantic"}), ("list", {"rich", "labyard.cli.admin"})],
)
def test_a_call_imports_only_what_it_needs(line, unneeded):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    program += "from labyard.cli import main; main()"
    # It is refused before anything is sent.
    variables = {"LABYARD_URL": "http://127.0.0.1:9", "LABYARD_TOKEN": "ä"}
    done = subprocess.run([sys.executable, "-c", program, line], env=variables, capture_output=True)
    imported = set(done.stdout.decode().splitlines()[-1].split())
    assert "labyard.cli.environments" in imported
    assert not imported & unneeded


def test_without_a_terminal_each_step_is_one_plain_line():
    log = io.StringIO()
    with Progress(log) as progress:
        for detail in ("", "", "Copying: 1G of 9G", "Copying: 3G of 9G", "Boot\x1b[2Jing."):
            progress(SimpleNamespace(name="x", state="starting", detail=detail))
    assert log.getvalue().splitlines() == [
        "x: starting.",
        "x: starting. Copying: 1G of 9G",
        "x: starting. Boot [2Jing.",
    ]
