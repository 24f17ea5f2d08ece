"""Commands for signing in, and for your SSH keys and tokens."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
import webencodings

from labyard import saved
from labyard.cli import prompts
from labyard.cli.base import App, connect, examples
from labyard.cli.output import exit_if_json, moment, printable, report, say, show_list, show_value
from labyard.client import Client
from labyard.errors import LabyardError, NoTicket, NotSignedIn, Refused, file_errors, ignoring
from labyard.models import Token

app = App("Your account")
keys = app.group("keys", "Add, list and remove your SSH keys.")

_DEFAULT_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")
_LARGEST_KEY_FILE = 64 * 1024

tokens = app.group("tokens", "Create, list and revoke tokens for scripts.")


@app.command(
    epilog=examples("login lab.example.org", "login lab.example.org --with-token < token.txt")
)
def login(
    url: Annotated[
        str | None,
        typer.Argument(
            help="The address of your lab's portal (its website), such as lab.example.org."
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="Sign in with this user name. You are asked for the password."),
    ] = None,
    with_token: Annotated[
        bool,
        typer.Option(
            "--with-token",
            help="Sign in with a token that you created on the portal. Paste it when asked, or "
            "send it to standard input.",
        ),
    ] = False,
) -> None:
    """Sign in to your lab, with a password or a Kerberos ticket.

    A token is saved on this computer, so you stay signed in.
    """
    if name and with_token:
        raise typer.BadParameter("--name cannot be used with --with-token.")
    with Client(url, token="") as client:
        issued = None if with_token else _new_token(client, name)
    secret = str(issued.secret) if issued else _pasted_token(client)
    with Client(client.url, secret) as signed_in:
        me = signed_in.me()
        saved.save_login(client.url, secret, issued.id if issued else None)
        if not me.has_own_time_zone and (zone := _local_zone()):
            with suppress(Refused):  # The portal does not know that name.
                me = signed_in.set_time_zone(zone)
    report(me, f'You are signed in to {client.url} as "{me.name}". Next: labyard create NAME')
    _warn_if_token_variable_is_set()


@app.command(shared=())
def logout() -> None:
    """Sign out on this computer. A token that labyard login created is also revoked."""
    if not (stored := saved.login()):
        raise NotSignedIn("No sign-in is saved on this computer.")
    if stored.token_id:
        try:
            with Client(stored.url, stored.token) as client, ignoring("not_signed_in"):
                client.revoke_token(stored.token_id)
        except LabyardError as error:
            say(f"{error} The token is not revoked. Do that on the portal's account page.")
    saved.forget_login()
    say(f"You are signed out of {stored.url}.")
    _warn_if_token_variable_is_set()


@app.command()
def whoami() -> None:
    """Show who you are signed in as."""
    client = connect()
    me = client.me()
    exit_if_json(me)
    print(f"{me.name} ({me.role}, UID {me.uid}) at {client.url}")
    print(printable(f"Groups: {', '.join(me.groups) or 'none'}"))


@app.command()
def time_zone(
    zone: Annotated[
        str | None,
        typer.Argument(
            help="The new time zone, such as Europe/Berlin. Without it, the current one is shown."
        ),
    ] = None,
) -> None:
    """Show or set your time zone."""
    client = connect()
    me = client.me() if zone is None else client.set_time_zone(zone or None)
    show_value("time_zone", me.time_zone)


@keys.command("add", epilog=examples("keys add", "keys add ~/.ssh/laptop.pub"))
def add_key(
    file: Annotated[
        Path | None, typer.Argument(help="The file of the public key. Default: your key in ~/.ssh.")
    ] = None,
) -> None:
    """Add a public SSH key, so that you can connect to your environments with ssh."""
    file = file or _default_key()
    key = connect().add_ssh_key(_public_key_in(file))
    report(key, f"The key in {file} is added: {key.fingerprint}")


@keys.command("list")
def list_keys() -> None:
    """List your SSH keys."""
    show_list(
        connect().ssh_keys(), "You have no keys. Add one: labyard keys add", "fingerprint comment"
    )


@keys.command("remove", shared=())
def remove_key(
    fingerprint: Annotated[
        str, typer.Argument(help="The key's fingerprint, as labyard keys list shows it.")
    ],
) -> None:
    """Remove an SSH key."""
    wanted = "SHA256:" + fingerprint.strip().removeprefix("SHA256:")
    client = connect()
    key = next((key for key in client.ssh_keys() if key.fingerprint == wanted), None)
    if key is None:
        raise LabyardError("You have no key with that fingerprint. See: labyard keys list")
    client.remove_ssh_key(key.id)
    say(f"{key.fingerprint} is removed.")


def _new_token(client: Client, name: str | None) -> Token:
    label = f"labyard login on {socket.gethostname()}"
    if not name and (token := _token_by_ticket(client, label)):
        return token
    without_password = f"Without a password, use: labyard login {client.url} --with-token"
    if not name and not sys.stdin.isatty():
        raise LabyardError(f"Give --name, and the password on standard input. {without_password}")
    if not name:
        say(without_password)
    name = name or str(typer.prompt("Name", err=True))
    return client.sign_in(name, prompts.password("Password"), label)


def _pasted_token(client: Client) -> str:
    if sys.stdin.isatty():
        say(f"Make a token at {client.url}/account/tokens and paste it here.")
    # The button on that page copies a whole line, which ends with the token.
    return prompts.password("Token").rpartition("LABYARD_TOKEN=")[2].strip()


def _warn_if_token_variable_is_set() -> None:
    if os.environ.get("LABYARD_TOKEN"):
        say("LABYARD_TOKEN is set, and overrides any sign-in until you unset it.")


def _token_by_ticket(client: Client, label: str) -> Token | None:
    try:
        return client.sign_in_by_ticket(label) if client.takes_tickets() else None
    except (NoTicket, Refused) as error:
        say(str(error))
        return None


def _default_key() -> Path:
    for name in _DEFAULT_KEYS:
        if (file := Path.home() / ".ssh" / f"{name}.pub").exists():
            return file
    raise LabyardError("You have no key in ~/.ssh. Make one first: ssh-keygen -t ed25519")


def _public_key_in(file: Path) -> str:
    with file_errors(file, "read"), file.open("rb") as opened:
        raw = opened.read(_LARGEST_KEY_FILE + 1)
    if len(raw) > _LARGEST_KEY_FILE:
        raise LabyardError(f"{file} is too large to be a public key.")
    text, _ = webencodings.decode(raw, "utf-8")
    if "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text:
        raise LabyardError(f"{file} is a private key, and was not sent. Give its .pub file.")
    return text


def _local_zone() -> str:
    """Return this computer's time zone. Ignore UTC, which usually means that none is set."""
    link = os.environ.get("TZ") or str(Path("/etc/localtime").resolve())
    zone = link.lstrip(":").rpartition("zoneinfo/")[2]
    return "" if zone.endswith("UTC") or zone.startswith("/") else zone


