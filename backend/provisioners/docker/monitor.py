"""Monitors and maintains running containers, for the agent's periodic tasks."""

import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import NotFound

from backend.protocol.images import Origin
from backend.protocol.messages import DesiredStart
from backend.protocol.spec import Spec
from backend.provisioners import cgroups, lxcfs
from backend.provisioners.atomic import read_if_exists
from backend.provisioners.clusters import files as cluster_files
from backend.provisioners.clusters.networks import ClusterNetworks
from backend.provisioners.disk_guard import DiskGuard
from backend.provisioners.disks import Disks
from backend.provisioners.docker import (
    bootstrap_tools,
    bridges,
    container,
    cuda,
    default_image,
    gpus,
    preallocation,
    start_files,
)
from backend.provisioners.docker.bases import Base, Bases
from backend.provisioners.docker.command import Command
from backend.provisioners.docker.dev_tools import DevTools
from backend.provisioners.docker.disks import ContainerTransfer, Disk
from backend.provisioners.docker.engine import Engine, translate_errors
from backend.provisioners.docker.isolated import attach, end_programs
from backend.provisioners.docker.lent_firewall import LentRules
from backend.provisioners.docker.network import Network
from backend.provisioners.docker.pins import ImagePins
from backend.provisioners.docker.running import ContainerPrograms, RunningContainer, holds
from backend.provisioners.docker.snapshots import ContainerSnapshots
from backend.provisioners.docker.uploads import Uploads
from backend.provisioners.firewall import other_firewalls
from backend.provisioners.firewall.enforcer import Firewall
from backend.provisioners.firewall.rules import Bridge
from backend.provisioners.host import Host
from backend.provisioners.inside import certificates, files
from backend.provisioners.interface import (
    Counters,
    DiskTransfer,
    Mounts,
    Progress,
    ProvisionError,
    Reading,
    SparseDisk,
)
from backend.provisioners.isolation import run_isolated
from backend.provisioners.mounts import is_kerberized
from backend.provisioners.revocation import Access

_UNSHARE_INTERVAL_SECONDS = 10
_SECONDS_TO_DIE = 3


