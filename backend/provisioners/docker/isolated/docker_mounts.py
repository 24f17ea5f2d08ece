"""Copies what Docker and NVIDIA's toolkit have mounted in the empty image onto the disk."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from backend.provisioners.docker.isolated import layout
from backend.provisioners.docker.isolated.driver_files import Driver
from backend.provisioners.docker.isolated.layout import DISK
from backend.provisioners.isolated import kernel

_DATASETS = "/datasets"
# network-files.sh writes these on the disk, where root inside can change them.
_NETWORK_FILES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
# Docker and container.py mount only here. Any other mount is a part of a GPU's driver.
_NOT_THE_DRIVER = (
    *_NETWORK_FILES,
    "/proc",
    "/sys",
    "/dev",
    "/run",
    _DATASETS,
    DISK,
    layout.LABYARD_FOLDER,
)
_UNCOVERED = Path("/run/.nesting")
_NO_EXECUTION = kernel.MS_NOSUID | kernel.MS_NODEV | kernel.MS_NOEXEC


class Copies:
    """Detached mounts, by the path that they get inside."""

    def __init__(self, driver: Driver) -> None:
        self.mounts: list[tuple[int, str, bool]] = []
        self._driver = driver

    def add(self, source: str | Path, target: str | Path) -> None:
        tree = kernel.clone_mount(kernel.open_path(source), with_submounts=True)
        self.mounts.append((tree, str(target), Path(source).is_dir()))

    def attach(self) -> None:
        """Call this with the disk as the root folder."""
        self._driver.prepare_disk()
        for tree, target, is_folder in self.mounts:
            layout.attach(tree, target, is_folder)
        self._driver.attach()


def copy(
    mounts: Sequence[kernel.Mount], processes: int, root: int, may_nest: bool, is_mapped: bool
) -> Copies:
    """Call this in the outer mount namespace. `processes` is the inner PID namespace."""
    paths = _below(mounts, "/")
    drivers = [path for path in paths if not any(map(Path(path).is_relative_to, _NOT_THE_DRIVER))]
    copies = Copies(Driver(drivers, root))
    _open_to_root(root)
    # New mounts are staged on the tmpfs that the disk will cover.
    proc = Path(DISK, "proc")
    _mount_proc(processes, proc)
    copies.add(proc, "/proc")
    # Copy Docker's masks and NVIDIA's filter. Docker's read-only copies of /proc's folders are not
    # needed: they guard against the machine's root, and root inside is not that.
    proc_paths = {mount.path for mount in mounts if mount.kind == "proc"}
    for path in _below(mounts, "/proc"):
        if path not in proc_paths:
            copies.add(path, path)
    for path in paths:
        if path not in (*drivers, *_NETWORK_FILES, DISK, _DATASETS, "/proc"):
            copies.add(path, path)
    kernel.share(_DATASETS)
    copies.mounts.append((kernel.peer_of(kernel.open_path(_DATASETS)), _DATASETS, True))
    if not is_mapped:  # Root inside cannot write to the disk, so it gets files in memory.
        for file in map(Path, _NETWORK_FILES):
            (own := Path(f"/run/.{file.name}")).touch(0o644)
            os.chown(own, root, root)
            copies.add(own, file)
    if may_nest:
        # The kernel mounts a new /proc or /sys only where one is visible with nothing over it.
        _UNCOVERED.mkdir(0o700)
        (system := Path(DISK, "sys")).mkdir(exist_ok=True)
        # In the container's network namespace this would be Docker's sysfs, which is read-only.
        kernel.call("unshare", kernel.NETWORK)
        kernel.mount("sysfs", system, "sysfs", _NO_EXECUTION)
        for source in (proc, system):
            copies.add(source, _UNCOVERED / source.name)
    return copies


def _below(mounts: Sequence[kernel.Mount], path: str) -> list[str]:
    parents = {mount.id for mount in mounts if mount.path == path}
    return [mount.path for mount in mounts if mount.parent in parents and mount.path != path]


def _open_to_root(root: int) -> None:
    """Give root inside the folders and devices that Docker made for the machine's root."""
    for folder in ("/run", "/dev/shm"):
        os.chown(folder, root, root)
    # Root inside may add to /dev. The sticky bit protects the entries that the agent opens.
    devices = Path("/dev")
    os.chown(devices, 0, root)
    devices.chmod(0o1775)
    # The cgroup decides which devices work. A node that is a mount is the machine's own.
    for node in (*devices.iterdir(), *devices.glob("*/*")):
        info = node.lstat()
        if stat.S_ISCHR(info.st_mode) and info.st_dev == devices.stat().st_dev:
            node.chmod(0o666)


def _mount_proc(processes: int, point: Path) -> None:
    """Mount /proc in a child, since /proc shows the PID namespace of the process that mounts it."""
    point.mkdir(exist_ok=True)
    kernel.enter(processes, kernel.PROCESSES)
    if not (child := os.fork()):
        try:
            kernel.mount("proc", point, "proc", _NO_EXECUTION)
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    if number := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OSError(number, f"/proc could not be mounted ({os.strerror(abs(number))})")
