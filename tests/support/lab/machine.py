"""One machine of the lab: a host on the lab's network, with its own dockerd and agent."""

import json
import os
import re
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from tests.support.lab import image_cache
from tests.support.lab.dockerd import Dockerd
from tests.support.lab.fake_gpus import FakeGpus
from tests.support.lab.libvirtd import Libvirtd, supply_vm_image

PROGRAMS = Path(sys.executable).parent


class Machine:
    def __init__(self, hub, host, number, cpus, memory, *cards, docker_kind="system"):
        self.name = host.name
        self.host = host
        self.state_folder = host.folder / "agent"
        self._hub = hub
        self._number = number
        self._config = host.folder / "labyard.toml"
        self._settings = {"cpus": cpus, "memory": memory, "pids": 300, "stop_grace": "3s"}
        self._settings |= {"mount_timeout": "5s", "tickets_folder": "/run"}
        self._settings["portals"] = hub.further_urls
        self.cards = FakeGpus(host.folder, *cards)
        self.address = hub.plug_in(host, number)
        image_cache.supply_docker(host, docker_kind)
        image_cache.supply_agent(self.state_folder, docker_kind)
        self.dockerd = Dockerd(host, kind=docker_kind, **{"live-restore": True})
        self.libvirtd = self.drive = None
        self.agent_variables = {}

    def add_libvirt(self, with_image=True, **settings):
        """Start libvirtd, so that the machine can run emulated VMs."""
        self.libvirtd = Libvirtd(self.host)
        if with_image:
            supply_vm_image(self.state_folder)
        self._settings |= {"accelerator": "tcg", **settings}
        self.agent.end()
        self.start_agent()

    def enrol(self, token):
        self.host.run(*self._agent("enrol"), f"--portal={self._hub.inner_url}", f"--token={token}")

    def doctor(self):
        done = self.host.run(*self._agent("doctor"), f"--config={self._config}", check=False)
        assert done.returncode == ("FAIL" in done.stdout), done.stderr
        return " ".join(done.stdout.split())

    def start_agent(self, program=(), path=None, **settings):
        self._config.write_text(tomli_w.dumps({"machine": self._settings | settings}))
        variables = self._hub.directory_host.kdc.variables | (
            self.cards.variables if self.cards.usual else {}
        )
        variables |= {"PATH": f"{path}:{os.environ['PATH']}"} if path else {}
        variables |= self.agent_variables
        command = [*self._agent("run"), f"--config={self._config}"]
        command[:-3] = program or command[:-3]
        self.agent_began_at = datetime.now(UTC)
        self.agent = self.host.spawn("agent", *command, **variables)

    @contextmanager
    def with_settings(self, **settings):
        self.agent.end()
        self.start_agent(**settings)
        try:
            yield
        finally:
            self.agent.end()
            self.start_agent()

    def power_on(self):
        self.host.power_on()
        self._hub.plug_in(self.host, self._number)
        if self.drive:
            self.drive.mount()
        self.dockerd.start()
        self.libvirtd = self.libvirtd and Libvirtd(self.host)
        self.start_agent()

    @contextmanager
    def cut_off(self):
        """Disconnect the machine from the network. Everything on it keeps running."""
        link = "ip", "link", "set", f"to-{self.host.pid}"
        self._hub.host.run(*link, "nomaster")
        try:
            yield
        finally:
            self._hub.host.run(*link, "master", "switch")

    def sent_bytes(self):
        [link] = json.loads(self.host.run("ip", "-json", "-stats", "link", "show", "eth0").stdout)
        return link["stats64"]["tx"]["bytes"]

    def ssh_ports(self):
        """Return the port on this machine that leads to each container, by its address."""
        rules = self.host.run("nft", "list", "ruleset", "ip").stdout
        return {ip: port for port, ip in re.findall(r"dport (\d+) dnat to ([\d.]+):22", rules)}

    def disks(self):
        return sorted((self.drive.folder if self.drive else self.state_folder).glob("*disks/*"))

    def _agent(self, verb):
        return *self._hub.program("labyard-agent"), verb, f"--state-dir={self.state_folder}"
