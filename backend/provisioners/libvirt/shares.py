"""A VM's file servers: one virtiofsd for its home, and one for its datasets.

They are apart so that a dataset whose server hangs does not take the home with it.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from backend.protocol.messages import Owner
from backend.provisioners import cgroups, mounts
from backend.provisioners.libvirt import file_server
from backend.provisioners.libvirt.start_folder import StartFolder
from backend.provisioners.programs import last_lines, run_apart

HOME, DATASETS = "home", "datasets"

_RUST, _OF_QEMU = Path("/usr/libexec/virtiofsd"), Path("/usr/lib/qemu/virtiofsd")
_ITS_USUAL_POWERS = "chown dac_override fowner fsetid setgid setuid mknod setfcap"


def is_installed() -> bool:
    return _RUST.exists() or _OF_QEMU.exists()


def serve(
    folder: StartFolder, tag: str, owner: Owner, qemu_uid: int, cores: Sequence[int], seconds: float
) -> str:
    """Return why the machine has no such home, or nothing once its server waits for QEMU."""
    folder.socket_of(tag).parent.mkdir(mode=0o711)
    command, is_of_qemu = _command(file_server.HOME if tag == HOME else mounts.INSIDE)
    return str(
        run_apart(
            file_server,
            seconds,
            command=command,
            may_chroot=is_of_qemu,
            home=owner.home if tag == HOME else None,
            datasets=folder.path / "datasets",
            account=mounts.account_of(owner),
            cores=cores,
            listen_at=folder.socket_of(tag),
            listen_for=qemu_uid,
            log=_log(folder, tag),
            pid_file=folder.path / f"{tag}-server",
        )
    )


def servers_of(folder: StartFolder) -> dict[str, psutil.Process]:
    """Those that run."""
    found = {}
    for tag in (HOME, DATASETS):
        with suppress(ValueError, OSError, psutil.Error):
            pid, began = json.loads(folder.noted(f"{tag}-server"))
            process = psutil.Process(pid)
            if file_server.began_at(pid) == began and process.status() != psutil.STATUS_ZOMBIE:
                found[tag] = process
    return found


def join(folder: StartFolder, qemu: psutil.Process) -> None:
    """Move them to the VM's cgroups. A service's restart ends all that is left in its own."""
    for server in servers_of(folder).values():
        cgroups.join(server.pid, qemu.pid)


def end(folder: StartFolder) -> None:
    """They end by themselves with QEMU, unless that never came, or they wait for a server."""
    for server in servers_of(folder).values():
        with suppress(psutil.Error):
            server.kill()


def complaints(folder: StartFolder) -> str:
    logs = (_log(folder, tag) for tag in (HOME, DATASETS))
    said = "".join(log.read_text(errors="replace") for log in logs if log.exists())
    return f" Its file servers said: {last_lines(said)}" if said.strip() else ""


def _log(folder: StartFolder, tag: str) -> Path:
    return folder.console.with_name(tag)


def _command(shared: str) -> tuple[list[str], bool]:
    """Also whether it is the older program that came with QEMU."""
    both = [f"--fd={file_server.SOCKET}", "--thread-pool-size=16"]
    if _RUST.exists():
        options = ["--sandbox=none", "--inode-file-handles=never", "--announce-submounts"]
        options += ["--log-level=error", "--rlimit-nofile=0"]
        return [str(_RUST), *both, f"--shared-dir={shared}", *options], False
    without = ":".join(f"-{name}" for name in _ITS_USUAL_POWERS.split())
    older = f"source={shared},sandbox=chroot,announce_submounts,log_level=err,modcaps={without}"
    return [str(_OF_QEMU), *both, "--rlimit-nofile=0", "-o", older], True
