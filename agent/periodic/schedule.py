"""Sets up all periodic tasks, and collects their results for the report."""

import platform
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from ipaddress import IPv4Address
from typing import Any

from agent import missing_software
from agent.due import Due
from agent.periodic.environments import EnvironmentTasks
from agent.periodic.gpus import GpuMonitor
from agent.periodic.images import Pins, remove_saved_file
from agent.periodic.mount_checks import MountChecks
from agent.periodic.tickets import Tickets
from agent.self_test import trial
from agent.self_test.runner import SelfTest
from agent.tasks import PeriodicTask, RetryingTasks
from agent.transfer.server import TransferServer
from backend.protocol.clusters import Underlay
from backend.protocol.gpus import GpuReport
from backend.protocol.messages import DesiredState, HostStatus, Inventory
from backend.protocol.mounts import MountCheck
from backend.protocol.moves import TransferEndpoint
from backend.protocol.pins import PinReport
from backend.protocol.self_test import Versions
from backend.protocol.spec import Kind, Spec
from backend.protocol.vms import Vms
from backend.provisioners import lxcfs, routes
from backend.provisioners.dns_relay import DnsRelay
from backend.provisioners.docker.provisioner import DockerProvisioner
from backend.provisioners.firewall.enforcer import Firewall
from backend.provisioners.host import Host
from backend.provisioners.interface import Provisioner
from backend.provisioners.libvirt.provisioner import LibvirtProvisioner
from backend.provisioners.threads import in_thread


