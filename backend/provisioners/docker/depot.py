"""Containers' disks and bases, as a move needs them."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from backend.protocol.quantities import MIB
from backend.provisioners.disks import Disks
from backend.provisioners.docker.apart import scratch
from backend.provisioners.docker.bases import Bases
from backend.provisioners.docker.disks import Disk
from backend.provisioners.interface import Blocks, ProvisionError
from backend.provisioners.programs import last_lines, run_apart

_SECONDS_FOR_SCRATCH = 3600


class ContainerDepot:
    def __init__(self, disks: Disks[Disk], bases: Bases) -> None:
        self._disks, self._bases = disks, bases

    def place_of(self, disk_id: str) -> Path:
        return self._disks[disk_id].file

    def base_facts(self, base_id: str) -> dict[str, Any]:
        return self._bases.get(base_id).facts

    def base_blocks(self, base_id: str) -> Blocks:
        tar = ["tar", "--create", "--numeric-owner", "--sparse", "--xattrs"]
        tar += ["--xattrs-include=security.capability", "."]
        root = self._bases.get(base_id).root
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            with subprocess.Popen(tar, cwd=root, stdout=subprocess.PIPE, stderr=errors) as process:
                assert process.stdout
                while block := process.stdout.read(4 * MIB):
                    yield block
            if process.returncode:
                errors.seek(0)
                raise ProvisionError(f"Its image cannot be read: {last_lines(errors.read())}")

    def keep_base(self, base_id: str, facts: dict[str, Any], blocks: Blocks) -> None:
        self._bases.take(base_id, facts, blocks)

    def scratch_in(self, file: Path) -> list[range]:
        with suppress(ProvisionError):  # They are then copied, and dropped on arrival.
            spans = run_apart(scratch, _SECONDS_FOR_SCRATCH, file=file, is_to_drop=False)
            return [range(*span) for span in spans]
        return []

    def drop_scratch(self, file: Path) -> None:
        if (disk := Disk(file.parent)).needs_repair():
            raise ProvisionError("The disk is damaged. Start it where it is, to have it repaired.")
        try:
            run_apart(scratch, _SECONDS_FOR_SCRATCH, file=file, is_to_drop=True)
        except ProvisionError as error:
            raise ProvisionError(f"/scratch could not be emptied: {error}.") from None
        disk.wait_until_at_rest()
