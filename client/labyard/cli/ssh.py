import hashlib
import os
import sys
from typing import Annotated

import typer

from labyard import saved
from labyard.cli.options import Owner
from labyard.client import Client
from labyard.errors import LabyardError

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(
    name: str,
    command: Annotated[list[str] | None, typer.Argument(help="In place of a shell.")] = None,
    identity: Annotated[
        str | None, typer.Option("--identity", "-i", help="A private key that ssh does not try.")
    ] = None,
    owner: Owner = None,
) -> None:
    """Open a shell in an environment, or run a command there."""
    with Client() as client:
        environment = client.environment(name, owner=owner)
        if (address := environment.ssh) is None:
            raise LabyardError(f"{environment.owner} has not shared {environment.name} with you.")
        takes_tickets = client.takes_tickets()
    # The portal has told us the gateway's key, so there is nothing to ask the person.
    alias = f"gateway-{hashlib.sha256(address.host_key.encode()).hexdigest()[:16]}"
    known_hosts = str(saved.write(alias, f"{alias} {address.host_key}")).replace("%", "%%")
    arguments = ["ssh", "-p", str(address.port), "-l", address.user]
    arguments += ["-o", f"HostKeyAlias={alias}", "-o", f'UserKnownHostsFile="{known_hosts}"']
    arguments += ["-o", "StrictHostKeyChecking=yes", *(["-i", identity] if identity else [])]
    if takes_tickets:
        arguments += ["-o", "GSSAPIAuthentication=yes"]
    words = command or []
    arguments += ["--", address.host, *(words[1:] if words[:1] == ["--"] else words)]
    sys.stdout.flush()
    try:
        os.execvp("ssh", arguments)
    except FileNotFoundError:
        raise LabyardError("This computer has no ssh. Install OpenSSH's client.") from None
