"""The libvirt provisioner: the order of the steps. The steps are in the files beside it."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from backend.protocol.images import Saved, SaveOrder
from backend.protocol.messages import StartOrder
from backend.protocol.mounts import Mounted
from backend.protocol.names import one_line
from backend.protocol.spec import Kind, Spec
from backend.provisioners.disks import Disks
from backend.provisioners.host import Host
from backend.provisioners.inside import variables
from backend.provisioners.interface import (
    Depot,
    Instance,
    Mounts,
    Progress,
    ProvisionError,
    Reading,
    Work,
)
from backend.provisioners.libvirt import domain, ending, running, seed, shares
from backend.provisioners.libvirt.bases import Base, Bases
from backend.provisioners.libvirt.channel import Channel
from backend.provisioners.libvirt.depot import VmDepot
from backend.provisioners.libvirt.disks import Disk
from backend.provisioners.libvirt.engine import RUN_FOLDER, Engine, Happening, explained
from backend.provisioners.libvirt.network import SLOTS
from backend.provisioners.libvirt.offer import Offer
from backend.provisioners.libvirt.passthrough import Passthrough
from backend.provisioners.libvirt.start_folder import Labels, StartFolder
from backend.provisioners.mounts import Datasets, is_kerberized, provide_home
from backend.provisioners.programs import last_lines
from backend.provisioners.readiness import wait_for_sshd
from backend.provisioners.waiting import unless_cancelled
from backend.provisioners.walls.keeper import Walls
from backend.provisioners.walls.rules import Guest

_SECONDS_TO_BOOT = {"kvm": 300, "tcg": 900}
_SECONDS_FOR_CARDS_TO_RETURN = 20
_LINES_OF_THE_LOG = 6
_SERVER_GONE = "its file server on the machine has ended. Stop and start the environment"


class LibvirtProvisioner:
    kind: Kind = "vm"

    def __init__(self, folder: Path, host: Host, walls: Walls, may_emulate: bool = False) -> None:
        self._host, self._walls = host, walls
        self._starts = RUN_FOLDER / f"labyard-{host.machine_id[:8]}"
        self._engine = Engine(self._notice)
        self._bases = Bases(folder / "vm-bases", host.settings)
        self._disks = Disks(folder / "vm-disks", Disk)
        self.depot: Depot = VmDepot(self._disks, self._bases)
        self._slots = threading.RLock()
        self._changed: Callable[[], None] = lambda: None
        self._datasets: dict[str, Datasets] = {}
        self._channels: dict[str, Channel] = {}
        self.offer = Offer(self._engine, host, self._starts, may_emulate)
        self.cards = Passthrough(host.settings.vm_cards, folder / "cards.json", self._lent_cards)

    def prepare(self, progress: Progress) -> None:
        self._bases.tidy()
        self.offer.look(progress)

    def watch(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        threading.Event().wait()  # Each new connection listens by itself.

    @explained()
    def instances(self) -> list[Instance]:
        folders = self._folders()
        alive, network = self._engine.running() if folders else set(), self.offer.network
        return [
            Instance(
                folder.id,
                labels.disk_id,
                folder.id in alive,
                labels.cpu_millis,
                tuple(labels.cores),
                network.endpoint(labels.slot) if network and folder.id in alive else None,
                labels.memory_bytes,
                is_rebooting=bool(folder.noted("rebooted")),
            )
            for folder in folders
            for labels in [folder.labels or Labels("", 0, 0, [], 0, [])]
        ]

    @explained()
    def start(
        self, order: StartOrder, cores: Sequence[int], progress: Progress, cancel: threading.Event
    ) -> None:
        folder = self._folder(order.id)
        if order.id not in self._engine.running():
            if order.has_run:
                raise ProvisionError(f"The VM ended while it restarted: {_last_lines(folder)}")
            self.offer.for_start()  # Before an image is built for nothing.
            self.forget(order.id)
            base = self._provide_disk(order, progress, cancel)
            progress("Starting the VM")
            self._create(order, cores, base, folder)
        shares.join(folder, running.qemu_of(folder))
        progress("Restarting, as asked from inside" if order.has_run else "Booting")
        limit, vms = self._host.settings.boot_timeout, self.offer.vms
        wait_for_sshd(
            str(self._guest(order).address),
            limit.total_seconds()
            if limit
            else _SECONDS_TO_BOOT[(vms and vms.accelerator) or "tcg"],
            partial(_check_booting, folder),
            partial(_last_lines, folder),
            cancel,
        )
        self._disks[order.disk_id].order_to_drop_scratch.unlink(missing_ok=True)
        folder.note("rebooted", "")

    def resize(self, order: StartOrder, cores: Sequence[int]) -> None:
        raise ProvisionError("A VM gets another size only by a restart.")

    @explained()
    def stop(self, order: StartOrder) -> str:
        folder = self._folder(order.id)
        if not (labels := folder.labels):
            return "Its machine has restarted." if order.has_run else ""
        # A VM that never came up holds nobody's work, and may not hear its power button.
        how = self._end(folder, self._host.stop_grace_seconds if order.has_run else 0)
        shares.end(folder)
        if self._disks[order.disk_id].is_in_use():
            raise ProvisionError("The disk is still in use on the machine.")
        if not folder.noted("ended"):
            self.cards.wait_until_back(labels.cards, _SECONDS_FOR_CARDS_TO_RETURN)
            folder.note("ended")
        return folder.noted("halted") or (how if order.has_run else "")

    def boot_log(self, start_id: str) -> str:
        return self._folder(start_id).boot_log()

    @explained()
    def forget(self, start_id: str) -> None:
        folder = self._folder(start_id)
        if channel := self._channels.pop(start_id, None):
            channel.close()
        self._datasets.pop(start_id, None)
        if folder.path.exists():
            shares.end(folder)
            folder.remove()
            self.keep_walls()

    def disks(self) -> list[str]:
        return self._disks.ids()

    @explained()
    def delete_disk(self, disk_id: str) -> None:
        self._disks[disk_id].delete()

    @explained()
    def keep_walls(self) -> None:
        if network := self.offer.network:
            with self._slots:
                self._walls.ensure(network.bridge(self._taken_slots()))

    @explained()
    def keep_mounts(self, order: StartOrder) -> Mounts:
        folder, home = self._folder(order.id), self._disks[order.disk_id].home_of(order.owner)
        running.qemu_of(folder)
        servers = shares.servers_of(folder)
        if shares.DATASETS in servers:
            datasets = self._datasets_of(folder).keep(servers[shares.DATASETS].pid, order)
        else:
            datasets = tuple(
                Mounted(name=one.name, writable=one.writable, problem=_SERVER_GONE)
                for one in order.datasets
            )
        needs_a_ticket = any(is_kerberized(one.pid) for one in servers.values())
        is_home_lost = home == "lab" and shares.HOME not in servers
        return Mounts(home, datasets, needs_a_ticket, _SERVER_GONE if is_home_lost else "")

    @explained()
    def read(self, order: StartOrder) -> Reading:
        return running.read(self._folder(order.id), self._channel(order.id), order.spec)

    @explained()
    def work(self, order: StartOrder) -> Work:
        link = self._guest(order).link
        return running.work(self._folder(order.id), self._channel(order.id), link)

    @explained()
    def fetch(self, spec: Spec) -> None:
        if not self.offer.vms:
            raise ProvisionError("No image is fetched ahead before the machine is ready.")
        self._bases.provide(spec, lambda _: None)

    def has_its_cards(self, order: StartOrder) -> bool:
        return True  # Nothing on the machine can take them from a running VM.

    def own_processes(self, pids: Sequence[int]) -> set[int]:
        return set()  # A guest's are none of the machine's.

    def tell(self, order: StartOrder, text: str) -> None:
        running.qemu_of(self._folder(order.id))
        self._channel(order.id).tell(text)

    @explained()
    def halt(self, order: StartOrder, reason: str) -> None:
        (folder := self._folder(order.id)).note("halted", reason)
        self._end(folder, self._host.stop_grace_seconds)

    def save(self, order: StartOrder, save: SaveOrder) -> Saved:
        raise ProvisionError("A VM cannot be saved as an image.")

    @explained()
    def clear_images(self) -> None:
        self._bases.clear(self._disks.base_ids())

    def _provide_disk(self, order: StartOrder, progress: Progress, cancel: threading.Event) -> Base:
        disk = self._disks[order.disk_id]
        if not disk.must_be_made(order):
            return self._bases.get(disk.base_id)
        base = unless_cancelled(lambda: self._bases.provide(order.spec, progress), cancel)
        progress("Making the disk")
        disk.create(order.spec.disk_bytes, base)
        return base

    def _create(
        self, order: StartOrder, cores: Sequence[int], base: Base, folder: StartFolder
    ) -> None:
        (accelerator, network), disk = self.offer.for_start(), self._disks[order.disk_id]
        devices = self.cards.devices(order.cards)
        with self._slots:
            if not (free := sorted(set(SLOTS) - self._taken_slots())):
                raise ProvisionError(f"The machine runs {len(SLOTS)} VMs, and can run no more.")
            amount = order.spec.cpu_millis
            folder.make(
                Labels(
                    order.disk_id,
                    amount,
                    order.spec.memory_bytes,
                    list(cores),
                    free[0],
                    list(order.cards),
                )
            )
        folder.show(disk.file, folder.disk)
        folder.show(base.file, folder.base)

        def serve(tag: str) -> str:
            uid, seconds = self.offer.qemu_uid, self._host.mount_seconds
            return shares.serve(folder, tag, order.owner, uid, cores, seconds)

        home = provide_home(order, disk, partial(serve, shares.HOME))
        serve(shares.DATASETS)
        if not (server := (servers := shares.servers_of(folder)).get(shares.DATASETS)):
            raise ProvisionError(f"The VM's files cannot be served.{shares.complaints(folder)}")
        self._datasets_of(folder).mount_for_start(server.pid, order)

        bridge, guest = network.bridge(), network.guest(free[0])
        given = variables.for_start(order, amount // 1000, {}, self._walls.variables(bridge))
        texts = seed.contents(order, home, bridge, guest, given)
        if disk.order_to_drop_scratch.exists():
            texts["drop-scratch"] = order.disk_id
        seed.write(folder.seed, texts)
        self.keep_walls()  # No code from the disk has run yet, and none runs without the walls.
        parts = domain.Parts(
            accelerator, cores, base.header.format, bridge.name, guest, list(servers), devices
        )
        try:
            self._engine.create(domain.describe(order, folder, parts))
        except ProvisionError as error:
            raise ProvisionError(f"{error}{shares.complaints(folder)}") from None

    def _end(self, folder: StartFolder, seconds: int) -> str:
        return ending.end(self._engine, folder, self._channel(folder.id), seconds)

    def _notice(self, start_id: str, what: Happening) -> None:
        self._folder(start_id).note("rebooted" if what == "rebooted" else "ending", what)
        self._changed()

    def _folder(self, start_id: str) -> StartFolder:
        return StartFolder(self._starts / start_id)

    def _folders(self) -> list[StartFolder]:
        return [StartFolder(path) for path in self._starts.glob("?" * 32)]

    def _guest(self, order: StartOrder) -> Guest:
        if not ((labels := self._folder(order.id).labels) and self.offer.network):
            raise ProvisionError("The environment is not running.")
        return self.offer.network.guest(labels.slot)

    def _taken_slots(self) -> set[int]:
        return {labels.slot for folder in self._folders() if (labels := folder.labels)}

    def _lent_cards(self) -> set[str]:
        present = (folder.labels for folder in self._folders() if not folder.noted("ended"))
        return {card for labels in present if labels for card in labels.cards}

    def _datasets_of(self, folder: StartFolder) -> Datasets:
        return self._datasets.setdefault(folder.id, Datasets(folder.path, self._host.mount_seconds))

    def _channel(self, start_id: str) -> Channel:
        return self._channels.setdefault(start_id, Channel(self._folder(start_id).channel))


def _check_booting(folder: StartFolder) -> None:
    try:
        running.qemu_of(folder)
    except ProvisionError:
        raise ProvisionError(f"The VM ended while it booted: {_last_lines(folder)}") from None
    if seed.FAILED in folder.boot_log():
        raise ProvisionError(f"The VM could not be set up: {_last_lines(folder)}")


def _last_lines(folder: StartFolder) -> str:
    log = folder.boot_log()
    return (
        one_line(last_lines(log, _LINES_OF_THE_LOG)) if log.strip() else "its console stayed empty."
    )
