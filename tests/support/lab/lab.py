"""The whole test lab: its hub, file server and machines."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from labyard import Client
from tests.support.lab.dockerd import default_image_archive
from tests.support.lab.fake_gpus import gpu
from tests.support.lab.hosts import Host
from tests.support.lab.hub import Hub
from tests.support.lab.machine import Machine
from tests.support.lab.members import run
from tests.support.lab.nfs import Nfs
from tests.support.lab.waiting import until

# What each offers. They share this machine's real cores and memory, so their cpusets overlap.
SIZES = {
    "small": (2, "2G"),
    "medium": (4, "8G"),
    "large": (8, "12G", gpu("GPU-a"), gpu("GPU-b", 12288)),
}


class Lab:
    def __init__(
        self,
        sandbox,
        sizes=SIZES,
        port=0,
        ssh_port=0,
        is_large=False,
        release=None,
        docker_kind="system",
        **agent_settings,
    ):
        """`docker_kind` is one of `dockerd.KINDS`."""
        default_image_archive()
        self.sandbox = sandbox
        self.hub = Hub(sandbox, port, ssh_port, is_large, release)
        self.directory_host = self.hub.directory_host
        self.files = Nfs(self.hub, 3)
        self.sign_in_link = self.hub.operator("add-admin", "admin")
        self.admin_token = self.hub.operator("token", "admin")
        self.admin = Client(self.hub.url, self.admin_token)
        self.ssh_options = self._ssh_options()

        def add(number, host):
            machine = Machine(self.hub, host, number, *sizes[host.name], docker_kind=docker_kind)
            machine.enrol(self.admin.add_machine(host.name).token)
            machine.start_agent(**agent_settings)
            return host.name, machine

        hosts = [Host(sandbox, name) for name in sizes]
        with ThreadPoolExecutor() as pool:
            self.machines = dict(pool.map(add, range(11, 255), hosts))
        self.until_online()

    def until_online(self):
        def is_online(machine):
            # Right after a restart, the state is still the one that the earlier agent has reported.
            own = self.machines.get(machine.name)
            return machine.state == "online" and (
                not own or datetime.fromisoformat(machine.raw["seen_at"]) > own.agent_began_at
            )

        until(lambda: all(map(is_online, self.admin.machines())), 240, self.admin.machines)

    def add_to_catalog(self, reference):
        """Add an image to the catalog, since members cannot use one that is only on a machine."""
        self.admin.add_image(f"listed-{len(self.admin.images())}", reference)

    def free(self):
        return {m.name: (m.free_cpus, m.free_memory_bytes) for m in self.admin.machines()}

    def assert_no_errors_logged(self):
        for log in self.sandbox.folder.glob("*/*.log"):
            if log.stem != "dockerd" and "Traceback" in (text := log.read_text()):
                log.write_text("")
                raise AssertionError(f"{log}:\n{text}")

    def _ssh_options(self):
        key = run("ssh-keygen", "-yf", self.hub.data / "keys/gateway").stdout
        known_hosts = self.sandbox.folder / "known_hosts"
        known_hosts.write_text(f"[127.0.0.1]:{self.hub.ssh_port} {key}")
        options = [f"Port={self.hub.ssh_port}", f"UserKnownHostsFile={known_hosts}"]
        options += ["StrictHostKeyChecking=yes", "BatchMode=yes", "IdentitiesOnly=yes"]
        return ["-F", "/dev/null", *(word for option in options for word in ("-o", option))]
