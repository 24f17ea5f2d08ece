"""What the disks of both kinds share: a folder that is made whole, with a file of facts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

from backend.protocol.messages import Owner, StartOrder
from backend.provisioners.folders import made_whole, whole_folders, write_whole
from backend.provisioners.interface import ProvisionError


@dataclass(frozen=True)
class DiskFolder:
    folder: Path

    @property
    def base_id(self) -> str:
        return str(self._facts()["base"])

    def home_of(self, owner: Owner) -> Literal["lab", "own"] | None:
        """What was at this person's home path at the last start."""
        if "homes" not in (facts := self._facts()):
            return "own"  # Such a disk has never had a lab home.
        home: Literal["lab", "own"] | None = facts["homes"].get(owner.home_path)
        return home

    def set_home(self, owner: Owner, home: Literal["lab", "own"]) -> None:
        if self.home_of(owner) != home:
            facts = self._facts()
            facts["homes"][owner.home_path] = home
            write_whole(self.folder / "disk.json", json.dumps(facts))

    def exists(self) -> bool:
        return self.folder.exists()

    def must_be_made(self, order: StartOrder) -> bool:
        if not self.exists() and not order.disk_is_new:
            raise ProvisionError(
                f"The disk is missing from the machine ({self.folder}). Ask an admin to restore it."
            )
        return not self.exists()

    @contextmanager
    def _draft(self, base_id: str) -> Iterator[Self]:
        with made_whole(self.folder) as folder:
            facts = {"format": 1, "base": base_id, "homes": {}}
            (folder / "disk.json").write_text(json.dumps(facts))
            yield type(self)(folder)

    def _facts(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "disk.json").read_text()))


D = TypeVar("D", bound=DiskFolder)


class Disks(Generic[D]):
    def __init__(self, folder: Path, kind: type[D]) -> None:
        self._folder, self._kind = folder, kind

    def __getitem__(self, disk_id: str) -> D:
        return self._kind(self._folder / disk_id)

    def ids(self) -> list[str]:
        return [folder.name for folder in whole_folders(self._folder) if len(folder.name) == 32]

    def base_ids(self) -> set[str]:
        return {self[one].base_id for one in self.ids()}
