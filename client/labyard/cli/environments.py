"""Commands that create, show and change environments."""

import shlex
from typing import Annotated, Literal

import typer

from labyard.cli import completion, projects, prompts
from labyard.cli.base import App, connect, examples
from labyard.cli.options import (
    EXTENSION,
    PRIORITY,
    SIZE,
    SPEC,
    STARTUP,
    EnvironmentName,
    Everyone,
    Fields,
    From,
    NewName,
    Owner,
    Queue,
    Reason,
    with_fields,
)
from labyard.cli.output import (
    counted,
    describe_gpu,
    exit_if_json,
    moment,
    report,
    say,
    show_facts,
    show_if_json,
    show_list,
)
from labyard.cli.progress import Progress, follow, suggesting_another_image
from labyard.cli.shared_flags import JSON, TIMEOUT, WAITING, flags
from labyard.client import Client
from labyard.errors import LabyardError, Refused
from labyard.models import Environment, Usage
from labyard.sizes import size

app = App("Environments")


_START = {
    "duration": (
        "How long the environment is guaranteed, such as 8h. In that time it cannot be stopped "
        "for someone else. By default, the guarantee is renewed while the environment is busy."
    ),
    **PRIORITY,
}


@app.command(
    epilog=examples(
        "create notes",
        "create train --gpus 1 --memory 32G --duration 8h --queue",
        "create lab --env WANDB_PROJECT=thesis --secret HF_TOKEN --on-start 'git -C thesis pull'",
        "create thesis --project https://git.example.org/you/thesis --gpus 1",
        "create try --from train@works",
        "create ci --image ubuntu:24.04 --timeout 10m --json",
    ),
    shared=WAITING,
)
@with_fields(**SPEC, **STARTUP, **_START)
def create(
    name: NewName,
    fields: Fields,
    queue: Queue = False,
    source: From = None,
    project: projects.Project = None,
    rebuild: projects.Rebuild = False,
) -> None:
    """Create an environment, and wait until it is ready.

    An environment is your own container or virtual machine (VM). The flags under Spec say what it
    needs, such as CPUs, memory and GPUs. All of them are optional.
    """
    if rebuild and project is None:
        raise typer.BadParameter("It needs --project.", param_hint="--rebuild")
    client = connect()
    request = None if project is None else projects.request_for(project, fields, rebuild)
    asked = client.create(name, queue=queue, from_=source, project=request, **fields)
    say(f'Environment "{asked.name}" gets {asked.size}. {asked.placement}'.strip())
    if asked.gpu_share:
        say("The GPU is shared, with no enforced limit. Use only your part of its memory.")
    follow(client, projects.set_up(client, asked, request) if request else asked)


@app.command("list", epilog=examples("list", "list --everyone --json"))
def list_environments(
    everyone: Everyone = False,
    owner: Annotated[
        str | None,
        typer.Option(
            help="List only those that belong to this person.", autocompletion=completion.owners
        ),
    ] = None,
) -> None:
    """List your environments."""
    show_list(
        connect().environments(everyone=everyone, owner=owner),
        "There are no environments. Create one: labyard create NAME --cpus 2 --memory 4G",
        f"{'owner' if everyone else ''} name state machine cpus memory",
        state=_state,
        cpus=lambda env: f"{env.cpus:g}",
        memory=lambda env: size(env.memory_bytes),
    )


@app.command(epilog=examples("show train", "show train --owner ada --json"))
def show(name: EnvironmentName, owner: Owner = None) -> None:
    """Show an environment's state and size, and the ssh command that connects to it."""
    environment = connect().environment(name, owner=owner)
    exit_if_json(environment)
    facts = {
        "name": environment.name,
        "owner": environment.owner,
        "cluster": environment.cluster,
        "state": ": ".join(filter(None, (environment.state, environment.detail))),
        "size": environment.size,
        "needs": ", ".join(environment.needs),
        "image": environment.image or "the lab's own",
        "entrypoint": environment.entrypoint,
        "project": environment.project,
        "variables": " ".join(f"{k}={shlex.quote(v)}" for k, v in environment.variables.items()),
        "secrets": ", ".join(environment.secrets),
        "on start": environment.on_start,
        "changes": "They take effect at its next start." if environment.needs_restart else None,
        "machine": environment.machine and f"{environment.machine}. {environment.placement}",
        "guarantee": environment.guarantee,
        "shared with": "; ".join(
            f"{share.person} until {moment(share.until)}" for share in environment.shares
        ),
        "in use": environment.usage and _amounts(environment.usage),
        "GPUs": "; ".join(map(describe_gpu, environment.cards)),
        "home": {"lab": "the lab's", "own": "on its disk"}.get(environment.home or ""),
        "datasets": ", ".join(
            f"{dataset.name} (writable)" if dataset.writable else dataset.name
            for dataset in environment.datasets
            if not dataset.problem
        ),
        "ssh": environment.ssh and environment.ssh.command,
    }
    show_facts(facts, *(("notice", notice) for notice in environment.notices))


@app.command(epilog=examples("stop train"), shared=WAITING)
def stop(name: EnvironmentName, owner: Owner = None, reason: Reason = None) -> None:
    """Stop an environment. Its files are kept, and others can use its CPUs, memory and GPUs."""
    client = connect()
    follow(client, client.stop(name, owner=owner, reason=reason))


