"""`labyard admin`, and its commands for people."""

from typing import Annotated

import typer

from labyard.cli import admin_lending, admin_machines, admin_overview, admin_restore, prompts, usage
from labyard.cli.base import App, connect, examples
from labyard.cli.options import EnvironmentName, PersonName, Yes
from labyard.cli.output import exit_if_json, report, say, show_list

app = App("Administration")
accounts = App("People")
group = app.group("admin", "Manage machines, people and quotas, and read the audit log.")
for _section in (
    admin_overview.app,
    usage.for_admins,
    admin_machines.app,
    accounts,
    admin_overview.rules,
    admin_restore.app,
    admin_lending.app,
):
    group.add_typer(_section)


@accounts.command()
def add_person(
    name: Annotated[str, typer.Argument(help="The user name of the new account.")],
    admin: Annotated[bool, typer.Option("--admin", help="Make them an admin.")] = False,
    uid: Annotated[
        int | None, typer.Option(help="Their numeric Linux user ID. Default: the next free one.")
    ] = None,
    campus_id: Annotated[
        str | None,
        typer.Option(
            help="Their campus ID, which is usually their campus mail address. They then sign in "
            "with their campus account, and need no password."
        ),
    ] = None,
) -> None:
    """Create a local account. This asks for a password, or reads it from standard input."""
    client = connect()
    password = prompts.password("Their password", twice=True) if campus_id is None else None
    role = "admin" if admin else "member"
    person = client.add_person(name, password, role=role, uid=uid, campus_id=campus_id)
    line = f'User "{person.name}" ({person.role}, UID {person.uid}) can sign in at {client.url}'
    report(person, line)


@accounts.command(shared=())
def reset_password(name: PersonName) -> None:
    """Give a local account a new password. The person is signed out of all browsers."""
    connect().reset_password(name, prompts.password("Their new password", twice=True))
    say("The password is changed.")


@accounts.command(epilog=examples("admin set-campus-id ada ada@example.org"))
def set_campus_id(
    name: PersonName,
    campus_id: Annotated[
        str, typer.Argument(help="Their campus ID, which is usually their campus mail address.")
    ],
) -> None:
    """Let a person sign in to their local account with their campus account.

    The person is signed out of all browsers.
    """
    person = connect().set_campus_id(name, campus_id)
    report(person, f'The campus account {campus_id} now signs in as "{person.name}".')


@accounts.command()
def clear_campus_id(name: PersonName) -> None:
    """Disconnect a person from their campus account. They are signed out of all browsers."""
    person = connect().set_campus_id(name, None)
    is_local = person.source == "local"
    result = "No campus account" if is_local else "The next campus account that matches its entry"
    report(person, f'The campus account of "{person.name}" is cleared. {result} can sign in to it.')


@accounts.command()
def people() -> None:
    """List local accounts, and directory users who have signed in."""
    show_list(connect().people(), "There are no people.", "name role uid source state detail")


@accounts.command()
def groups() -> None:
    """List directory groups, with the members who have signed in."""
    show_list(connect().groups(), "No directory user has signed in yet.", "name managers members")


@accounts.command(epilog=examples("admin block ada --reason 'Left in May'"))
def block(
    name: PersonName,
    reason: Annotated[str, typer.Option(help="The reason, which only admins can see.")] = "",
) -> None:
    """Block a person, and stop their environments.

    Their sign-ins, tokens, SSH keys and open shells stop working. Their disks are kept.
    """
    person = connect().block(name, reason)
    line = f'User "{person.name}" is blocked. Their work is being stopped, and their disks stay.'
    report(person, line)


@accounts.command()
def unblock(name: PersonName) -> None:
    """Let a blocked person sign in again."""
    person = connect().unblock(name)
    report(person, f'User "{person.name}" is not blocked. {person.detail}'.strip())


@accounts.command(epilog=examples("admin hand-over thesis --owner ada --to bob"))
def hand_over(
    name: EnvironmentName,
    owner: Annotated[str, typer.Option(help="The current owner.")],
    to: Annotated[str, typer.Option(help="The new owner.")],
    new_name: Annotated[
        str | None,
        typer.Option(
            help="A new name for the environment, if the new owner already has one with this name."
        ),
    ] = None,
) -> None:
    """Give a stopped environment and its disk to another person.

    The current owner's account must be disabled.
    """
    given = connect().hand_over(name, to, owner=owner, new_name=new_name)
    report(given, f'Environment "{given.name}" now belongs to "{given.owner}", who can start it.')


@accounts.command(epilog=examples("admin sync", "admin sync --confirm"))
def sync(
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Apply the changes that need confirmation.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Compare all users with the directory (LDAP) now.

    If many people would lose access at once, the changes are only listed, and wait for you to
    confirm them.
    """
    client = connect(timeout=600)
    result = client.sync()
    for change in result.held:
        say(f'User "{change.name}" {change.reason}.')
    if confirm and (names := [change.name for change in result.held]):
        prompts.confirm(
            "This stops the work of those who have left, and takes away the rights of lost "
            "groups. Their disks stay.",
            yes,
        )
        result = client.confirm_departures(names)
        say(f"Changes confirmed: {len(names)}.")
    elif confirm:
        say("No change waits for confirmation.")
    exit_if_json(result)
    lines = (f"People checked: {result.checked}.", *result.unclear, result.warning)
    for line in filter(None, lines):
        say(line)
