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
from labyard.cli.help import examples
from labyard.cli.output import Json, printable, say, show_json, show_table, show_value, tell
from labyard.client import Client
from labyard.errors import LabyardError, NoTicket, NotSignedIn, Refused
from labyard.models import Token

app = typer.Typer()
keys = typer.Typer(help="The SSH keys that let you in.", no_args_is_help=True)
app.add_typer(keys, name="keys")

_USUAL_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")
_LARGEST_KEY_FILE = 64 * 1024


@app.command(
    epilog=examples("login lab.example.org", "login lab.example.org --with-token < token.txt")
)
def login(
    url: Annotated[str | None, typer.Argument(help="The portal's address.")] = None,
    name: Annotated[str | None, typer.Option(help="Use this account's password.")] = None,
    with_token: Annotated[
        bool, typer.Option("--with-token", help="Keep a token from standard input instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Sign in, with your Kerberos ticket or your password, and keep a token on this computer."""
    if name and with_token:
        raise typer.BadParameter("A token needs no --name.")
    with Client(url, token="") as client:
        issued = None if with_token else _new_token(client, name)
    secret = str(issued.secret) if issued else prompts.password("Token").strip()
    with Client(client.url, secret) as signed_in:
        me = signed_in.me()
        saved.save_login(client.url, secret, issued.id if issued else None)
        if not me.has_own_time_zone and (zone := _local_zone()):
            with suppress(Refused):  # The portal does not know that name.
                me = signed_in.set_time_zone(zone)
    tell(me, as_json, f"You are signed in to {client.url} as {me.name}. Next: labyard create NAME")
    _warn_of_the_variable()


@app.command()
def logout() -> None:
    """Forget the token on this computer, and revoke it if labyard login made it."""
    if not (kept := saved.login()):
        raise NotSignedIn("No sign-in is kept on this computer.")
    if token_id := saved.token_id():
        try:
            with Client(*kept) as client:
                client.revoke_token(token_id)
        except LabyardError as error:
            if not (isinstance(error, Refused) and error.code == "not_signed_in"):
                say(f"{error} The token is not revoked. Do that on the portal's account page.")
    saved.forget_login()
    say(f"You are signed out of {kept[0]}.")
    _warn_of_the_variable()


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
    as_json: Json = False,
) -> None:
    """Show or set the time zone in which your times are read and shown."""
    with Client() as client:
        me = client.me() if zone is None else client.set_time_zone(zone or None)
    show_value("time_zone", me.time_zone, as_json)


@keys.command("add", epilog=examples("keys add", "keys add ~/.ssh/laptop.pub"))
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


def _new_token(client: Client, name: str | None) -> Token:
    label = f"labyard login on {socket.gethostname()}"
    if not name and (token := _token_by_ticket(client, label)):
        return token
    if not name and not sys.stdin.isatty():
        raise LabyardError("Give --name, and the password on standard input.")
    name = name or str(typer.prompt("Name", err=True))
    return client.sign_in(name, prompts.password("Password"), label)


def _warn_of_the_variable() -> None:
    if os.environ.get("LABYARD_TOKEN"):
        say("LABYARD_TOKEN is set, and is used in place of any sign-in until you unset it.")


def _token_by_ticket(client: Client, label: str) -> Token | None:
    try:
        return client.sign_in_by_ticket(label) if client.takes_tickets() else None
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
