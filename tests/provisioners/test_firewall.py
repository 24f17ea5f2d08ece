"""The firewall. Each blocked address has a real listener, which the machine itself can reach."""

import re
import shutil
import sys
from ipaddress import ip_address, ip_network

import pytest

from labyard import DidNotStart, Refused
from tests.support.lab.members import run
from tests.support.lab.reachability import KNOCK, listeners, reached
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)


@pytest.fixture
def listen():
    with listeners() as on:
        yield on


def test_an_environment_reaches_the_outside_the_portal_and_the_gateway_but_no_machine(
    lab, ada, bob, listen
):
    own, other, outside = lab.machines[ada.create("a").machine], lab.machines["medium"], lab.files
    assert bob.create("b").machine == own.name != other.name
    listen(own.host, 7000, 53)
    listen(other.host, 7000, 5432, 88)
    listen(outside.host, 7000, 80, 111)
    outside.host.run("ip", "address", "replace", "169.254.169.254/32", "dev", "eth0")
    own.host.run("ip", "route", "replace", "169.254.169.254", "via", outside.address)
    bridge = ada.output("a", "ip route show default | cut -d' ' -f3")
    neighbour = bob.output("b", "hostname -i")
    doors = ada.output("a", "echo ${LABYARD_URL#http://} $LABYARD_SSH_HOST:$LABYARD_SSH_PORT")

    open_ones = [*doors.split(), "192.0.2.2:88", f"{other.address}:88", f"{own.address}:53"]
    open_ones += [f"{outside.address}:7000", f"{other.address}:5432"]
    shut = [f"{own.address}:7000", f"{bridge}:7000", f"{other.address}:7000", "169.254.169.254:80"]
    shut += [f"{outside.address}:2049", f"{outside.address}:111"]
    shut += [f"{neighbour}:22", f"{own.address}:{own.ssh_ports()[neighbour]}"]
    assert own.host.run(sys.executable, "-", *shut, stdin=KNOCK).stdout.split() == shut
    assert reached(ada, "a", *open_ones, *shut) == open_ones

    # With this off, as on some machines, iptables sees nothing that stays on a bridge.
    setting = "/proc/sys/net/bridge/bridge-nf-call-iptables"
    own.host.run("sh", "-c", f"echo 0 > {setting}")
    try:
        assert reached(ada, "a", *shut) == []
    finally:
        own.host.run("sh", "-c", f"echo 1 > {setting}")
    assert ada.output("a", "ip -6 address") == ""


def test_the_ports_that_an_nfs_server_registers_for_its_locks_are_closed(lab, ada, listen):
    server, lockd = lab.files, 100021
    listen(server.host, 7001, 7002)
    ada.create("a")
    targets = [f"{server.address}:7001", f"{server.address}:7002"]
    with (server.host.folder / "passwd").open("a") as passwd:
        print("_rpc:x:111:65534::/:", file=passwd)
    rpcbind = server.host.spawn("rpcbind", "rpcbind", "-f")
    call = f"ctypes.CDLL('libtirpc.so.3').pmap_set({lockd}, 4, 6, 7001)"
    command = (sys.executable, "-c", f"import ctypes; assert {call}")
    rpcbind.until(lambda: server.host.run(*command, check=False).returncode == 0)
    try:
        assert reached(ada, "a", *targets) == targets
        lab.admin.add_dataset("remote", f"{server.address}:/data")
        until(lambda: reached(ada, "a", *targets) == targets[1:])
    finally:
        rpcbind.end()


