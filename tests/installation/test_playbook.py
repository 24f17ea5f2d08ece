"""The playbook on two fresh hosts. The first is the portal and a machine, and the second joins."""

import re
from types import SimpleNamespace

import pytest

from tests.support.lab import nvidia_repository as nvidia
from tests.support.lab.fresh_hosts import Desk, FreshHost
from tests.support.lab.sandbox import Sandbox

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(1800)]

FIRST, SECOND = "lab.test", "gpu1.lab.test"
GROUPS = {group: [FIRST] for group in ("portals", "gateways", "machines", "terminals")}
WITH_BOTH = GROUPS | {"machines": [FIRST, SECOND]}
MACHINE = {"cpus": 4, "memory": "4G"}
VARIABLES = {
    "labyard_host": FIRST,
    "labyard_machine": MACHINE,
    "labyard_settings": {"environments": {"default_memory": "256M", "default_disk": "1G"}},
}
LABYARD = f"LABYARD_URL=https://{FIRST} LABYARD_TOKEN=$(cat token) labyard"
ASK_THE_PORTAL = "curl -sS --max-time 5 --cacert $LABYARD_CA_FILE $LABYARD_URL/healthz"


@pytest.fixture(scope="module")
def lab(repository):
    with Sandbox() as sandbox:
        desk = Desk(sandbox)
        yield set_up(desk, FreshHost(desk, FIRST), repository)


def set_up(desk, first, repository):
    assert desk.play(repository, GROUPS, VARIABLES).changes[FIRST] > 0
    first.run("sudo labyard-server token admin >token")
    first.run(f"ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519 && {LABYARD} keys add")
    first.run(f"{LABYARD} create first --cpus 0.5")

    second = FreshHost(desk, SECOND)
    second.run("! command -v dockerd && test ! -e /opt/labyard")
    joining = desk.play(repository, WITH_BOTH, VARIABLES).changes

    def play(*options, **variables):
        return desk.play(repository, WITH_BOTH, VARIABLES | variables, *options)

    def play_second(**variables):
        return play(f"--limit={SECOND}", **variables)

    return SimpleNamespace(
        first=first, second=second, joining=joining, play=play, play_second=play_second
    )


def inside(lab, name, command, check=True):
    return lab.first.run(f"ssh -oBatchMode=yes admin+{name}@lab '{command}'", check).stdout


def test_a_second_host_joins_passes_its_self_test_and_runs_an_environment(lab):
    assert (lab.joining[FIRST], lab.joining[SECOND] > 0) == (0, True)
    said = " ".join(lab.second.run("sudo labyard-agent doctor").stdout.split())
    assert "ok self-test A container without a GPU passed." in said
    assert "WARN" not in said
    for host in (lab.first, lab.second):
        host.run("restic version")

    lab.first.run(f"{LABYARD} create second --cpus 0.5 --machine gpu1")
    assert inside(lab, "second", "whoami; hostname; sudo id -u").split() == ["admin", "second", "0"]
    lab.second.run("sudo sh -c 'ls /var/lib/labyard-agent/disks/*/changes.ext4'")
    # These hosts have no DNS. They know the portal's name only from /etc/hosts.
    assert "ok" in inside(lab, "second", ASK_THE_PORTAL)


def test_a_second_run_changes_nothing(lab):
    assert lab.play().changes == {FIRST: 0, SECOND: 0}


def test_environments_reach_the_portal_by_its_name_although_its_host_has_that_on_loopback(lab):
    assert lab.first.run(f"getent ahostsv4 {FIRST}").stdout.startswith("127.0.1.1")
    assert inside(lab, "first", "echo $LABYARD_URL $LABYARD_SSH_HOST") == (
        f"https://{FIRST} {FIRST}\n"
    )
    assert "ok" in inside(lab, "first", ASK_THE_PORTAL)
    assert inside(lab, "first", "head -c4 </dev/tcp/$LABYARD_SSH_HOST/$LABYARD_SSH_PORT") == "SSH-"
    # As by DNS, which gives the real address. That opens no other port of the machine.
    by_address = f"--resolve {FIRST}:443:{lab.first.address}"
    assert "ok" in inside(lab, "first", f"{ASK_THE_PORTAL} {by_address}")
    assert inside(lab, "first", f"head -c4 </dev/tcp/{lab.first.address}/22", check=False) == ""


def test_a_gateway_on_another_host_could_reach_the_environments_of_the_portals_host(lab):
    published = lab.first.run("sudo nft list ruleset ip").stdout
    [port] = re.findall(rf"daddr {lab.first.address} tcp dport (\d+)", published)
    assert lab.second.run(f"head -c4 </dev/tcp/{lab.first.address}/{port}").stdout == "SSH-"


@pytest.mark.parametrize(
    "request_line",
    [
        f"POST /api/v1/agent/store/{'0' * 32}/data/{'0' * 64}",
        "PUT /api/v1/environments/first/files/content?path=large",
    ],
    ids=["store", "upload"],
)
def test_nginx_passes_a_large_body_on_before_it_has_all_of_it(lab, request_line):
    """The portal's refusal can only arrive if nginx neither limits the body nor waits for it."""
    head = rf"{request_line} HTTP/1.1\r\nHost: {FIRST}\r\nContent-Length: {3 * 2**30}\r\n\r\nfirst"
    ask = f"printf '{head}' | timeout 20 openssl s_client -quiet -connect {FIRST}:443 | head -n1"
    assert lab.first.run(ask).stdout.split()[:2] == ["HTTP/1.1", "401"]


