"""What the bases of both kinds share: a folder with facts, their limits, and their time."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backend.protocol.quantities import show_size
from backend.provisioners.interface import ProvisionError
from backend.settings import MachineSettings


@dataclass(frozen=True)
class BaseFolder:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def facts(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "base.json").read_text()))


def must_fit(size: int, folder: Path, settings: MachineSettings) -> None:
    if size > (largest := settings.largest_image):
        raise ProvisionError(f"The image is larger than {show_size(largest)}, the limit.")
    if shutil.disk_usage(folder).free < 2 * settings.least_free_disk:
        raise ProvisionError("The machine's disk has no room for the image.")


def is_due(folder: Path, is_in_use: bool, settings: MachineSettings) -> bool:
    """For removal. A base's time counts from when it was last seen in use."""
    if is_in_use:
        folder.touch()
    return folder.stat().st_mtime < time.time() - settings.keep_images.total_seconds()


def missing(folder: Path, how: str = "missing from the machine") -> ProvisionError:
    return ProvisionError(
        f"The image under this disk is {how} ({folder}). The disk is untouched: ask an admin to "
        "restore that folder."
    )
