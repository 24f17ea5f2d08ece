"""`labyard open`: an app of an environment in this computer's browser, through an SSH forward."""

import signal
import socket
import subprocess
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated
from urllib.parse import urlsplit

import typer

from labyard.cli.options import EnvironmentName, Owner
from labyard.cli.ssh import command_line
from labyard.client import Client
from labyard.errors import LabyardError

app = typer.Typer()

_READY = "labyard-forwards"


@app.command("open")
def open_app(
    name: EnvironmentName,
    port: Annotated[
        int | None,
        typer.Argument(min=1, max=65535, help="The app's, such as 6006. Without it, JupyterLab."),
    ] = None,
    local_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="On this computer. The app's own, if that is free."),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
    identity: Annotated[
        str | None, typer.Option("--identity", "-i", help="A private key that ssh does not try.")
    ] = None,
    owner: Owner = None,
) -> None:
    """Open JupyterLab or another app of an environment in your browser, until Ctrl-C."""
    with Client(timeout=210) as client:  # JupyterLab gets three minutes to start.
        environment = client.environment(name, owner=owner)
        if environment.state not in ("running", "unknown"):
            raise LabyardError(f"{environment.name} is not running. It is {environment.state}.")
        path = "/"
        if port is None:
            print(f"Starting JupyterLab in {environment.name}…", file=sys.stderr)
            jupyter = client.start_jupyter(name, owner=owner)
            port, path = jupyter.port, jupyter.path
        local_port = _free_port(local_port or port, or_another=local_port is None)
        line = command_line(client, name, owner, identity, _flags(local_port, port))
        # Cookies know no ports, so under the portal's name the app would be sent the portal's.
        host = "127.0.0.1" if urlsplit(client.url).hostname == "localhost" else "localhost"
    url = f"http://{host}:{local_port}{path}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _forward(line) as ssh:
        print(url, flush=True)
        print("Ctrl-C ends the forward. The app runs on.", file=sys.stderr)
        if not no_browser:
            # Some ways to open a browser return only when it is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        ssh.wait()
        raise LabyardError(f"The connection to {environment.name} has ended.")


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
    flags = ["-N", "-L", f"127.0.0.1:{local_port}:localhost:{port}"]
    return flags + [word for option in options for word in ("-o", option)]


@contextmanager
def _forward(line: list[str]) -> Iterator["subprocess.Popen[str]"]:
    try:
        ssh = subprocess.Popen(line, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        raise LabyardError("This computer has no ssh. Install OpenSSH's client.") from None
    with ssh:
        try:
            if not any(_READY in said for said in ssh.stdout or ()):
                raise LabyardError("ssh could not make the forward.")
            yield ssh
        finally:
            ssh.terminate()
