"""The `labyard-agent` command."""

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

from agent import doctor, enrolment
from agent.enrolment import Enrolment
from agent.loops import Agent
from agent.portal import Portal, PortalError
from agent.self_test import state
from backend import daemon, logs, settings
from backend.doctor_report import Report
from backend.provisioners.firewall.enforcer import Firewall
from backend.provisioners.interface import ProvisionError
from backend.provisioners.libvirt import default_image
from backend.settings import MachineSettings

_NOT_ENROLLED = (
    "This machine is not enrolled in a lab, according to {}. First run: labyard-agent enrol. For "
    "the agent of labyard-server up, give --state-dir with agent/ in its data folder."
)


class AgentError(Exception):
    pass


def make_parser() -> argparse.ArgumentParser:
    # This uses argparse to save memory, which an idle agent takes from every machine.
    parser = argparse.ArgumentParser(
        prog="labyard-agent",
        description="Run a Labyard lab's environments on this machine. The agent must run as root.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    enrol = commands.add_parser("enrol", help="add this machine to a lab, using a one-time token")
    enrol.set_defaults(command=_enrol)
    enrol.add_argument(
        "--portal", required=True, metavar="URL", help="the address of the lab's portal"
    )
    enrol.add_argument(
        "--token",
        required=True,
        help="the token that `labyard admin add-machine` printed; use - to read it from standard "
        "input",
    )
    run = commands.add_parser("run", help="run the agent in the foreground")
    run.set_defaults(command=_run)
    run.add_argument(
        "--portal",
        metavar="URL",
        help="the address of the portal (default: the one that was given to enrol)",
    )
    run.add_argument(
        "--token-file",
        type=Path,
        help="if this machine is not in a lab yet, first enrol it with the token in this file; "
        "needs --portal",
    )
    run.add_argument(daemon.FLAG, action="store_true", help=argparse.SUPPRESS)
    run.add_argument("--emulate-without-kvm", action="store_true", help=argparse.SUPPRESS)
    renew = commands.add_parser(
        "renew",
        help="replace the credential that this machine signs in with; the agent can keep running",
    )
    renew.set_defaults(command=_renew)
    check = commands.add_parser("doctor", help="find problems on this machine, and suggest fixes")
    check.set_defaults(command=_doctor)
    test = commands.add_parser(
        "self-test",
        help="ask the running agent to start test containers and to check each free GPU",
    )
    test.set_defaults(command=_self_test)
    build = commands.add_parser(
        "build-vm-image", help="build the default disk image for VMs, with packages from apt"
    )
    build.set_defaults(command=_build_vm_image)
    build.add_argument("file", type=Path, help="the qcow2 file to write")
    for command in (enrol, run, renew, check, test):
        command.add_argument(
            "--config",
            type=Path,
            default=Path("/etc/labyard", settings.FILE_NAME),
            help="the settings file (default: %(default)s)",
        )
        command.add_argument(
            "--state-dir",
            type=Path,
            default=Path("/var/lib/labyard-agent"),
            help="the folder for this machine's credential and people's disks (default: "
            "%(default)s)",
        )
    return parser


def main() -> None:
    arguments = make_parser().parse_args()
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
        raise AgentError(f"{file} already exists. Name another file, or remove it.")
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
    saved = _join(_state_folder(arguments), machine, arguments.portal, token)
    print(f'This machine is "{saved.machine_name}" in the lab. Now start: labyard-agent run')


def _renew(arguments: argparse.Namespace) -> None:
    folder, machine = arguments.state_dir.resolve(), settings.load(arguments.config).machine
    if (saved := enrolment.load(folder)) is None:
        raise AgentError(_NOT_ENROLLED.format(folder))
    with closing(_portal(folder, machine, saved.portal)) as portal:
        enrolment.renew(folder, saved, portal.renew)
    print(f'Machine "{saved.machine_name}" has a new credential. The old one no longer works.')


def _doctor(arguments: argparse.Namespace) -> None:
    folder, machine = arguments.state_dir.resolve(), settings.load(arguments.config).machine
    (report := Report()).ok("settings", "The settings are valid.")
    if saved := enrolment.load(folder):
        for url in dict.fromkeys([saved.portal, *machine.portals]):
            credentials = partial(enrolment.credentials, folder)
            with closing(Portal([url], credentials, machine.ca_file)) as portal:
                doctor.check_portal(report, portal, url, saved.lab_id)
    else:
        report.fail("portal", _NOT_ENROLLED.format(folder))
    doctor.check_system(report, folder, machine)
    doctor.check_docker(report)
    doctor.check_gpus(report, machine)
    doctor.check_self_test(report, folder)
    sys.exit(report.has_failed)


def _self_test(arguments: argparse.Namespace) -> None:
    if enrolment.load(folder := arguments.state_dir.resolve()) is None:
        raise AgentError(_NOT_ENROLLED.format(folder))
    doctor.show_self_test(report := Report(), state.request_and_wait(folder))
    sys.exit(report.has_failed)


def _portal(folder: Path, machine: MachineSettings, url: str) -> Portal:
    return Portal([url, *machine.portals], partial(enrolment.credentials, folder), machine.ca_file)


def _join(folder: Path, machine: MachineSettings, url: str, token: str) -> Enrolment:
    url = url.strip().rstrip("/")
    earlier = enrolment.load(folder)
    with closing(Portal([url, *machine.portals], ca_file=machine.ca_file)) as portal:
        enrolled = portal.enrol(token, earlier)
    saved = Enrolment(portal=url, **enrolled.model_dump())
    enrolment.save(folder, saved)
    return saved


def _rejoin_if_unknown(
    folder: Path, machine: MachineSettings, url: str, token_file: Path
) -> Enrolment | None:
    """Enrol again if the portal rejects the credential, as it may after a database restore."""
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
    # No cleanup is needed: environments keep running, and the next agent takes over at any point.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    daemon.begin(arguments.end_with_stdin)
    machine = (read := settings.load(arguments.config)).machine
    logs.begin(read.log.format == "json")
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AgentError(f"Another agent is running on {folder}.") from None
    saved = enrolment.load(folder)
    if arguments.portal and arguments.token_file:
        url, token_file = arguments.portal, arguments.token_file
        if saved:
            saved = _rejoin_if_unknown(folder, machine, url, token_file) or saved
        else:
            saved = _join(folder, machine, url, token_file.read_text())
    if saved is None:
        raise AgentError(_NOT_ENROLLED.format(folder))

    url = (arguments.portal or saved.portal).rstrip("/")
    portal = _portal(folder, machine, url)
    Agent(folder, machine, saved, portal, Firewall(url), arguments.emulate_without_kvm).run()
