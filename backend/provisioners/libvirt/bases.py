"""VMs' base images, each stored under its SHA-256. Each is the read-only layer of some disks."""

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
from backend.provisioners.atomic import atomic_folder, finished_folders, remove_atomic, write_atomic
from backend.provisioners.bases import BaseFolder, is_due, missing, must_fit
from backend.provisioners.interface import Blocks, Progress, ProvisionError
from backend.provisioners.libvirt import default_image, image_files
from backend.provisioners.libvirt.image_files import Header, header_of
from backend.settings import MachineSettings

_DEFAULT = f"default:{default_image.RECIPE}"


class Base(BaseFolder):
    @property
    def file(self) -> Path:
        return self.folder / "image"

    @property
    def header(self) -> Header:
        return Header(**self.metadata["header"])

    def record(self, **metadata: object) -> None:
        write_atomic(self.folder / "base.json", json.dumps(self.metadata | metadata))

    def is_intact(self) -> bool:
        """Verify the image. It is hashed only if its file looks changed, as after a restore."""
        if not self.file.exists():
            return False
        if self.metadata["stamp"] != (fingerprint := _fingerprint(self.file)):
            if _sha256(self.file) != self.id:
                return False
            self.record(stamp=fingerprint)
        return True


class Bases:
    def __init__(self, folder: Path, settings: MachineSettings) -> None:
        self._folder, self._drafts = folder, folder.with_name(f"{folder.name}-drafts")
        self._settings = settings
        self._folder_lock = threading.Lock()
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._waiting: defaultdict[str, list[Progress]] = defaultdict(list)

    def get(self, base_id: str) -> Base:
        base = Base(self._folder / base_id)
        if not base.file.exists():
            raise missing(base.folder)
        if not base.is_intact():
            raise missing(base.folder, "damaged")
        return base

    def provide(self, spec: Spec, progress: Progress) -> Base:
        """Fetch or build an image, unless that was done before."""
        if spec.image is None:
            return self.provide_default(default_image.build, progress)
        if not (spec.origin and (location := spec.origin.disk)):
            raise ProvisionError(f'The image "{spec.image}" is not one for VMs.')
        checksum = spec.origin.checksum
        source = checksum or location
        if not checksum and location[0] == "/":
            with suppress(OSError):
                source += f" {_fingerprint(Path(location))}"
        return self._provide(source, partial(self._fetch, spec.image, location, checksum), progress)

    def provide_default(self, make: Callable[[Path, Progress], None], progress: Progress) -> Base:
        return self._provide(_DEFAULT, make, progress)

    def receive(self, base_id: str, blocks: Blocks) -> None:
        """Store a base image from another machine."""

        def write(file: Path, _: Progress) -> None:
            with file.open("wb") as opened:
                for block in blocks:
                    must_fit(opened.tell() + len(block), file.parent, self._settings)
                    image_files.write_sparsely(opened, block)
                opened.truncate()

        self.store(base_id, write)

    def store(self, base_id: str, write: Callable[[Path, Progress], None]) -> None:
        """Have `write` make the file of a base image, unless the machine has it."""
        if self.reuse_if_present(base_id):
            return
        if self._provide(f"sha256:{base_id}", write, lambda _: None).id != base_id:
            raise ProvisionError("Its image was damaged on the way.")

    def reuse_if_present(self, base_id: str) -> bool:
        with self._folder_lock:
            if is_present := (base := Base(self._folder / base_id)).is_intact():
                base.folder.touch()
        return is_present

    def clean_up(self) -> None:
        """Remove what a killed agent left while fetching. Call this only before any start."""
        shutil.rmtree(self._drafts, ignore_errors=True)

    def clear(self, in_use: Collection[str]) -> None:
        with self._folder_lock:
            for base in map(Base, finished_folders(self._folder)):
                is_needed = base.id in in_use or _DEFAULT in base.metadata["sources"]
                if is_due(base.folder, is_needed, self._settings):
                    remove_atomic(base.folder)

    def _provide(
        self, source: str, make: Callable[[Path, Progress], None], progress: Progress
    ) -> Base:
        def report_to_all(step: str) -> None:
            for report in list(self._waiting[source]):
                report(step)

        self._waiting[source].append(progress)
        try:
            if self._locks[source].locked():
                progress("Waiting for the image, which is being made ready for another VM")
            with self._locks[source]:
                return self._cached(source) or self._make(source, make, report_to_all)
        finally:
            self._waiting[source].remove(progress)

    def _cached(self, source: str) -> Base | None:
        with self._folder_lock:
            for base in map(Base, finished_folders(self._folder)):
                if source in base.metadata["sources"] and base.is_intact():
                    base.folder.touch()
                    return base
        return None

    def _make(
        self, source: str, make: Callable[[Path, Progress], None], progress: Progress
    ) -> Base:
        draft = self._drafts / hashlib.sha256(source.encode()).hexdigest()
        draft.mkdir(parents=True)
        try:
            must_fit(0, draft, self._settings)
            make(file := draft / "image", progress)
            progress("Checking the image")
            header, base = header_of(file), Base(self._folder / _sha256(file))
            file.chmod(0o444)
            with self._folder_lock:
                if not base.folder.exists():
                    with atomic_folder(base.folder) as folder:
                        metadata = {
                            "header": asdict(header),
                            "stamp": _fingerprint(file),
                            "sources": [],
                        }
                        (folder / "base.json").write_text(json.dumps(metadata))
                        file.rename(Base(folder).file)
                elif not base.is_intact():
                    file.rename(base.file)
                base.record(sources=sorted({*base.metadata["sources"], source}))
            return base
        finally:
            shutil.rmtree(draft)

    def _fetch(
        self, name: str, location: str, checksum: str | None, file: Path, progress: Progress
    ) -> None:
        def seen(size: int, total: int | None) -> None:
            must_fit(max(size, total or 0), file.parent, self._settings)
            of = f"of {show_size(total)}" if total else "so far"
            progress(f'Fetching the image "{name}": {show_size(size)} {of}')

        progress(f'Fetching the image "{name}"')
        image_files.copy(location, checksum, file, seen)


def _fingerprint(file: Path) -> list[int]:
    metadata = file.stat()
    return [metadata.st_size, metadata.st_mtime_ns]


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
