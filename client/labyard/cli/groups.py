"""`labyard groups`: local groups, such as a class."""

import sys
from pathlib import Path
from typing import Annotated

import typer
import webencodings

from labyard.cli.base import App, connect, examples
from labyard.cli.options import NewName, Yes
from labyard.cli.output import exit_if_json, report, say, show_facts, show_list
from labyard.cli.prompts import confirm
from labyard.cli.shared_flags import flags
from labyard.errors import LabyardError, file_errors
from labyard.models import LocalGroup, RosterChange

app = App("Resources and reservations")
groups = app.group("groups", "Create a group for a class, and manage its members.")

Name = Annotated[str, typer.Argument(help="The group's name.")]
People = Annotated[list[str], typer.Argument(help="The user names of the people.")]

_MOST_BYTES = 500_000


@groups.command()
def create(name: NewName) -> None:
    """Create a group. You become its teacher."""
    group = connect().create_local_group(name)
    report(group, f"The group is created. Next: labyard groups import {group.name} ROSTER.csv")


@groups.command("list")
def list_groups() -> None:
    """List the groups that you are in. Groups from the campus directory are not listed."""
    show_list(
        connect().local_groups(),
        "You are in no local group. To make one: labyard groups create NAME",
        "name teachers students",
        teachers=lambda group: ", ".join(group.teachers),
        students=lambda group: "" if group.members is None else len(group.members),
    )


@groups.command()
def show(name: Name) -> None:
    """Show a group's teachers and students."""
    _show(connect().local_group(name))


@groups.command(
    "import",
    epilog=examples("groups import ml101 roster.csv", "groups import ml101 late.csv --keep --yes"),
)
def import_roster(
    name: Name,
    roster: Annotated[
        str, typer.Argument(help="The roster as a CSV file. Use - to read standard input.")
    ],
    column: Annotated[
        str, typer.Option(help="The heading of the column with user names.", metavar="HEADING")
    ] = "",
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the students who are not in the roster.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the changes, but do not make them.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Set a group's students from a roster (a class list).

    People in the roster are added, and students who are not in it are removed. You see the changes
    before they are made.
    """
    with (
        file_errors(roster, "read"),
        sys.stdin.buffer if roster == "-" else Path(roster).open("rb") as file,
    ):
        raw = file.read(_MOST_BYTES + 1)
    if len(raw) > _MOST_BYTES:
        raise LabyardError("The roster is larger than 500 kB. Keep only the column of user names.")
    client, text = connect(), webencodings.decode(raw, "utf-8")[0]
    change = client.import_roster(name, text, column=column, keep=keep, dry_run=True)
    if not flags.json:
        _show_change(change)
    if dry_run or not (change.added or change.removed):
        report(change, "Nothing was changed.")
        return
    confirm(f"This adds {len(change.added)} and removes {len(change.removed)}.", yes)
    report(client.import_roster(name, text, column=column, keep=keep), "The roster is imported.")


@groups.command(epilog=examples("groups add ml101 ada bob", "groups add ml101 grace --teacher"))
def add(
    name: Name,
    people: People,
    teacher: Annotated[
        bool,
        typer.Option(
            "--teacher", help="Add them as teachers, who can change the group and its reservations."
        ),
    ] = False,
) -> None:
    """Add people to a group."""
    _show(connect().add_group_members(name, people, as_teachers=teacher))


@groups.command(shared=())
def remove(name: Name, people: People) -> None:
    """Remove people from a group. To leave a group, give your own user name."""
    client = connect()
    for person in people:
        client.remove_group_member(name, person)
        say(f'User "{person}" is removed.')


@groups.command(shared=())
def delete(name: Name, yes: Yes = False) -> None:
    """Delete a group. Its members keep their environments and files."""
    client = connect()
    confirm(f'This deletes the group "{client.local_group(name).name}", and its shares.', yes)
    client.delete_local_group(name)
    say("The group is deleted.")


def _show(group: LocalGroup) -> None:
    exit_if_json(group)
    teachers, students = ", ".join(group.teachers), ", ".join(group.members or ())
    show_facts({"name": group.name, "teachers": teachers, "students": students})


def _show_change(change: RosterChange) -> None:
    facts = {
        "column": change.column,
        "add": ", ".join(change.added),
        "remove": ", ".join(change.removed),
        "unchanged": ", ".join(change.unchanged),
    }
    show_facts(facts, *(("not found", f"row {x['row']}: {x['text']}") for x in change.skipped))
