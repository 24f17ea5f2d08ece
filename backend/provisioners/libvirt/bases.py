"""VMs' images on the machine, each under its SHA-256: the read-only half of each disk."""

import hashlib
import json
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from backend.protocol.quantities import show_size
from backend.protocol.spec import Spec
from backend.provisioners.bases import BaseFolder, is_due, missing, must_fit
from backend.provisioners.folders import made_whole, remove_whole, whole_folders, write_whole
from backend.provisioners.interface import Blocks, Progress, ProvisionError
from backend.provisioners.libvirt import default_image, fetching
from backend.provisioners.libvirt.disk_image import Header, header_of
from backend.settings import MachineSettings

_DEFAULT = f"default:{default_image.RECIPE}"


class Base(BaseFolder):
    @property
    def file(self) -> Path:
        return self.folder / "image"

    @property
    def header(self) -> Header:
        return Header(**self.facts["header"])

    def record(self, **facts: object) -> None:
        write_whole(self.folder / "base.json", json.dumps(self.facts | facts))

    def is_intact(self) -> bool:
        """It is summed again only once its file looks changed, as after a restore."""
        if not self.file.exists():
            return False
        if self.facts["stamp"] != (stamp := _stamp(self.file)):
            if _sha256(self.file) != self.id:
                return False
            self.record(stamp=stamp)
        return True


class Bases:
    def __init__(self, folder: Path, settings: MachineSettings) -> None:
        self._folder, self._drafts = folder, folder.with_name(f"{folder.name}-drafts")
        self._settings = settings
        self._shelf = threading.Lock()
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._waiting: defaultdict[str, list[Progress]] = defaultdict(list)

    def get(self, base_id: str) -> Base:
        base = Base(self._folder / base_id)
        if not base.file.exists():
            raise missing(base.folder)
        if not base.is_intact():
            raise missing(base.folder, "damaged")
        return base

    def provide(self, spec: Spec, progress: Progress) -> Base:
        """Fetches or builds it, unless that was done before."""
        if spec.image is None:
            return self.provide_default(default_image.build, progress)
        if not (spec.origin and (location := spec.origin.disk)):
            raise ProvisionError(f"The image {spec.image} is not one for VMs.")
        checksum = spec.origin.checksum
        source = checksum or location
        if not checksum and location[0] == "/":
            with suppress(OSError):
                source += f" {_stamp(Path(location))}"
        return self._provide(source, partial(self._fetch, spec.image, location, checksum), progress)

    def provide_default(self, make: Callable[[Path, Progress], None], progress: Progress) -> Base:
        return self._provide(_DEFAULT, make, progress)

    def take(self, base_id: str, blocks: Blocks) -> None:
        """From another machine."""

        def write(file: Path, _: Progress) -> None:
            with file.open("wb") as opened:
                for block in blocks:
                    must_fit(opened.tell() + len(block), file.parent, self._settings)
                    fetching.write_sparsely(opened, block)
                opened.truncate()

        with self._shelf:
            if (base := Base(self._folder / base_id)).is_intact():
                base.folder.touch()
                return
        if self._provide(f"sha256:{base_id}", write, lambda _: None) != base:
            raise ProvisionError("Its image was damaged on the way.")

    def tidy(self) -> None:
        """Removes what an agent left that was killed while it fetched. Only before any start."""
        shutil.rmtree(self._drafts, ignore_errors=True)

    def clear(self, in_use: Collection[str]) -> None:
        with self._shelf:
            for base in map(Base, whole_folders(self._folder)):
                is_needed = base.id in in_use or _DEFAULT in base.facts["sources"]
                if is_due(base.folder, is_needed, self._settings):
                    remove_whole(base.folder)

    def _provide(
        self, source: str, make: Callable[[Path, Progress], None], progress: Progress
    ) -> Base:
        def tell_all_who_wait(step: str) -> None:
            for one in list(self._waiting[source]):
                one(step)

        self._waiting[source].append(progress)
        try:
            if self._turns[source].locked():
                progress("Waiting for the image, which is being made ready for another VM")
            with self._turns[source]:
                return self._kept(source) or self._make(source, make, tell_all_who_wait)
        finally:
            self._waiting[source].remove(progress)

    def _kept(self, source: str) -> Base | None:
        with self._shelf:
            for base in map(Base, whole_folders(self._folder)):
                if source in base.facts["sources"] and base.is_intact():
                    base.folder.touch()
                    return base
        return None

    def _make(self, source: str, make: Callable[[Path, Progress], None], say: Progress) -> Base:
        draft = self._drafts / hashlib.sha256(source.encode()).hexdigest()
        draft.mkdir(parents=True)
        try:
            must_fit(0, draft, self._settings)
            make(file := draft / "image", say)
            say("Checking the image")
            header, base = header_of(file), Base(self._folder / _sha256(file))
            file.chmod(0o444)
            with self._shelf:
                if not base.folder.exists():
                    with made_whole(base.folder) as folder:
                        facts = {"header": asdict(header), "stamp": _stamp(file), "sources": []}
                        (folder / "base.json").write_text(json.dumps(facts))
                        file.rename(Base(folder).file)
                elif not base.is_intact():
                    file.rename(base.file)
                base.record(sources=sorted({*base.facts["sources"], source}))
            return base
        finally:
            shutil.rmtree(draft)

    def _fetch(
        self, name: str, location: str, checksum: str | None, file: Path, progress: Progress
    ) -> None:
        def seen(size: int, total: int | None) -> None:
            must_fit(max(size, total or 0), file.parent, self._settings)
            of = f"of {show_size(total)}" if total else "so far"
            progress(f"Fetching the image {name}: {show_size(size)} {of}")

        progress(f"Fetching the image {name}")
        fetching.copy(location, checksum, file, seen)


def _stamp(file: Path) -> list[int]:
    facts = file.stat()
    return [facts.st_size, facts.st_mtime_ns]


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
