"""One machine of the lab: a host on the lab's network, with its own dockerd and agent."""

import sys
from pathlib import Path

from tests.lab.dockerd import Dockerd

PROGRAMS = Path(sys.executable).parent


class Machine:
    def __init__(self, hub, host, number, cpus, memory):
        self.name = host.name
        self.host = host
        self.state_folder = host.folder / "agent"
        self._hub = hub
        self._number = number
        self._config = host.folder / "labyard.toml"
        self._config.write_text(
            f'[machine]\ncpus = {cpus}\nmemory = "{memory}"\npids = 300\nstop_grace = "3s"\n'
        )
        hub.plug_in(host, number)
        self.dockerd = Dockerd(host, **{"live-restore": True})

    def enrol(self, token):
        self.host.run(*self._agent("enrol"), f"--portal={self._hub.inner_url}", f"--token={token}")

    def start_agent(self):
        self.agent = self.host.spawn("agent", *self._agent("run"), f"--config={self._config}")

    def power_on(self):
        self.host.power_on()
        self._hub.plug_in(self.host, self._number)
        self.dockerd.start()
        self.start_agent()

    def disks(self):
        return sorted((self.state_folder / "disks").glob("*"))

    def _agent(self, verb):
        return PROGRAMS / "labyard-agent", verb, f"--state-dir={self.state_folder}"
