import codecs
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from labyard import saved
from labyard.cli import prompts
from labyard.cli.output import Json, printable, say, show_json, show_table
from labyard.client import Client
from labyard.errors import LabyardError, NoTicket, Refused

app = typer.Typer()
keys = typer.Typer(help="The SSH keys that let you in.", no_args_is_help=True)
app.add_typer(keys, name="keys")

_USUAL_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")
_LARGEST_KEY_FILE = 64 * 1024


@app.command()
def login(
    url: Annotated[str | None, typer.Argument(help="The portal's address.")] = None,
    name: Annotated[str | None, typer.Option(help="Use this account's password.")] = None,
) -> None:
    """Sign in, with your Kerberos ticket or your password, and keep a token on this computer."""
    label = f"labyard login on {socket.gethostname()}"
    with Client(url, token="") as client:
        token = None if name else _token_by_ticket(client, label)
        if token is None:
            if not name and not sys.stdin.isatty():
                raise LabyardError("Give --name, and the password on standard input.")
            name = name or str(typer.prompt("Name", err=True))
            token = client.new_token(name, prompts.password("Password"), label)
    saved.save_login(client.url, token)
    with Client(client.url, token) as signed_in:
        me = signed_in.me()
        if not me.has_own_time_zone and (zone := _local_zone()):
            with suppress(Refused):  # The portal does not know that name.
                me = signed_in.set_time_zone(zone)
        say(f"You are signed in to {client.url} as {me.name}. Next: labyard create NAME")
    if os.environ.get("LABYARD_TOKEN"):
        say("LABYARD_TOKEN is set, and is used in place of this sign-in until you unset it.")


@app.command()
def whoami(as_json: Json = False) -> None:
    """Show who you are signed in as."""
    with Client() as client:
        me = client.me()
    if as_json:
        show_json(me)
    else:
        print(f"{me.name} ({me.role}, UID {me.uid}) at {client.url}")
        print(printable(f"Groups: {', '.join(me.groups) or 'none'}"))


@app.command()
def time_zone(
    zone: Annotated[str | None, typer.Argument(help="Such as Europe/Berlin.")] = None,
) -> None:
    """Show or set the time zone in which your times are read and shown."""
    with Client() as client:
        print((client.me() if zone is None else client.set_time_zone(zone or None)).time_zone)


@keys.command("add")
def add_key(
    file: Annotated[Path | None, typer.Argument(help="Or your usual key in ~/.ssh.")] = None,
    as_json: Json = False,
) -> None:
    """Add a public key."""
    file = file or _usual_key()
    with Client() as client:
        key = client.add_ssh_key(_public_key_in(file))
    if as_json:
        show_json(key)
    else:
        say(f"The key in {file} lets you in: {key.fingerprint}")


@keys.command("list")
def list_keys(as_json: Json = False) -> None:
    """List your keys."""
    with Client() as client:
        found = client.ssh_keys()
    if as_json:
        show_json(found)
    elif found:
        show_table([("FINGERPRINT", "COMMENT"), *((k.fingerprint, k.comment) for k in found)])
    else:
        say("You have no keys. Add one: labyard keys add")


@keys.command("remove")
def remove_key(fingerprint: str) -> None:
    """Remove a key."""
    wanted = "SHA256:" + fingerprint.strip().removeprefix("SHA256:")
    with Client() as client:
        key = next((key for key in client.ssh_keys() if key.fingerprint == wanted), None)
        if key is None:
            raise LabyardError("You have no key with that fingerprint. See: labyard keys list")
        client.remove_ssh_key(key.id)
    say(f"{key.fingerprint} is removed.")


def _token_by_ticket(client: Client, label: str) -> str | None:
    try:
        return client.new_token_by_ticket(label) if client.takes_tickets() else None
    except (NoTicket, Refused) as error:
        say(str(error))
        return None


def _usual_key() -> Path:
    for name in _USUAL_KEYS:
        if (file := Path.home() / ".ssh" / f"{name}.pub").exists():
            return file
    raise LabyardError("You have no key in ~/.ssh. Make one first: ssh-keygen -t ed25519")


def _public_key_in(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            raw = opened.read(_LARGEST_KEY_FILE + 1)
    except OSError as error:
        raise LabyardError(f"{file} cannot be read: {error.strerror}.") from None
    if len(raw) > _LARGEST_KEY_FILE:
        raise LabyardError(f"{file} is too large to be a public key.")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text:
        raise LabyardError(f"{file} is a private key, and was not sent. Give its .pub file.")
    return text


def _local_zone() -> str:
    """Nothing for UTC, which is what a computer has that nobody has told where it is."""
    link = os.environ.get("TZ") or str(Path("/etc/localtime").resolve())
    zone = link.lstrip(":").rpartition("zoneinfo/")[2]
    return "" if zone.endswith("UTC") or zone.startswith("/") else zone
