"""Mounts a start's home and datasets. Labyard does this itself, so they can change at any time."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from backend.protocol.messages import DesiredStart, Owner
from backend.protocol.mounts import DesiredDataset, Mounted
from backend.provisioners.atomic import read_state, write_atomic
from backend.provisioners.disks import DiskFolder
from backend.provisioners.interface import ProvisionError, explain_errors
from backend.provisioners.isolated import dataset_mounts, kernel, missing_dataset, release_dataset
from backend.provisioners.isolation import run_isolated
from backend.provisioners.threads import in_thread

INSIDE = "/datasets"
_MARKS = "missing-datasets"
_MIN_SECONDS_TO_SEARCH = 10
# Before Linux 6.8 a mount has only a smaller id, which the next mount may get again.
_FIRST_UNIQUE_MOUNT_ID = 2**31


def provide_home(
    order: DesiredStart, disk: DiskFolder, mount: Callable[[], str]
) -> Literal["lab", "own"]:
    """Choose and mount the home. `mount` returns why there is no such home, or "" on success."""
    owner, before = order.owner, disk.home_of(order.owner)
    # Never hide a home on the disk, and never use an empty one in place of the lab's.
    if order.home == "own" or before == "own" or not owner.home:
        disk.set_home(owner, "own")
        return "own"
    with explain_errors(f"Your home, {owner.home}, cannot be opened: ", end="."):
        if (absent := mount()) and "lab" in (order.home, before):
            raise ProvisionError(absent)
    disk.set_home(owner, "own" if absent else "lab")
    return "own" if absent else "lab"


@dataclass(frozen=True)
class LostRight:
    """A right to a dataset that a start has had, and that its desired state no longer gives."""

    name: str
    keeps_read: bool

    @property
    def message(self) -> str:
        if self.keeps_read:
            return f'You may no longer write to the dataset "{self.name}".'
        return f'The dataset "{self.name}" has been removed, or you may no longer read it.'


@dataclass(frozen=True)
class SearchResult:
    """The result of one attempt to release a dataset."""

    holders: list[int]
    suspects: list[int]
    """Processes that hold something that cannot be examined."""
    is_busy: bool
    """The kernel says that the mount is in use, though no process was seen to use it."""
    copies: list[str]
    """The paths at which mounts that were made inside have been removed."""

    @property
    def is_clear(self) -> bool:
        return not (self.holders or self.suspects or self.is_busy)


@dataclass
class _DetachedMounts:
    """A dataset's earlier mounts. Programs keep those after a move, an outage or a wider right."""

    was_writable: bool = False
    file_systems: list[list[str]] = field(default_factory=list)
    read_only_ids: list[int] = field(default_factory=list)
    writable_ids: list[int] = field(default_factory=list)


