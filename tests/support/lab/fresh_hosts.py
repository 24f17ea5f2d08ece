"""Freshly installed hosts with systemd, and an admin's desk from which the playbook sets them up.

They are made of namespaces, so they are far quicker than an emulated guest.
"""

import shutil
from pathlib import Path

from tests.support.images.fresh_system import fresh_system, unpack
from tests.support.lab.hosts import Host
from tests.support.lab.playbook import SSH_OPTIONS, Play
from tests.support.lab.waiting import until

ADDRESSES = {
    "ldap.lab.test": "192.0.2.1",  # The desk.
    "lab.test": "192.0.2.2",
    "gpu1.lab.test": "192.0.2.3",
    "gpu2.lab.test": "192.0.2.4",
}

_BOOT = Path(__file__).with_name("boot_systemd.sh")
# Its unit would take these namespaces for a container, and not start.
_RUN_LXCFS = "[Unit]\nConditionVirtualization=\n"


class Desk:
    def __init__(self, sandbox):
        self.host = Host(sandbox, "desk")
        self.key = shutil.copy(fresh_system() / "key", self.host.folder)
        self.host.run("ip", "link", "add", "switch", "up", "type", "bridge")
        self.host.run("ip", "address", "add", "192.0.2.1/24", "dev", "switch")

    def play(self, clone, groups, variables, *options):
        """`groups` has the names of each group's hosts."""
        groups = {
            group: {name: {"ansible_host": ADDRESSES[name]} for name in names}
            for group, names in groups.items()
        }
        return Play(self.host, clone, self.key, groups, variables, *options)


class FreshHost:
    def __init__(self, desk, name):
        self.name, self.address = name, ADDRESSES[name]
        self.host = desk.host
        self.ssh = ["ssh", *SSH_OPTIONS.split(), "-i", desk.key, f"keeper@{self.address}"]
        short_name, sandbox = name.partition(".")[0], desk.host.sandbox
        carrier = Host(sandbox, short_name)
        link = ["type", "veth", "peer", "name", "eth0", "netns", carrier.pid]
        desk.host.run_in_network("ip", "link", "add", short_name, "up", "master", "switch", *link)
        carrier.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        carrier.run("ip", "link", "set", "eth0", "up")
        carrier.run("ip", "route", "add", "default", "via", "192.0.2.1")

        self.root = unpack(carrier.folder / "root")
        # Debian's and Ubuntu's installers give a host's own name this address.
        lines = ["127.0.0.1 localhost", f"127.0.1.1 {name} {short_name}"]
        lines += [f"{address} {other}" for other, address in ADDRESSES.items() if other != name]
        self.write("/etc/hosts", "".join(f"{line}\n" for line in lines))
        self.write("/etc/hostname", f"{short_name}\n")
        self.write("/etc/systemd/system/lxcfs.service.d/run.conf", _RUN_LXCFS)
        cgroup = f"{sandbox.folder.name}/{short_name}"
        self.process = carrier.spawn("systemd", _BOOT, self.root, cgroup)
        self.process.until(lambda: self.run("true", check=False).returncode == 0)

    def run(self, command, check=True, timeout=900):
        """Run a command as the account `keeper`."""
        done = self.host.run(*self.ssh, command, check=False, timeout=timeout)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    def until(self, command, seconds=900):
        until(lambda: self.run(command, check=False).returncode == 0, seconds, pause=2)

    def write(self, path, text, mode=0o644):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
