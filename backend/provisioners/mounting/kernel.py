"""The system calls that Python lacks, and the kernel's table of mounts."""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

READ_ONLY, NO_SETUID, NO_DEVICES, NO_SYMLINKS = 0x1, 0x2, 0x4, 0x200000
"""For `detached_copy`."""
MS_NOSUID, MS_NODEV, MS_BIND, MS_MOVE = 0x2, 0x4, 0x1000, 0x2000

NETWORK, PROCESSES, IPC = 0x40000000, 0x20000000, 0x8000000
"""For `own_namespace`."""

_CLONE_NEWNS = 0x20000
_MS_REC, _MS_PRIVATE = 0x4000, 0x40000
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_AT_EMPTY_PATH, _AT_RECURSIVE, _OPEN_TREE_CLONE = 0x1000, 0x8000, 1
_MOVE_FROM_AND_TO_DESCRIPTORS = 0x4 | 0x40
_PUNCH_HOLE, _UNSHARE_RANGE = 0x2 | 0x1, 0x40
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # The same on every architecture.

_libc = ctypes.CDLL(None, use_errno=True)


class Mount(NamedTuple):
    id: int
    parent: int
    device: str
    path: str
    kind: str
    source: str
    options: frozenset[str]


def mounts(process: int | str = "self") -> list[Mount]:
    """Reading this touches no file system, so it cannot hang."""
    found = []
    for line in Path(f"/proc/{process}/mountinfo").read_bytes().splitlines():
        before, after = (part.split(b" ") for part in line.split(b" - ", 1))
        options = frozenset(os.fsdecode(b",".join([before[5], after[2]])).split(","))
        device, path, kind, source = map(_unescaped, (before[2], before[4], *after[:2]))
        found.append(Mount(int(before[0]), int(before[1]), device, path, kind, source, options))
    return found


def mount_of(descriptor: int) -> Mount:
    facts = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    number = int(facts.partition("mnt_id:")[2].split()[0])
    return next(mount for mount in mounts() if mount.id == number)


def own_namespace(others: int = 0) -> None:
    """What is mounted from here on is seen by nobody else, and ends with this process."""
    call("unshare", _CLONE_NEWNS | others)
    mount(None, "/", None, _MS_REC | _MS_PRIVATE)


def namespace_of(process: int | str) -> int:
    return os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)


def enter(namespace: int) -> None:
    call("setns", namespace, _CLONE_NEWNS)


def mount(
    source: str | None, target: str | Path, kind: str | None, flags: int = 0, options: str = ""
) -> None:
    words = [os.fsencode(word) if word else None for word in (source, target, kind)]
    call("mount", *words, ctypes.c_ulong(flags), options.encode() or None)


def unmount(path: str) -> None:
    call("umount2", os.fsencode(path), _MNT_DETACH | _UMOUNT_NOFOLLOW)


def swap_root() -> None:
    """Makes the working folder the root, and drops the old one."""
    call("pivot_root", b".", b".")
    call("umount2", b".", _MNT_DETACH)


def place(path: str | Path, flags: int = 0, within: int | None = None) -> int:
    """A descriptor that names a file or folder, and needs no right to it."""
    return os.open(path, os.O_PATH | flags, dir_fd=within)


def detached_copy(descriptor: int, limits: int = 0, with_submounts: bool = False) -> int:
    """A mount of what the descriptor names, attached nowhere. No later mount spreads to it."""
    flags = _AT_EMPTY_PATH | (_AT_RECURSIVE if with_submounts else 0)
    tree = call("syscall", _OPEN_TREE, descriptor, b"", _OPEN_TREE_CLONE | flags)
    wanted = (ctypes.c_uint64 * 4)(limits, 0, _MS_PRIVATE, 0)
    size = ctypes.c_size_t(ctypes.sizeof(wanted))
    call("syscall", _MOUNT_SETATTR, tree, b"", flags, ctypes.byref(wanted), size)
    return tree


def attach(tree: int, target: int) -> None:
    call("syscall", _MOVE_MOUNT, tree, b"", target, b"", _MOVE_FROM_AND_TO_DESCRIPTORS)


def allocate(descriptor: int, offset: int, length: int) -> None:
    """Unlike `os.posix_fallocate`, this never falls back to writing into the file."""
    call("fallocate64", descriptor, 0, ctypes.c_int64(offset), ctypes.c_int64(length))


def unshare_blocks(descriptor: int, offset: int, length: int) -> None:
    call("fallocate64", descriptor, _UNSHARE_RANGE, ctypes.c_int64(offset), ctypes.c_int64(length))


def punch_hole(descriptor: int, offset: int, length: int) -> None:
    call("fallocate64", descriptor, _PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(length))


def act_on_files_as(uid: int, gid: int) -> None:
    _libc.setfsgid(ctypes.c_uint(gid))
    _libc.setfsuid(ctypes.c_uint(uid))


def call(function: str, *arguments: object) -> int:
    result: int = getattr(_libc, function)(*arguments)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{os.strerror(number)} ({function})")
    return result


def _unescaped(path: bytes) -> str:
    first, *rest = path.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in rest))