@dataclass
class Datasets:
    """One start's datasets, mounted where a process sees `folder / "datasets"` at /datasets."""

    folder: Path
    seconds: float
    is_container: bool = False
    """If false, the process is a VM's file server, which cannot copy a mount or pass a file on."""
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _stale: set[str] = field(default_factory=set)
    _placeholders: set[str] = field(default_factory=set)
    _failures: dict[str, tuple[float, str]] = field(default_factory=dict)
    """For each mount that failed: when to try again, and the reason."""
    _being_revoked: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._made: dict[str, str] = read_state(self.folder / "mounted.json")
        detached = read_state(self.folder / "detached.json")
        self._past = {name: _DetachedMounts(**row) for name, row in detached.items()}

    def mount_for_start(self, pid: int, order: DesiredStart) -> None:
        ordered = {dataset.name for dataset in order.datasets}
        for name in order.spec.required_datasets if order.command else ():
            if name not in ordered:
                raise ProvisionError(LostRight(name, keeps_read=False).message)
        for dataset, mounted in zip(order.datasets, self.sync(pid, order), strict=True):
            if dataset.required and mounted.problem:
                raise ProvisionError(
                    f'The dataset "{dataset.name}" cannot be mounted: {mounted.problem}.'
                )

    def sync(self, pid: int, order: DesiredStart) -> tuple[Mounted, ...]:
        """Make the mounts match the desired state. Lost rights are left to `revoking`."""
        with self._lock:
            left = self._being_revoked | {loss.name for loss in self.losses(order)}
            wanted = {dataset.name: _key(dataset) for dataset in order.datasets}
            # A stale mount never recovers, even after the machine has mounted its source again.
            stale = {dataset.name for dataset in order.datasets if "Stale" in dataset.problem}
            for point in (self.folder / "datasets").iterdir():
                if (name := point.name) in left:
                    continue
                is_as_wanted = name in wanted and self._made.get(name) == wanted[name]
                if not is_as_wanted or name in self._stale - stale:
                    self._remember(pid, name, with_copies=self.is_container)
                    self._unmount(pid, order, point)
            self._stale = stale
            new = [
                dataset for dataset in order.datasets if dataset.name not in {*self._made, *left}
            ]
            attempts = {
                dataset.name: in_thread(partial(self._mount, pid, order, dataset))
                for dataset in new
            }
            problems = {name: attempt.result() for name, attempt in attempts.items()}
            if mounted := {name: wanted[name] for name in problems if not problems[name]}:
                self._made = self._made | mounted
                self._save()
        return tuple(
            Mounted(
                name=dataset.name, writable=dataset.writable, problem=problems.get(dataset.name, "")
            )
            for dataset in order.datasets
        )

    def losses(self, order: DesiredStart) -> list[LostRight]:
        """Return the lost rights. A dataset that moved, or whose server is down, is not lost."""
        rights = {dataset.name: dataset.writable for dataset in order.datasets}
        had = {name: past.was_writable for name, past in self._past.copy().items()}
        for name, key in self._made.items():
            had[name] = had.get(name, False) or _is_writable(key)
        return [
            LostRight(name, keeps_read=name in rights)
            for name, was_writable in sorted(had.items())
            if name not in rights or (was_writable and not rights[name])
        ]

    @contextmanager
    def revoking(self, pid: int, losses: Sequence[LostRight]) -> Iterator[None]:
        """Call `release` within this. Leaving it without an error completes the revocation."""
        try:
            with self._lock:
                self._being_revoked = {loss.name for loss in losses}
                for loss in losses:
                    self._remember(pid, loss.name, with_copies=False)
                    past = self._past.setdefault(loss.name, _DetachedMounts())
                    past.writable_ids = []
                    past.read_only_ids = past.read_only_ids if loss.keeps_read else []
            yield
            with self._lock:
                for loss in losses:
                    past = self._past.pop(loss.name)
                    if loss.keeps_read:
                        ids = _unique(past.read_only_ids)
                        self._past[loss.name] = _DetachedMounts(False, past.file_systems, ids)
                self._save()
        finally:
            self._being_revoked = set()

    def release(
        self, pid: int, order: DesiredStart, loss: LostRight, is_forced: bool
    ) -> SearchResult:
        """Remove the mounts if no process holds them, or if forced. Return which processes do."""
        point, past = self.folder / "datasets" / loss.name, self._past[loss.name]
        earlier = self._past.copy().values()
        spared = [number for past in earlier for number in past.read_only_ids + past.writable_ids]
        found = run_isolated(
            release_dataset.main,
            max(self.seconds, _MIN_SECONDS_TO_SEARCH),
            pid=pid,
            is_container=self.is_container,
            point=point,
            keeps_read=loss.keeps_read,
            file_systems=past.file_systems,
            spared=spared,
            is_forced=is_forced,
            account=account_of(order.owner),
        )
        past.file_systems = found.pop("file_systems")
        past.read_only_ids += found.pop("sealed")
        if found.pop("is_detached") and order.command:
            self._placeholders.discard(loss.name)
            self._unmount(pid, order, point)
        return SearchResult(**found)

    def mark_as_missed(self, name: str) -> None:
        """Make the start's command fail, as if it had looked for a dataset that is not there."""
        with suppress(OSError):
            (marks := self.folder / _MARKS).mkdir(exist_ok=True)
            (marks / f"{name}.mark{missing_dataset.USED}").touch()

    def _remember(self, pid: int, name: str, with_copies: bool) -> None:
        """Note what is mounted under this name, before it is detached."""
        if name not in self._made:
            return
        seconds = max(self.seconds, _MIN_SECONDS_TO_SEARCH)
        found = run_isolated(
            dataset_mounts.describe, seconds, pid=pid, with_copies=with_copies, name=name
        )
        past = self._past.setdefault(name, _DetachedMounts())
        is_writable = _is_writable(self._made[name])
        past.was_writable |= is_writable
        past.file_systems += [
            pair for pair in found["file_systems"] if pair not in past.file_systems
        ]
        mount_ids = past.writable_ids if is_writable else past.read_only_ids
        mount_ids += _unique(found["mount_ids"])
        self._made = {other: key for other, key in self._made.items() if other != name}
        self._save()

    def _mount(self, pid: int, order: DesiredStart, dataset: DesiredDataset) -> str:
        """Return the problem, if there is one."""
        point = self.folder / "datasets" / dataset.name
        if dataset.problem and not dataset.required:
            if order.command:
                self._unmount(pid, order, point)
            return dataset.problem
        retry_at, problem = self._failures.get(_key(dataset), (0, ""))
        if time.monotonic() < retry_at:
            return problem
        point.mkdir(exist_ok=True)
        self._placeholders.discard(dataset.name)
        try:
            run_isolated(
                dataset_mounts.attach,
                self.seconds,
                **dataset.source.model_dump(exclude={"id"}),
                pid=pid,
                target=f"{INSIDE}/{dataset.name}",
                writable=dataset.writable,
                account=account_of(order.owner),
            )
        except ProvisionError as error:
            self._unmount(pid, order, point)  # An empty folder would look like an empty dataset.
            self._failures[_key(dataset)] = time.monotonic() + self.seconds, str(error)
            return str(error)
        return ""

    def _unmount(self, pid: int, order: DesiredStart, point: Path) -> None:
        if not order.command:
            detach(point, self.seconds)
        elif point.name not in self._placeholders:
            point.mkdir(exist_ok=True)
            (marks := self.folder / _MARKS).mkdir(exist_ok=True)
            places = {"target": f"{INSIDE}/{point.name}", "mark": marks / f"{point.name}.mark"}
            try:
                run_isolated(missing_dataset.main, self.seconds, pid=pid, **places)
            except ProvisionError as error:
                detach(point, self.seconds)
                raise ProvisionError(
                    f'The dataset "{point.name}" is not available, and the machine cannot tell '
                    f"whether the command needs it: {error}."
                ) from None
            self._placeholders.add(point.name)

    def _save(self) -> None:
        """Store the state for the next agent."""
        past = {name: asdict(row) for name, row in self._past.items()}
        with suppress(OSError):  # A full drive must not keep a dataset open.
            write_atomic(self.folder / "detached.json", json.dumps(past), lasting=False)
            write_atomic(self.folder / "mounted.json", json.dumps(self._made), lasting=False)


