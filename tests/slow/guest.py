"""A machine of the lab with a kernel of its own, so with an NFS client and cgroup v2."""

import base64
import shlex
from pathlib import Path

from tests.lab.hosts import Host
from tests.lab.libvirtd import QEMU_CONF
from tests.lab.machine import PROGRAMS
from tests.lab.waiting import until
from tests.slow.emulator import Emulator
from tests.slow.guest_image import guest_image

_AGENT = shlex.quote(str(PROGRAMS / "labyard-agent"))
_SETTINGS = '[machine]\ncpus = 4\nmemory = "2G"\ndisk = "20G"\npids = 300\nstop_grace = "3s"\n'

# The host is only a cable from the hub to the guest, which takes its address.
_WIRING = """
ip address flush dev eth0
ip link add cable up type bridge
ip tuntap add tap mode tap
ip link set tap up master cable
ip link set eth0 master cable
"""
_SERVICES = """
set -e
hostname {name}
ip address add {address}/24 dev eth1
ip link set eth1 up
dockerd --live-restore >/var/log/dockerd.log 2>&1 &
mkdir -p /etc/labyard /var/lib/lxcfs /run/rpc_pipefs
lxcfs /var/lib/lxcfs >/var/log/lxcfs.log 2>&1 &
modprobe --all nfsv4 rpcsec_gss_krb5
mount -t rpc_pipefs sunrpc /run/rpc_pipefs
"""
# Whenever an emulated CPU restores its FPU, QEMU rewrites flags of the first CPU without a lock
# (cpu_clear_ignne), and those of virtualisation are among them. A VM that runs there soon crashes,
# or takes the guest with it. So libvirt, and the agent that picks the cores, get only the second.
_ON_THE_SECOND_CPU = """
set -e
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/second
echo 1 >/sys/fs/cgroup/second/cpuset.cpus
echo $$ >/sys/fs/cgroup/second/cgroup.procs
libvirtd -d
"""


class Guest:
    def __init__(self, lab, name, number, settings=""):
        """`settings` continues the agent's file, whose last table is [machine]."""
        image, names, kdc = guest_image(), lab.hub.names(), lab.office.kdc
        self.name = name
        self.host = host = Host(lab.ground, name)
        self.address = lab.hub.plug_in(host, number)
        host.run("sh", "-ec", _WIRING)
        self._emulator = Emulator(
            host,
            image,
            *["-netdev", "tap,id=lab,ifname=tap,script=no,downscript=no"],
            *["-device", f"virtio-net-pci,netdev=lab,romfile=,mac=02:00:00:00:01:{number:02x}"],
        )
        self.run(_SERVICES.format(name=name, address=self.address))
        hosts = {"127.0.0.1": "localhost", **names, self.address: f"{names[self.address]} {name}"}
        self.write("/etc/hosts", "".join(f"{address} {hosts[address]}\n" for address in hosts))
        self.write("/etc/krb5.conf", Path(kdc.variables["KRB5_CONFIG"]).read_text())
        kdc.add_service(f"host/{names[self.address]}", host.folder / "keytab")
        self.write("/etc/krb5.keytab", (host.folder / "keytab").read_bytes(), mode=0o600)
        self.run("rpc.gssd -f -v >/var/log/gssd.log 2>&1 &")
        self.write("/etc/labyard/labyard.toml", _SETTINGS + settings)
        self.write("/etc/labyard/token", lab.admin.add_machine(name).token, mode=0o600)
        # It enrols by itself, since each start of Python takes many seconds here.
        self._starting_the_agent = (
            f"{_AGENT} run --portal={lab.hub.inner_url} --token-file=/etc/labyard/token"
            " >>/var/log/agent.log 2>&1 & echo $! >/run/agent.pid"
        )
        self.run(self._starting_the_agent)

        def is_online():
            assert self._agent_runs(), f"The agent ended:\n{self.log()}"
            return any(m.name == name and m.state == "online" for m in lab.admin.machines())

        until(is_online, seconds=240, what=lambda: f"{lab.admin.machines()}\n{self.log()}")

    def start_libvirt(self):
        """With KVM, on the emulated processor's own virtualisation."""
        self.write("/etc/libvirt/qemu.conf", QEMU_CONF)
        self.run("modprobe --all tun kvm_amd && chgrp kvm /dev/kvm && chmod 660 /dev/kvm")
        self.run("rm -rf /etc/libvirt/qemu/networks && virtlogd -d")
        self.run("kill $(cat /run/agent.pid)")
        until(lambda: not self._agent_runs(), seconds=120)
        self.run(_ON_THE_SECOND_CPU + self._starting_the_agent)

    def run(self, command, check=True, stdin="", timeout=240):
        """As root, in `sh`. What it leaves running must have its output redirected."""
        return self._emulator.run(command, check, stdin, timeout)

    def write(self, path, content, mode=0o644, uid=0):
        data = content.encode() if isinstance(content, str) else content
        install = f"install -D -m {mode:o} -o {uid} /dev/stdin {shlex.quote(str(path))}"
        self.run(f"base64 -d | {install}", stdin=base64.b64encode(data).decode())

    def log(self):
        return self.run("cat /var/log/agent.log").stdout

    def _agent_runs(self):
        return self.run("kill -0 $(cat /run/agent.pid)", check=False).returncode == 0
