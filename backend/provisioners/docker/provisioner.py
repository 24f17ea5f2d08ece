"""Prepares a machine for containers, and lists, resizes and stops them."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from backend.protocol.messages import DesiredStart
from backend.protocol.quantities import show_size
from backend.protocol.spec import Kind
from backend.provisioners import cgroups, lxcfs
from backend.provisioners.atomic import read_if_exists, read_state, write_atomic
from backend.provisioners.docker import (
    bootstrap_tools,
    container,
    default_image,
    preallocation,
    safe_root,
)
from backend.provisioners.docker.dev_tools import DevTools
from backend.provisioners.docker.engine import translate_errors
from backend.provisioners.docker.starter import ContainerStarter
from backend.provisioners.interface import (
    Instance,
    Progress,
    ProvisionError,
)

log = logging.getLogger(__name__)


class DockerProvisioner(ContainerStarter):
    kind: Kind = "container"

    @translate_errors()
    def prepare(self, progress: Progress) -> None:
        api = self._engine.api
        self._network.ensure_bridge()
        self._close_dockers_bridges()
        self._bases.clean_up()
        default_image.ensure(api, self._host.settings.base_image, progress)
        base = self._bases.unpack(default_image.NAME, progress)
        self._obstacle_to_root = safe_root.obstacle_to_root(base.folder.parent)
        if self._obstacle_to_root:
            self._host.advice["root"] = f"Containers run without root. {self._obstacle_to_root}"
        tools_folder = bootstrap_tools.ensure_tools(api, base, self._folder / "kits")
        if not self._prepared:
            self._dev_tools = DevTools(self._engine, base, self._folder / "dev-tools")
            self._dev_tools.keep_fetching(self._host.advice)
        self._prepared = base, tools_folder
        lxcfs.ensure()

    @translate_errors()
    def watch(self, changed: Callable[[], None]) -> None:
        filters = {"type": ["container", "network"], "event": ["create", "die", "destroy"]}
        with closing(self._engine.api.events(filters=filters, decode=True)) as events:
            changed()  # Catch up on changes from before the subscription.
            if self._prepared:
                self._close_dockers_bridges()
            for event in events:
                labels = event["Actor"]["Attributes"]
                if event["Type"] == "network":
                    self._close_dockers_bridges()
                elif labels.get(container.MACHINE_LABEL) == self._host.machine_id:
                    start_id = labels[container.START_LABEL]
                    if event["Action"] != "create" and self._start_folder(start_id).exists():
                        # Docker sends the event before its list shows the change. This waits.
                        self._inspect(start_id)
                        changed()

    @translate_errors()
    def instances(self) -> list[Instance]:
        listed = self._engine.api.containers(all=True, filters={"label": self._label})
        found = []
        for row in listed:
            if (key := row["Labels"][container.START_LABEL]) != self._host.self_test_id:
                endpoint = self._network.endpoint_of(key) or self._lent_network.endpoint_of(key)
                found.append(container.instance_of(row, self._resized(key), endpoint))
        return found

    @translate_errors()
    def resize(self, order: DesiredStart, cores: Sequence[int]) -> None:
        found, spec = self._container(order), order.spec
        # With cgroup v2 the kernel would kill a program to get under the limit.
        if (used := cgroups.counts_of(found.pid).memory_bytes) > spec.memory_bytes:
            raise ProvisionError(
                "The environment keeps its old size until its programs use less than "
                f"{show_size(spec.memory_bytes)} of memory. They use {show_size(used)}."
            )
        self._engine.api.update_container(found.id, **container.limits(spec, cores))
        # Otherwise new programs would still use the old number of threads.
        self._renew(order, cores)
        labels = json.dumps(container.size_labels(spec, cores))
        write_atomic(self._start_folder(order.id) / "resized", labels, lasting=False)

    @translate_errors()
    def stop(self, order: DesiredStart) -> str:
        if self._disks[order.disk_id].is_in_use():
            with suppress(OSError):
                self._watch_disk(order)
        ending = self._stop_container(order)
        self._network_of(order).remove(order.id)
        self._release_disk(order)
        written = read_if_exists(self._start_folder(order.id) / "halted")
        return self._halt_reasons.get(order.id) or written or ending

    def address_of(self, order: DesiredStart) -> str:
        """Return the address at which this machine reaches a running container."""
        return str(self._network_of(order).address_of(order.id))

    @translate_errors()
    def docker_version(self) -> str:
        return str(self._engine.api.version()["Version"])

    def boot_log(self, start_id: str) -> str:
        return ""

    def disks(self) -> dict[str, int]:
        return self._disks.stored_bytes()

    @translate_errors()
    def delete_disk(self, disk_id: str) -> None:
        self._disks[disk_id].wait_until_detached()
        self._disks[disk_id].delete()

    def _resized(self, start_id: str) -> dict[str, str]:
        return read_state(self._start_folder(start_id) / "resized")

    def _release_disk(self, order: DesiredStart) -> None:
        disk = self._disks[order.disk_id]
        self._guard.restore_deleted(order, disk)
        if not disk.file.exists() and (device := disk.loop_device):
            disk.wait_until_detached(except_loop_device=True)
            with suppress(ProvisionError):  # This frees the reserved space for the copy.
                preallocation.trim_free_blocks(device)
            self._guard.rescue(order, disk, device)
        disk.keep_attached(False)
        disk.wait_until_detached()
        self._guard.release(order, disk)
        try:
            preallocation.release_unused(disk, self._host.drive)
        except (OSError, ProvisionError) as error:
            log.warning("The unused space of %s could not be given back: %s", disk.file, error)
