"""Base images, unpacked as plain folders. Each is the read-only layer of some disks.

Docker's own copy would work only with one storage driver, and only until someone prunes it.
"""

import hashlib
import json
import logging
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, ImageNotFound

from backend.protocol.images import Origin
from backend.protocol.quantities import MIB, show_size
from backend.provisioners.atomic import atomic_folder, finished_folders, remove_atomic, write_atomic
from backend.provisioners.bases import BaseFolder, is_due, missing, must_fit
from backend.provisioners.docker import image_user, unpacking
from backend.provisioners.docker.engine import Engine, is_present, public_digest, pull
from backend.provisioners.docker.image_store import ImageStore, discard_unfinished_pulls
from backend.provisioners.interface import Blocks, Progress, ProvisionError
from backend.settings import MachineSettings

log = logging.getLogger(__name__)

# Docker Hub allows an address only a few anonymous requests an hour.
_SECONDS_BETWEEN_LOOKUPS = 24 * 3600
_REFUSALS = (401, 403, 404)
# Our names for Docker's settings of an image, each with its default.
_SETTINGS = {
    "workdir": ("WorkingDir", ""),
    "user": ("User", ""),
    "entrypoint": ("Entrypoint", ()),
    "command": ("Cmd", ()),
}


def release_name(os_release: Mapping[str, str]) -> str:
    return f"{os_release.get('ID')} {os_release.get('VERSION_CODENAME')}"


def metadata_of(name: str, origin: Origin) -> dict[str, Any]:
    return {"image": name} | origin.model_dump(include={"variables", *_SETTINGS})


class Base(BaseFolder):
    @property
    def root(self) -> Path:
        return self.folder / "root"

    @property
    def variables(self) -> dict[str, str]:
        own = dict(pair.split("=", 1) for pair in self.metadata["variables"] if "=" in pair)
        return image_user.variables(self.root, self.user) | own

    @property
    def first_image(self) -> str:
        """The name of the image. For a saved image, that of the image with which it began."""
        return str(self.metadata.get("first_image") or self.metadata.get("image", ""))

    @property
    def release(self) -> str:
        """The distribution and its version. Use this only for a default image."""
        file = self.root / "usr/lib/os-release"
        # In a saved image the owner may have put anything there.
        if file.resolve() != self.root.resolve() / "usr/lib/os-release" or not file.is_file():
            return ""
        with file.open(errors="replace") as opened:
            return release_name(dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', opened.read(10_000))))

    @property
    def workdir(self) -> str:
        return str(self.metadata.get("workdir", ""))

    @property
    def user(self) -> image_user.ImageUser:
        return image_user.resolve(self.root, self.metadata.get("user", ""))

    @property
    def entrypoint(self) -> list[str]:
        return list(self.metadata.get("entrypoint", ()))

    @property
    def command(self) -> list[str]:
        return list(self.metadata.get("command", ()))

    @property
    def public_names(self) -> dict[str, float]:
        """The names under which a registry served this image to anyone, with the last time."""
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder / "public.json").read_text()))
        return {}

    def add_public_name(self, name: str) -> None:
        names = self.public_names | {name: time.time()}
        write_atomic(self.folder / "public.json", json.dumps(names))

    @property
    def dropped_names(self) -> list[str]:
        """The names and digests that Docker had for this image, when its copy was dropped."""
        with suppress(OSError, ValueError):
            return list(json.loads((self.folder / "dropped.json").read_text()))
        return []

    def add_dropped_names(self, names: Iterable[str]) -> None:
        together = dict.fromkeys([*self.dropped_names, *names])
        write_atomic(self.folder / "dropped.json", json.dumps(list(together)))

    def add_settings(self, given: dict[str, Any]) -> None:
        """Record those of the image's settings that an earlier release did not store."""
        known = {name: given[name] for name in _SETTINGS if name in given} | self.metadata
        if known != self.metadata:
            write_atomic(self.folder / "base.json", json.dumps(known))


