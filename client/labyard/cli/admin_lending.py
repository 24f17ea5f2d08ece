"""`labyard admin lending`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
import webencodings

from labyard.cli.base import App, connect, examples
from labyard.cli.options import Fields, spec_without, variable_of, with_fields
from labyard.cli.output import exit_if_json, moment, printable, report, say, show_list
from labyard.cli.shared_flags import flags
from labyard.models import Template

app = App("Lending")
group = app.group("lending", "Lend idle resources to outside work, such as an HTCondor pool.")

_SHOWN = 20
_FIELDS = {
    **spec_without("kind", "move_scratch", "gpu_share"),
    "disk": "The size of each disk, such as 20G. The disk is deleted when its environment stops.",
    "datasets": "Mount these datasets read-only, separated by commas. Default: none.",
    "machines": "Use only these machines, separated by commas.",
    "most": "The maximum number of environments at the same time. Default: as many as fit.",
    "grace": (
        "How long the command has to exit, between SIGTERM and SIGKILL. The maximum is 30s. A "
        "member who needs the resources waits this long."
    ),
    "rest": (
        "After a member has needed a machine's lent resources, lend nothing on that machine for "
        "this long."
    ),
}

Name = Annotated[str, typer.Argument(help="The template's name.")]
Open = Annotated[
    list[str] | None,
    typer.Option(
        "--open", metavar="HOST:PORT", help="Let the environments connect to this address."
    ),
]
Outside = Annotated[
    bool,
    typer.Option("--outside", help="Let the environments connect to the network outside the lab."),
]


def _file(text: str) -> Any:
    return typer.Option(metavar="FILE", help=text)


@group.command(
    "set",
    epilog=examples(
        "admin lending set render --cpus 4 --open farm.example.org:7000 --secret KEY=key.txt "
        "-- worker"
    ),
)
@with_fields(**_FIELDS)
def set_template(
    name: Name,
    command: Annotated[
        list[str],
        typer.Argument(help="The program and its arguments, written after --. No shell is used."),
    ],
    fields: Fields,
    env: Annotated[
        list[str] | None,
        typer.Option(
            "--env",
            "-e",
            metavar="NAME[=VALUE]",
            help="Set an environment variable. If you give only a NAME, its value is copied from "
            "your shell.",
        ),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="Set an environment variable whose value is never shown. The value is read from "
            "FILE, or from standard input if FILE is -.",
        ),
    ] = None,
    openings: Open = None,
    outside: Outside = False,
) -> None:
    """Create or replace a lending template, which keeps a command running on idle resources.

    The command runs in environments that are stopped as soon as a member of the lab needs their
    resources.
    """
    variables, secrets = dict(map(variable_of, env or [])), dict(map(_secret, secret or []))
    given = _with_lists(fields, openings, outside)
    _report(connect().lend(name, command, variables=variables, secrets=secrets, **given))


@group.command(
    epilog=examples(
        "admin lending htcondor cm.example.org --token-file pool.token --image condor --cpus 4"
    )
)
@with_fields(name="The template's name. Default: htcondor.", **_FIELDS)
def htcondor(
    pool: Annotated[str, typer.Argument(help="The pool's central manager, as HOST or HOST:PORT.")],
    token_file: Annotated[
        str, _file("A file with a token from condor_token_create. Use - to read standard input.")
    ],
    fields: Fields,
    submit_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="A host from which jobs are submitted, other than the central manager.",
        ),
    ] = None,
    configuration: Annotated[
        str | None, _file("Extra HTCondor configuration for the execute nodes.")
    ] = None,
    openings: Open = None,
    outside: Outside = False,
) -> None:
    """Lend idle resources to an HTCondor pool, as execute nodes of the size that you give."""
    given: Fields = _with_lists(fields, openings, outside) | {"submit_hosts": submit_host}
    given["configuration"] = configuration and _read(configuration, "--configuration")
    token = _read(token_file, "--token-file")
    _report(connect().lend_to_htcondor(pool, token, **given))


@group.command("list")
def list_templates() -> None:
    """List the lending templates."""
    show_list(
        connect().templates(),
        "Nothing is lent. See: labyard admin lending htcondor --help",
        "name state lent each detail",
        lent=lambda template: (
            f"{template.environments}{'' if template.most is None else f' of {template.most}'}"
        ),
        each=lambda template: template.size,
    )


@group.command()
def show(name: Name) -> None:
    """Show a lending template and its newest environments. With --json, all are listed."""
    client = connect()
    template, loans = client.template(name), client.loans(name)
    if not flags.json:
        say(
            f'Template "{template.name}" is {template.state}. {template.in_words} {template.detail}'
        )
        for setback in template.setbacks:
            retry = moment(setback.retry_at)
            say(f'On "{setback.machine}", {setback.failures} in a row failed. Next try: {retry}.')
        if template.setbacks:
            say(f"To see why: labyard admin lending log {template.name}")
    show_list(
        loans if flags.json else loans[:_SHOWN],
        "The template has had no environment yet.",
        "name machine state since detail",
        since=lambda loan: moment(loan.ended_at or loan.created_at),
    )


@group.command()
def log(
    name: Name,
    environment: Annotated[
        str | None,
        typer.Argument(
            help="The environment's name. Default: the one that failed last, or the newest if "
            "none has failed."
        ),
    ] = None,
) -> None:
    """Print the log of one of a template's environments."""
    output = connect().lent_log(name, environment)
    exit_if_json(output)
    say(f'Environment "{output.environment}" has written{":" if output.text else " nothing."}')
    for line in output.text.splitlines():
        print(printable(line))


@group.command()
def limit(
    name: Name,
    most: Annotated[
        int | None,
        typer.Argument(
            help="The maximum number of environments. Use 0 to pause lending. Default: no limit."
        ),
    ] = None,
) -> None:
    """Limit how many of a template's environments run at the same time.

    If the template has been failing, it is also tried again now.
    """
    _report(connect().limit_template(name, most))


@group.command(shared=())
def remove(name: Name) -> None:
    """Remove a lending template, and stop its environments."""
    connect().remove_template(name)
    say("The template is removed, and its environments are stopping.")


def _report(template: Template) -> None:
    step = f"To follow it: labyard admin lending show {template.name}"
    report(template, " ".join(filter(None, (template.in_words, template.detail, step))))


def _with_lists(fields: Fields, openings: list[str] | None, outside: bool) -> Fields:
    machines = fields.get("machines", "").replace(",", " ").split()
    return fields | {"machines": machines, "open": openings, "outside": outside}


def _secret(typed: str) -> tuple[str, str]:
    name, _, file = typed.partition("=")
    return name, _read(file, "--secret").rstrip("\r\n")


def _read(file: str, flag: str) -> str:
    """The error does not repeat the name, which may be a secret that was given in its place."""
    try:
        raw = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
        text, _ = webencodings.decode(raw, "utf-8", "strict")
    except (OSError, RuntimeError, ValueError):
        raise typer.BadParameter("It must name a text file to read.", param_hint=flag) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
