"""`labyard ssh-config`: keeps a block of host names in ~/.ssh/config, and changes no other byte."""

import difflib
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from labyard.cli import ssh
from labyard.cli.base import App, connect
from labyard.cli.output import printable, say
from labyard.errors import LabyardError, file_errors
from labyard.models import SshAddress

app = App("Connecting")

_SUFFIX = re.compile(r"[a-z0-9]+([.-][a-z0-9]+)*")
_ONE_WORD = re.compile(r"[^\s\"'\\#]+")


@app.command(shared=())
def ssh_config(
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Change the file without asking for confirmation.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the changes, but do not make them.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Remove what this command added earlier.")
    ] = False,
    suffix: Annotated[
        str,
        typer.Option(
            help="The ending of the host names, such as lab in train.lab. If you use several "
            "labs, give each a different one."
        ),
    ] = "lab",
    identity: Annotated[
        Path | None,
        typer.Option("--identity", "-i", help="The file of the private SSH key to sign in with."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="The file to change. Default: ~/.ssh/config.")
    ] = None,
) -> None:
    """Set up ssh and VS Code to connect to your environments by name.

    This adds lines to your SSH configuration. You can then reach an environment named train with:
    ssh train.lab
    """
    if not _SUFFIX.fullmatch(suffix):
        raise LabyardError("--suffix may contain a to z, digits, and dots or hyphens between them.")
    file = (file or Path("~/.ssh/config")).expanduser()
    old = read(file)
    addresses, lines = ({}, []) if remove else _host_entries(suffix, identity, old)
    new = with_block(file, old, suffix, lines)
    _show_diff(file, old, new)
    if dry_run:
        return
    if new != old and not yes and not _confirm_write(file):
        say("Nothing was written.")
        raise typer.Exit(1)
    for address in list(addresses.values())[:1]:
        ssh.save_host_key(address)
    if new != old:
        write(file, old, new)
    say(f"{file} is up to date.")
    if addresses:
        say(f"Next: ssh {next(iter(addresses))}. Run this again when you have new environments.")
    elif not remove:
        say(
            "You have no environment yet. Create one, and then run this command again: labyard "
            "create NAME"
        )


def _host_entries(
    suffix: str, identity: Path | None, old: str
) -> tuple[dict[str, SshAddress], list[str]]:
    client = connect()
    me, takes_tickets = client.me().name, client.takes_tickets()
    environments = sorted(client.environments(everyone=True), key=lambda env: env.owner != me)
    addresses = {
        ".".join([env.name, *([] if env.owner == me else [env.owner]), suffix]): env.ssh
        for env in environments
        if env.ssh and env.state != "deleting"
    }
    if not addresses:
        return {}, []
    gateway = next(iter(addresses.values()))
    shared = {"HostName": _word(gateway.host).replace("%", "%%"), "Port": str(int(gateway.port))}
    shared |= ssh.options_for(gateway, takes_tickets)
    if key := _identity(identity, suffix, old):
        shared["IdentityFile"] = key
    lines = [f"# The gateway's key is {printable(gateway.host_key)}"]
    users = {alias: address.user for alias, address in addresses.items()} | {suffix: me}
    for alias, user in users.items():
        lines += _host(alias, {"User": _word(user), **shared})
    return addresses, lines


def _identity(given: Path | None, suffix: str, old: str) -> str | None:
    """Return the value of IdentityFile. A key that was given earlier is kept."""
    if not given:
        before = re.search(r"^ +IdentityFile (.+?)\r?$", block(old, suffix), re.M)
        return before[1] if before else None
    path = given.expanduser().absolute()
    if not path.is_file():
        raise LabyardError(f"There is no key at {path}.")
    if '"' in str(path) or not str(path).isprintable():
        raise LabyardError(f"ssh's settings cannot name {path}. Give the key a plainer name.")
    return '"{}"'.format(path.as_posix().replace("%", "%%"))


def _host(alias: str, options: Mapping[str, str]) -> list[str]:
    # VS Code lists a host only if its name is alone on the line.
    return [f"Host {_word(alias)}", *(f"    {name} {value}" for name, value in options.items())]


def _word(text: str) -> str:
    """A line of ssh's settings can run a program, so the portal's text must not add a line."""
    if not _ONE_WORD.fullmatch(text) or not text.isprintable():
        raise LabyardError(f"ssh's settings cannot hold the name {text!r}.")
    return text


def _show_diff(file: Path, old: str, new: str) -> None:
    lines = difflib.unified_diff(
        old.splitlines(), new.splitlines(), str(file), str(file), lineterm=""
    )
    for line in lines:
        typer.secho(printable(line), fg={"+": "green", "-": "red"}.get(line[0]))


def _confirm_write(file: Path) -> bool:
    if not sys.stdin.isatty():
        raise LabyardError(f"There is no terminal to ask on. Add --yes to write {file}.")
    return typer.confirm(f"Write this to {file}?", default=True, err=True)


def read(file: Path) -> str:
    with file_errors(file, "read"), suppress(FileNotFoundError):
        return file.read_bytes().decode(errors="surrogateescape")
    return ""


def block(text: str, suffix: str) -> str:
    first, last = map(re.escape, _markers(suffix))
    match = re.search(rf"^{first}\r?\n.*?^{last}(\r?\n|\Z)", text, re.M | re.S)
    return match[0] if match else ""


def with_block(file: Path, text: str, suffix: str, lines: Sequence[str]) -> str:
    """Return the text with Labyard's block replaced by `lines`, or removed if there are none."""
    old, (first, last) = block(text, suffix), _markers(suffix)
    if (text.count(first), text.count(last)) != (bool(old), bool(old)):
        raise LabyardError(
            f"In {file}, the lines that begin with '# labyard' are not one pair, so it is not "
            "clear which settings are your own. Remove Labyard's part by hand, and try again."
        )
    # `Host *` gives the lines that follow back to all hosts.
    whole = [first, *lines, "Host *", last] if lines else []
    new = "".join(line + ("\r\n" if "\r\n" in text else "\n") for line in whole)
    # ssh takes the first value that it finds, and a `Host *` further up could set User.
    return text.replace(old, new) if old else new + text


def write(file: Path, old: str, new: str) -> None:
    """Write the file atomically. A symbolic link stays a link."""
    if read(file) != old:
        raise LabyardError(f"{file} has changed in the meantime. Try again.")
    real = file.resolve()
    with file_errors(file, "written"):
        real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=real.parent) as folder:
            draft = Path(folder, real.name)
            draft.touch(0o600)
            draft.write_bytes(new.encode(errors="surrogateescape"))
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)


def _markers(suffix: str) -> tuple[str, str]:
    return (
        f"# labyard ({suffix}) begins. `labyard ssh-config` rewrites these lines.",
        f"# labyard ({suffix}) ends.",
    )
