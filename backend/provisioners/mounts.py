"""A start's home and datasets. They are ours to mount, so they can change as it runs."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from backend.protocol.messages import Owner, StartOrder
from backend.protocol.mounts import DatasetOrder, Mounted
from backend.provisioners.disks import DiskFolder
from backend.provisioners.folders import write_whole
from backend.provisioners.interface import ProvisionError
from backend.provisioners.mounting import attach_dataset, attach_missing, detach, kernel
from backend.provisioners.programs import run_apart
from backend.provisioners.waiting import in_thread

INSIDE = "/datasets"
_MARKS = "missing-datasets"


def provide_home(
    order: StartOrder, disk: DiskFolder, mount: Callable[[], str]
) -> Literal["lab", "own"]:
    """`mount` returns why the machine has no such home, or nothing once it is mounted."""
    owner, before = order.owner, disk.home_of(order.owner)
    # A home on the disk is never hidden, and an empty one never stands in for the lab's.
    if order.home == "own" or before == "own" or not owner.home:
        disk.set_home(owner, "own")
        return "own"
    try:
        if (absent := mount()) and "lab" in (order.home, before):
            raise ProvisionError(absent)
    except ProvisionError as error:
        raise ProvisionError(f"Your home, {owner.home}, cannot be opened: {error}.") from None
    disk.set_home(owner, "own" if absent else "lab")
    return "own" if absent else "lab"


@dataclass
class Datasets:
    """Of one start. They go where a process sees `folder / "datasets"` at /datasets."""

    folder: Path
    seconds: float
    _turn: threading.Lock = field(default_factory=threading.Lock)
    _stale: set[str] = field(default_factory=set)
    _stand_ins: set[str] = field(default_factory=set)
    _failures: dict[str, tuple[float, str]] = field(default_factory=dict)
    """By what was tried: when to try again, and the reason."""

    def mount_for_start(self, pid: int, order: StartOrder) -> None:
        ordered = {dataset.name for dataset in order.datasets}
        for name in order.spec.required_datasets if order.command else ():
            if name not in ordered:
                raise ProvisionError(
                    f"The dataset {name} has been removed, or you may no longer read it."
                )
        for dataset, mounted in zip(order.datasets, self.keep(pid, order), strict=True):
            if dataset.required and mounted.problem:
                raise ProvisionError(
                    f"The dataset {dataset.name} cannot be mounted: {mounted.problem}."
                )

    def keep(self, pid: int, order: StartOrder) -> tuple[Mounted, ...]:
        with self._turn:
            made = self._made()
            wanted = {one.name: _key(one) for one in order.datasets}
            # Such a mount is dead for good, also once the machine has mounted its source anew.
            stale = {one.name for one in order.datasets if "Stale" in one.problem}
            for point in (self.folder / "datasets").iterdir():
                is_as_wanted = point.name in wanted and made.get(point.name) == wanted[point.name]
                if not is_as_wanted or point.name in self._stale - stale:
                    self._unmount(pid, order, point)
                    made.pop(point.name, None)
            self._stale = stale
            new = [one for one in order.datasets if one.name not in made]
            self._record(made)
            attempts = {one.name: in_thread(partial(self._mount, pid, order, one)) for one in new}
            problems = {name: attempt.result() for name, attempt in attempts.items()}
            self._record(made | {name: wanted[name] for name in problems if not problems[name]})
        return tuple(
            Mounted(name=one.name, writable=one.writable, problem=problems.get(one.name, ""))
            for one in order.datasets
        )

    def _mount(self, pid: int, order: StartOrder, dataset: DatasetOrder) -> str:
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
        self._stand_ins.discard(dataset.name)
        try:
            run_apart(
                attach_dataset,
                self.seconds,
                **dataset.source.model_dump(exclude={"id"}),
                pid=pid,
                target=f"{INSIDE}/{dataset.name}",
                writable=dataset.writable,
                account=account_of(order.owner),
            )
        except ProvisionError as error:
            self._unmount(pid, order, point)  # An empty folder would pass for an empty dataset.
            self._failures[_key(dataset)] = time.monotonic() + self.seconds, str(error)
            return str(error)
        return ""

    def _unmount(self, pid: int, order: StartOrder, point: Path) -> None:
        if not order.command:
            # It is gone from the environment before the kernel waits for its server.
            with suppress(ProvisionError):
                run_apart(detach, self.seconds, point=point)
        elif point.name not in self._stand_ins:
            point.mkdir(exist_ok=True)
            (marks := self.folder / _MARKS).mkdir(exist_ok=True)
            places = {"target": f"{INSIDE}/{point.name}", "mark": marks / f"{point.name}.mark"}
            try:
                run_apart(attach_missing, self.seconds, pid=pid, **places)
            except ProvisionError as error:
                with suppress(ProvisionError):
                    run_apart(detach, self.seconds, point=point)
                raise ProvisionError(
                    f"The dataset {point.name} is not available, and the machine cannot tell "
                    f"whether the command needs it: {error}."
                ) from None
            self._stand_ins.add(point.name)

    def _made(self) -> dict[str, Any]:
        file = self.folder / "mounted.json"
        return dict(json.loads(file.read_text())) if file.exists() else {}

    def _record(self, made: dict[str, Any]) -> None:
        if made != self._made():
            write_whole(self.folder / "mounted.json", json.dumps(made), lasting=False)


def missing_dataset_used_in(folder: Path) -> str:
    """The name of one that this start's command looked into while it was not mounted, or ""."""
    ending = f".mark{attach_missing.USED}"
    return min(
        (x.name.removesuffix(ending) for x in folder.glob(f"{_MARKS}/*{ending}")), default=""
    )


def is_kerberized(pid: int) -> bool:
    if b"sec=krb5" not in Path(f"/proc/{pid}/mountinfo").read_bytes():
        return False  # Without reading each line, since this is asked of all on every round.
    return any(one.startswith("sec=krb5") for mount in kernel.mounts(pid) for one in mount.options)


def _key(dataset: DatasetOrder) -> str:
    """What cannot change without mounting it anew."""
    source = dataset.source
    return json.dumps([source.location, source.options, dataset.writable])


def account_of(owner: Owner) -> dict[str, Any]:
    return {"uid": owner.uid, "gid": owner.gid, "gids": [group.gid for group in owner.groups]}
