"""The manual's links lead somewhere, and its commands, settings and programs are understood."""

import ast
import re

import pytest
import typer.main

from backend import settings
from backend.cli.main import app as server
from labyard import Client
from labyard.cli import app
from tests.support.lab.build_cache import CHECKOUT

_PATHS = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]
PAGES = {path: path.read_text() for path in _PATHS}
PROGRAMS = {"labyard": app, "labyard-server": server}


def blocks(language):
    fenced = rf"^```{language}\n(.*?)^```"
    return [block for text in PAGES.values() for block in re.findall(fenced, text, re.M | re.S)]


def anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", text, flags=re.M | re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_link_leads_somewhere_and_the_readme_leads_to_each_page():
    broken, reached = [], set()
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            if page.name == "README.md":
                reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(PAGES[target])):
                broken.append((page.name, name, anchor))
    assert broken == []
    assert PAGES.keys() - reached == {CHECKOUT / "README.md"}


def test_each_command_and_flag_exists():
    roots = {name: typer.main.get_command(app) for name, app in PROGRAMS.items()}
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines()]
    lines += [
        command for text in PAGES.values() for command in re.findall(r"`(labyard[^`\n]*)`", text)
    ]
    unknown, tried = [], 0
    for line in lines:
        if not (call := re.search(r"(?:^|[ /(])(labyard(?:-server)?) ([^|;&<>)]*)", line)):
            continue
        command, words = roots[call[1]], re.split(" -- |#", call[2])[0].split()
        while words and hasattr(command, "commands") and words[0][0].islower():
            command = command.commands.get(words.pop(0))
        tried += 1
        flags = {
            x
            for parameter in getattr(command, "params", ())
            for x in parameter.opts + parameter.secondary_opts
        }
        named = {x for word in words for x in re.findall(r"^\[?(--[a-z-]+)", word)} - {"--help"}
        if not command or named - flags:
            unknown.append(line)
    assert tried > 100
    assert unknown == []


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block.split()[0])
def test_each_example_of_settings_is_accepted(block, tmp_path):
    if block.startswith("[kerberos]"):
        block += '[ldap]\nurl = "ldaps://ldap.example.org"\nbase_dn = "dc=example,dc=org"\n'
    (file := tmp_path / settings.FILE_NAME).write_text(block)
    assert settings.load(file) != settings.Settings()


def test_each_python_example_calls_only_what_the_client_has():
    called = {
        node.attr
        for block in blocks("python")
        for node in ast.walk(ast.parse(block))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "lab"
    }
    assert called
    assert called <= set(dir(Client))
