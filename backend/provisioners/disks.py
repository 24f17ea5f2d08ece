"""What disks of containers and VMs share: a folder with the disk's file and its metadata."""

import json
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

from backend.protocol.messages import DesiredStart, Owner
from backend.provisioners.atomic import atomic_folder, remove_atomic, write_atomic
from backend.provisioners.interface import ProvisionError

# There are several locks, so that starts do not wait for each other's writes.
_UPDATING = [threading.Lock() for _ in range(64)]


@dataclass(frozen=True)
class DiskFolder(ABC):
    folder: Path

    @property
    @abstractmethod
    def file(self) -> Path: ...

    @abstractmethod
    def is_in_use(self) -> bool: ...

    @abstractmethod
    def damage(self) -> str:
        """Check quickly, also while the disk is in use. Return the damage as a clause, or ""."""

    @abstractmethod
    def needs_repair(self) -> bool:
        """Check a stopped disk. This is quick unless the disk is suspect or has just crashed."""

    @abstractmethod
    def repair(self, size: int) -> str:
        """Return what the owner should know, if anything. Raises ProvisionError if it fails."""

    @abstractmethod
    def is_smaller_than(self, size: int) -> bool: ...

    @abstractmethod
    def begin_growth(self, size: int, spare_bytes: int) -> None:
        """Grow a stopped, sound disk. After an error or a crash it has one of the two sizes."""

    @abstractmethod
    def finish_growth(self) -> None:
        """Call this after `begin_growth`, also after a crash, before anything uses the disk."""

    @property
    def metadata_file(self) -> Path:
        return self.folder / "disk.json"

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.metadata_file.read_text()))

    @property
    def base_id(self) -> str:
        return str(self.metadata["base"])

    @property
    def is_suspect(self) -> bool:
        """A suspect disk gets a full check before its next start."""
        return bool(self.metadata.get("is_suspect"))

    @property
    def stored_bytes(self) -> int:
        return self.file.stat().st_blocks * 512

    def update(self, **values: object) -> None:
        """Change the disk's metadata. None removes a key."""
        with _UPDATING[hash(self.folder) % len(_UPDATING)]:
            before = self.metadata
            after = {key: value for key, value in (before | values).items() if value is not None}
            if after != before:
                write_atomic(self.metadata_file, json.dumps(after))

    def home_of(self, owner: Owner) -> Literal["lab", "own"] | None:
        """Return which home was at this person's home path at the last start."""
        if "homes" not in (metadata := self.metadata):
            return "own"  # Such a disk has never had a lab home.
        home: Literal["lab", "own"] | None = metadata["homes"].get(owner.home_path)
        return home

    def set_home(self, owner: Owner, home: Literal["lab", "own"]) -> None:
        if self.home_of(owner) != home:
            self.update(homes=self.metadata["homes"] | {owner.home_path: home})

    def needs_creating(self, order: DesiredStart) -> bool:
        if self.file.exists():
            return False
        if self.folder.exists() or not order.disk_is_new:
            raise ProvisionError(
                f"The disk is missing from the machine ({self.file}). Ask an admin to restore it."
            )
        return True

    @property
    def backup_link(self) -> Path:
        """A hard link to the disk's file while it is in use, so that a deletion loses nothing."""
        return self.folder.parents[1] / "in-use" / self.folder.name / self.file.name

    def add_backup_links(self) -> None:
        self.backup_link.parent.mkdir(parents=True, exist_ok=True)
        for file in (self.file, self.metadata_file):
            if not _are_one_file(file, link := self.backup_link.with_name(file.name)):
                link.unlink(missing_ok=True)
                link.hardlink_to(file)

    def restore_from_backup_links(self) -> bool:
        """Return whether the disk's file had been deleted or replaced."""
        if not self.backup_link.exists():
            return False
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.metadata_file.exists():
            self.metadata_file.hardlink_to(self.backup_link.with_name(self.metadata_file.name))
        if _are_one_file(self.file, self.backup_link):
            return False
        if self.file.exists():
            self.file.rename(self.file.with_stem(f"replacement-{time.time_ns()}"))
        self.file.hardlink_to(self.backup_link)
        return True

    def remove_backup_links(self) -> None:
        remove_atomic(self.backup_link.parent)

    def delete(self) -> None:
        if self.is_in_use():
            raise ProvisionError("The disk is still in use on the machine.")
        self.remove_backup_links()
        remove_atomic(self.folder)

    @contextmanager
    def _draft(self, base_id: str, **more: object) -> Iterator[Self]:
        with atomic_folder(self.folder) as folder:
            metadata = {"format": 1, "base": base_id, "homes": {}, **more}
            (folder / "disk.json").write_text(json.dumps(metadata))
            yield type(self)(folder)


def _are_one_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


D = TypeVar("D", bound=DiskFolder)


class Disks(Generic[D]):
    def __init__(self, folder: Path, kind: type[D]) -> None:
        self._folder, self._kind = folder, kind

    def __getitem__(self, disk_id: str) -> D:
        return self._kind(self._folder / disk_id)

    def ids(self) -> list[str]:
        with suppress(FileNotFoundError):
            names = (entry.name for entry in os.scandir(self._folder))
            return sorted(name for name in names if len(name) == 32 and "." not in name)
        return []

    def stored_bytes(self) -> dict[str, int]:
        """Return the space that each disk takes on the machine's drive, by disk id."""
        found, name = dict.fromkeys(self.ids(), 0), self[""].file.name
        for disk_id in found:
            # Each reconcile does this for all of the trash, so it avoids the cost of pathlib.
            with suppress(FileNotFoundError):
                found[disk_id] = os.stat(f"{self._folder}/{disk_id}/{name}").st_blocks * 512  # noqa: PTH116
        return found

    def base_ids(self) -> set[str]:
        return {self[disk_id].base_id for disk_id in self.ids()}
