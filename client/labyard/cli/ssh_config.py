"""Names such as train.lab, for ssh and for everything that reads its settings."""

import difflib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from labyard.cli import ssh, ssh_config_file
from labyard.cli.output import printable, say
from labyard.client import Client
from labyard.errors import LabyardError
from labyard.models import SshAddress

app = typer.Typer()

_SUFFIX = re.compile(r"[a-z0-9]+([.-][a-z0-9]+)*")
_ONE_WORD = re.compile(r"[^\s\"'\\#]+")


@app.command()
def ssh_config(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the changes.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take the names out again.")] = False,
    suffix: Annotated[str, typer.Option(help="What names end in. One for each lab.")] = "lab",
    identity: Annotated[
        Path | None, typer.Option("--identity", "-i", help="A private key that ssh does not try.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="In place of ~/.ssh/config.")] = None,
) -> None:
    """Give your environments names such as train.lab, for ssh and VS Code."""
    if not _SUFFIX.fullmatch(suffix):
        raise LabyardError("--suffix may hold a to z, digits, and dots or hyphens between them.")
    file = (file or Path("~/.ssh/config")).expanduser()
    old = ssh_config_file.read(file)
    addresses, lines = ({}, []) if remove else _wanted(suffix, identity, old)
    new = ssh_config_file.with_block(file, old, suffix, lines)
    _show_diff(file, old, new)
    if dry_run:
        return
    if new != old and not yes and not _agrees(file):
        say("Nothing was written.")
        raise typer.Exit(1)
    for address in list(addresses.values())[:1]:
        ssh.keep_host_key(address)
    if new != old:
        ssh_config_file.write(file, old, new)
    say(f"{file} is up to date.")
    if addresses:
        say(f"Next: ssh {next(iter(addresses))}. Run this again when you have new environments.")
    elif not remove:
        say("You have no environment to name yet. Make one, and run this again: labyard create")


def _wanted(
    suffix: str, identity: Path | None, old: str
) -> tuple[dict[str, SshAddress], list[str]]:
    with Client() as client:
        me, takes_tickets = client.me().name, client.takes_tickets()
        found = sorted(client.environments(everyone=True), key=lambda one: one.owner != me)
    addresses = {
        ".".join([one.name, *([] if one.owner == me else [one.owner]), suffix]): one.ssh
        for one in found
        if one.ssh and one.state != "deleting"
    }
    if not addresses:
        return {}, []
    gateway = next(iter(addresses.values()))
    shared = {"HostName": _word(gateway.host).replace("%", "%%"), "Port": str(int(gateway.port))}
    shared |= ssh.options_for(gateway, takes_tickets)
    if key := _identity(identity, suffix, old):
        shared["IdentityFile"] = key
    lines = [f"# The gateway's key is {printable(gateway.host_key)}"]
    for alias, user in {**{k: v.user for k, v in addresses.items()}, suffix: me}.items():
        lines += _host(alias, {"User": _word(user), **shared})
    return addresses, lines


def _identity(given: Path | None, suffix: str, old: str) -> str | None:
    """One that was given before stays."""
    if not given:
        before = re.search(r"^ +IdentityFile (.+?)\r?$", ssh_config_file.block(old, suffix), re.M)
        return before[1] if before else None
    path = given.expanduser().absolute()
    if not path.is_file():
        raise LabyardError(f"There is no key at {path}.")
    if '"' in str(path) or not str(path).isprintable():
        raise LabyardError(f"ssh's settings cannot name {path}. Give the key a plainer name.")
    return '"{}"'.format(path.as_posix().replace("%", "%%"))


def _host(alias: str, options: Mapping[str, str]) -> list[str]:
    # VS Code lists only those whose name stands alone on its line.
    return [f"Host {_word(alias)}", *(f"    {name} {value}" for name, value in options.items())]


def _word(text: str) -> str:
    """A line of ssh's settings can run a program, so the portal's text must not make one."""
    if not _ONE_WORD.fullmatch(text) or not text.isprintable():
        raise LabyardError(f"ssh's settings cannot hold the name {text!r}.")
    return text


def _show_diff(file: Path, old: str, new: str) -> None:
    lines = difflib.unified_diff(
        old.splitlines(), new.splitlines(), str(file), str(file), lineterm=""
    )
    for line in lines:
        typer.secho(printable(line), fg={"+": "green", "-": "red"}.get(line[0]))


def _agrees(file: Path) -> bool:
    if not sys.stdin.isatty():
        raise LabyardError(f"There is no terminal to ask on. Add --yes to write {file}.")
    return typer.confirm(f"Write this to {file}?", default=True, err=True)