def test_the_portal_can_write_to_the_folder_that_is_named_for_snapshots(lab):
    def play(folder):
        settings = VARIABLES["labyard_settings"] | {"snapshots": {"location": folder}}
        return lab.play(f"--limit={FIRST}", labyard_settings=settings)

    assert "The account labyard cannot write to /srv." in play("/srv").output
    for folder in ("/srv/large drive/snapshots", "/home/snapshots"):
        assert play(folder).changes[FIRST] > 0
        portal = "$(systemctl show --value -p MainPID labyard-portal)"
        lab.first.run(f"sudo nsenter -m -t {portal} runuser -u labyard touch '{folder}/file'")
    assert lab.play().changes[FIRST] > 0


def test_the_doctors_command_lets_environments_through_ufw(lab):
    host = lab.first
    host.run("sudo apt-get -qy install ufw && sudo ufw allow 22/tcp && sudo ufw --force enable")
    try:
        assert inside(lab, "first", ASK_THE_PORTAL, check=False) == ""
        [command] = re.findall(
            r"WARN +ufw .*Run: (.*)", host.run("sudo labyard-agent doctor").stdout
        )
        host.run(f"sudo {command}")
        assert "ok" in inside(lab, "first", ASK_THE_PORTAL)
        assert inside(lab, "first", f"head -c4 </dev/tcp/{FIRST}/22", check=False) == ""
        assert "WARN" not in host.run("sudo labyard-agent doctor").stdout
    finally:
        host.run("sudo ufw disable")


def test_an_update_of_a_library_restarts_the_portal_but_not_the_gateway(lab):
    def process_of(unit):
        return lab.first.run(f"systemctl show --value -p MainPID '{unit}'").stdout

    lab.first.run("sudo apt-get -qy install needrestart")
    portal, gateway = process_of("labyard-portal"), process_of("labyard-gateway@*")
    lab.first.run(
        "cd /usr/lib/*-linux-gnu && sudo cp -a libssl.so.3 new && sudo mv new libssl.so.3"
    )
    lab.first.run("sudo needrestart -l -r a")
    assert process_of("labyard-portal") != portal
    assert process_of("labyard-gateway@*") == gateway
    lab.first.until(f"{LABYARD} list")


def test_the_playbook_fails_with_the_reason_if_the_self_test_does(lab):
    lab.second.run("sudo mv /usr/sbin/mkfs.ext4 /usr/sbin/away")
    try:
        failed = lab.play_second()
    finally:
        lab.second.run("sudo mv /usr/sbin/away /usr/sbin/mkfs.ext4")
    assert failed.has_failed
    assert f"The self-test of {SECOND} failed." in failed.output
    assert re.search("A container without a GPU failed: .*mkfs.ext4", failed.output)


def test_the_playbook_refuses_a_docker_that_is_a_snap(lab):
    lab.second.write("/snap/bin/docker", "")
    try:
        refused = lab.play_second()
    finally:
        lab.second.run("sudo rm -r /snap")
    assert refused.has_failed
    assert "snap remove docker" in refused.output


def test_another_python_can_be_named(lab):
    refused = lab.play_second(labyard_python="/opt/python")
    assert refused.has_failed
    assert "/opt/python is not Python 3.11 or later" in refused.output
    lab.second.run("sudo cp /usr/bin/python3 /usr/bin/python-other")
    assert lab.play_second(labyard_python="/usr/bin/python-other").changes[SECOND] > 0
    running = "sudo readlink /proc/$(systemctl show --value -p MainPID labyard-agent)/exe"
    assert lab.second.run(running).stdout == "/usr/bin/python-other\n"


def test_a_gpu_machine_gets_the_toolkit_and_persistence_mode_and_its_apt_keeps_working(lab):
    host, sources = lab.second, "/etc/apt/sources.list.d"
    named = {"labyard_nvidia_repository": nvidia.REPOSITORY, "labyard_nvidia_key": nvidia.KEY}
    nvidia.publish_toolkit(host)
    nvidia.load_driver(host)
    try:
        assert "Set labyard_nvidia_repository and labyard_nvidia_key" in lab.play_second().output
        mistyped = lab.play_second(**named | {"labyard_nvidia_repository": "file:/srv/nvida"})
        assert "apt cannot use file:/srv/nvida" in mistyped.output, mistyped.output
        host.run("sudo apt-get update")

        assert lab.play_second(**named).changes[SECOND] > 0
        host.run("test -x /usr/bin/nvidia-container-runtime-hook")
        assert host.run("cat /run/GPU-aa /run/GPU-bb").stdout.split() == ["1", "1"]

        # An admin has added the repository as NVIDIA's guide says, with another key file.
        host.run(f"sudo apt-get -qy purge nvidia-container-toolkit && sudo rm {sources}/nvidia*")
        host.run(f"sudo cp {nvidia.KEY} /usr/share/keyrings/nvidia.asc")
        source = f"deb [signed-by=/usr/share/keyrings/nvidia.asc] {nvidia.REPOSITORY} /\n"
        host.write(f"{sources}/nvidia-container-toolkit.list", source)
        named["labyard_machine"] = MACHINE | {"vm_cards": ["gpu-BB"]}
        assert lab.play_second(**named).changes[SECOND] > 0
        host.run("test -x /usr/bin/nvidia-container-runtime-hook && sudo apt-get update")
        assert host.run("cat /run/GPU-aa /run/GPU-bb").stdout.split() == ["1", "0"]
        assert lab.play_second(**named).changes == {SECOND: 0}
    finally:
        nvidia.unload_driver(host)
