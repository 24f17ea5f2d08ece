"""What the kernel has counted for a group of processes, on cgroup v1 and v2."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_TOP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Counts:
    cpu_seconds: float
    memory_bytes: int
    """Without the cache of files, which the kernel takes back when it is needed."""
    killed_for_memory: int


def counts_of(pid: int) -> Counts:
    """Raises OSError once the process has ended."""
    folders = _folders(pid)
    if "memory" not in folders:
        folder, memory = folders[""], _pairs(folders[""] / "memory.stat")
        return Counts(
            _pairs(folder / "cpu.stat")["usage_usec"] / 1e6,
            memory["anon"] + memory["shmem"],
            _pairs(folder / "memory.events")["oom_kill"],
        )
    memory = _pairs(folders["memory"] / "memory.stat")
    return Counts(
        int((folders["cpuacct"] / "cpuacct.usage").read_text()) / 1e9,
        memory["total_rss"] + memory["total_shmem"],
        _pairs(folders["memory"] / "memory.oom_control")["oom_kill"],
    )


def unwritten_bytes(pid: int) -> int:
    """What its group has written to files, and the kernel has only in memory."""
    folders = _folders(pid)
    if "memory" in folders:
        memory = _pairs(folders["memory"] / "memory.stat")
        return memory["total_dirty"] + memory["total_writeback"]
    memory = _pairs(folders[""] / "memory.stat")
    return memory["file_dirty"] + memory["file_writeback"]


def set_frozen(pid: int, is_frozen: bool) -> None:
    """Unlike `docker pause`, this works while Docker is down or its drive is full."""
    folders = _folders(pid)
    if "freezer" in folders:
        (folders["freezer"] / "freezer.state").write_text("FROZEN" if is_frozen else "THAWED")
    else:
        (folders[""] / "cgroup.freeze").write_text(str(int(is_frozen)))


def processes_with(pid: int) -> list[int]:
    """All in its group, itself included."""
    folders = _folders(pid)
    return list(
        map(int, ((folders.get("memory") or folders[""]) / "cgroup.procs").read_text().split())
    )


def join(pid: int, other: int) -> None:
    """Move a process to the groups of another, as far as the kernel allows."""
    for folder in set(_folders(other).values()):
        with suppress(OSError):
            opened = os.open(folder / "cgroup.procs", os.O_WRONLY)
            with os.fdopen(opened, "w") as members:
                members.write(str(pid))


def _folders(pid: int) -> dict[str, Path]:
    rows = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    return {
        controller: _TOP / controller / path.lstrip("/")
        for _, controllers, path in rows
        for controller in controllers.split(",")
    }


def _pairs(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}
