"""What the disks of both kinds share: a folder that is made whole, with a file of metadata."""

import json
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

from backend.protocol.messages import Owner, StartOrder
from backend.provisioners.folders import made_whole, remove_whole, whole_folders, write_whole
from backend.provisioners.interface import ProvisionError

# Several, so that starts do not wait for each other's writes.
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
        """A quick look, also while it runs. Return the sign of damage as a clause, or ""."""

    @abstractmethod
    def needs_repair(self) -> bool:
        """For a disk at rest. It is quick unless the disk is suspect, or has just crashed."""

    @abstractmethod
    def repair(self, size: int) -> str:
        """Return what the owner should know, if anything. Raises ProvisionError if it fails."""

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
        """It gets a full check before its next start."""
        return bool(self.metadata.get("is_suspect"))

    @property
    def stored_bytes(self) -> int:
        """What it takes on the machine's drive."""
        return self.file.stat().st_blocks * 512

    def update(self, **values: object) -> None:
        """Change its metadata. None removes a key."""
        with _UPDATING[hash(self.folder) % len(_UPDATING)]:
            before = self.metadata
            after = {key: value for key, value in (before | values).items() if value is not None}
            if after != before:
                write_whole(self.metadata_file, json.dumps(after))

    def home_of(self, owner: Owner) -> Literal["lab", "own"] | None:
        """What was at this person's home path at the last start."""
        if "homes" not in (metadata := self.metadata):
            return "own"  # Such a disk has never had a lab home.
        home: Literal["lab", "own"] | None = metadata["homes"].get(owner.home_path)
        return home

    def set_home(self, owner: Owner, home: Literal["lab", "own"]) -> None:
        if self.home_of(owner) != home:
            self.update(homes=self.metadata["homes"] | {owner.home_path: home})

    def must_be_made(self, order: StartOrder) -> bool:
        if self.file.exists():
            return False
        if self.folder.exists() or not order.disk_is_new:
            raise ProvisionError(
                f"The disk is missing from the machine ({self.file}). Ask an admin to restore it."
            )
        return True

    @property
    def second_name(self) -> Path:
        """A hard link that its file has while it is in use, so that a deletion loses nothing."""
        return self.folder.parents[1] / "in-use" / self.folder.name / self.file.name

    def add_second_names(self) -> None:
        self.second_name.parent.mkdir(parents=True, exist_ok=True)
        for file in (self.file, self.metadata_file):
            if not _are_one_file(file, link := self.second_name.with_name(file.name)):
                link.unlink(missing_ok=True)
                link.hardlink_to(file)

    def restore_from_second_names(self) -> bool:
        """Return whether its file had been deleted, or replaced by another."""
        if not self.second_name.exists():
            return False
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.metadata_file.exists():
            self.metadata_file.hardlink_to(self.second_name.with_name(self.metadata_file.name))
        if _are_one_file(self.file, self.second_name):
            return False
        if self.file.exists():
            self.file.rename(self.file.with_stem(f"replacement-{time.time_ns()}"))
        self.file.hardlink_to(self.second_name)
        return True

    def remove_second_names(self) -> None:
        remove_whole(self.second_name.parent)

    @contextmanager
    def _draft(self, base_id: str, **more: object) -> Iterator[Self]:
        with made_whole(self.folder) as folder:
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
        return [folder.name for folder in whole_folders(self._folder) if len(folder.name) == 32]

    def stored_bytes(self) -> dict[str, int]:
        """What each disk takes on the machine's drive, by its id."""
        found = dict.fromkeys(self.ids(), 0)
        for disk_id in found:
            with suppress(FileNotFoundError):
                found[disk_id] = self[disk_id].stored_bytes
        return found

    def base_ids(self) -> set[str]:
        return {self[one].base_id for one in self.ids()}
