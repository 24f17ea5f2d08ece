"""Writes docs/reference from the code. Run it as `.venv/bin/python -m scripts.reference`."""

import argparse
import ast
import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from fastapi import FastAPI
from pydantic import BaseModel, SecretStr, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from agent.cli import make_parser
from backend.api import routes
from backend.api.field_descriptions import attribute_docstrings
from backend.cli import main as server
from backend.protocol.quantities import show_duration, show_size
from backend.services.core import Problem
from backend.settings import Settings
from labyard import cli
from tests.support.portal.access_rules import ADMIN, RULES

FOLDER = Path(__file__).parents[1] / "docs/reference"

_NOTE = "<!-- Generated from the code by `.venv/bin/python -m scripts.reference`. Do not edit. -->"
_COMMANDS = """
`labyard` is for everyone: see [the command and the Python client](../command.md). Admins run
[`labyard-server`](#labyard-server) on the portal's host, and [`labyard-agent`](#labyard-agent) on
each machine. Every command also takes `--help`.
"""
_SETTINGS = """
The portal and the gateway read `labyard.toml` in the data folder when they start. An agent reads
`[machine]` and `[log]` from `/etc/labyard/labyard.toml`, or from the file that `--config` names.
The agent of `labyard-server up` reads the file in the data folder.

A variable such as `LABYARD_PORTAL__PORT` overrides the file, and a flag overrides both. An unknown
key is an error. Write sizes and durations as text, as in `memory = "16G"`. A list can also be one
text with commas. A key that is marked as required is needed only if you use its section.
"""
_ROUTES = """
[Using the API](../api.md) explains tokens, lists, waiting and errors. [API objects](api-objects.md)
has the fields of each body and reply. The portal serves the same facts at `/openapi.json`.
"""
_OBJECTS = "These are the bodies and replies of [the API's routes](api.md)."
_LIST = re.compile(r"Items_(\w+)_")

Row = Sequence[str]
Schema = dict[str, Any]


def pages() -> dict[str, str]:
    portal = FastAPI()
    routes.add_to(portal)
    document = portal.openapi()
    commands = [
        *_typer_command("labyard", typer.main.get_command(cli.app), {}),
        *_typer_command("labyard-server", typer.main.get_command(server.app), {}),
        *_argparse_command(make_parser()),
    ]
    return {
        "commands.md": _page("Commands", _COMMANDS, commands),
        "settings.md": _page("Settings", _SETTINGS, _settings("", Settings)),
        "api.md": _page("API routes", _ROUTES, [*_routes(document["paths"]), *_error_codes()]),
        "api-objects.md": _page("API objects", _OBJECTS, _objects(document["components"])),
    }


def _page(title: str, introduction: str, parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, [f"# {title}", _NOTE, _prose(introduction), *parts])) + "\n"


def _prose(text: str | None) -> str:
    paragraphs = (" ".join(part.split()) for part in (text or "").strip().split("\n\n"))
    return "\n\n".join(
        textwrap.fill(paragraph, 110, break_long_words=False, break_on_hyphens=False)
        for paragraph in paragraphs
    )


def _table(head: Row, rows: Sequence[Row]) -> str:
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in [head, *rows]]
    lines.insert(1, ["---"] * len(head))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _link(heading: str, page: str = "") -> str:
    return f"[`{heading}`]({page}#{heading.lower().replace(' ', '-')})"


def _heading(command: str) -> str:
    return f"{'###' if ' ' in command else '##'} {command}"


def _typer_command(name: str, command: Any, earlier: dict[str, str]) -> Iterator[str]:
    """`earlier` maps each table of flags to the command that had it first."""
    yield from (_heading(name), _prose(command.help))
    arguments, groups = [], defaultdict(list)
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            word = (parameter.metavar or parameter.name).upper().strip("[].")
            usage = word + ("..." if parameter.nargs == -1 else "")
            arguments.append(usage if parameter.required else f"[{usage}]")
        elif not parameter.hidden:
            word = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
            word += "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
        else:
            continue
        if parameter.help or word.startswith("-"):
            group = parameter.rich_help_panel or "Arguments and flags"
            groups[group].append((f"`{word}`", parameter.help or ""))
    subcommands = {w: c for w, c in getattr(command, "commands", {}).items() if not c.hidden}
    if arguments:
        yield f"Usage: `{' '.join([name, *arguments])}`"
    for group, rows in groups.items():
        table = _table((group, ""), rows)
        is_repeated = len(rows) > 3 and earlier.setdefault(table, name) != name
        yield f"{group}: as for {_link(earlier[table])}." if is_repeated else table
    if command.epilog:
        yield f"```text\n{command.epilog}\n```"
    listed = defaultdict(list)
    for word, subcommand in subcommands.items():
        listed[subcommand.rich_help_panel or "Commands"].append(_link(f"{name} {word}"))
    yield "\n".join(f"- **{group}:** {', '.join(links)}" for group, links in listed.items())
    for word, subcommand in subcommands.items():
        yield from _typer_command(f"{name} {word}", subcommand, earlier)


def _argparse_command(parser: argparse.ArgumentParser, summary: str | None = "") -> Iterator[str]:
    """argparse has no public way to list its arguments."""
    yield from (_heading(parser.prog), _prose(parser.description or summary))
    rows = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                yield from _argparse_command(action.choices[choice.dest], choice.help)
        elif action.dest != "help" and action.help != argparse.SUPPRESS:
            value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
            word = " ".join([*action.option_strings, value]).strip()
            rows.append((f"`{word}`", (action.help or "") % vars(action)))
    yield _table(("Arguments and flags", ""), rows)


