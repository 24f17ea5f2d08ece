"""Makes an image's whole tree from Docker's layers, with hard links in place of copies.

Docker never changes a layer's file, and a link keeps the file when Docker removes the layer.
"""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from backend.provisioners.isolated import kernel
from backend.provisioners.isolated.sources import UnusableError

_KEPT_ATTRIBUTES = ("system.posix_acl_", "user.")


def main(layers: list[str], root: str) -> int:
    """`layers` begins with the top one, and `root` is empty. Return the size of the files."""
    target, *sources = _through_one_mount([root, *layers])
    size = _link_folder(sources, target)
    Path(target, ".dockerenv").unlink(missing_ok=True)
    Path(target).chmod(0o755)
    return size


def _through_one_mount(paths: Sequence[str]) -> list[str]:
    """The kernel makes no link between two mounts, even of one file system."""
    places = []
    for path in paths:
        own = kernel.mount_of(kernel.open_path(path))
        places.append((own.device, Path(own.root, Path(path).resolve().relative_to(own.path))))
    for mount in kernel.mounts():
        if all(device == mount.device and at.is_relative_to(mount.root) for device, at in places):
            opened = kernel.open_path(mount.path)
            if kernel.identify(opened).mount_id == mount.id:  # No other mount covers it.
                top = f"/proc/self/fd/{kernel.clone_mount(opened)}"
                return [f"{top}/{at.relative_to(mount.root)}" for _, at in places]
    raise UnusableError("Docker's images are on another file system")


def _link_folder(sources: Sequence[str], target: str) -> int:
    by_name: dict[str, list[os.DirEntry[str]]] = {}
    for source in sources:
        for entry in os.scandir(source):
            by_name.setdefault(entry.name, []).append(entry)
    size = 0
    for name, entries in by_name.items():
        info, path = entries[0].stat(follow_symlinks=False), f"{target}/{name}"
        if stat.S_ISDIR(info.st_mode):
            os.mkdir(path)  # noqa: PTH102
            size += _link_folder(_visible(entries), path)
            _copy_attributes(entries[0].path, info, path)
        elif info.st_rdev or not stat.S_ISCHR(info.st_mode):  # Device 0 marks a deleted file.
            os.link(entries[0].path, path, follow_symlinks=False)
            size += info.st_size
    return size


def _visible(entries: Sequence[os.DirEntry[str]]) -> list[str]:
    """Return those of a name's folders whose contents are not hidden by a layer above."""
    folders = []
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            break
        folders.append(entry.path)
        names = os.listxattr(entry.path)
        if "trusted.overlay.redirect" in names:
            raise UnusableError("a layer has a renamed folder")
        if "trusted.overlay.opaque" in names:
            break
    return folders


def _copy_attributes(source: str, info: os.stat_result, target: str) -> None:
    os.chown(target, info.st_uid, info.st_gid)
    for name in os.listxattr(source):
        if name.startswith(_KEPT_ATTRIBUTES):
            os.setxattr(target, name, os.getxattr(source, name))
    os.chmod(target, stat.S_IMODE(info.st_mode))  # noqa: PTH101
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