class PeriodicTasks:
    def __init__(
        self,
        containers: DockerProvisioner,
        vms: LibvirtProvisioner,
        firewall: Firewall,
        host: Host,
        inventory: Inventory,
        report: Due,
    ) -> None:
        changed = report.now
        monitors: dict[Kind, Provisioner] = {containers.kind: containers, vms.kind: vms}
        transfers = {kind: provisioner.transfer for kind, provisioner in monitors.items()}
        server = TransferServer(transfers, host, host.drive.folder, routes.own_addresses)
        tickets = Tickets(host.machine_id, host.drive.folder, host.settings.tickets_folder)
        pins = Pins(containers.pins, containers.transfer)
        gpus = GpuMonitor(containers.own_processes, host.gpus)
        self._firewall, self._tickets = firewall, tickets
        self._vms, self._server, self._pins = vms, server, pins
        self._alarms, settings = host.alarms, host.settings
        self._advice = host.advice
        self._orders = DesiredState(lab_id="0" * 32)
        self._monitors, self._fetches = monitors, RetryingTasks[Spec]()
        checks = MountChecks(settings.mount_timeout.total_seconds(), lambda: self._checks.wake())
        self._removals = RetryingTasks[str](lambda: self._images.wake())

        def network() -> tuple[tuple[IPv4Address, ...], Underlay | None]:
            return (own := routes.own_addresses()), routes.find_underlay(host.address, own)

        self.firewall = PeriodicTask(self._ensure_firewall, None, 2, changed)
        self.gpus = PeriodicTask(
            lambda: vms.passthrough.record(gpus.check(vms.passthrough.is_waiting)),
            GpuReport(),
            5,
            changed,
        )
        self._containers = containers
        self._docker_version = PeriodicTask(containers.docker_version, "", 60, changed)
        self._missing = PeriodicTask[tuple[str, ...]](_missing_software, (), 60, changed)
        self.self_test = SelfTest(
            host.drive.folder,
            partial(trial.run, containers, host),
            lambda: gpus.in_use,
            lambda: [gpu.uuid for gpu in self.gpus.result.found if gpu.outsiders],
            changed,
        )
        self._self_testing = PeriodicTask(self._advance_self_test, None, 1)
        self._checks = PeriodicTask[tuple[MountCheck, ...]](
            lambda: checks.advance(self._orders, self.environments.homes()), (), 1, changed
        )
        self.environments = EnvironmentTasks(
            monitors, tickets, self.gpus, host, inventory, report.soon
        )
        # The kernel can be slow to answer while many containers start. Reports must not wait.
        self._network = PeriodicTask(network, network(), 5, changed)
        self._prefetch = PeriodicTask(self._fetch_ahead, None, 5)
        self._listener = PeriodicTask[TransferEndpoint | None](
            server.update_listener, None, 10, changed
        )
        self._images = PeriodicTask[tuple[str, ...]](self._remove_images, (), 5, changed)
        self._pinning = PeriodicTask[tuple[PinReport, ...]](
            lambda: pins.advance(self._orders, self._pinning.wake), (), 1, changed
        )
        clearing = min(600, settings.keep_images.total_seconds() / 5)
        self._others = (
            self._network,
            self._prefetch,
            self._listener,
            self._pinning,
            self._docker_version,
            self._missing,
            self._self_testing,
            PeriodicTask(self._clear_images, None, clearing),
            PeriodicTask(firewall.refresh_lookups, None, 10),
            PeriodicTask(containers.join_dockers_zone, None, 30),
            PeriodicTask(DnsRelay().ensure, None, 5),
            PeriodicTask(lxcfs.ensure, None, 5),
            PeriodicTask[Vms | None](vms.support.recheck, None, 5, changed),
        )

    def loops(self) -> list[Callable[[], None]]:
        """Return the tasks' loops, which must not run before the first desired state arrives."""
        tasks = (self.firewall, self.gpus, self._checks, self._images, *self.environments.tasks)
        return [task.run for task in (*tasks, *self._others)]

    def follow(self, desired: DesiredState) -> None:
        """Call this before reconciling: a start needs its firewall and its owner's ticket."""
        before, self._orders, self._firewall.order = self._orders, desired, desired.walls
        if desired.walls != before.walls:
            self.firewall.wake()
        self._tickets.hold(desired.tickets)
        shipments_before = self._server.shipments
        self._server.shipments = (*desired.shipments, *desired.base_shipments, *desired.reads)
        self._pins.retain(desired)
        if desired.pins != before.pins:
            self._pinning.wake()
        self.self_test.follow(desired)
        if desired.sources != before.sources:
            self._checks.wake()
        if desired.images_to_remove:
            self._images.wake()
        if desired.to_fetch != before.to_fetch:
            self._prefetch.wake()
        if self._server.shipments != shipments_before:
            self._listener.wake()
        self.environments.follow(desired)

    def results(self) -> dict[str, Any]:
        addresses, underlay = self._network.result
        surroundings = HostStatus(
            addresses=addresses,
            underlay=underlay,
            checks=self._checks.result,
            cards=self.self_test.annotate(self._vms.passthrough.annotate(self.gpus.result)),
            versions=self._versions(),
            self_test=self.self_test.report,
            outside=self.environments.outside,
            dock=self._listener.result,
            reads_disks=True,
            drive=self.environments.drive.result,
            vms=self._vms.support.vms,
            lacks=(
                *([] if lxcfs.running() else [lxcfs.MISSING_WARNING]),
                *self._vms.passthrough.problems(),
                *self._advice.values(),
                *self._missing.result,
            ),
        )
        return {
            "surroundings": surroundings,
            "insides": self.environments.results(),
            "alarms": self._alarms.active(),
            "pins": self._pinning.result,
            "removed_images": self._images.result,
        }

    def _versions(self) -> Versions:
        return Versions(
            driver=self.gpus.result.driver_version,
            cuda=self.gpus.result.cuda_version,
            docker=self._docker_version.result,
            kernel=platform.release(),
        )

    def _advance_self_test(self) -> None:
        self.gpus.has_run.wait()
        self._docker_version.has_run.wait()
        if self._docker_version.problem:
            self._docker_version.wake()
        else:
            is_prepared = self._containers.pins.is_prepared
            self.self_test.advance(self.gpus.result, self._versions(), is_prepared)

    def _ensure_firewall(self) -> None:
        # If one engine is down, the other engine's environments must still get their firewall.
        futures = [in_thread(monitor.ensure_firewall) for monitor in self._monitors.values()]
        for future in wait(futures).done:
            future.result()

    def _fetch_ahead(self) -> None:
        """Fetch the images of upcoming reservations. A start reports an error that persists."""
        specs, monitors = self._orders.to_fetch, self._monitors
        self._fetches.advance({spec: partial(monitors[spec.kind].fetch, spec) for spec in specs})

    def _remove_images(self) -> tuple[str, ...]:
        due = self._orders.images_to_remove
        self._removals.advance({image.id: partial(remove_saved_file, image) for image in due})
        return self._removals.done()

    def _clear_images(self) -> None:
        for monitor in self._monitors.values():
            monitor.clear_images()


def _missing_software() -> tuple[str, ...]:
    return tuple(missing.text for missing in missing_software.find() if missing.is_required)
