import pytest

from labyard import DidNotStart
from tests.support.lab.machine import PROGRAMS

pytestmark = pytest.mark.lab(1)


def test_a_start_that_fails_says_why_and_gives_its_resources_back(lab, ada):
    free = lab.free()
    with pytest.raises(DidNotStart):
        ada.create("typo", cpus=8, image="127.0.0.1:9/pytroch:1")
    failed = ada.client.environment("typo")
    assert failed.state == "failed"
    assert 'The image "127.0.0.1:9/pytroch:1" could not be fetched' in failed.detail
    assert lab.free() == free
    assert ada.create("right", cpus=8).state == "running"


def test_a_stop_or_delete_right_after_the_request_ends_cleanly(ada):
    ada.client.create("brief")
    assert ada.settle(ada.client.stop("brief")).state == "stopped"
    assert ada.settle(ada.client.start("brief")).state == "running"
    ada.client.create("briefer")
    assert ada.settle(ada.client.delete("briefer")) is None


def test_a_shutdown_from_inside_is_seen_and_frees_the_resources(lab, ada):
    free = lab.free()
    ada.create("off")
    ada.ssh("off", "sudo kill 1")
    assert "shut down" in ada.until_state("off", "stopped").detail
    assert lab.free() == free


# Ends at the first event after which the list shows the container as ended. It never polls.
WATCH = """
import sys
from pathlib import Path
from ipaddress import IPv4Address
from agent import enrolment
from backend.settings import MachineSettings
from backend.provisioners.host import Host
from backend.provisioners.docker.provisioner import DockerProvisioner

folder = Path(sys.argv[1])
machine_id = enrolment.load(folder).machine_id
host = Host(machine_id, IPv4Address(sys.argv[2]), MachineSettings(), {}, None, None)
provisioner = DockerProvisioner(folder, host, None)

def look():
    [instance] = provisioner.instances()
    print("alive" if instance.alive else sys.exit(0), flush=True)

provisioner.watch(look)
"""


def test_dockers_event_alone_is_enough_to_see_an_end(lab, ada):
    machine = lab.machines[ada.create("off").machine]
    machine.agent.end()
    try:
        python = PROGRAMS / "python"
        watcher = machine.host.spawn(
            "watcher", python, "-c", WATCH, machine.state_folder, machine.address
        )
        watcher.until(lambda: watcher.output)
        ada.ssh("off", "sudo kill 1")
        assert (watcher.wait(), watcher.output) == (0, "alive\n")
    finally:
        machine.start_agent()
