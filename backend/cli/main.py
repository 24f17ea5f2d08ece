"""The commands of `labyard-server`. Each imports what it needs, so that `--help` is fast."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer
import webencodings

from backend import daemon, logs, settings
from backend.cli.errors import CommandError
from backend.services.core import OPERATOR, Lab, Problem

app = typer.Typer(
    help="Run and maintain the server of a Labyard lab: its portal and its SSH gateway.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
    pretty_exceptions_enable=False,
)

_DEFAULT_FOLDER = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "labyard")

DataDir = Annotated[
    Path, typer.Option(help="The folder with the lab's database, keys and labyard.toml.")
]
Port = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=65535,
        help="The port of the portal. Default: portal.port in the settings, or 8000.",
    ),
]
SshPort = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=65535,
        help="The port of the SSH gateway. Default: gateway.port in the settings, or 2222.",
    ),
]
UserName = Annotated[str, typer.Argument(help="The person's user name.")]
EndWithStdin = Annotated[bool, typer.Option(daemon.FLAG, hidden=True)]


@app.command()
def up(data_dir: DataDir = _DEFAULT_FOLDER, port: Port = None, ssh_port: SshPort = None) -> None:
    """Run a whole lab on this machine.

    This runs the portal, the SSH gateway and an agent in the foreground, until you press Ctrl-C.
    """
    from backend.cli.up import Up

    Up(_open(data_dir, port, ssh_port), data_dir.expanduser().resolve()).run()


@app.command()
def portal(
    data_dir: DataDir = _DEFAULT_FOLDER,
    port: Port = None,
    ssh_port: SshPort = None,
    end_with_stdin: EndWithStdin = False,
) -> None:
    """Run the portal: the web pages and the API."""
    from backend.cli.portal import PortalServer

    PortalServer(_start_daemon(data_dir, port, ssh_port, end_with_stdin)).run()


@app.command()
def gateway(
    data_dir: DataDir = _DEFAULT_FOLDER,
    port: Port = None,
    ssh_port: SshPort = None,
    end_with_stdin: EndWithStdin = False,
) -> None:
    """Run the SSH gateway.

    People connect to their environments through it. On SIGUSR1, it stops listening, so that a new
    gateway can use the port. It then exits when its last connection has closed.
    """
    import uvloop

    from backend.gateway.server import listen, serve

    async def run() -> None:
        try:
            acceptor = await listen(lab)
        except OSError as error:
            raise CommandError(f"The gateway cannot listen: {error.strerror}.") from None
        await serve(lab, acceptor)

    lab = _start_daemon(data_dir, port, ssh_port, end_with_stdin)
    uvloop.run(run())


@app.command()
def add_admin(name: UserName, data_dir: DataDir = _DEFAULT_FOLDER, port: Port = None) -> None:
    """Create a local admin account.

    This also prints a link to sign in with.
    """
    from backend.services.accounts import browser_sessions, local_accounts

    request = local_accounts.NewPerson.typed({"name": name, "role": "admin"})
    with _opened(data_dir, port) as lab:
        local_accounts.add(lab, OPERATOR, request)
        print(browser_sessions.make_link(lab, OPERATOR, name))


@app.command()
def sign_in_link(name: UserName, data_dir: DataDir = _DEFAULT_FOLDER, port: Port = None) -> None:
    """Print a link that signs a person in to the portal. The link works only once."""
    from backend.services.accounts import browser_sessions

    with _opened(data_dir, port, must_exist=True) as lab:
        print(browser_sessions.make_link(lab, OPERATOR, name))


@app.command()
def token(name: UserName, data_dir: DataDir = _DEFAULT_FOLDER) -> None:
    """Create an API token for a person, and print it."""
    from backend.services.accounts import tokens

    request = tokens.NewToken(name="labyard-server token")
    with _opened(data_dir, must_exist=True) as lab:
        print(tokens.create_for(lab, OPERATOR, name, request).token)


@app.command()
def enrolment_token(
    machine: Annotated[str, typer.Argument(help="A name for the new machine.")],
    data_dir: DataDir = _DEFAULT_FOLDER,
) -> None:
    """Print a token that lets a machine join the lab.

    The token works only once. On that machine, give it to: labyard-agent enrol
    """
    from backend.services.admin import enrolment

    request = enrolment.NewEnrolment.typed({"machine": machine})
    with _opened(data_dir, must_exist=True) as lab:
        print(enrolment.invite(lab, OPERATOR, request).token)


@app.command()
def doctor(
    person: Annotated[
        str | None,
        typer.Option(help="Also check whether the person with this user name can sign in."),
    ] = None,
    password: Annotated[
        bool,
        typer.Option(
            "--password",
            help="Also check the password of the person given with --person. You are asked for it.",
        ),
    ] = False,
    data_dir: DataDir = _DEFAULT_FOLDER,
) -> None:
    """Check the lab's set-up, and say what to fix.

    This checks the directory (LDAP), Kerberos, backups, snapshots and the machines.
    """
    from backend.cli.doctor import run_checks

    if password and person is None:
        raise CommandError("--password needs --person.")
    has_settings = (data_dir.expanduser() / settings.FILE_NAME).exists()
    with _opened(data_dir, must_exist=not has_settings) as lab:
        raise typer.Exit(not run_checks(lab, person, _password() if password else None))


@app.command()
def backup(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="The file to write. Default: a new file in backups/ in the data folder."
        ),
    ] = None,
    keep: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Keep only this many of the newest files in backups/, and delete the others.",
        ),
    ] = None,
    data_dir: DataDir = _DEFAULT_FOLDER,
) -> None:
    """Back up the lab to one file.

    The file contains the database, the keys and the settings. It is verified after it is written.
    """
    from backend.cli import lab_folder

    print(lab_folder.back_up(data_dir.expanduser(), file and file.expanduser(), keep))


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that labyard-server backup wrote.")],
    replace: Annotated[
        bool,
        typer.Option(
            "--replace",
            help="If the data folder already has a lab, move that lab to another folder first.",
        ),
    ] = False,
    sign_out: Annotated[
        bool,
        typer.Option(
            "--sign-out", help="Also delete the Kerberos tickets that are stored in the backup."
        ),
    ] = False,
    data_dir: DataDir = _DEFAULT_FOLDER,
) -> None:
    """Restore a lab from a backup.

    Nothing changes on the machines until an admin accepts the restore, with: labyard admin restored
    --accept
    """
    from backend.cli import lab_folder

    done = lab_folder.restore(data_dir.expanduser(), file.expanduser(), replace, sign_out)
    print(f"The lab is as it was on {done.backed_up_at.astimezone():%d %b %Y, %H:%M %Z}.")
    if done.put_aside:
        print(f"The previous lab was moved to {done.put_aside}.")
    print("All tokens, sign-ins, added SSH keys, shares and calendar feeds have ended.")
    if done.has_access_record:
        print(
            "Blocks, passwords and dataset rights keep their latest state. They are not taken "
            "from the backup."
        )
    else:
        print("Nobody can sign in with a password or ticket until you have accepted the restore.")
    if done.has_settings_of_the_backup:
        print(
            f"{settings.FILE_NAME} was also restored from the backup. If you changed it since "
            "then, repeat those changes first."
        )
    folder = shlex.quote(str(data_dir))
    print("Start the portal and the gateway, and then run, with an admin's name as NAME:")
    print(f"  export LABYARD_TOKEN=$(labyard-server token NAME --data-dir {folder})")
    print("  labyard admin restored")


@app.command()
def snapshot_password(
    repository: Annotated[
        str, typer.Argument(help="The repository, which is a folder in the snapshot store.")
    ],
    data_dir: DataDir = _DEFAULT_FOLDER,
) -> None:
    """Print the password of a snapshot repository.

    With this password, you can open the repository with restic.
    """
    from backend.services.catalog.snapshot_store import repositories

    if not re.fullmatch(r"[0-9a-f]{32}", name := Path(repository).name):
        raise CommandError("A repository is a folder in the store, named with 32 hex digits.")
    with _opened(data_dir, must_exist=True) as lab:
        print(repositories.access(lab, name).password)


@app.command()
def move_to_postgresql(data_dir: DataDir = _DEFAULT_FOLDER) -> None:
    """Copy the lab's database from SQLite to PostgreSQL.

    First set database.url in labyard.toml. The PostgreSQL database must be empty.
    """
    from backend.cli import lab_folder

    rows = lab_folder.move_to_postgresql(data_dir.expanduser())
    print(f"The lab is in PostgreSQL, with all {rows:,} rows. Start its portal and gateway again.")


@app.command()
def build_vm_image(file: Annotated[Path, typer.Argument(help="The qcow2 file to write.")]) -> None:
    """Build a disk image for VMs.

    Its packages come from this machine's apt mirror.
    """
    from backend.cli.up import agent_command

    command = [*agent_command("It installs a system"), "build-vm-image", str(file.absolute())]
    os.execvp(command[0], command)


@app.command()
def import_sssd(
    file: Annotated[Path, typer.Argument(help="The sssd.conf file to read.")] = Path(
        "/etc/sssd/sssd.conf"
    ),
    domain: Annotated[
        str | None, typer.Option(help="The domain to read, if the file has more than one.")
    ] = None,
) -> None:
    """Convert an sssd.conf to Labyard's settings.

    The settings are printed, so that you can add them to labyard.toml.
    """
    from backend.settings.sssd.file import read_domain
    from backend.settings.sssd.translation import Translation

    translation = Translation(read_domain(file, domain))
    sys.stdout.buffer.write(translation.toml().encode())
    if not sys.stdout.isatty():
        print("".join(f"Note: {note}\n" for note in translation.notes), end="", file=sys.stderr)


@app.command(
    hidden=True, context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
)
def missing_extras(data_dir: DataDir = _DEFAULT_FOLDER) -> None:
    """For scripts/start, which passes on the flags of `up`."""
    from backend.identity import extras

    read = settings.load(data_dir.expanduser() / settings.FILE_NAME)
    print(*(extra.name for extra in extras.missing(read)))


def _password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Their password", hide_input=True, err=True))
    try:
        lines, _ = webencodings.iter_decode(sys.stdin.buffer, "utf-8", "strict")
        return next(lines, "").partition("\n")[0].rstrip("\r")
    except UnicodeError:
        raise CommandError("Standard input is not UTF-8 text.") from None


def _open(
    folder: Path, port: int | None = None, ssh_port: int | None = None, must_exist: bool = False
) -> Lab:
    from backend.cli.lab_folder import open_lab

    return open_lab(folder.expanduser(), port, ssh_port, must_exist)


@contextmanager
def _opened(folder: Path, port: int | None = None, must_exist: bool = False) -> Iterator[Lab]:
    lab = _open(folder, port, must_exist=must_exist)
    with closing(lab.database):
        yield lab


def _start_daemon(folder: Path, port: int | None, ssh_port: int | None, is_child: bool) -> Lab:
    daemon.begin(end_with_stdin=is_child)
    daemon.allow_many_connections()
    lab = _open(folder, port, ssh_port)
    logs.begin(lab.settings.log.format == "json")
    return lab


def main() -> None:
    daemon.collect_less_often()
    try:
        app(prog_name="labyard-server")
    except (CommandError, Problem, settings.SettingsError) as error:
        sys.exit(f"labyard-server: {error}")