class Bases:
    def __init__(self, engine: Engine, folder: Path, settings: MachineSettings) -> None:
        self._engine = engine
        self._folder = folder
        self._settings = settings
        self._locks: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)
        self.pinned: Collection[str] = ()
        """The base images that runs will need, though no disk may use them yet."""

    def get(self, base_id: str) -> Base:
        base = Base(self._folder / base_id)
        if not base.root.is_dir():
            raise missing(base.folder)
        return base

    def has(self, base_id: str) -> bool:
        return Base(self._folder / base_id).root.is_dir()

    def has_named(self, name: str) -> bool:
        """Return whether an image of that name can be provided without a registry."""
        return is_present(self._engine.api, name) or self._dropped_as(name) is not None

    def digests_of(self, base: Base) -> list[str]:
        """Return the names, with digests, under which registries have this image."""
        digests = [name for name in base.dropped_names if "@" in name]
        with suppress(ImageNotFound):
            digests += self._engine.api.inspect_image(f"sha256:{base.id}")["RepoDigests"] or []
        return list(dict.fromkeys(digests))

    def users_layer(self, base: Base) -> Path | None:
        """Return the layer with the files of the image's own user, unless there are none."""
        if base.metadata.get("is_merged"):  # Made from a snapshot, in which they were the owner's.
            return None
        layer = base.folder / f"of-user-{base.user.uid}"
        try:
            with self._locks[base.id]:
                if not layer.exists():
                    with atomic_folder(layer) as draft:
                        image_user.fill_layer(draft, base.root, base.user, base.workdir)
        except OSError as error:  # A full drive must not keep people from their disks.
            log.warning("The files of the user of %s stay that user's: %s", base.folder, error)
            return None
        return layer if any(layer.iterdir()) else None

    def provide(self, name: str, origin: Origin, progress: Progress) -> Base:
        """Fetch and unpack an image, unless that was done before."""
        if not origin.digest:
            return self._fetch(origin.reference or name, progress)
        base = Base(self._folder / origin.digest)
        metadata = metadata_of(name, origin)
        if origin.file:
            blocks = _checked(Path(origin.file), origin.digest, name, progress)
            return self._make_from_archive(base, metadata, blocks)
        return self._make(base, metadata, partial(self._pull_saved, name, origin, progress))

    def provide_public(self, name: str, progress: Progress, may_pull: bool = True) -> Base:
        """Provide the image that a registry serves to anyone, ignoring a local one of that name."""
        known = {
            base: base.public_names.get(name, 0)
            for base in map(Base, finished_folders(self._folder))
        }
        latest = max(filter(known.get, known), key=known.__getitem__, default=None)
        if latest and (time.time() - known[latest] < _SECONDS_BETWEEN_LOOKUPS or not may_pull):
            return self._reuse(latest)
        if not may_pull:
            raise ProvisionError(f'This machine has not fetched the image "{name}".')
        progress(f'Fetching the image "{name}"')
        try:
            exact = public_digest(self._engine.api, name)
        except APIError as error:
            if latest and error.status_code not in _REFUSALS:
                return self._reuse(latest)  # The registry is down, or limits its requests.
            raise ProvisionError(
                f'The image "{name}" could not be fetched from a public registry. Check its name. '
                "If it is private, or was built on a machine, ask an admin to add it to the "
                f"catalog. Docker said: {error.explanation}"
            ) from error

        def by_name(step: str) -> None:
            progress(step.replace(exact, name))

        base = self._fetch(exact, by_name, anonymously=True)
        with self._locks[base.id]:
            base.add_public_name(name)
        return base

    def _fetch(self, name: str, progress: Progress, anonymously: bool = False) -> Base:
        """Pull an image, unless the machine has one of that name, and unpack it."""
        api = self._engine.api
        # One at a time for each name, so that no copy is dropped just before it is unpacked.
        if not (lock := self._locks[f"name {name}"]).acquire(blocking=False):
            progress(f'Fetching the image "{name}"')
            lock.acquire()
        try:
            if not is_present(api, name) and (known := self._dropped_as(name)):
                return self._reuse(known)
            was_pulled = self._pull(name, progress, anonymously)
            base = self.unpack(name, progress, was_pulled)
            # That store would hold the image twice more, and usually on the system's own drive.
            if was_pulled and ImageStore.of(api).is_containerd:
                with self._locks[base.id]:
                    base.add_dropped_names([name, *self.digests_of(base)])
                self._drop_from_docker({"image": name, "pulled": True})
            return base
        finally:
            lock.release()

    def _dropped_as(self, name: str) -> Base | None:
        bases = map(Base, finished_folders(self._folder))
        return next((base for base in bases if name in base.dropped_names), None)

    def _reuse(self, base: Base) -> Base:
        with self._locks[base.id]:
            self.get(base.id).folder.touch()
        return base

    def unpack(self, image: str, progress: Progress, was_pulled: bool = False) -> Base:
        """Unpack an image that Docker has."""
        details = self._engine.api.inspect_image(image)
        variables = (details.get("Config") or {}).get("Env") or []
        metadata = {"image": image, "variables": variables, "pulled": was_pulled}
        metadata |= _settings_in(details)
        base = Base(self._folder / details["Id"].removeprefix("sha256:"))
        try:
            return self._make(base, metadata, partial(self._unpack, details["Id"], image, progress))
        except ProvisionError:
            self._drop_from_docker(metadata)
            raise

    def receive(self, base_id: str, metadata: dict[str, Any], blocks: Blocks) -> None:
        """Store a base image from another machine. The local Docker has not pulled it."""
        self._make_from_archive(Base(self._folder / base_id), metadata | {"pulled": False}, blocks)

    def clean_up(self) -> None:
        """Remove what a killed agent left while unpacking. Call this only before any start."""
        unpacking.clean_up(api := self._engine.api, self._folder)
        # Record missing settings while Docker still has the images.
        for base in map(Base, finished_folders(self._folder)):
            with self._locks[base.id], suppress(APIError, OSError, ValueError):
                if _SETTINGS.keys() - base.metadata.keys():
                    base.add_settings(_settings_in(api.inspect_image(f"sha256:{base.id}")))

    def clear(self, in_use: Collection[str]) -> None:
        for base in map(Base, finished_folders(self._folder)):
            with self._locks[base.id]:
                if is_due(base.folder, base.id in in_use or base.id in self.pinned, self._settings):
                    self._drop_from_docker(base.metadata)
                    remove_atomic(base.folder)

    def _drop_from_docker(self, metadata: dict[str, Any]) -> None:
        # Remove only images that Labyard pulled, never the machine's own.
        if metadata.get("pulled"):
            with suppress(APIError):
                self._engine.api.remove_image(metadata["image"])

    def build(self, base_id: str, fill: Callable[[Path], dict[str, Any]]) -> Base:
        """Make a base, unless it exists. `fill` makes `root` in a folder, and returns metadata."""
        with self._locks[base_id]:
            if not (base := Base(self._folder / base_id)).folder.exists():
                with atomic_folder(base.folder) as draft:
                    metadata = fill(draft)
                    (draft / "base.json").write_text(json.dumps(metadata))
            base.folder.touch()
        return base

    def reuse_if_present(self, base_id: str) -> bool:
        with self._locks[base_id]:
            return self.has(base_id) and bool(self._reuse(self.get(base_id)))

    def _make(self, base: Base, metadata: dict[str, Any], write: Callable[[Path], None]) -> Base:
        def fill(draft: Path) -> dict[str, Any]:
            write(Base(draft).root)
            return metadata

        with self._locks[base.id]:
            self.build(base.id, fill).add_settings(metadata)
        return base

    def _make_from_archive(self, base: Base, metadata: dict[str, Any], blocks: Blocks) -> Base:
        with closing(blocks):
            write = partial(unpacking.extract, blocks, settings=self._settings)
            return self._make(base, metadata, write)

    def _pull(self, reference: str, progress: Progress, anonymously: bool = False) -> bool:
        api, settings = self._engine.api, self._settings
        store = ImageStore.of(api)
        check = partial(must_fit, folder=store.folder, settings=settings)
        try:
            return pull(api, reference, progress, check, anonymously)
        except ProvisionError:
            if store.is_containerd and not store.has_space_for(0, 2 * settings.least_free_disk):
                discard_unfinished_pulls(api)
            raise

    def _unpack(self, image_id: str, name: str, progress: Progress, root: Path) -> None:
        progress(f'Unpacking the image "{name}"')
        unpacking.from_docker(self._engine.api, image_id, root, self._settings)

    def _pull_saved(self, name: str, origin: Origin, progress: Progress, root: Path) -> None:
        """Pull a saved image. It is private, so Docker keeps no copy that others could name."""
        reference = origin.reference or ""
        self._pull(reference, progress)
        try:
            self._unpack(reference, name, progress, root)
        finally:
            self._drop_from_docker({"image": reference, "pulled": True})


def _settings_in(image: dict[str, Any]) -> dict[str, Any]:
    config = image.get("Config") or {}
    return {name: config.get(key) or default for name, (key, default) in _SETTINGS.items()}


def _checked(file: Path, digest: str, name: str, progress: Progress) -> Blocks:
    progress(f'Fetching the image "{name}"')
    found, size = hashlib.sha256(), 0
    try:
        with file.open("rb") as opened:
            while block := opened.read(16 * MIB):
                found.update(block)
                progress(
                    f'Fetching the image "{name}": {show_size(size := size + len(block))} so far'
                )
                yield block
    except OSError as error:
        raise ProvisionError(
            f'The image "{name}" cannot be read at {file}: {error.strerror}.'
        ) from None
    if found.hexdigest() != digest:
        raise ProvisionError(f'The image "{name}" is damaged: {file} is not as it was saved.')
