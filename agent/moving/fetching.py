"""Fetches one disk, and its base if the machine lacks that. A try goes on where the last ended."""

import json
import os
import re
import shutil
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.moving import sparse, wire
from agent.moving.download import Download
from backend.protocol.moves import CopyOrder
from backend.protocol.quantities import MIB, show_size
from backend.provisioners.folders import write_whole
from backend.provisioners.interface import Cancelled, Depot, Progress, ProvisionError
from backend.provisioners.programs import run

_BETWEEN_MARKS = 128 * MIB


def draft_of(depot: Depot, disk_id: str) -> Path:
    return depot.place_of(disk_id).parent.with_suffix(".arriving")


@dataclass
class Fetch:
    order: CopyOrder
    depot: Depot
    least_free: int
    progress: Progress
    cancel: threading.Event

    def run(self) -> None:
        """The disk appears whole and checked, or not at all."""
        place, draft = (
            self.depot.place_of(self.order.disk_id),
            draft_of(self.depot, self.order.disk_id),
        )
        if place.parent.exists():
            return
        download = Download(self.order, self.progress, self.cancel)
        facts = download.facts()
        if not re.fullmatch(r"[0-9a-f]{64}", base_id := facts["disk"]["base"]):
            raise ProvisionError("its image has no proper id.")
        with closing(download.base()) as blocks:
            self.depot.keep_base(base_id, facts["base"], blocks)
        draft.mkdir(parents=True, exist_ok=True)
        file = draft / place.name
        if self._disk(download, file, facts["size"], facts["stored"]) != self._sum_of(file):
            shutil.rmtree(draft)
            raise ProvisionError("the copy's checksum is not the disk's.")
        (draft / "arrived").unlink(missing_ok=True)
        write_whole(draft / "disk.json", json.dumps(facts["disk"]))
        if not facts["with_scratch"]:
            self.depot.drop_scratch(file)
        run("sync", draft, *draft.iterdir(), timeout=3600)
        draft.rename(place.parent)
        run("sync", draft.parent)

    def _disk(self, download: Download, file: Path, size: int, stored: int) -> str:
        """Return the old machine's sum."""
        mark, end = file.with_name("arrived"), dict[str, Any]()
        since, done = json.loads(mark.read_text()) if mark.exists() else (0, 0)
        if not since:
            file.unlink(missing_ok=True)
        file.touch(mode=0o600)
        os.truncate(file, size)
        with file.open("r+b") as opened:
            marked = done
            for offset, block in download.ask("disk", end, since):
                if block:
                    if shutil.disk_usage(file).free < 2 * self.least_free:
                        raise ProvisionError("this machine's disk has no room for it.")
                    opened.seek(offset)
                    opened.write(block)
                    done += len(block)
                if done - marked >= _BETWEEN_MARKS:
                    opened.flush()
                    os.fsync(opened.fileno())
                    write_whole(mark, json.dumps([offset + len(block), marked := done]))
                amounts = f"{show_size(done)} of {show_size(max(done, stored // MIB * MIB))}"
                self.progress(f"Copying its disk from {self.order.source}: {amounts}")
        return str(end["sum"])

    def _sum_of(self, file: Path) -> str:
        """Of what the machine's disk has, and not its memory."""
        self.progress("Checking the copy of its disk")
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        total = wire.Sum()
        for offset, block in sparse.blocks_of(file):
            if self.cancel.is_set():
                raise Cancelled
            total.add(offset, block)
        return str(total)
