"""`labyard-agent`."""

import argparse
import fcntl
import os
import shlex
import signal
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from agent import doctor, membership
from agent.assembly import assemble
from agent.membership import Membership
from agent.portal import Portal, PortalError
from backend import daemon, logs, settings
from backend.checkup import Report
from backend.provisioners.interface import ProvisionError
from backend.provisioners.libvirt import default_image
from backend.provisioners.walls.keeper import Walls
from backend.settings import MachineSettings

_IN_NO_LAB = (
    "This machine is in no lab, going by {}. First run: labyard-agent enrol. "
    "For the agent of labyard-server up, give --state-dir with agent/ in its data folder."
)


class AgentError(Exception):
    pass


def main() -> None:
    # argparse, since every megabyte of an idle agent is taken from each machine for good.
    parser = argparse.ArgumentParser(
        prog="labyard-agent", description="Runs a Labyard lab's environments on this machine."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    joining = commands.add_parser("enrol", help="join a lab with a one-time token")
    joining.set_defaults(command=_enrol)
    joining.add_argument("--portal", required=True, metavar="URL")
    joining.add_argument(
        "--token", required=True, help="from `labyard admin add-machine`; - reads it"
    )
    running = commands.add_parser("run", help="run in the foreground")
    running.set_defaults(command=_run)
    running.add_argument("--portal", metavar="URL", help="in place of the one it enrolled with")
    running.add_argument(
        "--token-file", type=Path, help="enrol with this first, unless the portal knows it"
    )
    running.add_argument(daemon.FLAG, action="store_true", help=argparse.SUPPRESS)
    running.add_argument("--emulate-without-kvm", action="store_true", help=argparse.SUPPRESS)
    renewing = commands.add_parser("renew", help="replace its credential, also while it runs")
    renewing.set_defaults(command=_renew)
    checking = commands.add_parser("doctor", help="say what is wrong here, and how to mend it")
    checking.set_defaults(command=_doctor)
    building = commands.add_parser("build-vm-image", help="from this machine's apt mirror")
    building.set_defaults(command=_build_vm_image)
    building.add_argument("file", type=Path, help="the qcow2 file to write")
    for command in (joining, running, renewing, checking):
        command.add_argument(
            "--config",
            type=Path,
            default=Path("/etc/labyard", settings.FILE_NAME),
            help="its settings (%(default)s)",
        )
        command.add_argument(
            "--state-dir",
            type=Path,
            default=Path("/var/lib/labyard-agent"),
            help="where the credential and people's disks are kept (%(default)s)",
        )
    arguments = parser.parse_args()
    try:
        if os.geteuid() != 0:
            raise AgentError("The agent mounts disks, so it must run as root. Use sudo.")
        arguments.command(arguments)
    except (AgentError, PortalError, ProvisionError, settings.SettingsError) as error:
        sys.exit(f"labyard-agent: {error}")


def _state_folder(arguments: argparse.Namespace) -> Path:
    folder: Path = arguments.state_dir.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # Images unpacked in here hold setuid programs, and disks hold people's files.
    folder.chmod(0o700)
    return folder


def _build_vm_image(arguments: argparse.Namespace) -> None:
    file = arguments.file.absolute()
    if file.exists():
        raise AgentError(f"{file} is there already. Name another file, or remove it.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            default_image.build(draft := Path(folder, "image"), partial(print, flush=True))
            os.chown(draft, (owner := file.parent.stat()).st_uid, owner.st_gid)
            draft.rename(file)
    except OSError as error:
        raise AgentError(f"{file} cannot be written: {error.strerror}.") from None
    print(f"Done. Add it with: labyard images add NAME {shlex.quote(str(file))}")


def _enrol(arguments: argparse.Namespace) -> None:
    machine = settings.load(arguments.config).machine
    token = sys.stdin.readline() if arguments.token == "-" else arguments.token
    member = _join(_state_folder(arguments), machine, arguments.portal, token)
    print(f"This machine is {member.machine_name} in the lab. Now start: labyard-agent run")


def _renew(arguments: argparse.Namespace) -> None:
    folder, machine = arguments.state_dir.resolve(), settings.load(arguments.config).machine
    if (member := membership.load(folder)) is None:
        raise AgentError(_IN_NO_LAB.format(folder))
    with closing(_portal(folder, machine, member.portal)) as portal:
        membership.renew(folder, member, portal.renew)
    print(f"{member.machine_name} has a new credential, and the one before is refused.")


def _doctor(arguments: argparse.Namespace) -> None:
    folder, machine = arguments.state_dir.resolve(), settings.load(arguments.config).machine
    (report := Report()).ok("settings", "They are valid.")
    if member := membership.load(folder):
        for url in dict.fromkeys([member.portal, *machine.portals]):
            credentials = partial(membership.credentials, folder)
            with closing(Portal([url], credentials, machine.ca_file)) as portal:
                doctor.check_portal(report, portal, url, member.lab_id)
    else:
        report.fail("portal", _IN_NO_LAB.format(folder))
    doctor.check_system(report, folder, machine)
    doctor.check_docker(report)
    doctor.check_cards(report)
    sys.exit(report.has_failed)


def _portal(folder: Path, machine: MachineSettings, url: str) -> Portal:
    return Portal([url, *machine.portals], partial(membership.credentials, folder), machine.ca_file)


def _join(folder: Path, machine: MachineSettings, url: str, token: str) -> Membership:
    url = url.strip().rstrip("/")
    earlier = membership.load(folder)
    with closing(Portal([url, *machine.portals], ca_file=machine.ca_file)) as portal:
        enrolled = portal.enrol(token, earlier)
    member = Membership(portal=url, **enrolled.model_dump())
    membership.save(folder, member)
    return member


def _rejoin_if_unknown(
    folder: Path, machine: MachineSettings, url: str, token_file: Path
) -> Membership | None:
    """A restored database may lack this machine's credential. Waiting would not change that."""
    try:
        with closing(_portal(folder, machine, url.rstrip("/"))) as portal:
            portal.orders("", 0)
    except PortalError as error:
        if error.code != "not_signed_in" or not token_file.exists():
            return None
    else:
        return None
    try:
        return _join(folder, machine, url, token_file.read_text())
    except PortalError as error:
        if error.code != "other_machine":
            return None
        raise AgentError(
            f"The disks in {folder} belong to a machine that the portal's database does not know. "
            "No disk was touched. If the lab's database was lost, restore a backup from before "
            "that: labyard-server restore FILE --replace"
        ) from None


def _run(arguments: argparse.Namespace) -> None:
    folder = _state_folder(arguments)
    # There is nothing to tidy: environments run on, and the next run takes over from any point.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    daemon.begin(arguments.end_with_stdin)
    machine = (read := settings.load(arguments.config)).machine
    logs.begin(read.log.format == "json")
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AgentError(f"Another agent is running on {folder}.") from None
    member = membership.load(folder)
    if member is None and arguments.portal and arguments.token_file:
        member = _join(folder, machine, arguments.portal, arguments.token_file.read_text())
    elif member and arguments.portal and arguments.token_file:
        member = (
            _rejoin_if_unknown(folder, machine, arguments.portal, arguments.token_file) or member
        )
    if member is None:
        raise AgentError(_IN_NO_LAB.format(folder))

    url = (arguments.portal or member.portal).rstrip("/")
    portal = _portal(folder, machine, url)
    assemble(folder, machine, member, portal, Walls(url), arguments.emulate_without_kvm).run()
