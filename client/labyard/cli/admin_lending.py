"""`labyard admin lending`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from labyard.cli.help import examples
from labyard.cli.options import SPEC, Fields, with_fields
from labyard.cli.output import Json, moment, printable, say, show_json, show_list, tell
from labyard.cli.run import variable_of
from labyard.client import Client
from labyard.models.lending import Template

app = typer.Typer(help="Lend idle room, as to HTCondor.", no_args_is_help=True)

_SHOWN = 20
_FIELDS = {
    **{
        name: words
        for name, words in SPEC.items()
        if name not in ("kind", "move_scratch", "gpu_share")
    },
    "disk": "Such as 20G. It goes when it stops.",
    "datasets": "These, read-only, as in a,b. Without it, none.",
    "machines": "Only these, as in a,b.",
    "most": "At once. Without it, as many as there is room for.",
    "grace": "From SIGTERM to SIGKILL, up to 30s. People wait for it.",
    "rest": "After room on a machine was taken back, none is lent there for so long.",
}

Name = Annotated[str, typer.Argument(help="The template's name.")]
Open = Annotated[
    list[str] | None, typer.Option("--open", metavar="HOST:PORT", help="They may reach this.")
]
Outside = Annotated[bool, typer.Option("--outside", help="They may reach the outside network.")]


def _file(words: str) -> Any:
    return typer.Option(metavar="FILE", help=words)


@app.command(
    "set",
    epilog=examples(
        "admin lending set render --cpus 4 --open farm.example.org:7000 --secret KEY=key.txt "
        "-- worker"
    ),
)
@with_fields(**_FIELDS)
def set_template(
    name: Name,
    command: Annotated[list[str], typer.Argument(help="After --. No shell reads it.")],
    fields: Fields,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="Without a value, yours."),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="A variable that is never shown. - is the input."),
    ] = None,
    openings: Open = None,
    outside: Outside = False,
    as_json: Json = False,
) -> None:
    """Keep a command running in whatever room is idle, in place of any of that name."""
    variables, secrets = dict(map(variable_of, env or [])), dict(map(_secret, secret or []))
    given = _with_lists(fields, openings, outside)
    with Client() as client:
        _tell(client.lend(name, command, variables=variables, secrets=secrets, **given), as_json)


@app.command(
    epilog=examples(
        "admin lending htcondor cm.example.org --token-file pool.token --image condor --cpus 4"
    )
)
@with_fields(name="The template's, if not htcondor.", **_FIELDS)
def htcondor(
    pool: Annotated[str, typer.Argument(help="Its central manager, as HOST or HOST:PORT.")],
    token_file: Annotated[str, _file("From condor_token_create. - is the input.")],
    fields: Fields,
    submit_host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST[:PORT]", help="Each other one that jobs are submitted on."),
    ] = None,
    configuration: Annotated[str | None, _file("Further lines for the nodes.")] = None,
    openings: Open = None,
    outside: Outside = False,
    as_json: Json = False,
) -> None:
    """Lend idle room to an HTCondor pool, as execute nodes of this size."""
    given: Fields = _with_lists(fields, openings, outside) | {"submit_hosts": submit_host}
    given["configuration"] = configuration and _read(configuration, "--configuration")
    token = _read(token_file, "--token-file")
    with Client() as client:
        _tell(client.lend_to_htcondor(pool, token, **given), as_json)


@app.command("list")
def list_templates(as_json: Json = False) -> None:
    """List the templates."""
    with Client() as client:
        found = client.templates()
    show_list(
        found,
        as_json,
        "No room is lent. See: labyard admin lending htcondor --help",
        name=lambda one: one.name,
        state=lambda one: one.state,
        lent=lambda one: f"{one.environments}{'' if one.most is None else f' of {one.most}'}",
        each=lambda one: one.size,
        detail=lambda one: one.detail,
    )


@app.command()
def show(name: Name, as_json: Json = False) -> None:
    """Show a template, and its newest environments. With --json, all that are remembered."""
    with Client() as client:
        template, found = client.template(name), client.loans(name)
    if not as_json:
        say(f"{template.name} is {template.state}. {template.in_words} {template.detail}")
        for one in template.setbacks:
            say(f"On {one.machine}, {one.failures} in a row failed. Next: {moment(one.retry_at)}.")
        if template.setbacks:
            say(f"To see why: labyard admin lending log {template.name}")
    show_list(
        found if as_json else found[:_SHOWN],
        as_json,
        "It has had no environment yet.",
        name=lambda one: one.name,
        machine=lambda one: one.machine,
        state=lambda one: one.state,
        since=lambda one: moment(one.ended_at or one.created_at),
        detail=lambda one: one.detail,
    )


@app.command()
def log(
    name: Name,
    environment: Annotated[
        str | None, typer.Argument(help="Without it, the last to fail, or the newest.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print what one of a template's environments has written."""
    with Client() as client:
        found = client.lent_log(name, environment)
    if as_json:
        show_json(found)
        return
    say(f"{found.environment} has written{':' if found.text else ' nothing.'}")
    for line in found.text.splitlines():
        print(printable(line))


@app.command()
def limit(
    name: Name,
    most: Annotated[
        int | None, typer.Argument(help="0 pauses it. Without it, there is no limit.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Set how many run at once. One that is failing is tried again now."""
    with Client() as client:
        _tell(client.limit_template(name, most), as_json)


@app.command()
def remove(name: Name) -> None:
    """Remove a template, and take its room back."""
    with Client() as client:
        client.remove_template(name)
    say("The template is removed, and its environments are stopping.")


def _tell(template: Template, as_json: bool) -> None:
    step = f"To follow it: labyard admin lending show {template.name}"
    tell(template, as_json, " ".join(filter(None, (template.in_words, template.detail, step))))


def _with_lists(fields: Fields, openings: list[str] | None, outside: bool) -> Fields:
    machines = fields.get("machines", "").replace(",", " ").split()
    return fields | {"machines": machines, "open": openings, "outside": outside}


def _secret(typed: str) -> tuple[str, str]:
    name, _, file = typed.partition("=")
    return name, _read(file, "--secret").rstrip("\r\n")


def _read(file: str, flag: str) -> str:
    """The error does not repeat the name, which may be a secret that was given in its place."""
    try:
        text = sys.stdin.read() if file == "-" else Path(file).expanduser().read_text("utf-8")
    except (OSError, RuntimeError, ValueError):
        raise typer.BadParameter("It must name a text file to read.", param_hint=flag) from None
    return text.removeprefix("\ufeff")
