"""Commands that connect to an environment, or let a colleague connect."""

import hashlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer

from labyard import saved
from labyard.cli.base import App, connect, examples
from labyard.cli.options import EnvironmentName, Identity, Owner
from labyard.cli.output import exit_if_json, moment, say
from labyard.cli.prompts import confirm_retry
from labyard.client import Client
from labyard.errors import LabyardError, Refused
from labyard.models import SharedPort, SshAddress

app = App("Connecting")

_READY = "labyard-forwards"
_EXEC_IN_A_CONTAINER = "/.labyard/start/exec"
_NO_SSH = (
    "This computer has no ssh, which this command needs. Install OpenSSH's client. Its package is "
    "called openssh-client in Debian, Ubuntu and Alpine."
)


@app.command(context_settings={"allow_interspersed_args": False}, shared=())
def ssh(
    name: EnvironmentName,
    command: Annotated[
        list[str] | None, typer.Argument(help="The command to run. Without it, you get a shell.")
    ] = None,
    identity: Identity = None,
    owner: Owner = None,
) -> None:
    """Open a shell in an environment, or run a command there."""
    with Client() as client:
        line = _command_line(client, name, owner, identity)
    _become([*line, *_without_dashes(command or [])])


@app.command(
    "exec",
    context_settings={"allow_interspersed_args": False},
    epilog=examples("exec train -- python -c 'print(1 + 1)'", "exec -t train -- top"),
    shared=(),
)
def execute(
    name: EnvironmentName,
    command: Annotated[
        list[str],
        typer.Argument(
            help="The program and its arguments. No shell is used, so pipes and wildcards do not "
            "work."
        ),
    ],
    # Docker's -it must not be read as the key file "t".
    terminal: Annotated[
        bool,
        typer.Option(
            "--tty",
            "-t",
            "-it",
            "-ti",
            help="Give the program a terminal, which interactive programs need.",
        ),
    ] = False,
    identity: Identity = None,
    owner: Owner = None,
) -> None:
    """Run a program in an environment, as `docker exec` does.

    The program runs in the image's WORKDIR, or in your home folder if the image has none. This
    command exits with the program's exit status.
    """
    if identity and not Path(identity).expanduser().is_file():
        raise typer.BadParameter(
            f"There is no key file {identity}. If you meant Docker's -i, leave it out: the program "
            "always gets your input.",
            param_hint="-i",
        )
    words = _without_dashes(command)
    if not words or words[0].startswith("-"):
        raise typer.BadParameter(
            "It must begin with a program. Put labyard's own flags before the environment's name.",
            param_hint="COMMAND",
        )
    with Client() as client:
        is_a_container = client.environment(name, owner=owner).kind == "container"
        line = _command_line(client, name, owner, identity, ["-tt" if terminal else "-T"])
    helper = [_EXEC_IN_A_CONTAINER] if is_a_container else []
    _become([*line, shlex.join(["exec", *helper, *words])])


def _without_dashes(words: list[str]) -> list[str]:
    return words[1:] if words[:1] == ["--"] else words


def _become(ssh_line: list[str]) -> NoReturn:
    sys.stdout.flush()
    try:
        os.execvp("ssh", ssh_line)
    except FileNotFoundError:
        raise LabyardError(_NO_SSH) from None


def _command_line(
    client: Client, name: str, owner: str | None, identity: str | None, more: Sequence[str] = ()
) -> list[str]:
    """Return the ssh command line. It ends with the host, so a command may follow."""
    environment = client.environment(name, owner=owner)
    if (address := environment.ssh) is None:
        raise LabyardError(
            f'User "{environment.owner}" has not shared "{environment.name}" with you.'
        )
    return line_to(client, address, identity, more)


def line_to(
    client: Client, address: SshAddress, identity: str | None, more: Sequence[str] = ()
) -> list[str]:
    save_host_key(address)
    options = options_for(address, client.takes_tickets())
    line = ["ssh", "-p", str(address.port), "-l", address.user]
    line += [word for name, value in options.items() for word in ("-o", f"{name}={value}")]
    return [*line, *(["-i", identity] if identity else []), *more, "--", address.host]


def options_for(address: SshAddress, takes_tickets: bool) -> dict[str, str]:
    """Return ssh's options for the gateway. They work after `save_host_key`."""
    known_hosts = str(saved.folder() / _alias(address)).replace("%", "%%")
    options = {"HostKeyAlias": _alias(address), "UserKnownHostsFile": f'"{known_hosts}"'}
    options["StrictHostKeyChecking"] = "yes"
    return options | ({"GSSAPIAuthentication": "yes"} if takes_tickets else {})


def save_host_key(address: SshAddress) -> None:
    """Save the gateway's key from the portal, so that ssh need not ask the user about it."""
    saved.write(_alias(address), f"{_alias(address)} {address.host_key}")


def _alias(address: SshAddress) -> str:
    return f"gateway-{hashlib.sha256(address.host_key.encode()).hexdigest()[:16]}"


