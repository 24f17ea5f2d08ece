"""The peers' machine: Docker, the default image with its own sshd, and a jump host before it."""

import itertools
import shlex
import time

from backend.provisioners.docker.default_image import NAME
from benchmarks.beside import ssh
from benchmarks.beside.bench import Bench
from tests.support.lab.dockerd import Dockerd
from tests.support.lab.hosts import Host
from tests.support.lab.members import new_key

_JUMP_PORT = 2200


class PlainMachine:
    def __init__(self, bench: Bench) -> None:
        self._ports = itertools.count(10000)
        self.host = Host(bench.lab.sandbox, "plain")
        self.address = bench.lab.hub.plug_in(self.host, 20)
        Dockerd(self.host)
        self.keys = self.host.folder / "keys"
        self.keys.mkdir()
        new_key(self.keys / "host")
        new_key(self.keys / "person")
        options = (
            f"-h {self.keys}/host -oAuthorizedKeysFile={self.keys}/person.pub -oStrictModes=no"
        )
        self.sshd = f"mkdir -p /run/sshd && exec /usr/sbin/sshd -De -f /dev/null {options}"

    def ssh_to(self, port: int, *flags: str) -> list[str]:
        return ssh.line(self.keys / "person", f"root@{self.address}", port, *flags)

    def start(self, image: str = NAME) -> int:
        """Return the port of its sshd."""
        port = next(self._ports)
        self._run(image, self.sshd, f"--name=c{port}", f"--publish={port}:22", "--memory=256m")
        return port

    def time_a_start(self, image: str = NAME) -> float:
        began = time.perf_counter()
        ssh.until_in(self.ssh_to(port := self.start(image)))
        took = time.perf_counter() - began
        self.delete(port)
        return took

    def delete(self, port: int) -> None:
        self.host.run("docker", "rm", "--force", f"c{port}")

    def behind_a_jump_host(self) -> list[str]:
        """Return the `ssh` line of a container."""
        self._run(NAME, f"{self.sshd} -p {_JUMP_PORT}", "--network=host")
        jump = self.ssh_to(_JUMP_PORT, "-W%h:%p")
        line = self.ssh_to(self.start(), f"-oProxyCommand={shlex.join(jump)}")
        ssh.until_in(line)
        return line

    def _run(self, image: str, script: str, *flags: str) -> None:
        keys = f"--volume={self.keys}:{self.keys}:ro"
        self.host.run("docker", "run", "--detach", keys, *flags, image, "sh", "-c", script)
