"""The Docker provisioner: the order of the steps. The steps are in the files beside it."""

import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from docker.errors import NotFound

from backend.protocol.messages import StartOrder
from backend.protocol.spec import Kind
from backend.provisioners.docker import (
    container,
    default_image,
    handover,
    kit,
    network,
    start_files,
)
from backend.provisioners.docker.bases import Base, Bases
from backend.provisioners.docker.disks import Disks
from backend.provisioners.docker.engine import Engine, explained
from backend.provisioners.docker.pull import pull
from backend.provisioners.interface import Cancelled, Instance, Progress, ProvisionError
from backend.provisioners.programs import last_lines, run
from backend.provisioners.waiting import unless_cancelled

_SECONDS_FOR_SSHD = 60


class DockerProvisioner:
    kind: Kind = "container"

    def __init__(self, folder: Path, host: container.Host, base_image: str) -> None:
        self._folder = folder
        self._host = host
        self._base_image = base_image
        self._engine = Engine()
        self._bases = Bases(self._engine, folder / "bases")
        self._disks = Disks(folder / "disks")
        self._ours = f"{container.MACHINE_LABEL}={host.machine_id}"
        self._setting_up = threading.Lock()
        self._prepared: tuple[Base, Path] | None = None

    @explained()
    def prepare(self, progress: Progress) -> None:
        api = self._engine.api
        default_image.ensure(api, self._base_image, progress)
        base = self._bases.unpack(default_image.NAME, progress)
        self._prepared = base, kit.ensure_kit(api, base, self._folder / "kits")
        self._set_up_docker()

    @explained()
    def watch(self, changed: Callable[[], None]) -> None:
        filters = {"label": self._ours, "type": "container", "event": ["die", "destroy"]}
        with closing(self._engine.api.events(filters=filters, decode=True)) as events:
            changed()  # For what happened while nobody was listening.
            for event in events:
                # Docker sends the event before its list shows the change. This waits for that.
                self._inspect(event["Actor"]["Attributes"][container.START_LABEL])
                changed()

    @explained()
    def instances(self) -> list[Instance]:
        listed = self._engine.api.containers(all=True, filters={"label": self._ours})
        return [container.instance_of(row) for row in listed]

    @explained()
    def start(
        self, order: StartOrder, cores: Sequence[int], progress: Progress, cancel: threading.Event
    ) -> None:
        api, name = self._engine.api, container.name_of(order.id)
        disk, start_folder = self._disks[order.disk_id], self._start_folder(order.id)
        details = self._inspect(order.id)
        if details is None or not details["State"]["Running"]:
            self.forget(order.id)
            self._provide_disk(order, progress, cancel)
            progress("Starting the container")
            self._set_up_docker()
            kit_folder = self._default_base_and_kit()[1]
            variables = {"LANG": "C.UTF-8", **self._bases.get(disk.base_id).variables}
            start_files.write(start_folder, order, kit_folder, variables)
            container.create(api, self._host, order, cores, kit_folder, start_folder)
            api.start(name)
            details = api.inspect_container(name)
        self._check_alive(order.id, details)
        arguments = (disk.file, self._bases.get(disk.base_id).root, start_folder / "go")
        try:
            run(sys.executable, "-IS", handover.__file__, str(details["State"]["Pid"]), *arguments)
        except ProvisionError as error:
            raise ProvisionError(f"The disk could not be attached: {error}") from error
        self._wait_for_sshd(order.id, details, cancel)

    @explained()
    def stop(self, order: StartOrder) -> str:
        ending = ""
        details = self._inspect(order.id)
        if details is None:
            return "Its container was removed from outside Labyard." if order.has_run else ""
        if not details["State"]["Running"]:
            ending = _why_it_ended(details["State"])
        else:
            # A container that never came up holds nobody's work, and may not hear a signal.
            grace = self._host.stop_grace_seconds if order.has_run else 0
            self._engine.api.stop(details["Id"], timeout=grace)
            details = self._inspect(order.id)
            if details and details["State"]["Running"]:
                raise ProvisionError("The container's processes have not ended yet.")
            if details and details["State"]["ExitCode"] and grace:
                ending = f"Programs that had not ended after {grace} s were killed."
        self._disks[order.disk_id].wait_until_at_rest()
        return ending

    @explained()
    def forget(self, start_id: str) -> None:
        with suppress(NotFound):
            self._engine.api.remove_container(container.name_of(start_id))
        start_files.remove(self._start_folder(start_id))

    def disks(self) -> list[str]:
        return self._disks.ids()

    @explained()
    def delete_disk(self, disk_id: str) -> None:
        self._disks[disk_id].delete()

    def _start_folder(self, start_id: str) -> Path:
        return self._folder / "starts" / start_id

    def _default_base_and_kit(self) -> tuple[Base, Path]:
        assert self._prepared, "prepare comes before start"
        return self._prepared

    def _set_up_docker(self) -> None:
        """Before each start too, since `docker system prune` takes both away."""
        with self._setting_up:
            kit.ensure_empty_image(self._engine.api)
            network.ensure(self._engine.api)

    def _inspect(self, start_id: str) -> dict[str, Any] | None:
        try:
            return dict(self._engine.api.inspect_container(container.name_of(start_id)))
        except NotFound:
            return None

    def _provide_disk(self, order: StartOrder, progress: Progress, cancel: threading.Event) -> None:
        disk, image = self._disks[order.disk_id], order.spec.image
        if disk.exists():
            progress("Checking the disk")
            disk.check()
            return
        if not order.disk_is_new:
            raise ProvisionError(
                f"The disk is missing from the machine ({disk.folder}). Ask an admin to restore it."
            )

        def fetch() -> Base:
            if image is None:
                return self._default_base_and_kit()[0]
            pull(self._engine.api, image, progress)
            return self._bases.unpack(image, progress)

        base = unless_cancelled(fetch, cancel)
        progress("Making the disk")
        disk.create(order.spec.disk_bytes, base.id)

    def _check_alive(self, start_id: str, details: dict[str, Any] | None) -> None:
        if details is None:
            raise ProvisionError("The container was removed while it started.")
        if not details["State"]["Running"]:
            raise ProvisionError(f"The container ended while it started: {self._log(start_id)}")

    def _log(self, start_id: str) -> str:
        output = self._engine.api.logs(container.name_of(start_id), tail=10)
        return last_lines(output.decode(errors="replace"))

    def _wait_for_sshd(
        self, start_id: str, details: dict[str, Any], cancel: threading.Event
    ) -> None:
        address = details["NetworkSettings"]["Networks"][network.NAME]["IPAddress"]
        began, pause = time.monotonic(), 0.005
        while not _sshd_answers(address):
            if cancel.wait(pause):
                raise Cancelled
            pause = min(pause * 1.3, 0.5)
            if pause > 0.05:
                self._check_alive(start_id, self._inspect(start_id))
            if time.monotonic() - began > _SECONDS_FOR_SSHD:
                raise ProvisionError(
                    f"sshd did not answer within {_SECONDS_FOR_SSHD} s: {self._log(start_id)}"
                )


def _sshd_answers(address: str) -> bool:
    try:
        with socket.create_connection((address, start_files.SSH_PORT), timeout=2) as connection:
            return connection.recv(256).startswith(b"SSH-")
    except OSError:
        return False


def _why_it_ended(state: dict[str, Any]) -> str:
    if state["Status"] == "created":
        return ""
    if state["ExitCode"] == 0:
        return "It was shut down from outside Labyard, or from inside."
    if state["OOMKilled"]:
        return "It ran out of memory."
    return f"It was killed, or its machine or Docker restarted (exit status {state['ExitCode']})."
