"""How the help is laid out: in plain text and in sections, with examples last."""

import inspect
from collections import defaultdict
from functools import partial
from typing import Any

from typer.core import TyperArgument, TyperGroup

from labyard.cli import contents

# Each heading, and the commands under it in their order. One that none names comes last.
_ADMIN = {
    "What goes on": "overview disks override",
    "Machines": "add-machine set-machine hold-back drain resume retire",
    "Maintenance": "maintenance plan-maintenance cancel-maintenance",
    "People": "people groups add-person reset-password block unblock hand-over sync",
    "Rules": "quotas set-quota remove-quota set-preset remove-preset",
    "Records": "audit demand outbox",
}

_Rows = dict[str, list[tuple[str, str]]]


def examples(*lines: str) -> str:
    """For a command's `epilog`. Each is what follows `labyard`."""
    return "\n".join(["Examples:", *(f"  labyard {line}" for line in lines)])


class MainGroup(TyperGroup):
    """Gives this layout to every command under it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        commands: list[Any] = [self]
        for command in commands:
            command.format_help = partial(_write_page, command)
            commands.extend(getattr(command, "commands", {}).values())


def _write_page(command: Any, ctx: Any, page: Any) -> None:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        page.write_text(paragraph)
        page.write_paragraph()
    command.format_usage(ctx, page)
    for title, rows in (_commands(command) | _parameters(command, ctx)).items():
        with page.section(title):
            page.write_dl(rows)
    if command.epilog:
        page.write(f"\n{command.epilog}\n")


def _commands(group: Any) -> _Rows:
    if isinstance(group, MainGroup):
        return {
            title: [(name, line) for name, (_, line) in listed.items()]
            for title, listed in contents.SECTIONS.items()
        }
    commands, rows = getattr(group, "commands", {}), defaultdict(list)
    sections = _ADMIN if group.name == "admin" else {}
    titles = {name: title for title, names in sections.items() for name in names.split()}
    for name in dict.fromkeys([*titles, *commands]):
        if name in commands and not commands[name].hidden:
            first_sentence = " ".join((commands[name].help or "").split()).partition(". ")[0]
            rows[titles.get(name, "Commands")].append((name, first_sentence.rstrip(".")))
    return rows


def _parameters(command: Any, ctx: Any) -> _Rows:
    rows = defaultdict(list)
    for one in command.get_params(ctx):
        if isinstance(one, TyperArgument):
            if one.help:
                rows["Arguments"].append(((one.metavar or one.name or "").upper(), one.help))
        elif not one.hidden:
            flags = ", ".join([*sorted(one.opts, key=len), *one.secondary_opts])
            value = "" if one.is_flag else f" {one.metavar or 'VALUE'}"
            rows[one.rich_help_panel or "Flags"].append((flags + value, one.help or ""))
    return dict(sorted(rows.items(), key=lambda section: section[0] == "Flags"))