def detach(point: Path, seconds: float) -> None:
    """Detach a dataset. Its mount leaves the environment before the kernel waits for its server."""
    with suppress(ProvisionError):  # It is not mounted, or its server does not answer.
        run_isolated(dataset_mounts.detach, seconds, point=point)


def missing_dataset_used_in(folder: Path) -> str:
    """Return the name of a missing dataset that this start's command looked into, or ""."""
    ending = f".mark{missing_dataset.USED}"
    return min(
        (mark.name.removesuffix(ending) for mark in folder.glob(f"{_MARKS}/*{ending}")), default=""
    )


def is_kerberized(pid: int) -> bool:
    if b"sec=krb5" not in Path(f"/proc/{pid}/mountinfo").read_bytes():
        return False  # Skip parsing, since this is called often for every environment.
    return any(
        option.startswith("sec=krb5") for mount in kernel.mounts(pid) for option in mount.options
    )


def _key(dataset: DesiredDataset) -> str:
    """Return the properties that cannot change without mounting the dataset again."""
    source = dataset.source
    return json.dumps([source.location, source.options, dataset.writable])


def _is_writable(key: str) -> bool:
    return bool(json.loads(key)[2])


def _unique(mount_ids: list[int]) -> list[int]:
    return [number for number in mount_ids if number >= _FIRST_UNIQUE_MOUNT_ID]


def account_of(owner: Owner) -> dict[str, Any]:
    return {"uid": owner.uid, "gid": owner.gid, "gids": [group.gid for group in owner.groups]}
