"""Gives the owner of an environment the files and groups of the user that its image was made for.

Changing those files' owner at each start would copy them to the disk. So a second lower layer holds
hard links to them, and is mounted with an ID map that shows them as the owner's.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from backend.protocol.id_ranges import OTHER_IDS
from backend.protocol.quantities import MIB

# In an image for root these stay root's, since sudo, sshd and package managers rely on that.
_SYSTEM = {
    *("bin", "boot", "dev", "etc", "lib", "lib32", "lib64", "libexec", "libx32", "proc", "run"),
    *("sbin", "sys", "tmp", "usr", "var"),
}
_SHARED_PARENTS = {"home", "media", "mnt", "opt", "srv"}
# These attributes name IDs that the layer's map does not have.
_ATTRIBUTES_WITH_IDS = ("system.posix_acl_", "security.capability")


@dataclass(frozen=True)
class ImageUser:
    uid: int = 0
    gids: tuple[int, ...] = ()
    home: str = "/root"

    @property
    def parents_uid(self) -> int:
        """The layer stores this UID for folders that only lead to the user's files."""
        return self.uid + 1


def resolve(root: Path, user: str) -> ImageUser:
    """Read an image's USER as Docker does. A name that the image lacks counts as root."""
    name, _, group = user.partition(":")
    accounts = (entry for entry in _entries(root, "passwd") if len(entry) > 5)
    account = next((entry for entry in accounts if name in (entry[0], entry[2])), None)
    if not (uid := _id(account[2] if account else name)):
        return ImageUser()
    groups = [entry for entry in _entries(root, "group") if len(entry) > 3]
    if group:
        gids = [next((entry[2] for entry in groups if entry[0] == group), group)]
    elif account:
        gids = [account[3], *(entry[2] for entry in groups if account[0] in entry[3].split(","))]
    else:
        gids = ["0"]
    valid = dict.fromkeys(gid for gid in map(_id, gids) if gid is not None)
    return ImageUser(uid, tuple(valid), account[5] if account else "/")


def variables(root: Path, user: ImageUser) -> dict[str, str]:
    """Let Python find what `pip install --user` has put into a home that is not the owner's."""
    folder = PurePosixPath("/", user.home, ".local")
    libraries = _without_links(root, folder / "lib")
    has_packages = libraries and any(libraries.glob("python*"))
    return {"PYTHONUSERBASE": str(folder)} if has_packages else {}


def fill_layer(layer: Path, root: Path, user: ImageUser, workdir: str) -> None:
    """Paths are plain text here, since pathlib is slow for the files of a large image."""
    made, top = {str(root): str(layer)}, len(str(root))

    def copy_folder(folder: str, uid: int) -> None:
        ensure_parent(folder)
        Path(copy := f"{layer}{folder[top:]}").mkdir()
        os.chown(copy, uid, os.lstat(folder).st_gid)
        made[folder] = copy

    def ensure_parent(path: str) -> None:
        if (parent := path.rpartition("/")[0]) not in made:
            copy_folder(parent, user.parents_uid)

    for path, is_folder in _own_paths(root, user, workdir):
        if not is_folder:
            ensure_parent(path)
            os.link(path, f"{layer}{path[top:]}", follow_symlinks=False)
        elif path not in made:
            copy_folder(path, user.uid)
    for folder, copy in made.items():
        shutil.copystat(folder, copy)


def _own_paths(root: Path, user: ImageUser, workdir: str) -> Iterator[tuple[str, bool]]:
    """Yield the user's files and folders, each folder before its contents. Follow no link."""
    waiting = list(map(str, root.iterdir() if user.uid else _added_by_root(root, workdir)))
    while waiting:
        info = os.lstat(path := waiting.pop())
        if info.st_uid not in (0, user.uid) or _has_ids_in_attributes(path):
            continue
        if is_folder := stat.S_ISDIR(info.st_mode):
            waiting += (entry.path for entry in os.scandir(path))
        is_file = stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)
        if info.st_uid == user.uid and (is_folder or (is_file and not info.st_mode & stat.S_ISUID)):
            yield path, is_folder


def _added_by_root(root: Path, workdir: str) -> list[Path]:
    """Return where an image for root has its own software and data, apart from the system."""
    found: list[Path] = []
    for path in root.iterdir():
        if path.name in _SHARED_PARENTS:
            found += path.iterdir() if _is_roots_folder(path) else ()
        elif path.name == "root":
            found += [path] if _is_roots_folder(path) and _holds_more_than_settings(path) else ()
        elif path.name not in _SYSTEM:
            found.append(path)
    parts = PurePosixPath("/", workdir).parts[1:]
    if len(parts) > 1 and parts[0] in ("usr", "var") and parts[1] not in _SYSTEM:
        folder = _without_links(root, PurePosixPath("/", workdir))
        parents = (root.joinpath(*parts[:length]) for length in range(1, len(parts)))
        found += [folder] if folder and all(map(_is_roots_folder, parents)) else ()
    return found


def _holds_more_than_settings(home: Path) -> bool:
    """A plain /root stays root's, since pip and others warn about a home of someone else."""
    return any(
        not path.name.startswith(".") or (_is_roots_folder(path) and any(path.iterdir()))
        for path in home.iterdir()
    )


def _is_roots_folder(path: Path) -> bool:
    info = path.lstat()
    return stat.S_ISDIR(info.st_mode) and not info.st_uid and not _has_ids_in_attributes(path)


def _has_ids_in_attributes(path: Path | str) -> bool:
    names = os.listxattr(path, follow_symlinks=False)
    return any(name.startswith(_ATTRIBUTES_WITH_IDS) for name in names)


def _without_links(root: Path, path: PurePosixPath) -> Path | None:
    """Return a path of the image, unless a link or ".." in it could lead to the machine's files."""
    with suppress(OSError, ValueError):
        relative = path.relative_to("/")
        if Path(os.path.realpath(root / relative, strict=True)) == root.resolve() / relative:
            return root / relative
    return None


def _entries(root: Path, table: str) -> list[list[str]]:
    file = _without_links(root, PurePosixPath("/etc", table))
    if not (file and file.is_file()):
        return []
    with file.open(errors="replace") as opened:
        return [line.split(":") for line in opened.read(16 * MIB).splitlines()]


def _id(text: str) -> int | None:
    is_a_number = text.isascii() and text.isdigit() and len(text) <= 10
    return int(text) if is_a_number and int(text) < OTHER_IDS.stop else None
