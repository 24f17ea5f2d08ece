"""Snapshots of containers' disks, and the disks and images that are made from them."""

import os
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

from backend.protocol.images import Origin, SnapshotUse
from backend.protocol.projects import WORKSPACES, BuildPart
from backend.protocol.quantities import MIB, show_size
from backend.protocol.snapshots import SnapshotOrder, StoredBase
from backend.provisioners.bases import must_fit
from backend.provisioners.disks import Disks
from backend.provisioners.docker import ext4, merge_layers
from backend.provisioners.docker.bases import Base, Bases, metadata_of
from backend.provisioners.docker.disks import Disk
from backend.provisioners.docker.isolated import disk_maintenance, mounted_disk
from backend.provisioners.host import Host
from backend.provisioners.interface import Progress, ProvisionError, explain_errors
from backend.provisioners.snapshots import folders, new_owner, trees
from backend.provisioners.snapshots.disks import DiskSnapshots
from backend.provisioners.snapshots.folders import Folder, confined, with_private_mounts
from backend.provisioners.snapshots.restic import Restic
from backend.provisioners.snapshots.store import Source
from backend.provisioners.snapshots.trees import Copier, Copy, Pass

_NOT_IN_AN_IMAGE = (
    *("scratch", "tmp/*", "var/tmp/*", "var/lib/labyard/vscode-server", ".labyard"),
    *("var/log/lastlog", "var/log/faillog", "var/log/tallylog"),
)
_WORKSPACES = WORKSPACES.lstrip("/")
_BLOCK_BYTES = 4096
# On a drive that compresses, most files look as if they had small holes.
_LEAST_HOLE_IN_A_BASE = 64 * MIB


