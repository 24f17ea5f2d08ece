"""All that one start has on the machine beside its disk. It is made first, and removed last.

It is a small tmpfs. QEMU runs under an account of its own, which cannot enter the agent's folder,
so the disk and its base are mounted in here too.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from backend.protocol.vms import LONGEST_BOOT_LOG
from backend.provisioners.folders import write_whole
from backend.provisioners.mounting import kernel

_STEERS_A_TERMINAL = re.compile(
    r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[]P][^\x07\x1b]*+(?:\x07|\x1b\\)|.)|\r"
)


@dataclass(frozen=True)
class Labels:
    disk_id: str
    cpu_millis: int
    memory_bytes: int
    cores: list[int]
    slot: int
    """Its place in the VMs' network."""
    cards: list[str]


class StartFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.domain_name = f"labyard-{self.id[-12:]}"
        self.disk, self.base = path / "disk.qcow2", path / "base.img"
        self.seed, self.channel = path / "seed.iso", path / "channel"
        self.console = path / "logs/console"

    def socket_of(self, share: str) -> Path:
        # AppArmor's profile for a domain knows nothing of a file server that libvirt has not
        # started itself. It does allow this name, anywhere under /run/libvirt.
        return self.path / f"{share[0]}/{self.domain_name}.pid"

    def make(self, labels: Labels) -> None:
        # A guest that fills its logs takes no room from the rest.
        for folder, size in ((self.path, "2m"), (self.console.parent, "16m")):
            folder.mkdir(parents=True)
            limits = kernel.MS_NOSUID | kernel.MS_NODEV
            kernel.mount("tmpfs", folder, "tmpfs", limits, f"size={size},mode=711")
        (self.path / "datasets").mkdir()
        write_whole(self.path / "labels", json.dumps(asdict(labels)), lasting=False)

    def show(self, file: Path, place: Path) -> None:
        place.touch()
        kernel.mount(str(file), place, None, kernel.MS_BIND)

    @property
    def labels(self) -> Labels | None:
        """None while it is being made or removed."""
        text = self.noted("labels")
        return Labels(**json.loads(text)) if text else None

    def note(self, topic: str, text: str = "yes") -> None:
        """For the next agent too. An empty text takes a note back."""
        with suppress(FileNotFoundError):
            if self.labels:
                write_whole(self.path / topic, text, lasting=False)

    def noted(self, topic: str) -> str:
        try:
            return (self.path / topic).read_text()
        except FileNotFoundError:
            return ""

    def boot_log(self) -> str:
        try:
            with self.console.open("rb") as opened:
                opened.seek(max(0, self.console.stat().st_size - LONGEST_BOOT_LOG))
                text = opened.read(LONGEST_BOOT_LOG).decode(errors="replace")
        except OSError:
            return ""
        return _STEERS_A_TERMINAL.sub("", text)

    def remove(self) -> None:
        if any(mount.path == str(self.path) for mount in kernel.mounts()):
            kernel.unmount(str(self.path))
        with suppress(FileNotFoundError):
            self.path.rmdir()
