"""The sequence that starts a container. The modules beside this one hold the single steps."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import NotFound

from backend.protocol.messages import DesiredStart, Owner
from backend.provisioners.atomic import remove_folder
from backend.provisioners.docker import (
    bootstrap_tools,
    container,
    gpus,
    id_maps,
    image_change,
    preallocation,
    secrets,
    start_files,
)
from backend.provisioners.docker.bases import Base
from backend.provisioners.docker.endings import why_it_ended
from backend.provisioners.docker.engine import translate_errors
from backend.provisioners.docker.isolated import (
    attach,
    handover,
    layout,
    set_up_disk,
    shared_folders,
)
from backend.provisioners.docker.monitor import ContainerMonitor
from backend.provisioners.docker.running import RunningContainer
from backend.provisioners.inside.files import SSHD_PID_FILE
from backend.provisioners.interface import (
    Cancelled,
    Progress,
    ProvisionError,
    explain_errors,
)
from backend.provisioners.isolated import kernel
from backend.provisioners.isolation import run_isolated
from backend.provisioners.mounts import account_of, provide_home
from backend.provisioners.programs import last_lines, send_line
from backend.provisioners.readiness import wait_for_sshd
from backend.provisioners.threads import in_thread, unless_cancelled

_HANDOVER_SECONDS = 100
_SECONDS_FOR_SSHD = 60


class ContainerStarter(ContainerMonitor):
    _obstacle_to_root = ""

    @translate_errors()
    def start(
        self, order: DesiredStart, cores: Sequence[int], progress: Progress, cancel: threading.Event
    ) -> None:
        if self.command_of(order).has_begun:
            return  # The command may have ended by now, and must not run again.
        disk, start_folder = self._disks[order.disk_id], self._start_folder(order.id)
        network, has_begun = self._network_of(order), start_folder.exists()
        details = self._inspect(order.id) if has_begun else None
        if details and not network.has(order.id):  # An earlier release began this start.
            self._stop_container(order)
            details = None
        if details is None or not details["State"]["Running"]:
            if has_begun:
                self.forget(order.id)
            network.ensure_bridge()
            self._provide_disk(order, progress, cancel)
            upload = order.command and order.command.upload
            archive = self.uploads.provide(order.id, upload, progress, cancel) if upload else None
            progress("Starting the container")
            details = self._start_container(order, cores, archive)
        self._check_alive(order.id, details)
        pid, base = details["State"]["Pid"], self._bases.get(disk.base_id)
        self._running[order.id] = RunningContainer(details["Id"], pid)
        gpus.check_devices(pid, order.cards, self._host.gpus)
        connecting = in_thread(partial(self._connect, order, pid))
        try:
            home = self._mount_everything(order, pid, base, progress, cancel)
        finally:
            wait([connecting])
        # No code from the disk has run yet, and none may run without the firewall.
        connecting.result()
        self._clusters.join(order, pid)
        secrets.write(pid, order)
        self._continue_until_sshd_listens(order, pid, home, cancel)
        if order.command:
            self._wait_for_upload(order, pid, progress, cancel)
            self.command_of(order).begin(pid)

    @translate_errors()
    def forget(self, start_id: str) -> None:
        with suppress(NotFound):
            self._engine.api.remove_container(container.name_of(start_id))
        remove_folder(self._start_folder(start_id))
        for network in self._networks:
            network.remove(start_id)
        self._access.pop(start_id, None)
        self._running.pop(start_id, None)
        self._shared.pop(start_id, None)
        self._halt_reasons.pop(start_id, None)

    def _start_container(
        self, order: DesiredStart, cores: Sequence[int], archive: Path | None
    ) -> dict[str, Any]:
        api, name = self._engine.api, container.name_of(order.id)
        folder, tools_folder = self._start_folder(order.id), self._base_and_tools()[1]
        variables, base = self._variables(order, cores), self._base_under(order)
        trusted, obstacle = self._host.portal_certificates, self._obstacle_to_root
        start_files.write(folder, order, base, tools_folder, variables, trusted, obstacle)
        self._cuda_fit(order, base).save(folder)
        if order.command:
            self.command_of(order).write(variables, base, archive)
        self._network_of(order).add(order)
        folders = tools_folder, self._dev_tools.folder, folder
        create = partial(container.create, api, self._host, order, cores, *folders)
        try:
            create()
        except NotFound:  # This is the first start, or the first after `docker system prune`.
            with self._setup_lock:
                bootstrap_tools.ensure_empty_image(api)
            create()
        api.start(name)
        return dict(api.inspect_container(name))

    def _connect(self, order: DesiredStart, pid: int) -> None:
        network = self._network_of(order)
        if order.loan:
            address, folder = network.address_of(order.id), self._start_folder(order.id)
            self._lent_rules.add(address, order.loan.walls, folder)
        else:
            self._ensure_user_firewall()
        network.connect(order.id, pid)

    def _mount_everything(
        self, order: DesiredStart, pid: int, base: Base, progress: Progress, cancel: threading.Event
    ) -> str:
        """Return which home the container has."""
        disk, start_folder = self._disks[order.disk_id], self._start_folder(order.id)
        try:
            self._hand_over(order, pid, base)
        except ProvisionError:
            with suppress(ProvisionError):
                disk.wait_until_detached(5)
            if not disk.file.exists() or disk.is_in_use() or order.disk_is_new:
                raise
            # Some damage shows only when the disk is mounted.
            disk.update(is_suspect=True)
            self._provide_disk(order, progress, cancel)
            self._hand_over(order, pid, base)
        self._watch_disk(order)
        home = provide_home(order, disk, partial(self._mount_home, pid, order.owner))
        if start_files.obstacle_to_root(start_folder):
            run_isolated(set_up_disk.main, _HANDOVER_SECONDS, pid=pid, home_is=home)
        self._share_folders(order, pid)
        self._access_of(order).datasets.mount_for_start(pid, order)
        self._sync_lxcfs(order, pid)
        return home

    def _continue_until_sshd_listens(
        self, order: DesiredStart, pid: int, home: str, cancel: threading.Event
    ) -> None:
        """Watch for sshd's PID file. For each test connection, sshd would start once more."""

        def has(file: str) -> bool:
            return os.path.lexists(f"/proc/{pid}/root{file}")

        def listens() -> bool:
            # On a busy machine the first process may not be at this pipe yet, so it is told again.
            send_line(self._start_folder(order.id) / "go", home)
            return has(SSHD_PID_FILE)

        def check_alive() -> None:
            self._check_alive(order.id, self._inspect(order.id))
            if has(start_files.SSHD_HAS_ENDED):
                raise ProvisionError(f"Its SSH server did not start: {self._log(order.id)}")

        log = partial(self._log, order.id)
        wait_for_sshd(listens, _SECONDS_FOR_SSHD, check_alive, log, cancel)

    def _wait_for_upload(
        self, order: DesiredStart, pid: int, progress: Progress, cancel: threading.Event
    ) -> None:
        command, pause = self.command_of(order), 0.005
        while not command.note_unpacked(pid):
            if cancel.wait(pause := min(pause * 1.3, 0.2)):
                raise Cancelled
            if pause > 0.05:
                progress("Unpacking your files")
                self._check_alive(order.id, self._inspect(order.id))

    def _share_folders(self, order: DesiredStart, pid: int) -> None:
        if not (shared := order.command and order.command.shared_folders):
            return
        source = self._inspect(shared.start_id)
        if not (source and source["State"]["Running"]):
            raise ProvisionError("The environment that has the job's folder is not running.")
        with explain_errors("The job's folder could not be mounted: ", end="."):
            run_isolated(
                shared_folders.attach,
                _HANDOVER_SECONDS,
                pid=pid,
                source_pid=source["State"]["Pid"],
                paths=shared.paths,
                root=id_maps.root_of(order.owner) if layout.is_mapped(pid) else 0,
            )

    def _provide_disk(
        self, order: DesiredStart, progress: Progress, cancel: threading.Event
    ) -> None:
        disk, drive, spec = self._disks[order.disk_id], self._host.drive, order.spec
        self._guard.restore_deleted(order, disk)
        if disk.needs_creating(order):
            base = self._new_base(order, progress, cancel)
            drive.wait_for_space(order.id, lambda: -drive.spare_bytes(), progress, cancel)
            progress("Making the disk")
            disk.create(spec.disk_bytes, base.id)
        else:
            self._guard.check(order, disk, progress, cancel)
            disk.ensure_free_inodes()
        wants_all = spec.disk_is_exact or order.disk_is_new
        accepts_less = order.is_booked or not spec.disk_is_exact
        reserve = partial(preallocation.reserve, disk, drive, wants_all, accepts_less)
        drive.wait_for_space(order.id, reserve, progress, cancel)
        if spec.changes_image:
            base = self._new_base(order, progress, cancel)
            if base.id != disk.base_id:
                progress("Changing the image")
                image_change.change_image(disk, base, order.owner.home_path)

    def _new_base(self, order: DesiredStart, progress: Progress, cancel: threading.Event) -> Base:
        base = unless_cancelled(lambda: self._base_of(order.spec, progress), cancel)
        # A disk that has its image still starts: its owner must reach the files, and may have
        # installed another CUDA.
        if (fit := self._cuda_fit(order, base)).cannot_run:
            raise ProvisionError(fit.warning)
        return base

    def _hand_over(self, order: DesiredStart, pid: int, base: Base) -> None:
        disk, folder = self._disks[order.disk_id], self._start_folder(order.id)
        disk.add_backup_links()
        layer = self._bases.users_layer(base)
        with explain_errors("The disk could not be attached: ", end="."):
            run_isolated(
                handover.main,
                _HANDOVER_SECONDS,
                pid=pid,
                folder=folder,
                uid_map=id_maps.uid_map(order.owner),
                gid_map=id_maps.gid_map(order.owner),
                owner=(order.owner.uid, order.owner.gid),
                root=id_maps.root_of(order.owner),
                is_mapped=not start_files.obstacle_to_root(folder),
                may_nest=order.may_nest,
                file=disk.backup_link,
                base=base.root,
                users_layer=layer and (str(layer), base.user.uid, base.user.parents_uid),
                is_backed=self._host.drive.can_reserve,
                is_limited=disk.unbacked_bytes > 0,
            )
        disk.update(has_spare_inodes=True)

    def _mount_home(self, pid: int, owner: Owner) -> str:
        """Mount the home while the first process waits. Return why there is none, or ""."""
        if any(mount.path == f"{layout.DISK}{owner.home}" for mount in kernel.mounts(pid)):
            return ""
        root = id_maps.root_of(owner) if layout.is_mapped(pid) else 0
        given = {"pid": pid, "home": owner.home, "account": account_of(owner), "root": root}
        return str(run_isolated(attach.attach_home, self._host.mount_seconds, **given))

    def _stop_container(self, order: DesiredStart) -> str:
        """Stop the container. Return how it ended, unless that was by a normal stop."""
        details = self._inspect(order.id)
        if details is None:
            return "Its container was removed from outside Labyard." if order.has_run else ""
        if not details["State"]["Running"]:
            return why_it_ended(self._engine.api, details)
        # A container that never came up holds nobody's work, and may not react to a signal.
        has_run = order.has_run or self.command_of(order).has_begun
        grace = order.loan.grace_seconds if order.loan else self._host.stop_grace_seconds
        grace = grace if has_run else 0
        found = RunningContainer(details["Id"], details["State"]["Pid"])
        have_ended = self._end_container(order, found, grace)
        details = self._inspect(order.id)
        if details and details["State"]["Running"]:
            raise ProvisionError("The container's processes have not ended yet.")
        if grace and (not have_ended or (details and details["State"]["ExitCode"])):
            return f"Programs that had not ended after {grace} s were killed."
        return ""

    def _check_alive(self, start_id: str, details: dict[str, Any] | None) -> None:
        if details is None:
            raise ProvisionError("The container was removed while it started.")
        if not details["State"]["Running"]:
            raise ProvisionError(f"The container ended while it started: {self._log(start_id)}")

    def _log(self, start_id: str) -> str:
        output = self._engine.api.logs(container.name_of(start_id), tail=10)
        return last_lines(output.decode(errors="replace"))
