"""A test lab of one or two machines, with this program on the portal's host."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from typing_extensions import Unpack

from benchmarks.beside import ssh
from labyard import Client
from labyard.fields import EnvironmentFields
from tests.support.lab.campus import Campus
from tests.support.lab.hosts import clean_variables
from tests.support.lab.lab import Lab
from tests.support.lab.machine import PROGRAMS
from tests.support.lab.members import Member
from tests.support.lab.release import reading_older_replies, unpack_release
from tests.support.lab.sandbox import Sandbox

URL = "http://127.0.0.1:8000"
CPUS = 64
"""What the machine offers. Its environments share the real cores."""

_NETWORK_NAMESPACE = 0x40000000


@dataclass
class Person:
    name: str
    key: Path
    token: str
    client: Client

    def start(self, name: str, **fields: Unpack[EnvironmentFields]) -> list[str]:
        """Return its `ssh` line."""
        self.client.wait(self.client.create(name, **fields), timeout=300)
        return ssh.line(self.key, f"{self.name}+{name}@127.0.0.1", 2222)

    def command(self, *arguments: object, folder: Path | None = None) -> None:
        """Run the `labyard` command, and discard its output."""
        variables = clean_variables(LABYARD_URL=URL, LABYARD_TOKEN=self.token)
        line, nothing = [str(PROGRAMS / "labyard"), *map(str, arguments)], subprocess.DEVNULL
        done = subprocess.run(
            line, env=variables, cwd=folder, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE
        )
        if done.returncode:
            raise RuntimeError(f"{line} has failed: {done.stderr.decode()}")

    def delete(self, name: str) -> None:
        self.client.wait(self.client.delete(name, purge=True), timeout=300)


@dataclass
class Bench:
    lab: Any
    people: list[Person]
    campus: Any = None
    """A registry and package mirrors, which the lab is set up to use."""

    @property
    def admin(self) -> Person:
        """The admin has no SSH key."""
        return Person("admin", Path(), self.lab.admin_token, self.lab.admin)

    @property
    def machine(self) -> Any:
        return self.lab.machines["large"]

    def browser(self, person: Person) -> httpx.Client:
        """Return a client for the pages, which is signed in."""
        link = httpx.URL(self.lab.hub.operator("sign-in-link", person.name))
        browser = httpx.Client(base_url=URL, trust_env=False, timeout=300)
        browser.get(link.raw_path.decode())
        return browser


@contextmanager
def bench(
    people: int = 1, is_released: bool = False, on_a_campus: bool = False, has_two: bool = False
) -> Iterator[Bench]:
    with Sandbox() as sandbox, ExitStack() as stack:
        release = unpack_release(sandbox.folder) if is_released else None
        if release:
            stack.enter_context(reading_older_replies())
        names = ["large", "second"] if has_two else ["large"]
        lab = Lab(sandbox, sizes=dict.fromkeys(names, (CPUS, "20G")), release=release, pids=4096)
        stack.enter_context(lab.admin)
        if campus := Campus(lab) if on_a_campus else None:
            stack.enter_context(lab.hub.with_settings(network=campus.settings))
            lab.until_online()
        found = []
        for member in (Member(lab, f"person{number}") for number in range(people)):
            member.client.close()
            client = stack.enter_context(Client(URL, member.token))
            found.append(Person(member.name, member.key, member.token, client))
        # The lab's relays to the real loopback would be measured too.
        stack.enter_context(in_the_network_of(lab.hub.host.pid))
        yield Bench(lab, found, campus)
        lab.assert_no_errors_logged()


@contextmanager
def in_the_network_of(pid: int) -> Iterator[None]:
    """For this thread, and all that it starts."""
    with (
        Path("/proc/thread-self/ns/net").open() as own,
        Path(f"/proc/{pid}/ns/net").open() as theirs,
    ):
        _enter(theirs.fileno())
        try:
            yield
        finally:
            _enter(own.fileno())


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _NETWORK_NAMESPACE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