@tokens.command("create", epilog=examples("tokens create monitor --read-only --duration 30d"))
def create_token(
    name: Annotated[str, typer.Argument(help="What the token is for.")],
    duration: Annotated[
        str | None,
        typer.Option(help="How long the token is valid, such as 30d. The maximum is one year."),
    ] = None,
    read_only: Annotated[
        bool,
        typer.Option("--read-only", help="The token can only read. It cannot change anything."),
    ] = False,
) -> None:
    """Create a token, with which a script can sign in as you, and print it.

    The new token expires no later than the token that you are signed in with.
    """
    token = connect().create_token(name, duration=duration, read_only=read_only)
    exit_if_json(token)
    say(f"The token is shown only once, and expires on {moment(token.expires_at)}.")
    print(token.secret)


@tokens.command("list")
def list_tokens() -> None:
    """List your tokens."""
    show_list(
        connect().tokens(),
        "You have no tokens.",
        "id may ends name",
        may=lambda token: "read" if token.read_only else "all",
        ends=lambda token: token.expires_at,
    )


@tokens.command(shared=())
def revoke(
    token_id: Annotated[
        str, typer.Argument(metavar="ID", help="The token's ID, as labyard tokens list shows it.")
    ],
) -> None:
    """Revoke a token, so that it no longer works."""
    connect().revoke_token(token_id.strip())
    say("The token is revoked.")
