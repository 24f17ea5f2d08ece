"""Starts and stops VMs. The modules beside this one hold the single steps."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from backend.protocol.messages import DesiredStart
from backend.protocol.names import one_line
from backend.protocol.spec import Kind
from backend.provisioners.inside import certificates, files
from backend.provisioners.interface import Instance, Progress, ProvisionError
from backend.provisioners.libvirt import domain, seed, virtiofs
from backend.provisioners.libvirt.bases import Base
from backend.provisioners.libvirt.engine import translate_errors
from backend.provisioners.libvirt.monitor import VmMonitor, qemu_of
from backend.provisioners.libvirt.network import SLOTS
from backend.provisioners.libvirt.start_folder import Labels, StartFolder
from backend.provisioners.mounts import provide_home
from backend.provisioners.programs import last_lines
from backend.provisioners.readiness import answers, wait_for_sshd
from backend.provisioners.threads import unless_cancelled

_SECONDS_TO_BOOT = {"kvm": 300, "tcg": 900}
_GPU_RETURN_SECONDS = 20
_LINES_OF_THE_LOG = 6


class LibvirtProvisioner(VmMonitor):
    kind: Kind = "vm"

    def prepare(self, progress: Progress) -> None:
        self._bases.clean_up()
        self.snapshots.clean_up()
        self.support.check(progress)

    def watch(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        threading.Event().wait()  # Each new connection subscribes to events by itself.

    @translate_errors()
    def instances(self) -> list[Instance]:
        folders = self._folders()
        alive, network = self._engine.running() if folders else set(), self.support.network
        return [
            Instance(
                folder.id,
                labels.disk_id,
                folder.id in alive,
                labels.cpu_millis,
                tuple(labels.cores),
                network.endpoint(labels.slot) if network and folder.id in alive else None,
                labels.memory_bytes,
                is_rebooting=bool(folder.read_note("rebooted")),
            )
            for folder in folders
            for labels in [folder.labels or Labels("", 0, 0, [], 0, [])]
        ]

    @translate_errors()
    def start(
        self, order: DesiredStart, cores: Sequence[int], progress: Progress, cancel: threading.Event
    ) -> None:
        folder = self._folder(order.id)
        if order.id not in self._engine.running():
            if order.has_run:
                raise ProvisionError(f"The VM ended while it restarted: {_last_lines(folder)}")
            self.support.for_start()  # Fail before an image is built for nothing.
            self.forget(order.id)
            base = self._provide_disk(order, progress, cancel)
            progress("Starting the VM")
            self._create(order, cores, base, folder)
        virtiofs.join(folder, qemu_of(folder))
        progress("Restarting, as asked from inside" if order.has_run else "Booting")
        limit, vms = self._host.settings.boot_timeout, self.support.vms
        usual_seconds = _SECONDS_TO_BOOT[(vms and vms.accelerator) or "tcg"]
        wait_for_sshd(
            partial(answers, str(self._guest(order).address)),
            limit.total_seconds() if limit else usual_seconds,
            partial(_check_booting, folder),
            partial(_last_lines, folder),
            cancel,
        )
        self._disks[order.disk_id].drop_scratch_marker.unlink(missing_ok=True)
        folder.write_note("rebooted", "")
        self._guard.watch(order, self._disks[order.disk_id])

    def resize(self, order: DesiredStart, cores: Sequence[int]) -> None:
        raise ProvisionError("A VM can be resized only with a restart.")

    @translate_errors()
    def stop(self, order: DesiredStart) -> str:
        folder, disk = self._folder(order.id), self._disks[order.disk_id]
        if not (labels := folder.labels):
            self._guard.release(order, disk)
            return "Its machine has restarted." if order.has_run else ""
        if order.has_run and not folder.read_note("ended"):
            with suppress(OSError):
                self._guard.watch(order, disk)
        # A VM that never came up holds nobody's work, and may not react to its power button.
        how = self._end(folder, self._host.stop_grace_seconds if order.has_run else 0)
        virtiofs.end(folder)
        self._guard.restore_deleted(order, disk)
        # The mount in the start's folder keeps a deleted file readable.
        if not disk.file.exists() and folder.disk.exists() and folder.disk.stat().st_size:
            self._guard.rescue(order, disk, folder.disk)
        if disk.is_in_use():
            raise ProvisionError("The disk is still in use on the machine.")
        self._guard.release(order, disk)
        if not folder.read_note("ended"):
            self.passthrough.wait_until_returned(labels.cards, _GPU_RETURN_SECONDS)
            folder.write_note("ended")
        return folder.read_note("halted") or (how if order.has_run else "")

    def boot_log(self, start_id: str) -> str:
        return self._folder(start_id).boot_log()

    @translate_errors()
    def forget(self, start_id: str) -> None:
        folder = self._folder(start_id)
        if channel := self._channels.pop(start_id, None):
            channel.close()
        self._access.pop(start_id, None)
        if folder.path.exists():
            virtiofs.end(folder)
            folder.remove()
            self.ensure_firewall()

    def disks(self) -> dict[str, int]:
        return self._disks.stored_bytes()

    @translate_errors()
    def delete_disk(self, disk_id: str) -> None:
        self._disks[disk_id].delete()

    def _provide_disk(
        self, order: DesiredStart, progress: Progress, cancel: threading.Event
    ) -> Base:
        disk, drive = self._disks[order.disk_id], self._host.drive
        self._guard.restore_deleted(order, disk)
        drive.wait_for_space(order.id, lambda: -drive.spare_bytes(), progress, cancel)
        if not disk.needs_creating(order):
            base = self._bases.get(disk.base_id)
            self._guard.check(order, disk, progress, cancel)
            return base
        base = unless_cancelled(lambda: self._bases.provide(order.spec, progress), cancel)
        progress("Making the disk")
        disk.create(order.spec.disk_bytes, base)
        return base

    def _create(
        self, order: DesiredStart, cores: Sequence[int], base: Base, folder: StartFolder
    ) -> None:
        (accelerator, network), disk = self.support.for_start(), self._disks[order.disk_id]
        devices = self.passthrough.devices(order.cards)
        with self._slots:
            if not (free := sorted(set(SLOTS) - self._taken_slots())):
                raise ProvisionError(f"The machine runs {len(SLOTS)} VMs, and can run no more.")
            amount, memory = order.spec.cpu_millis, order.spec.memory_bytes
            folder.make(Labels(order.disk_id, amount, memory, [*cores], free[0], [*order.cards]))
        disk.add_backup_links()
        folder.bind(disk.file, folder.disk)
        folder.bind(base.file, folder.base)

        def serve(tag: str) -> str:
            uid, seconds = self.support.qemu_uid, self._host.mount_seconds
            return virtiofs.serve(folder, tag, order.owner, uid, cores, seconds)

        home = provide_home(order, disk, partial(serve, virtiofs.HOME))
        serve(virtiofs.DATASETS)
        if not (server := (servers := virtiofs.servers_of(folder)).get(virtiofs.DATASETS)):
            raise ProvisionError(f"The VM's files cannot be served.{virtiofs.log_summary(folder)}")
        self._access_of(folder).datasets.mount_for_start(server.pid, order)

        bridge, guest = network.bridge(), network.guest(free[0])
        trusted, names = self._host.portal_certificates, self._firewall.host_names(bridge)
        from_lab = self._firewall.variables(bridge) | certificates.variables(trusted, "vm")
        given = files.variables_for(order, amount // 1000, {}, from_lab)
        texts = seed.contents(order, home, bridge, guest, given, names) | certificates.files(
            trusted
        )
        if disk.drop_scratch_marker.exists():
            texts["drop-scratch"] = order.disk_id
        texts["stop-seconds"] = str(self._host.stop_grace_seconds)
        seed.write(folder.seed, texts)
        self.ensure_firewall()  # No code from the disk may run without the firewall.
        parts = domain.Parts(
            accelerator, cores, base.header.format, bridge.name, guest, list(servers), devices
        )
        try:
            self._engine.create(domain.describe(order, folder, parts))
        except ProvisionError as error:
            raise ProvisionError(f"{error}{virtiofs.log_summary(folder)}") from None


def _check_booting(folder: StartFolder) -> None:
    try:
        qemu_of(folder)
    except ProvisionError:
        raise ProvisionError(f"The VM ended while it booted: {_last_lines(folder)}") from None
    if seed.FAILED in folder.boot_log():
        raise ProvisionError(f"The VM could not be set up: {_last_lines(folder)}")


def _last_lines(folder: StartFolder) -> str:
    log = folder.boot_log()
    return (
        one_line(last_lines(log, _LINES_OF_THE_LOG)) if log.strip() else "its console stayed empty."
    )
