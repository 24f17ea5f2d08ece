"""One cluster over two machines, from its start until nothing is left of it."""

import json
import sys

import pytest

from backend.protocol.clusters import PORT
from tests.support.lab.reachability import KNOCK, reached
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)

# One datagram as a tunnel carries it, to port 7000 of a member. It says what it was told to.
TUNNELLED = """
import socket, struct, sys
machine, port, vni, mac, member, word = sys.argv[1:]
udp = struct.pack("!4H", 7000, 7000, 8 + len(word), 0) + word.encode()
ip = struct.pack("!BBH4xBBH", 0x45, 0, 20 + len(udp), 64, 17, 0)
ip += socket.inet_aton("198.19.0.200") + socket.inet_aton(member)
total = sum(struct.unpack("!10H", ip))
ip = ip[:10] + struct.pack("!H", ~((total & 0xFFFF) + (total >> 16)) & 0xFFFF) + ip[12:]
frame = bytes.fromhex(mac.replace(":", "") + "020000000001" + "0800") + ip + udp
packet = struct.pack("!II", 1 << 27, int(vni) << 8) + frame
try:
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(packet, (machine, int(port)))
except PermissionError:
    pass
"""
HEAR = """
import socket
with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
    port.bind(("", 7000))
    print("listening", flush=True)
    print("heard", port.recv(100).decode(), flush=True)
"""


def tunnels(machine):
    listed = machine.host.run("ip", "-json", "-details", "link", "show", "type", "vxlan").stdout
    return [load["linkinfo"]["info_data"]["id"] for load in json.loads(listed) if load]


def has_rules(machine):
    return "clusters" in machine.host.run("nft", "list", "tables").stdout


def test_members_know_and_enter_each_other_and_nobody_else_reaches_them(lab, ada, bob):
    small, medium, large = lab.machines.values()
    free = lab.free()
    done = ada.labyard("cluster", "create", "sim", "--size=4", "--cpus=4")
    assert (done.returncode, "At most 3 would fit" in done.stderr) == (1, True), done.stderr
    assert (ada.client.clusters(), ada.client.environments(), lab.free()) == ([], [], free)

    done = ada.labyard("cluster", "create", "sim", "--size=1", "--memory=256M", "--machine=small")
    assert (done.returncode, "labyard ssh sim-0" in done.stderr) == (0, True), done.stderr
    stranger = bob.client.create("x", cpus=0.5, memory="256M", machine="small")
    medium.host.run("ip", "link", "set", "eth0", "mtu", "1400")
    try:
        ada.client.grow_cluster("sim", cpus=2, machine="medium")
        done = ada.labyard("cluster", "grow", "sim", "--cpus=0.5", "--json")
        assert done.returncode == 0, done.stderr
        cluster = ada.client.wait_for_cluster(ada.client.cluster("sim"), timeout=ada.patience)
        assert [member.machine for member in cluster.members] == ["small", "medium", "small"]
        slots = "sim-0 slots=1\nsim-1 slots=2\nsim-2 slots=1"
        command = "cat $LABYARD_HOSTFILE /sys/class/net/cluster0/mtu; echo $PET_NNODES $MASTER_ADDR"
        for name in ("sim-0", "sim-1", "sim-2"):
            until(lambda name=name: ada.ssh(name, command).stdout == f"{slots}\n1350\n3 sim-0\n")
        far = "ssh sim-1 'echo $NODE_RANK; ssh sim-2 hostname -i; head -c 2M /dev/zero' | wc -c"
        assert int(ada.output("sim-0", far)) == 2 * 1024**2 + len("1\n198.19.0.3\n")
    finally:
        medium.host.run("ip", "link", "set", "eth0", "mtu", "1500")

    bob.settle(stranger)
    ports = [f"{member.address}:22" for member in cluster.members]
    assert reached(ada, "sim-0", *ports) == ports
    assert reached(bob, "x", *ports) == []
    assert small.host.run(sys.executable, "-", *ports, stdin=KNOCK).stdout.split() == []
    added = ada.ssh("sim-0", "sudo ip address add 198.19.0.2/16 dev cluster0")
    assert "Operation not permitted" in added.stderr

    # Even with the network's secrets, only the kernel of a member's machine gets a packet in.
    [vni], mac = tunnels(medium), ada.output("sim-1", "cat /sys/class/net/cluster0/address")
    aimed = [medium.address, PORT, vni, mac, cluster.members[1].address]
    ada.ssh("sim-1", "cat > /tmp/hear.py", stdin=HEAR)
    with ada.shell("sim-1") as shell:
        print("python3 /tmp/hear.py", file=shell.stdin, flush=True)
        shell.until_notified("listening")
        sending = f"sudo python3 - {' '.join(map(str, aimed))}"
        assert bob.ssh("x", f"{sending} stranger", stdin=TUNNELLED).returncode == 0
        large.host.run(sys.executable, "-", *aimed, "machine", stdin=TUNNELLED)
        as_nobody = ["setpriv", "--reuid=65534", "/usr/bin/python3", "-"]
        small.host.run(*as_nobody, *aimed, "user", stdin=TUNNELLED)
        small.host.run(sys.executable, "-", *aimed, "root", stdin=TUNNELLED)
        assert next(line for line in shell.stdout if "heard" in line).split()[-1] == "root"

    # An agent that comes back finds the rules gone, and a member that has left meanwhile.
    small.agent.end()
    small.host.run("sh", "-c", "nft delete $(nft list tables | grep clusters)")
    assert ada.output("sim-1", "ssh sim-2 hostname") == "sim-2"
    shrunk = ada.client.shrink_cluster("sim", members=["sim-1"])
    small.start_agent()
    ada.client.wait_for_cluster(shrunk, timeout=ada.patience)
    left = "grep -c sim- /etc/hosts; ssh sim-0 'echo $PET_NNODES'; echo $NODE_RANK"
    until(lambda: ada.ssh("sim-2", left).stdout.split() == ["2", "2", "1"])
    until(lambda: has_rules(small) and not has_rules(medium) and not tunnels(medium))

    assert ada.labyard("cluster", "delete", "sim", "--yes").returncode == 0
    until(lambda: not has_rules(small) and not tunnels(small))
