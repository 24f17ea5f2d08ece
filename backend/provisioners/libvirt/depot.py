"""VMs' disks and bases, as a move needs them."""

from pathlib import Path
from typing import Any

from backend.protocol.quantities import MIB
from backend.provisioners.disks import Disks
from backend.provisioners.interface import Blocks
from backend.provisioners.libvirt.bases import Bases
from backend.provisioners.libvirt.disks import Disk


class VmDepot:
    def __init__(self, disks: Disks[Disk], bases: Bases) -> None:
        self._disks, self._bases = disks, bases

    def place_of(self, disk_id: str) -> Path:
        return self._disks[disk_id].file

    def base_facts(self, base_id: str) -> dict[str, Any]:
        return {}  # All of them follow from the image itself.

    def base_blocks(self, base_id: str) -> Blocks:
        with self._bases.get(base_id).file.open("rb") as opened:
            while block := opened.read(4 * MIB):
                yield block

    def keep_base(self, base_id: str, facts: dict[str, Any], blocks: Blocks) -> None:
        self._bases.take(base_id, blocks)

    def scratch_in(self, file: Path) -> list[range]:
        return []  # The machine never reads a guest's file system.

    def drop_scratch(self, file: Path) -> None:
        Disk(file.parent).order_to_drop_scratch.touch()
