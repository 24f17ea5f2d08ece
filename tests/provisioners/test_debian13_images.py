"""The default images that a Debian 13 machine builds, and the tools that it takes from them."""

from contextlib import closing
from functools import partial
from unittest import mock

import pytest

from backend.provisioners import apt
from backend.provisioners.docker import default_image
from backend.provisioners.libvirt import default_image as default_vm_image
from tests.support.lab.build_cache import cached
from tests.support.lab.dev_tools import supply_dev_tools
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.vm_lab import SIZE, VmLab

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(3600)]

# Each connection leaves before signing in. By default, about 16 get their address banned.
CANCELLED_CONNECTIONS = """
import socket, sys
for _ in range(25):
    with socket.create_connection((sys.argv[1], 22)) as connection:
        print(connection.recv(100).decode().strip())
        connection.sendall(b"SSH-2.0-cancelled\\r\\n")
        connection.recv(100)
"""


def of_debian_13(name, build):
    with mock.patch.object(apt, "bootstrap", partial(apt.bootstrap, release="trixie")):
        return cached(f"trixie-{name}", build)


@pytest.fixture(scope="module")
def vm_lab():
    """A lab whose default images, and so whose bootstrap tools, are Debian 13's."""
    archive = of_debian_13(f"{default_image.NAME.partition(':')[2]}.tar", default_image.bootstrap)
    build_vm = partial(default_vm_image.build, progress=print)
    disk = of_debian_13(f"{default_vm_image.RECIPE}.qcow2", build_vm)
    with Sandbox() as sandbox, VmLab(sandbox) as vm_lab:
        vm_lab.machine.agent.end()
        with closing(vm_lab.machine.dockerd.api()) as api:
            default_image.import_archive(api, archive)
        supply_dev_tools(vm_lab.machine.state_folder, "debian trixie", archive)
        vm_lab.machine.start_agent()
        vm_lab.until_vms()
        vm_lab.lab.admin.add_image("trixie", str(disk))
        yield vm_lab
        vm_lab.lab.assert_no_errors_logged()


def test_the_client_and_the_development_tools_work(vm_lab):
    ada = vm_lab.ada
    ada.create("tools", memory="1G")
    assert ada.output("tools", ". /etc/os-release; echo $VERSION_CODENAME") == "trixie"
    assert "tools" in ada.output("tools", "labyard list").split()
    assert "JOBID" in ada.output("tools", "squeue")
    for suffix, compiler in (("c", "gcc"), ("cpp", "g++")):
        ada.ssh("tools", f"cat >a.{suffix}", stdin='#include <stdio.h>\nint main() { puts("42"); }')
        building = f"make -sB a && ./a && {compiler} -static -O2 -flto a.{suffix} && ./a.out"
        assert ada.output("tools", f"{building} && rm a.{suffix}").split() == ["42", "42"]
    for program in ("uv", "buildah", "crun", "objdump", "readelf", "jupyter lab"):
        assert ada.output("tools", f"{program} --version")
    ada.settle(ada.client.delete("tools", purge=True))


@pytest.mark.parametrize(("kind", "image"), [("container", None), ("vm", "trixie")])
def test_cancelled_connections_do_not_shut_the_gateway_out(vm_lab, kind, image):
    """OpenSSH 9.8 and later ban an address whose connections fail, and all are the gateway's."""
    vm_lab.ada.create(kind, image=image, **SIZE)
    address = vm_lab.ada.output(kind, "echo $SSH_CONNECTION").split()[2]
    done = vm_lab.machine.host.run("python3", "-", address, stdin=CANCELLED_CONNECTIONS)
    assert [line[:19] for line in done.stdout.splitlines()] == ["SSH-2.0-OpenSSH_10."] * 25
    assert vm_lab.ada.output(kind, "echo in") == "in"
