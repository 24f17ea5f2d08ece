"""Makes a disk the root file system of a container that has just started.

Docker takes no mount at `/`, and cannot change a container's mounts or GPUs. So every container
starts from an empty image, and its first process waits. This program then mounts the disk in a
namespace of its own, carries that mount into the container, moves Docker's mounts onto it, and
swaps the roots. The container never has the right to mount anything, and no code from the disk runs
before the swap.
"""

import fcntl
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from backend.provisioners.docker.apart import mounted_disk
from backend.provisioners.mounting import kernel

LANDING = "/.disk"
"""Where the disk arrives in the container. While it is mounted, the handover has yet to happen."""
DRIVER = "/usr/local/nvidia"
"""Where CUDA's own images look for the machine's driver."""

# Docker's lie on the machine's own file system, where root inside could write without limit.
_COPIED = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_OF_THE_DRIVER = re.compile(r"/(?:usr/)?(bin|lib64|lib/[^/]+-linux-gnu)/([^/]+)")
_LOOP_SET_DIRECT_IO = 0x4C08


def main(pid: int, file: str, base: str, pipe: str, is_backed: bool, is_limited: bool) -> None:
    """`is_backed` says that the file has its space, and `is_limited` that only a part of it has."""
    scratch = Path(pipe).parent
    # A killed agent's handover may still be at work. Wait for it, then see what is left to do.
    fcntl.flock(os.open(scratch, os.O_RDONLY), fcntl.LOCK_EX)
    mounts = kernel.mounts(pid)
    roots = {mount.id for mount in mounts if mount.path == "/"}
    paths = [mount.path for mount in mounts if mount.parent in roots and mount.path != "/"]
    if LANDING not in paths:
        return
    paths.remove(LANDING)
    namespace = kernel.namespace_of(pid)
    os.open(pipe, os.O_WRONLY)  # Returns once the first process waits at the other end.
    disk = _mount_disk(file, base, scratch, is_backed, is_limited)
    kernel.enter(namespace)
    kernel.attach(disk, kernel.place(LANDING))
    drivers = [path for path in paths if _OF_THE_DRIVER.fullmatch(path)]
    for path in paths:
        if path not in drivers and path not in _COPIED:
            _move(path, LANDING + path)
    for path in set(paths) & set(_COPIED):
        copy = Path(f"{LANDING}/run/.{Path(path).name}")
        copy.write_bytes(Path(path).read_bytes())
        make_mount_point(Path(LANDING + path), is_folder=False)
        kernel.mount(str(copy), LANDING + path, None, kernel.MS_BIND)
    if drivers:
        _carry_driver(drivers)
    os.chdir(LANDING)
    kernel.swap_root()


def make_mount_point(target: Path, is_folder: bool) -> None:
    if target.is_symlink():
        target.unlink()
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            target.mkdir()
        else:
            target.touch()


def _mount_disk(file: str, base: str, scratch: Path, is_backed: bool, is_limited: bool) -> int:
    """Return a descriptor of the base and the disk's changes, joined and attached nowhere."""
    kernel.own_namespace()
    # Short relative names on a private tmpfs, since overlay's options cannot hold every path.
    kernel.mount("tmpfs", scratch, "tmpfs")
    os.chdir(scratch)
    Path("changes").mkdir()
    Path("root").mkdir()
    Path("base").symlink_to(base)
    # After a write has failed, no further one is accepted. A discard would give reserved space up.
    options = "loop,nodev,noatime,noinit_itable,errors=remount-ro,data_err=abort"
    options += "" if is_backed else ",discard"
    subprocess.run(["mount", "-t", "ext4", "-o", options, file, "changes"], check=True)
    changes = Path("changes")
    _tune_loop_device(changes.stat().st_dev)
    if not is_limited:
        (changes / mounted_disk.UNBACKED).unlink(missing_ok=True)
    if os.statvfs(changes).f_ffree < mounted_disk.SPARE_INODES:
        mounted_disk.release_spare_inodes(changes)
    mounted_disk.make_layers(changes)
    # Without index and metacopy the changes stand alone, and fit any faithful copy of the base.
    layers = "lowerdir=base,upperdir=changes/upper,workdir=changes/work,index=off,metacopy=off"
    kernel.mount("overlay", "root", "overlay", kernel.MS_NODEV, layers)
    mounted_disk.keep_spare_inodes(changes)
    return kernel.detached_copy(kernel.place("root"))


def _tune_loop_device(device: int) -> None:
    name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").readlink().name
    # A loop device zeroes a range by punching a hole, which would give its reserved space up.
    with suppress(OSError):
        Path("/sys/fs/ext4", name, "extent_max_zeroout_kb").write_text("0")
    # Without direct I/O each block is cached twice, at the cost of the environment's own memory.
    # The host's file system may not support it, and the disk works without.
    with suppress(OSError), Path("/dev", name).open("rb") as loop:
        fcntl.ioctl(loop, _LOOP_SET_DIRECT_IO, 1)


def _move(path: str, target: str) -> None:
    make_mount_point(Path(target), Path(path).is_dir())
    kernel.mount(path, target, None, kernel.MS_MOVE)


def _carry_driver(paths: list[str]) -> None:
    """NVIDIA's hook has put it into the empty image. Nothing of it may stay on the disk, which
    may start next with another driver."""
    top = Path(LANDING + DRIVER)
    make_mount_point(top, is_folder=True)
    kernel.mount("tmpfs", top, "tmpfs", kernel.MS_NOSUID | kernel.MS_NODEV, "mode=755,size=1m")
    for folder in {Path(path).parent for path in paths}:
        target = top / ("bin" if folder.name == "bin" else "lib64")
        target.mkdir(exist_ok=True)
        for file in folder.iterdir():
            if str(file) in paths:
                _move(str(file), str(target / file.name))
            elif file.is_symlink():
                with suppress(FileExistsError):
                    (target / file.name).symlink_to(file.readlink().name)