@app.command(epilog=examples("start train", "start train --gpus 2 --queue"), shared=WAITING)
@with_fields(
    **SIZE,
    **_START,
    image="Use this image instead. This works only if the first start failed, for example because "
    "the image's name was mistyped.",
)
def start(name: EnvironmentName, fields: Fields, owner: Owner = None, queue: Queue = False) -> None:
    """Start a stopped environment.

    Its files are as you left them. If you give a new size, later starts use that size too.
    """
    client = connect()
    asked = client.start(name, owner=owner, queue=queue, **fields)
    if asked.state == "starting":
        say(asked.placement)
    follow(client, asked)


@app.command(epilog=examples("extend train --duration 8h", "extend train --until 'fri 18:00'"))
@with_fields(**EXTENSION)
def extend(name: EnvironmentName, fields: Fields, owner: Owner = None) -> None:
    """Extend an environment's guarantee.

    While an environment is guaranteed, it cannot be stopped for someone else. Without flags, this
    adds one day, or less if a whole day is not available.
    """
    extended = connect().extend(name, owner=owner, **fields)
    report(extended, f"{extended.name}: {extended.guarantee}")


def _state(environment: Environment) -> str:
    if environment.stops_at and environment.state == "running":
        return f"running, stops {moment(environment.stops_at)}"
    is_borrowing = environment.borrowed and environment.state == "running"
    return "running, borrowed" if is_borrowing else environment.state


def _amounts(usage: Usage) -> str:
    cpus = counted(usage.cpus, "CPU")
    return f"{cpus}, {size(usage.memory_bytes)} of memory and {size(usage.disk_bytes)} of disk"


@app.command(
    epilog=examples(
        "resize train --memory 64G", "resize train --gpus 2 --restart", "resize train --disk 100G"
    ),
    shared=WAITING,
)
@with_fields(**SIZE, disk="The new size of the disk, such as 100G. A disk can only grow.")
def resize(
    name: EnvironmentName,
    fields: Fields,
    owner: Owner = None,
    restart: Annotated[
        bool,
        typer.Option("--restart", help="If the change needs a restart, restart without asking."),
    ] = False,
) -> None:
    """Change an environment's CPUs, memory, GPUs or disk. Its files are kept."""
    if not fields:
        raise typer.BadParameter("Say what to change, as in --memory 16G.")
    client = connect()
    try:
        asked = client.resize(name, owner=owner, restart=restart, **fields)
    except Refused as refusal:
        prompts.confirm_retry(refusal, "needs_restart", "Restart it?", "--restart")
        asked = client.resize(name, owner=owner, restart=True, **fields)
    if not asked.resizing:
        report(asked, f'Environment "{asked.name}" has {asked.size}.')
    elif (now := follow(client, asked)) and not flags.no_wait:
        # A larger disk is recorded at once, so `asked` shows it already.
        is_unchanged = (now.size, now.needs) == (asked.size, asked.needs) and "disk" not in fields
        if asked.state == "stopping" and is_unchanged:
            raise LabyardError(f"Other work took the resources first. It still has {now.size}.")
        where = "" if now.machine == asked.machine else f" {now.placement}"
        say(f'Environment "{now.name}" has {now.size}.{where}')


@app.command(
    epilog=examples(
        "configure train --env WANDB_MODE=offline --secret HF_TOKEN",
        "configure train --unset WANDB_MODE --on-start ''",
    )
)
@with_fields(**STARTUP)
def configure(
    name: EnvironmentName,
    fields: Fields,
    unset: Annotated[
        list[str] | None,
        typer.Option(
            help="Remove this variable or secret from the environment.",
            metavar="NAME",
            rich_help_panel="Inside",
        ),
    ] = None,
) -> None:
    """Change an environment's variables, secrets or on-start command.

    The change takes effect the next time that the environment starts.
    """
    if not fields and not unset:
        raise typer.BadParameter("Say what to change, as in --env NAME=VALUE.")
    now = connect().configure(name, unset=unset or (), **fields)
    when = "It takes effect at its next start."
    if now.needs_restart:
        when += f" To restart now: labyard stop {now.name} && labyard start {now.name}"
    elif now.state in ("running", "starting"):
        when = "It is already running with exactly this configuration."
    report(now, f'The configuration of "{now.name}" is saved. {when}')


@app.command(
    epilog=examples("wait train --until running --timeout 600", "wait train"),
    shared=(TIMEOUT, JSON),
)
def wait(
    name: EnvironmentName,
    until: Annotated[
        Literal["running", "stopped"] | None,
        typer.Option(
            help="The state to wait for. By default, wait until it has finished starting or "
            "stopping.",
            metavar="running|stopped",
        ),
    ] = None,
    owner: Owner = None,
) -> None:
    """Wait until an environment has started or stopped, and show its progress."""
    with Client() as client, Progress() as progress:
        environment = client.environment(name, owner=owner)
        with suggesting_another_image(environment):
            if until is None and environment.state != "failed":
                now = client.wait(environment, timeout=flags.timeout, on_change=progress)
            else:
                goal = until or "running"
                now = client.wait_until(
                    environment, goal, timeout=flags.timeout, on_change=progress
                )
    if now:
        show_if_json(now)
