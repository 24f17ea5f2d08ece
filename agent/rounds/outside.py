"""Use from outside Labyard. Many machines are also someone's workstation."""

import time
from collections import deque

import psutil

from backend.protocol.messages import Inventory
from backend.protocol.quantities import MIB
from backend.protocol.usage import Outside, Usage
from backend.settings import MachineSettings

# A compile or a page that loads takes nothing from the lab. Only what goes on for this long does.
SECONDS_SUSTAINED = 300


class OutsideUse:
    def __init__(self, settings: MachineSettings, inventory: Inventory) -> None:
        self._settings = settings
        self._inventory = inventory
        self._began = time.monotonic()
        self._before = self._began, _busy_seconds()
        self._recent: deque[tuple[float, int]] = deque()

    def look(self, inside: list[Usage]) -> Outside:
        now, busy, memory = time.monotonic(), _busy_seconds(), psutil.virtual_memory()
        if (passed := now - self._before[0]) >= 1:
            all_millis = round(1000 * (busy - self._before[1]) / passed)
            self._recent.append((now, max(0, all_millis - sum(one.cpu_millis for one in inside))))
            self._before = now, busy
        while self._recent and self._recent[0][0] < now - SECONDS_SUSTAINED:
            self._recent.popleft()
        cpu = sorted(millis for _, millis in self._recent) or [0]
        sustained = cpu[len(cpu) // 4] if now - self._began >= SECONDS_SUSTAINED else 0
        used = max(0, memory.total - memory.available - sum(one.memory_bytes for one in inside))
        found, settings = self._inventory, self._settings
        # What is held back is theirs anyway. An offer that the settings state stays as stated.
        over_cpu = sustained - (found.found_cpus * 1000 - found.cpu_millis)
        over_memory = used - (found.found_memory_bytes - found.memory_bytes)
        return Outside(
            cpu_millis=self._recent[-1][1] if self._recent else 0,
            memory_bytes=used // MIB * MIB,
            taken_cpu_millis=0 if settings.cpus else max(0, over_cpu) // 100 * 100,
            taken_memory_bytes=0 if settings.memory else max(0, over_memory) // MIB * MIB,
        )


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)