def _settings(path: str, section: type[BaseModel]) -> Iterator[str]:
    rows, subsections, descriptions = [], {}, attribute_docstrings(section)
    for name, field in section.model_fields.items():
        kinds = list(_kinds(field.annotation))
        if inner := [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]:
            subsections[f"{path}.{name}".lstrip(".")] = inner[0]
            continue
        if name not in descriptions:
            raise SystemExit(f"The setting {path}.{name} needs a docstring below it.")
        choices = [f'`"{c}"`' for k in kinds if get_origin(k) is Literal for c in get_args(k)]
        one_of = f" One of {', '.join(choices)}." if choices else ""
        rows.append((f"`{name}`", _default(field), _with_links(descriptions[name]) + one_of))
    if rows:
        yield from (f"## `[{path}]`", _prose(_with_links(section.__doc__ or "")))
        yield _table(("key", "default", "meaning"), rows)
    for inner_path, subsection in subsections.items():
        yield from _settings(inner_path, subsection)


def _kinds(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _kinds(argument)


def _with_links(text: str) -> str:
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](../\1)", text)


def _default(field: FieldInfo) -> str:
    """Return the default as an admin would type it: the first spelling that the field reads so."""
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default in (None, "", (), {}, SecretStr("")):
        return ""
    spellings = [default]
    if isinstance(default, timedelta):
        spellings = [show_duration(default)]
    elif type(default) is int:
        spellings = [show_size(default), default // 1000, default]
    elif type(default) is float:
        spellings = [f"{default:.0%}"]
    kind: Any = Annotated[field.annotation, None, *field.metadata]
    for spelling in spellings:
        with suppress(ValidationError):
            if TypeAdapter(kind).validate_python(spelling) == default:
                return f"`{json.dumps(spelling, default=str)}`"
    raise SystemExit(f"There is no way to write the default {default!r}.")


def _routes(paths: Schema) -> Iterator[str]:
    by_tag = defaultdict(list)
    for path, methods in paths.items():
        for method, operation in methods.items():
            by_tag[operation["tags"][0]].append((f"{method.upper()} {path}", operation))
    yield _prose(", ".join(_link(tag) for tag in by_tag))
    for tag, operations in by_tag.items():
        yield f"## {tag}"
        for route, operation in operations:
            summary = f"{operation['summary'].capitalize()}."
            summary += " Only for admins." if RULES[route][0] == ADMIN else ""
            yield from (f"### `{route}`", _prose(f"{summary} {operation.get('description', '')}"))
            rows = [
                _field(f"`{p['name']}` ({p['in']})", p["schema"], p["required"], "api-objects.md")
                for p in operation.get("parameters", ())
                if p["in"] != "path"
            ]
            yield _table(("parameter", "type", "meaning"), rows)
            parts = {"Body": operation.get("requestBody")}
            parts |= {f"Reply {s}": r for s, r in operation["responses"].items() if s[0] == "2"}
            yield " ".join(f"{name}: {_content(part)}." for name, part in parts.items() if part)


def _content(part: Schema) -> str:
    kinds = [
        _type(content["schema"], "api-objects.md")
        if media == "application/json" and content.get("schema")
        else f"`{media}`"
        for media, content in part.get("content", {}).items()
    ]
    return " or ".join(kinds) or "no JSON"


def _error_codes() -> Iterator[str]:
    """Find each call such as `Conflict(detail, "name_taken")`."""
    statuses = {kind.__name__: kind.status for kind in Problem.__subclasses__()}
    codes = defaultdict(set)
    for file in (FOLDER.parents[1] / "backend").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(ast.Name(kind), [_, ast.Constant(str(code))]) if kind in statuses:
                    codes[statuses[kind]].add(f"`{code}`")
    yield "## Error codes"
    yield "These name a specific cause. [Using the API](../api.md#errors) has the common codes."
    rows = [(str(status), ", ".join(sorted(codes[status]))) for status in sorted(codes)]
    yield _table(("status", "codes"), rows)


def _objects(components: Schema) -> Iterator[str]:
    for name, schema in sorted(components["schemas"].items()):
        if _LIST.fullmatch(name):
            continue
        yield from (f"## `{name}`", _prose(schema.get("description")))
        rows = [
            _field(f"`{field}`", kind, field in schema.get("required", ()), "")
            for field, kind in schema.get("properties", {}).items()
        ]
        yield _table(("field", "type", "meaning"), rows) or _type(schema, "")


def _field(name: str, schema: Schema, is_required: bool, page: str) -> Row:
    kind = _type(schema, page) + (", required" if is_required else "")
    if schema.get("default") not in (None, "", []):
        kind += f", default `{json.dumps(schema['default'])}`"
    return name, kind, schema.get("description", "")


def _type(schema: Schema, page: str) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if listed := _LIST.fullmatch(name):
            return f"a [list](../api.md#lists) of {_link(listed[1], page)}"
        return _link(name, page)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(_type(choice, page) for choice in choices)
    if "enum" in schema or "const" in schema:
        return " or ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if "items" in schema:
        items = _type(schema["items"], page)
        return f"list of ({items})" if " or " in items else f"list of {items}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map to {_type(values, page)}"
    kind = schema.get("format") or schema.get("type", "any")
    return kind if isinstance(kind, str) else " or ".join(kind)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, content in pages().items():
        (FOLDER / file_name).write_text(content)
