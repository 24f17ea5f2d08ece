"""The folder that one start's container sees at /.labyard/start, read-only."""

import os
import shlex
from pathlib import Path, PurePosixPath

from backend.protocol.id_ranges import SUBORDINATE_IDS
from backend.protocol.messages import DesiredStart
from backend.provisioners import mounts
from backend.provisioners.atomic import read_if_exists, remove_folder, write_owned
from backend.provisioners.clusters import files as cluster_files
from backend.provisioners.docker import bootstrap_tools, id_maps, launch, owner_time_zone
from backend.provisioners.docker.bases import Base
from backend.provisioners.docker.isolated.layout import NO_ROOT, START
from backend.provisioners.inside import certificates, files, sudoers

INSIDE = START
SSHD_HAS_ENDED = "/run/.sshd-has-ended"
"""init.sh makes this link in the container."""

_SCRIPTS = {
    name: Path(__file__).with_name(f"{name}.sh").read_text()
    for name in (
        *("outer", "init", "image", "network-files", "system", "nesting", "entrypoint"),
        *("sudo", "without-root"),
    )
}
_READABLE = (
    *files.OWNER_READABLE,
    *("sudo", "outer", "exec", "entrypoint-script", "setup-script", "on-start-script"),
)
_SETUP = (f"{bootstrap_tools.INSIDE}/python/bin/python3", "-I", "-m", "labyard.projects.inside")
_WORKDIR_AT_LOGIN = Path(__file__).with_name("login.sh").read_text()
# The kernel's limit for one argument of a program.
_LONGEST_ARGUMENT = 128 * 1024 - 1
_HELPERS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def write(
    folder: Path,
    order: DesiredStart,
    base: Base,
    tools_folder: Path,
    variables: dict[str, str],
    trusted: str,
    obstacle_to_root: str,
) -> None:
    remove_folder(folder)
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    (folder / "datasets").mkdir()
    for pipe in ("enter", "go"):
        os.mkfifo(folder / pipe, 0o600)
    os.chown(folder / "go", id_maps.root_of(order.owner), -1)
    if obstacle_to_root:
        (folder / NO_ROOT).write_text(obstacle_to_root)
        (folder / NO_ROOT).chmod(0o644)
    renew(folder, order, base, tools_folder, variables, trusted)
    owner_time_zone.write(folder, order)
    update_credential(folder, order)


def update_credential(folder: Path, order: DesiredStart) -> None:
    """Write the start's credential, which only the owner can read, and time zone, if changed."""
    owner_time_zone.update(folder, order)
    if order.credential and read_if_exists(folder / "token") != order.credential:
        write_owned(folder / "token", order.credential, 0o400, order.owner.uid, order.owner.gid)


def obstacle_to_root(folder: Path) -> str:
    """Return why this start's disk cannot be mounted with the container's IDs, or ""."""
    return read_if_exists(folder / NO_ROOT)


def has_root(folder: Path, order: DesiredStart) -> bool:
    return order.may_be_root and not obstacle_to_root(folder)


def renew(
    folder: Path,
    order: DesiredStart,
    base: Base,
    tools_folder: Path,
    variables: dict[str, str],
    trusted: str,
) -> None:
    """`trusted` has the certificates for the portal."""
    helpers = [
        f"{option} {bootstrap_tools.INSIDE}/ssh/{helper}"
        for helper, option in _HELPERS.items()
        if (tools_folder / "ssh" / helper).exists()
    ]
    # Without "inet", sshd would give up on X11 because there is no ::1.
    sshd_lines = ["UsePAM no", "AddressFamily inet", *helpers]
    # An sshd with helpers (9.8 on) bans the source of cancelled connections: always the gateway.
    sshd_lines += ["PerSourcePenalties no"] if helpers else []
    owner = id_maps.with_mapped_groups(order.owner)
    possible = {"owner": owner, "may_be_root": has_root(folder, order)}
    inherited = {*base.variables, *dict(order.spec.project.variables if order.spec.project else ())}
    given = files.for_start(
        order.model_copy(update=possible), INSIDE, variables, sshd_lines, inherited
    )
    given["owner"] += _about_image(order, base)
    given |= _for_programs(order, base, variables) | certificates.files(trusted)
    if (workdir := _workdir(order, base)) != "/":
        given["profile"] += f"labyard_workdir={shlex.quote(workdir)}\n{_WORKDIR_AT_LOGIN}"
    given["sshd_config"] += cluster_files.sshd_lines(order)
    given["owner"] += f"MAY_NEST={int(order.may_nest)}\n"
    given["owner"] += f"SUBORDINATE_IDS={SUBORDINATE_IDS.start}:{len(SUBORDINATE_IDS)}\n"
    root = id_maps.root_of(order.owner)
    for name, text in (given | _SCRIPTS).items():
        write_owned(folder / name, text, 0o755 if name in _READABLE else 0o600, root, root)
    cluster_files.write(folder, order, root)


def _workdir(order: DesiredStart, base: Base) -> str:
    return order.spec.project.folder if order.spec.project else base.workdir or "/"


def _about_image(order: DesiredStart, base: Base) -> str:
    """Return the variables that account.sh, image.sh and folder.sh need."""
    searched = ":".join(base.variables.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH"))
    folders = {*searched.split(":"), base.workdir} - {*sudoers.SYSTEM_PATH.split(":")}
    # Asking a file server about a folder could hold the start up.
    mounted = mounts.INSIDE, order.owner.home_path
    own = (path for path in folders if not any(map(PurePosixPath(path).is_relative_to, mounted)))
    return files.assignments(
        IMAGE_GIDS=" ".join(map(str, base.user.gids)),
        IMAGE_FOLDERS="\n".join(sorted(own)),
        WORKDIR=_workdir(order, base),
    )


def _for_programs(order: DesiredStart, base: Base, variables: dict[str, str]) -> dict[str, str]:
    variables = files.with_the_owners(order, variables)
    option = files.sshd_variables(files.for_sshd(order, variables))
    is_needed = "\n" in option and len(option.encode()) <= _LONGEST_ARGUMENT
    texts = {
        "exec": launch.exec_script(_workdir(order, base)),
        "sshd-option": option if is_needed else "",
    }
    if not order.command and (arguments := launch.arguments_of(order, base)):
        texts["entrypoint-script"] = launch.script(order.owner, variables, arguments)
    if not order.command and order.spec.project and order.spec.project.has_setup:
        texts["setup-script"] = launch.script(order.owner, variables, _SETUP)
    if not order.command and order.startup.on_start:
        texts["on-start-script"] = launch.on_start_script(order, variables)
    return texts