class ContainerMonitor:
    _dev_tools: DevTools
    """It is there once the machine is prepared."""

    def __init__(self, folder: Path, host: Host, firewall: Firewall) -> None:
        self._folder = folder
        self._host = host
        self._firewall = firewall
        self._engine = Engine()
        self._network, self._lent_network = self._networks = [
            Network(self._engine, firewall, host, folder / "starts", is_lent)
            for is_lent in (False, True)
        ]
        self._lent_rules = LentRules(self._lent_network, firewall, folder / "lent")
        self._bases = Bases(self._engine, folder / "bases", host.settings)
        self._disks = Disks(folder / "disks", Disk)
        self._guard = DiskGuard(host.drive, host.alarms)
        self.transfer: DiskTransfer = ContainerTransfer(self._disks, self._bases)
        self.snapshots = ContainerSnapshots(self._disks, self._bases, host)
        self.uploads = Uploads(folder / "uploads", host.drive)
        self._label = f"{container.MACHINE_LABEL}={host.machine_id}"
        self._clusters = ClusterNetworks(folder / "starts", host.machine_id)
        self._setup_lock, self._renew_lock = threading.Lock(), threading.Lock()
        self._prepared: tuple[Base, Path] | None = None
        self.pins = ImagePins(self._bases, lambda: self._prepared and self._prepared[0])
        self._access: dict[str, Access] = {}
        self._halt_reasons: dict[str, str] = {}
        self._shared: dict[str, tuple[float, int]] = {}
        self._running: dict[str, RunningContainer] = {}

    @translate_errors()
    def ensure_firewall(self) -> None:
        try:
            self._ensure_user_firewall()
        finally:
            self._lent_rules.ensure()
        other_firewalls.open_iptables()
        for network in self._networks:
            network.repair()

    def join_dockers_zone(self) -> None:
        other_firewalls.join_dockers_zone(found.name for found in self._networks if found.bridge)

    def _close_dockers_bridges(self) -> None:
        self._firewall.docker_bridges = bridges.named_by_docker(self._engine.api)
        self._ensure_user_firewall()
        self._lent_rules.ensure()

    @translate_errors()
    def sync_mounts(self, order: DesiredStart) -> Mounts:
        pid, folder = self._container(order).pid, self._start_folder(order.id)
        access = self._access_of(order)
        with suppress(OSError):  # The container has just ended.
            access.follow(order, pid, ContainerPrograms(pid, folder, partial(self.halt, order)))
            if not access.has_guests_to_end(order):
                start_files.update_credential(folder, order)
        datasets = access.datasets.sync(pid, order)
        self._sync_lxcfs(order, pid)
        self._clusters.follow(order, pid)
        if self._prepared and cluster_files.are_outdated(folder, order):
            self._renew(order, sorted(os.sched_getaffinity(pid)))
        home = self._disks[order.disk_id].home_of(order.owner)
        return Mounts(
            home,
            datasets,
            is_kerberized(pid),
            obstacle_to_root=start_files.obstacle_to_root(folder),
            entrypoint_status=self._container(order).exit_status("entrypoint"),
            setup_status=self._container(order).exit_status("setup"),
            on_start_status=self._container(order).exit_status("on-start"),
            cuda_warning=cuda.saved_warning(folder),
        )

    @translate_errors()
    def read(self, order: DesiredStart) -> Reading:
        return self._container(order).read(self._disks[order.disk_id])

    @translate_errors()
    def maintain_disk(self, order: DesiredStart) -> bool:
        disk, drive = self._disks[order.disk_id], self._host.drive
        if not disk.is_in_use():
            return True  # The container has just ended.
        if not self._watch_disk(order):
            return False
        if disk.is_suspect:
            return True
        try:
            inside = self._container(order).space()
        except (ProvisionError, FileNotFoundError):
            return True  # The container has just ended.
        free_inside, (looked_at, shared) = inside.f_bavail * inside.f_frsize, self._sharing(order)
        with self._guard.own_writes(disk):
            if time.monotonic() > looked_at + _UNSHARE_INTERVAL_SECONDS:
                shared = preallocation.unshare(disk, drive)
                self._shared[order.id] = time.monotonic(), shared
            shortfall = preallocation.maintain(disk, drive, order.spec.disk_is_exact, free_inside)
        drive.shortages[order.id] = max(shortfall, shared)
        return True

    @translate_errors()
    def sparse_disk(self, order: DesiredStart) -> SparseDisk | None:
        disk = self._disks[order.disk_id]
        if preallocation.is_backed(disk, self._host.drive) and not self._sharing(order)[1]:
            return None
        return SparseDisk(disk.stored_bytes, cgroups.unwritten_bytes(self._container(order).pid))

    @translate_errors()
    def set_paused(self, order: DesiredStart, is_paused: bool) -> None:
        cgroups.set_frozen(self._container(order).pid, is_paused)

    @translate_errors()
    def read_activity(self, order: DesiredStart) -> Counters:
        return self._container(order).read_activity()

    @translate_errors()
    def fetch(self, spec: Spec) -> None:
        if not self._prepared:
            raise ProvisionError("No image is fetched ahead before the machine is ready.")
        self._base_of(spec, lambda _: None)

    @translate_errors()
    def can_open_gpus(self, order: DesiredStart) -> bool:
        return self._container(order).can_open_gpus(self._engine.api)

    @translate_errors()
    def own_processes(self, pids: Sequence[int]) -> set[int]:
        """Return those of `pids` that run in one of this machine's containers."""
        ids = [row["Id"] for row in self._engine.api.containers(filters={"label": self._label})]
        return {pid for pid in pids if any(holds(container_id, pid) for container_id in ids)}

    @translate_errors()
    def notify(self, order: DesiredStart, text: str) -> None:
        self._container(order).notify(text)

    @translate_errors()
    def halt(self, order: DesiredStart, reason: str, seconds: int | None = None) -> None:
        self._halt_reasons[order.id] = reason
        with suppress(OSError):  # For the next agent, unless the drive is full.
            (self._start_folder(order.id) / "halted").write_text(reason)
        grace = self._host.stop_grace_seconds if seconds is None else seconds
        self._end_container(order, self._container(order), grace)

    @translate_errors()
    def clear_images(self) -> None:
        self.uploads.remove_unused()
        if self._prepared:
            self._bases.clear({*self._disks.base_ids(), self._prepared[0].id})
            current = self._prepared[1], self._dev_tools.folder
            bootstrap_tools.remove_unused(self._engine.api, current)

    def command_of(self, order: DesiredStart) -> Command:
        folder = self._start_folder(order.id) / "command"
        return Command(order, folder, self._disks[order.disk_id], self._bases)

    def ensure_log_writer(self, order: DesiredStart) -> None:
        self.command_of(order).ensure_log_writer(self._container(order).pid)

    def _sync_lxcfs(self, order: DesiredStart, pid: int) -> None:
        mounted, current = self._start_folder(order.id) / "lxcfs", lxcfs.running() or ""
        if lxcfs.was_checked() and current != read_if_exists(mounted):
            with suppress(ProvisionError):  # A failure affects only `free` and similar tools.
                source = lxcfs.FOLDER if current else None
                run_isolated(attach.attach_lxcfs, self._host.mount_seconds, pid=pid, lxcfs=source)
                mounted.write_text(current)

    def _sharing(self, order: DesiredStart) -> tuple[float, int]:
        """Return when the disk was last searched for shared blocks, and the shortfall then."""
        return self._shared.get(order.id, (0, 0))

    def _watch_disk(self, order: DesiredStart) -> bool:
        """Return False if the disk's file was deleted, and keep its loop device for a rescue."""
        if not (is_there := self._guard.watch(order, disk := self._disks[order.disk_id])):
            disk.keep_attached(True)
        return is_there

    def _end_container(self, order: DesiredStart, found: RunningContainer, grace: int) -> bool:
        """Return False if programs were still running after `grace` seconds, and were killed."""
        deadline, have_ended = time.monotonic() + grace, True
        with suppress(OSError):  # The container has just ended.
            cgroups.set_frozen(found.pid, False)
        if grace and not (order.command and order.command.stops_its_own):
            places = {"pid": found.pid, "folder": self._start_folder(order.id)}
            with suppress(ProvisionError):  # The first process then signals all programs itself.
                have_ended = run_isolated(
                    end_programs.end_all, 2 * grace + 10, grace=grace, **places
                )
        seconds_left = max(1, math.ceil(deadline - time.monotonic())) if grace else 0
        seconds_left = seconds_left if have_ended else 0
        with found.abort_fuse_after(seconds_left + _SECONDS_TO_DIE):
            self._engine.api.stop(found.id, timeout=seconds_left)
        return have_ended

    def _ensure_user_firewall(self) -> None:
        # The rules must stay while Docker is down, since the containers keep running.
        self._firewall.ensure(self._bridge())
        self._network.ensure_forwards()
        self._clusters.sync()

    def _container(self, order: DesiredStart) -> RunningContainer:
        """Return the running container. It is cached, so periodic tasks do not call Docker."""
        if order.id not in self._running and (details := self._inspect(order.id)):
            self._running[order.id] = RunningContainer(details["Id"], details["State"]["Pid"])
        if (found := self._running.get(order.id)) is None or not found.is_alive():
            raise ProvisionError("The environment is not running.")
        return found

    def _renew(self, order: DesiredStart, cores: Sequence[int]) -> None:
        folder, tools_folder = self._start_folder(order.id), self._base_and_tools()[1]
        with self._renew_lock:
            variables, base = self._variables(order, cores), self._base_under(order)
            trusted = self._host.portal_certificates
            start_files.renew(folder, order, base, tools_folder, variables, trusted)
        self._container(order).reload_sshd()

    def _access_of(self, order: DesiredStart) -> Access:
        return self._access.get(order.id) or self._access.setdefault(
            order.id, Access(self._start_folder(order.id), self._host, is_container=True)
        )

    def _variables(self, order: DesiredStart, cores: Sequence[int]) -> dict[str, str]:
        from_lab = self._firewall.variables(self._bridge())
        from_lab |= certificates.variables(self._host.portal_certificates, "container")
        from_lab |= cluster_files.variables(order)
        from_lab["XDG_RUNTIME_DIR"] = f"/run/user/{order.owner.uid}"
        from_lab["HOSTNAME"] = order.name
        base = self._base_under(order)
        given = files.variables_for(order, len(cores), base.variables, from_lab)
        if project := order.spec.project:
            account = {"HOME": order.owner.home_path, "USER": order.owner.name}
            given = project.applied_to(given, account | order.startup.variables)
        given |= gpus.variables(order.cards, given, self._cuda_fit(order, base).compat_folder)
        return self._dev_tools.add_to(given, base, order.owner)

    def _cuda_fit(self, order: DesiredStart, base: Base) -> cuda.Fit:
        known = [self._host.gpus[uuid] for uuid in order.cards if uuid in self._host.gpus]
        return cuda.fit(base.root, base.variables, known)

    def _base_under(self, order: DesiredStart) -> Base:
        return self._bases.get(self._disks[order.disk_id].base_id)

    def _start_folder(self, start_id: str) -> Path:
        return self._folder / "starts" / start_id

    def _base_and_tools(self) -> tuple[Base, Path]:
        assert self._prepared, "prepare comes before start"
        return self._prepared

    def _bridge(self) -> Bridge:
        return self._network.bridge or self._network.ensure_bridge()

    def _network_of(self, order: DesiredStart) -> Network:
        return self._lent_network if order.loan else self._network

    def _inspect(self, start_id: str) -> dict[str, Any] | None:
        try:
            return dict(self._engine.api.inspect_container(container.name_of(start_id)))
        except NotFound:
            return None

    def _base_of(self, spec: Spec, progress: Progress) -> Base:
        if spec.origin and spec.origin.base:
            return self._bases.get(spec.origin.base)
        if (origin := spec.origin) and origin.snapshot and origin.digest:
            name = spec.image or "snapshot"
            return self.snapshots.provide_image(name, origin, progress)
        if spec.image is None or spec.image == default_image.NAME:
            return self._base_and_tools()[0]
        if spec.public_image_only:
            return self._bases.provide_public(spec.image, progress)
        return self._bases.provide(spec.image, spec.origin or Origin(), progress)
