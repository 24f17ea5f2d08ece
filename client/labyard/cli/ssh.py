import hashlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from labyard import saved
from labyard.cli.options import EnvironmentName, Owner
from labyard.client import Client
from labyard.errors import LabyardError
from labyard.models import SshAddress

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(
    name: EnvironmentName,
    command: Annotated[list[str] | None, typer.Argument(help="In place of a shell.")] = None,
    identity: Annotated[
        str | None, typer.Option("--identity", "-i", help="A private key that ssh does not try.")
    ] = None,
    owner: Owner = None,
) -> None:
    """Open a shell in an environment, or run a command there."""
    with Client() as client:
        line = command_line(client, name, owner, identity)
    words = command or []
    become([*line, *(words[1:] if words[:1] == ["--"] else words)])


def command_line(
    client: Client,
    name: str,
    owner: str | None = None,
    identity: str | None = None,
    flags: Sequence[str] = (),
) -> list[str]:
    """It ends with the host, so a command may follow."""
    environment = client.environment(name, owner=owner)
    if (address := environment.ssh) is None:
        raise LabyardError(f"{environment.owner} has not shared {environment.name} with you.")
    keep_host_key(address)
    options = options_for(address, client.takes_tickets())
    line = ["ssh", "-p", str(address.port), "-l", address.user]
    line += [word for name, value in options.items() for word in ("-o", f"{name}={value}")]
    return [*line, *(["-i", identity] if identity else []), *flags, "--", address.host]


def options_for(address: SshAddress, takes_tickets: bool) -> dict[str, str]:
    """They hold once the gateway's key is kept."""
    known_hosts = str(saved.folder() / _alias(address)).replace("%", "%%")
    options = {"HostKeyAlias": _alias(address), "UserKnownHostsFile": f'"{known_hosts}"'}
    options["StrictHostKeyChecking"] = "yes"
    return options | ({"GSSAPIAuthentication": "yes"} if takes_tickets else {})


def keep_host_key(address: SshAddress) -> None:
    """The portal has told us the gateway's key, so there is nothing to ask the person."""
    saved.write(_alias(address), f"{_alias(address)} {address.host_key}")


def _alias(address: SshAddress) -> str:
    return f"gateway-{hashlib.sha256(address.host_key.encode()).hexdigest()[:16]}"


def become(line: Sequence[str]) -> NoReturn:
    sys.stdout.flush()
    try:
        os.execvp("ssh", list(line))
    except FileNotFoundError:
        raise LabyardError("This computer has no ssh. Install OpenSSH's client.") from None