@app.command("open", shared=())
def open_app(
    name: EnvironmentName,
    port: Annotated[
        int | None,
        typer.Argument(
            min=1,
            max=65535,
            help="The port that the app listens on, such as 6006. Without it, JupyterLab is "
            "opened.",
        ),
    ] = None,
    local_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            help="The port to use on this computer. Default: the same as the app's port.",
        ),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Print the address, and do not open a browser.")
    ] = False,
    identity: Identity = None,
    owner: Owner = None,
) -> None:
    """Open JupyterLab or another app in your browser. Ctrl-C ends the connection."""
    with Client(timeout=210) as client:  # JupyterLab gets three minutes to start.
        shared = _shared_port(client, name, owner, port)
        state = None if shared else client.environment(name, owner=owner).state
        if state not in (None, "running", "unknown"):
            raise LabyardError(f'Environment "{name}" is not running. It is {state}.')
        path = "/"
        if port is None:
            print(f'Starting JupyterLab in "{name}"…', file=sys.stderr)
            jupyter = client.start_jupyter(name, owner=owner)
            port, path = jupyter.port, jupyter.path
        local_port = _free_port(local_port or port, or_another=local_port is None)
        if shared:
            line = line_to(client, shared.ssh, identity, _flags(local_port, port))
        else:
            line = _command_line(client, name, owner, identity, _flags(local_port, port))
        # Cookies ignore ports, so an app under the portal's host name would get its cookies.
        host = "127.0.0.1" if urlsplit(client.url).hostname == "localhost" else "localhost"
    url = f"http://{host}:{local_port}{path}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _forward(line) as ssh:
        print(url, flush=True)
        print("Press Ctrl-C to close the connection. The app keeps running.", file=sys.stderr)
        if not no_browser:
            # Some ways to open a browser return only when it is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        ssh.wait()
        raise LabyardError(f'The connection to "{name}" has ended.')


def _shared_port(
    client: Client, name: str, owner: str | None, port: int | None
) -> SharedPort | None:
    """Whoever may use only this port cannot see its environment."""
    wanted = name.strip().lower(), (owner or "").strip().lower(), port
    ports = client.shared_ports() if owner and port else ()
    return next((p for p in ports if (p.environment, p.owner, p.port) == wanted), None)


def _free_port(wanted: int, or_another: bool) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as trial:
            return int(trial.getsockname()[1])
    except OSError as error:
        if or_another:
            return _free_port(0, or_another=False)
        reason = (error.strerror or "").partition(" (")[0]
        raise LabyardError(f"Port {wanted} of this computer cannot be used: {reason}.") from None


def _flags(local_port: int, port: int) -> list[str]:
    # ssh runs its LocalCommand once it has signed in and listens. A shared connection would
    # keep the forward after we end.
    options = ["PermitLocalCommand=yes", f"LocalCommand=echo {_READY}", "ControlPath=none"]
    options += ["ExitOnForwardFailure=yes", "ServerAliveInterval=30"]
    forward = ["-N", "-L", f"127.0.0.1:{local_port}:localhost:{port}"]
    return forward + [word for option in options for word in ("-o", option)]


@contextmanager
def _forward(line: list[str]) -> Iterator["subprocess.Popen[str]"]:
    try:
        ssh = subprocess.Popen(line, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        raise LabyardError(_NO_SSH) from None
    with ssh:
        try:
            if not any(_READY in output for output in ssh.stdout or ()):
                raise LabyardError("ssh could not forward the port.")
            yield ssh
        finally:
            ssh.terminate()


@app.command(epilog=examples("share train bob --duration 2h"))
def share(
    name: EnvironmentName,
    person: Annotated[str, typer.Argument(help="The colleague's user name.")],
    duration: Annotated[
        str | None,
        typer.Option(
            help="How long the access lasts, such as 2h or 3d. Default: 8h, unless they already "
            "have access for longer."
        ),
    ] = None,
    yes: Annotated[
        bool,
        typer.Option(
            "--yes",
            "-y",
            help="Confirm that they may work under your account, without being asked.",
        ),
    ] = False,
) -> None:
    """Give a colleague access to an environment for a limited time.

    They work under your account there, so they can read and change everything that you can.
    """
    client = connect()
    try:
        shared = client.share(name, person, duration=duration, understood=yes)
    except Refused as refusal:
        confirm_retry(refusal, "needs_consent", "Let them in?", "--yes")
        shared = client.share(name, person, duration=duration, understood=True)
    exit_if_json(shared)
    for grant in shared.shares:
        say(f'User "{grant.person}" may enter until {moment(grant.until)}.')
    say(f"They run: labyard ssh --owner {shared.owner} {shared.name}")


@app.command(shared=())
def unshare(
    name: EnvironmentName,
    person: Annotated[str, typer.Argument(help="The colleague's user name.")],
    owner: Owner = None,
) -> None:
    """End a colleague's access. Their shells and the programs that they started are ended."""
    connect().unshare(name, person, owner=owner)
    say(f'User "{person.strip()}" may no longer enter. Their programs there end within a minute.')
