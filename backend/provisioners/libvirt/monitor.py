"""Monitors and maintains running VMs, for the agent's periodic tasks."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from backend.protocol.messages import DesiredStart
from backend.protocol.mounts import Mounted
from backend.protocol.spec import Spec
from backend.provisioners.disk_guard import DiskGuard
from backend.provisioners.disks import Disks
from backend.provisioners.firewall.enforcer import Firewall
from backend.provisioners.firewall.rules import Guest
from backend.provisioners.host import Host
from backend.provisioners.inside import time_zone
from backend.provisioners.interface import (
    Counters,
    DiskTransfer,
    Mounts,
    ProvisionError,
    Reading,
    SparseDisk,
)
from backend.provisioners.libvirt import virtiofs
from backend.provisioners.libvirt.bases import Bases
from backend.provisioners.libvirt.channel import Channel
from backend.provisioners.libvirt.disks import Disk, VmTransfer
from backend.provisioners.libvirt.engine import RUN_FOLDER, DomainEvent, Engine, translate_errors
from backend.provisioners.libvirt.passthrough import Passthrough
from backend.provisioners.libvirt.revocation import VmPrograms
from backend.provisioners.libvirt.snapshots import VmSnapshots
from backend.provisioners.libvirt.start_folder import StartFolder
from backend.provisioners.libvirt.support import VmSupport
from backend.provisioners.mounts import is_kerberized
from backend.provisioners.revocation import Access

_NOT_RUNNING = "The environment is not running."
_SERVER_GONE = "its file server on the machine has ended. Stop and start the environment"
_SECONDS_BETWEEN_PRESSES = 5
_SECONDS_TO_WRITE_OUT = 10
_EVENT_SECONDS = 1
_EXIT_REASONS = {
    "shut down": "It was shut down from inside.",
    "crashed": "Its kernel crashed. The boot log may say why.",
    "killed": "It was killed from outside Labyard.",
    "": "It was shut down from inside, or killed from outside Labyard.",
}


class VmMonitor:
    def __init__(self, folder: Path, host: Host, firewall: Firewall, may_emulate: bool) -> None:
        self._host, self._firewall = host, firewall
        self._starts = RUN_FOLDER / f"labyard-{host.machine_id[:8]}"
        self._engine = Engine(self._on_event)
        self._bases = Bases(folder / "vm-bases", host.settings)
        self._disks = Disks(folder / "vm-disks", Disk)
        self._guard = DiskGuard(host.drive, host.alarms)
        self.transfer: DiskTransfer = VmTransfer(self._disks, self._bases)
        self._slots = threading.RLock()
        self._changed: Callable[[], None] = lambda: None
        self._access: dict[str, Access] = {}
        self._channels: dict[str, Channel] = {}
        self.snapshots = VmSnapshots(
            self._disks, self._bases, host, self._engine, self._folders, self._channel
        )
        self.support = VmSupport(self._engine, host, self._starts, may_emulate)
        allowed = host.settings.vm_cards
        self.passthrough = Passthrough(allowed, folder / "cards.json", self._assigned_gpus)

    @translate_errors()
    def ensure_firewall(self) -> None:
        if network := self.support.network:
            with self._slots:
                slots = self._taken_slots()
                self._firewall.ensure(bridge := network.bridge(slots))
                self._firewall.forward(bridge, lambda: network.forwards(slots))

    @translate_errors()
    def sync_mounts(self, order: DesiredStart) -> Mounts:
        folder, home = self._folder(order.id), self._disks[order.disk_id].home_of(order.owner)
        qemu_of(folder)
        servers = virtiofs.servers_of(folder)
        pid = servers[virtiofs.DATASETS].pid if virtiofs.DATASETS in servers else None
        access, channel = self._access_of(folder), self._channel(order.id)
        access.follow(order, pid, VmPrograms(folder, channel, partial(self.halt, order)))
        if order.credential and not access.has_guests_to_end(order):
            channel.give_credential(order.credential)
        channel.give_time_zone(time_zone.script_input(order.time_zone))
        if pid:
            datasets = access.datasets.sync(pid, order)
        else:
            datasets = tuple(
                Mounted(name=dataset.name, writable=dataset.writable, problem=_SERVER_GONE)
                for dataset in order.datasets
            )
        needs_ticket = any(is_kerberized(server.pid) for server in servers.values())
        is_home_lost = home == "lab" and virtiofs.HOME not in servers
        problem, status = _SERVER_GONE if is_home_lost else "", channel.on_start_status
        return Mounts(home, datasets, needs_ticket, problem, on_start_status=status)

    @translate_errors()
    def read(self, order: DesiredStart) -> Reading:
        """Return the guest's own statistics, or else what the machine sees of the guest."""
        folder, channel, spec = self._folder(order.id), self._channel(order.id), order.spec
        qemu, stats = qemu_of(folder), channel.stats()
        try:
            cpu_seconds, held = _cpu_seconds(qemu), qemu.memory_info().rss
        except psutil.Error:
            raise ProvisionError(_NOT_RUNNING) from None
        stored = folder.disk.stat().st_blocks * 512
        disk = min(stats.disk_bytes if stats else stored, spec.disk_bytes)
        return Reading(
            cpu_seconds=cpu_seconds,
            memory_bytes=min(stats.memory_bytes if stats else held, spec.memory_bytes),
            killed_for_memory=channel.last.killed_for_memory if channel.last else 0,
            disk_bytes=disk,
            free_disk_bytes=stats.free_disk_bytes if stats else spec.disk_bytes - disk,
            unbacked_bytes=0,
            inodes=stats.inodes if stats else 0,
            free_inodes=stats.free_inodes if stats else 0,
            held_memory_bytes=held,
        )

    @translate_errors()
    def maintain_disk(self, order: DesiredStart) -> bool:
        return self._guard.watch(order, self._disks[order.disk_id])

    @translate_errors()
    def sparse_disk(self, order: DesiredStart) -> SparseDisk | None:
        # The drive counts QEMU's writes as soon as it has accepted them.
        return SparseDisk(self._folder(order.id).disk.stat().st_blocks * 512, 0)

    @translate_errors()
    def set_paused(self, order: DesiredStart, is_paused: bool) -> None:
        self._engine.set_paused(order.id, is_paused)
        self._folder(order.id).write_note("paused", "yes" if is_paused else "")

    @translate_errors()
    def read_activity(self, order: DesiredStart) -> Counters:
        """This and `read` do not use libvirt, so they work while libvirt is down."""
        folder, link = self._folder(order.id), self._guest(order).link
        if not (stats := self._channel(order.id).stats()):
            raise ProvisionError("The guest does not report terminal activity.")
        qemu = qemu_of(folder)
        try:
            counts = [
                process.io_counters() for process in (qemu, *virtiofs.servers_of(folder).values())
            ]
            sent = psutil.net_io_counters(pernic=True, nowrap=False)[link]
            return Counters(
                _cpu_seconds(qemu),
                # A file server copies into the guest's memory, so cached reads count too.
                counts[0].read_bytes
                + counts[0].write_bytes
                + sum(server.read_chars + server.write_chars for server in counts[1:]),
                sent.bytes_sent + sent.bytes_recv,
                stats.typed_at,
            )
        except (psutil.Error, KeyError):
            raise ProvisionError(_NOT_RUNNING) from None

    @translate_errors()
    def fetch(self, spec: Spec) -> None:
        if not self.support.vms:
            raise ProvisionError("No image is fetched ahead before the machine is ready.")
        self._bases.provide(spec, lambda _: None)

    def can_open_gpus(self, order: DesiredStart) -> bool:
        return True  # Nothing on the machine can take GPUs from a running VM.

    def notify(self, order: DesiredStart, text: str) -> None:
        qemu_of(self._folder(order.id))
        self._channel(order.id).notify(text)

    @translate_errors()
    def halt(self, order: DesiredStart, reason: str, seconds: int | None = None) -> None:
        (folder := self._folder(order.id)).write_note("halted", reason)
        self._end(folder, self._host.stop_grace_seconds if seconds is None else seconds)

    @translate_errors()
    def clear_images(self) -> None:
        self._bases.clear(self._disks.base_ids())

    def _end(self, folder: StartFolder, seconds: int) -> str:
        """Use the power button, then force. Return how the VM ended, unless by a normal stop."""
        if folder.id not in self._engine.running():
            return "" if folder.read_note("asked") else _why_it_ended(folder)
        folder.write_note("asked")
        with suppress(ProvisionError):
            self._engine.set_paused(folder.id, False)
        began, presses = time.monotonic(), 0
        while (passed := time.monotonic() - began) < seconds:
            # Press again, since a guest that is still booting misses the button.
            if passed >= presses * _SECONDS_BETWEEN_PRESSES:
                presses += 1
                _press(self._engine, folder)
            time.sleep(0.1)
            if folder.id not in self._engine.running():
                return ""
        if seconds:
            self._channel(folder.id).sync(_SECONDS_TO_WRITE_OUT)
        self._engine.destroy(folder.id)
        return f"It had not shut down after {seconds} s, and was switched off."

    def _on_event(self, start_id: str, what: DomainEvent) -> None:
        self._folder(start_id).write_note("rebooted" if what == "rebooted" else "ending", what)
        self._changed()

    def _folder(self, start_id: str) -> StartFolder:
        return StartFolder(self._starts / start_id)

    def _folders(self) -> list[StartFolder]:
        return [StartFolder(path) for path in self._starts.glob("?" * 32)]

    def _guest(self, order: DesiredStart) -> Guest:
        if not ((labels := self._folder(order.id).labels) and self.support.network):
            raise ProvisionError(_NOT_RUNNING)
        return self.support.network.guest(labels.slot)

    def _taken_slots(self) -> set[int]:
        return {labels.slot for folder in self._folders() if (labels := folder.labels)}

    def _assigned_gpus(self) -> set[str]:
        present = (folder.labels for folder in self._folders() if not folder.read_note("ended"))
        return {gpu for labels in present if labels for gpu in labels.cards}

    def _access_of(self, folder: StartFolder) -> Access:
        return self._access.get(folder.id) or self._access.setdefault(
            folder.id, Access(folder.path, self._host, is_container=False)
        )

    def _channel(self, start_id: str) -> Channel:
        return self._channels.setdefault(start_id, Channel(self._folder(start_id).channel))


def qemu_of(folder: StartFolder) -> psutil.Process:
    with suppress(OSError, ValueError, psutil.Error):
        pid = int(Path(RUN_FOLDER, "qemu", f"{folder.domain_name}.pid").read_text())
        if folder.domain_name in " ".join((process := psutil.Process(pid)).cmdline()):
            return process
    raise ProvisionError(_NOT_RUNNING)


def _cpu_seconds(qemu: psutil.Process) -> float:
    times = qemu.cpu_times()
    return times.user + times.system


def _press(engine: Engine, folder: StartFolder) -> None:
    try:
        engine.press_power_button(folder.id)
    except ProvisionError:
        engine.running()  # A paused VM has no power button. Raise only if libvirt is down.


def _why_it_ended(folder: StartFolder) -> str:
    deadline = time.monotonic() + _EVENT_SECONDS
    while not folder.read_note("ending") and time.monotonic() < deadline:
        time.sleep(0.05)
    return _EXIT_REASONS[folder.read_note("ending")]
