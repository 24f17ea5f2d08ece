"""The network that the agent makes for containers, beside Docker's own networks."""

import re

import pytest

from backend.provisioners.docker.default_image import NAME
from tests.support.lab.reachability import LISTEN, listeners, reached
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)


def test_the_network_outlives_a_prune_a_deleted_bridge_and_flushed_rules(lab, ada):
    host, outside = lab.machines[ada.create("x").machine].host, f"{lab.files.address}:7000"
    [bridge] = re.findall(r"(labyard\w{8}):", host.run("ip", "link", "show", "up").stdout)
    [table] = re.findall(r"table ip labyard\w{7}[^x]", host.run("nft", "list", "tables").stdout)
    with listeners() as listen:
        listen(lab.files.host, 7000)
        host.run("docker", "network", "prune", "--force")
        assert reached(ada, "x", outside) == [outside]
        host.run("ip", "link", "delete", bridge)
        host.run("nft", f"delete {table}; delete table inet {bridge}")
        for rule in re.findall(r"-A (.*labyard.*)", host.run("iptables", "-S").stdout):
            host.run("iptables", "-D", *rule.split())
        until(lambda: "labyard+" in host.run("iptables", "-S", "FORWARD").stdout)
        until(lambda: f"master {bridge}" in host.run("ip", "link").stdout)
        assert reached(ada, "x", outside) == [outside]


def test_the_machines_other_containers_cannot_be_reached_on_any_docker_network(lab, ada):
    host = lab.machines[ada.create("x").machine].host
    host.run("docker", "network", "create", "plain")
    host.run("docker", "network", "create", "-ocom.docker.network.bridge.name=services", "named")
    networks, places = ("bridge", "plain", "named"), []
    try:
        for network in networks:
            flags = "--detach", f"--name=on-{network}", f"--network={network}"
            host.run("docker", "run", *flags, NAME, "python3", "-c", LISTEN, 7000)
            address = host.run("docker", "exec", f"on-{network}", "hostname", "-i").stdout.strip()
            knock = ("bash", "-c", f"head -c4 </dev/tcp/{address}/7000")
            until(lambda knock=knock: host.run(*knock, check=False).stdout == "here")
            places.append(f"{address}:7000")
        assert reached(ada, "x", *places) == []
    finally:
        host.run("docker", "rm", "--force", *(f"on-{network}" for network in networks))
        host.run("docker", "network", "rm", "plain", "named")


# systemd-resolved has the second address. The agent relays to it.
@pytest.mark.parametrize("address", ["127.0.0.2", "127.0.0.53"])
def test_a_dns_server_on_the_machines_loopback_serves_containers(lab, ada, address):
    host = lab.machines["small"].host
    options = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--log-queries"]
    options += [f"--listen-address={address}", "--bind-interfaces"]
    server = host.spawn("dnsmasq", "dnsmasq", *options, "--host-record=data.lab.test,192.0.2.4")
    server.until(lambda: "started" in server.output)
    (file := host.folder / "resolv.conf").write_text(f"nameserver {address}\nsearch lab.test\n")
    host.run("mount", "--bind", file, "/etc/resolv.conf")
    try:
        ada.create("x", machine="small")
        for options in ("", "use-vc"):  # By UDP, and by TCP.
            asking = f"RES_OPTIONS={options} getent ahostsv4 data"
            until(lambda asking=asking: ada.ssh("x", asking).stdout.startswith("192.0.2.4 "))
        assert "data.lab.test from 127.0.0.1" in server.output
    finally:
        host.run("umount", "/etc/resolv.conf")
        server.end()