def test_root_inside_cannot_ask_the_nfs_server_for_a_home_while_the_dataset_reads(lab, ada, shared):
    secret = lab.files.add_home("/homes", "victim", 4242) / "secret"
    secret.write_text("thesis")
    program = shutil.which("nfs-cat")
    for file in (program, *(w for w in run("ldd", program).stdout.split() if "/libnfs" in w)):
        shutil.copy(file, shared)
    lab.admin.add_dataset("tools", str(shared))
    machine = lab.machines[ada.create("thief").machine]
    url = lab.files.url("/homes/victim/secret", uid=4242)
    stealing = f"sudo LD_LIBRARY_PATH=/datasets/tools /datasets/tools/nfs-cat '{url}'"
    refused = ada.ssh("thief", stealing)
    assert (refused.stdout, "Failed to mount" in refused.stderr) == ("", True), refused.stderr

    # Only the firewall is in the way, and an agent that finds its rules gone restores them.
    machine.agent.end()
    tables = re.findall(r"table inet labyard\w+", machine.host.run("nft", "list", "tables").stdout)
    taking_down = "; ".join(f"flush chain {table.removeprefix('table ')} judge" for table in tables)
    machine.host.run("nft", taking_down)
    assert ada.output("thief", stealing) == "thesis"
    machine.start_agent()
    until(lambda: ada.ssh("thief", stealing).stdout == "")
    machine.host.run("nft", taking_down)
    # The second is what it says if they go just as it puts them up.
    machine.agent.until(
        lambda: re.search("changed from outside|removes them", machine.agent.output)
    )
    until(lambda: ada.ssh("thief", stealing).stdout == "")


def test_nothing_starts_on_a_machine_whose_firewall_cannot_be_set_up(lab, ada):
    machine = lab.machines[ada.create("x").machine]
    ada.settle(ada.client.stop("x"))
    nft = shutil.which("nft")
    machine.host.run("mount", "--bind", "/bin/false", nft)
    try:
        with pytest.raises(
            (DidNotStart, Refused), match=r"firewall .* not installed|needs an admin"
        ):
            ada.settle(ada.client.start("x"))
        [broken] = until(
            lambda: [machine for machine in lab.admin.machines() if machine.state == "broken"]
        )
        assert "The firewall rules are not installed" in broken.detail
    finally:
        machine.host.run("umount", "--lazy", nft)
    lab.until_online()
    assert ada.settle(ada.client.start("x")).state == "running"


@pytest.mark.slow
def test_a_lab_can_switch_root_off(lab, ada):
    ada.create("x")
    ada.output("x", "sudo cp /usr/bin/id /usr/bin/kept && sudo chmod u+s /usr/bin/kept")
    with lab.hub.with_settings(environments={"root": False}):
        ada.restart("x")
        assert ada.ssh("x", "sudo -n true").returncode == 1
        assert ada.output("x", "kept -u; touch /scratch/x") == str(ada.uid)
        with pytest.raises(Refused, match="one of the lab's"):
            ada.client.create("y", image="anything:1")


@pytest.mark.slow
def test_containers_move_to_the_configured_network_once_none_is_running(lab, ada, listen):
    machine, outside = lab.machines[ada.create("x").machine], lab.files
    # A campus server whose address is in the containers' network.
    hidden = re.sub(r"\d+\.\d+$", "200.1", ada.output("x", "hostname -i"))
    outside.host.run("ip", "address", "add", f"{hidden}/32", "dev", "eth0")
    route = ["172.16.0.0/12", "via", outside.address]
    listen(outside.host, 7000)
    try:
        with machine.with_settings(container_network="10.213.0.0/22"):
            machine.host.run("ip", "route", "add", *route)
            assert reached(ada, "x", f"{hidden}:7000") == []
            ada.restart("x")
            assert ip_address(ada.output("x", "hostname -i")) in ip_network("10.213.0.0/23")
            places = f"{hidden}:7000", "10.213.0.1:22", f"{outside.address}:2049"
            listen(machine.host, 22)
            assert reached(ada, "x", *places) == [f"{hidden}:7000"]
            ada.settle(ada.client.stop("x"))
        with machine.with_settings(container_network=f"{outside.address[:-1]}0/24"):
            until(lambda: any("already has a route" in m.detail for m in lab.admin.machines()))
    finally:
        machine.host.run("ip", "route", "delete", *route, check=False)
        outside.host.run("ip", "address", "delete", f"{hidden}/32", "dev", "eth0")
