"""Makes a disk the root file system of a container that has just started.

Docker takes no mount at `/`, and cannot change a container's mounts or GPUs. So every container
starts from an empty image, and its first process waits. This program then mounts the disk in a
namespace of its own, carries that mount into the container, moves Docker's mounts onto it, swaps
the roots, and lets the first process go on. The container never has the right to mount anything,
and no code from the disk runs before the swap.

It runs as a process of its own, with the standard library alone, because it changes namespaces.

Arguments: the container's first process, the disk's file, the base's root, the pipe to wake it by.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

LANDING = "/.disk"
"""Where the disk arrives in the container. While it is mounted, the handover has yet to happen."""

_CLONE_NEWNS = 0x20000
_MS_NODEV, _MS_MOVE, _MS_REC, _MS_PRIVATE = 0x4, 0x2000, 0x4000, 0x40000
_MNT_DETACH = 2
_AT_FDCWD, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT = 428, 429  # The same on every architecture.
_LOOP_SET_DIRECT_IO = 0x4C08
_SECONDS_TO_FINISH = 100

_libc = ctypes.CDLL(None, use_errno=True)


def mounts(pid: int) -> list[str]:
    """The paths of the mounts that lie directly on a process's root."""
    rows = [line.split() for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines()]
    roots = {row[0] for row in rows if row[4] == b"/"}
    return [_unescaped(row[4]) for row in rows if row[1] in roots and row[4] != b"/"]


def _unescaped(path: bytes) -> str:
    first, *rest = path.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in rest))


def _call(function: str, *arguments: object) -> int:
    result: int = getattr(_libc, function)(*arguments)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def _mount_disk(file: str, base: str, scratch: Path) -> int:
    """Return a descriptor of the base and the disk's changes, joined and attached nowhere."""
    _call("unshare", _CLONE_NEWNS)
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None)
    # Short relative names on a private tmpfs, since overlay's options cannot hold every path.
    _call("mount", b"tmpfs", os.fsencode(scratch), b"tmpfs", ctypes.c_ulong(0), None)
    os.chdir(scratch)
    Path("changes").mkdir()
    Path("root").mkdir()
    Path("base").symlink_to(base)
    options = "loop,nodev,noatime,discard,noinit_itable,errors=remount-ro"
    subprocess.run(["mount", "-t", "ext4", "-o", options, file, "changes"], check=True)
    _bypass_page_cache(Path("changes").stat().st_dev)
    for name in ("changes/upper", "changes/work"):
        Path(name).mkdir(mode=0o755, exist_ok=True)
    # Without index and metacopy the changes stand alone, and fit any faithful copy of the base.
    layers = b"lowerdir=base,upperdir=changes/upper,workdir=changes/work,index=off,metacopy=off"
    _call("mount", b"overlay", b"root", b"overlay", ctypes.c_ulong(_MS_NODEV), layers)
    return _call("syscall", _SYS_OPEN_TREE, _AT_FDCWD, b"root", _OPEN_TREE_CLONE)


def _bypass_page_cache(device: int) -> None:
    """Else each block is cached twice, at the cost of the environment's own memory."""
    name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").readlink().name
    # The host's file system may not do direct I/O, and the disk works without.
    with suppress(OSError), Path("/dev", name).open("rb") as loop:
        fcntl.ioctl(loop, _LOOP_SET_DIRECT_IO, 1)


def _make_mount_point(target: Path, is_folder: bool) -> None:
    if target.is_symlink():
        target.unlink()
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            target.mkdir()
        else:
            target.touch()


def _swap_roots(namespace: int, disk: int, paths: list[str]) -> None:
    # From here on every path is the container's: nothing may be imported from there.
    sys.meta_path.clear()
    _call("setns", namespace, _CLONE_NEWNS)
    _call(
        "syscall", _SYS_MOVE_MOUNT, disk, b"", _AT_FDCWD, LANDING.encode(), _MOVE_MOUNT_F_EMPTY_PATH
    )
    for path in paths:
        target = Path(LANDING + path)
        _make_mount_point(target, Path(path).is_dir())
        _call("mount", os.fsencode(path), os.fsencode(target), None, ctypes.c_ulong(_MS_MOVE), None)
    os.chdir(LANDING)
    _call("pivot_root", b".", b".")
    _call("umount2", b".", _MNT_DETACH)


def main(pid: int, file: str, base: str, pipe: Path) -> None:
    signal.alarm(_SECONDS_TO_FINISH)
    os.umask(0o022)
    # A killed agent's handover may still be at work. Wait for it, then see what is left to do.
    fcntl.flock(os.open(pipe.parent, os.O_RDONLY), fcntl.LOCK_EX)
    paths = mounts(pid)
    if LANDING not in paths:
        return
    paths.remove(LANDING)
    namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    # This returns once the first process waits at the other end. If we die, it reads nothing and
    # exits, and the start fails.
    wake = os.open(pipe, os.O_WRONLY)
    _swap_roots(namespace, _mount_disk(file, base, pipe.parent), paths)
    os.write(wake, b"go\n")


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