class ContainerSnapshots(DiskSnapshots[Disk]):
    def __init__(self, disks: Disks[Disk], bases: Bases, host: Host) -> None:
        super().__init__(disks, host)
        self._bases = bases

    def store_base(self, base_id: str, restic: Restic) -> StoredBase:
        base = self._bases.get(base_id)

        def store() -> Copy | None:
            folder = Folder(confined(base.folder), [base.root.name])
            return Copier(restic, folder, _LEAST_HOLE_IN_A_BASE).copy_unused()

        copy = with_private_mounts(store)
        assert copy
        return StoredBase(files=copy.files, metadata=base.metadata)

    def provide_image(self, name: str, origin: Origin, progress: Progress) -> Base:
        """Merge a snapshot with the image under it, unless that was done before."""
        use, never = origin.snapshot, threading.Event()  # Several starts may wait for this.
        assert use
        assert origin.digest

        def merge(source: Source, draft: Path, restic: Restic) -> None:
            lower = self._bases.get(source.contents.base_id)
            (staging := draft / "restored").mkdir()
            try:
                top = confined(staging, is_writable=True)
                trees.restore(restic, source.contents.files, top)
                if use.part:
                    _as_a_layer(top, use.part)
                if use.part == "image":
                    merge_layers.detach(staging / "upper")
                else:
                    layer = self._bases.users_layer(lower)
                    merge_layers.merge(staging / "upper", lower, layer, source.uid)
                    new_owner.give(top / "upper", source, use)
                if use.is_foreign:
                    new_owner.remove_keys(top / "upper", source.home)
                (staging / "upper").rename(Base(draft).root)
            finally:
                folders.remove(staging)

        def fill(draft: Path) -> dict[str, object]:
            source = self._source_with_base(use, progress, never)
            must_fit(source.contents.files.size_bytes, draft, self._host.settings)
            self._must_have_space(source.contents.files.size_bytes)
            progress(
                "Unpacking the project's build" if use.part else f'Unpacking the image "{name}"'
            )
            with explain_errors(f'The image "{name}" could not be restored. '):
                self._host.store.using(
                    source.repository,
                    lambda restic: with_private_mounts(lambda: merge(source, draft, restic)),
                    progress,
                    never,
                )
            if use.part == "image":
                return metadata_of(name, origin)
            lower = self._bases.get(source.contents.base_id)
            variables = [*map("=".join, lower.variables.items())]
            own = {"image": name, "variables": variables, "is_merged": True, "pulled": False}
            return lower.metadata | own | {"first_image": lower.first_image}

        return self._bases.build(origin.digest, fill)

    def _copy(
        self, disk: Disk, order: SnapshotOrder, restic: Restic, parent: Pass | None
    ) -> tuple[Copy, int] | None:
        is_in_use = disk.is_in_use()
        if not is_in_use and disk_maintenance.needs_recovery(str(disk.file)):
            ext4.recover(disk.file)

        def copy() -> tuple[Copy, int] | None:
            top = confined(mount(disk, "noatime" if is_in_use else "ro,noload"))
            if not (top / "upper").is_dir():
                raise ProvisionError("The environment has no files yet. Start it first.")
            folder = Folder(top, [n for n in ("upper", "containers") if (top / n).is_dir()])
            if order.part:
                folder = Folder(top / "upper" / _WORKSPACES, [f".{order.part}"])
                if not folders.is_a_folder(folder.top / folder.names[0]):
                    raise ProvisionError(f"{WORKSPACES}/.{order.part} is missing.")
                self._must_be_small(folder)
            elif not order.is_whole:
                skipped = [f"upper/{path}" for path in _NOT_IN_AN_IMAGE]
                self._must_be_small(folder := replace(folder, names=["upper"], skipped=skipped))
            copier, unless = Copier(restic, folder, _BLOCK_BYTES), order.unless_fingerprint
            if is_in_use:
                made = copier.copy_in_use(self._host.drive, parent, unless)
            else:
                made = copier.copy_unused(parent, unless)
            if not made:
                return None
            free = (space := os.statvfs(top)).f_bfree * space.f_frsize + disk.unbacked_bytes
            more_mib = -(-max(0, made.surplus_bytes - free) * 5 // 4 // MIB)
            return made, disk.file.stat().st_size + more_mib * MIB

        return with_private_mounts(copy)

    def _must_be_small(self, folder: Folder) -> None:
        space, largest = os.statvfs(folder.top), self._host.settings.largest_image
        if (space.f_blocks - space.f_bfree) * space.f_frsize > largest and (
            folders.size_of(folder.list(threading.Event())[0].values()) > largest
        ):
            raise ProvisionError(f"The image would be larger than {show_size(largest)}, the limit.")

    def _has_base(self, base_id: str) -> bool:
        return self._bases.reuse_if_present(base_id)

    def _restore_base(self, base_id: str, stored: StoredBase, restic: Restic) -> None:
        def fill(draft: Path) -> dict[str, object]:
            with_private_mounts(
                lambda: trees.restore(restic, stored.files, confined(draft, is_writable=True))
            )
            if list(draft.iterdir()) != [Base(draft).root] or Base(draft).root.is_symlink():
                raise ProvisionError("It is not an image for containers.")
            return stored.metadata | {"pulled": False}

        self._bases.build(base_id, fill)

    def _fill(
        self, draft: Disk, size: int, source: Source, use: SnapshotUse, restic: Restic
    ) -> None:
        def fill() -> None:
            top = confined(mount(draft, "noatime"), is_writable=True)
            trees.restore(restic, source.contents.files, top)
            if not folders.is_a_folder(top / "upper"):
                raise ProvisionError("It is not the snapshot of a container.")
            for name in ("upper", "containers"):
                new_owner.give(top / name, source, use)
            mounted_disk.reserve_spare_inodes(top)
            if use.is_foreign:
                folders.remove(top / "containers")  # It may hold images from private registries.
                # Through an overlay, keys in the image under the disk are removed too.
                with merge_layers.overlay(top, self._bases.get(draft.base_id).root) as root:
                    new_owner.remove_keys(root, source.home)
            folders.write_out(top)

        ext4.create(draft.file, size)
        try:
            with_private_mounts(fill)
        finally:
            draft.wait_until_detached()


def _as_a_layer(top: Path, part: BuildPart) -> None:
    """Move a restored build to where a disk's changes would have it. An image is the whole root."""
    if not folders.is_a_folder(built := top / f".{part}"):
        raise ProvisionError("It is not the build of a project.")
    if part == "image":
        built.rename(top / "upper")
        return
    for folder in (top / "upper", top / "upper" / _WORKSPACES):
        folder.mkdir()
        folder.chmod(0o755)
    built.rename(top / "upper" / _WORKSPACES / built.name)


def mount(disk: Disk, options: str) -> Path:
    try:
        return mounted_disk.mount_privately(str(disk.file), options)
    except subprocess.CalledProcessError:
        raise ProvisionError("The disk cannot be opened. The agent's log has the reason.") from None
