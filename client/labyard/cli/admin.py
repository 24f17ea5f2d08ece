from typing import Annotated

import typer

from labyard.cli import prompts
from labyard.cli.output import Json, say, show_json, show_table
from labyard.client import Client

app = typer.Typer(help="Machines and people. For admins.", no_args_is_help=True)


@app.command()
def add_machine(name: str, as_json: Json = False) -> None:
    """Print the command that makes a machine part of the lab."""
    with Client() as client:
        enrolment = client.add_machine(name)
    if as_json:
        show_json(enrolment)
        return
    until = f"{enrolment.expires_at.astimezone():%d %b, %H:%M}"
    say(f"Run this as root on {enrolment.machine}. It works once, until {until}.")
    print(f"labyard-agent enrol --portal {client.url} --token {enrolment.token}")


@app.command()
def add_person(
    name: str,
    admin: Annotated[bool, typer.Option("--admin", help="Make them an admin.")] = False,
    uid: Annotated[int | None, typer.Option(help="Or the next free one.")] = None,
    as_json: Json = False,
) -> None:
    """Make a local account. Asks for its password, or reads it from standard input."""
    with Client() as client:
        password = prompts.password("Their password", twice=True)
        person = client.add_person(name, password, role="admin" if admin else "member", uid=uid)
    if as_json:
        show_json(person)
    else:
        say(f"{person.name} ({person.role}, UID {person.uid}) can sign in at {client.url}")


@app.command()
def reset_password(name: str) -> None:
    """Give a local account a new password, and sign its browsers out."""
    with Client() as client:
        client.reset_password(name, prompts.password("Their new password", twice=True))
    say("The password is changed.")


@app.command()
def people(as_json: Json = False) -> None:
    """List the accounts."""
    with Client() as client:
        found = client.people()
    if as_json:
        show_json(found)
    else:
        show_table([("NAME", "ROLE", "UID"), *((p.name, p.role, p.uid) for p in found)])
