from contextlib import closing

import pytest

from labyard import DidNotStart, Refused
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)

HOST_KEY = "ssh-keyscan -t ed25519 127.0.0.1 2>/dev/null | cut -d' ' -f3"


def test_files_and_the_host_key_survive_stop_and_start(lab, ada):
    machine = lab.machines[ada.create("train").machine]
    ada.output(
        "train",
        "echo thesis > notes && sudo mkdir /data && echo root | sudo tee /data/x /usr/bin/x "
        "&& sudo rm /usr/bin/nano",
    )
    host_key = ada.output("train", HOST_KEY)
    assert host_key.startswith("AAAA")

    assert ada.settle(ada.client.stop("train")).state == "stopped"
    until(lambda: not machine.dockerd.containers())
    refused = ada.ssh("train", "true")
    assert (refused.returncode, refused.stdout) == (255, "")
    assert 'Environment "train" is stopped' in refused.stderr

    ada.settle(ada.client.start("train"))
    kept = ada.output("train", "cat notes /data/x /usr/bin/x; test ! -e /usr/bin/nano")
    assert kept.split() == ["thesis", "root", "root"]
    assert ada.output("train", HOST_KEY) == host_key


def test_programs_get_sigterm_and_time_to_save_and_are_then_killed(ada):
    ada.create("saver")
    for trap in ("sleep 1; echo saved > checkpoint; exit", ""):
        loop = f"trap '{trap}' TERM; touch ready; while :; do sleep 0.1; done"
        ada.output("saver", f'rm -f ready; setsid -f sh -c "{loop}" >/dev/null 2>&1')
        ada.output("saver", "until [ -e ready ]; do sleep 0.05; done")
    assert "were killed" in ada.settle(ada.client.stop("saver")).detail
    ada.settle(ada.client.start("saver"))
    assert ada.output("saver", "cat checkpoint") == "saved"


def test_a_purge_removes_the_disk_and_frees_the_name(lab, ada):
    machine = lab.machines[ada.create("old").machine]
    ada.output("old", "touch mine")
    host_key = ada.output("old", HOST_KEY)
    assert len(machine.disks()) == 1

    assert ada.settle(ada.client.delete("old", purge=True)) is None
    assert machine.disks() == []
    with pytest.raises(Refused) as gone:
        ada.client.environment("old")
    assert gone.value.status == 404

    ada.create("old")
    assert ada.output("old", "ls") == ""
    assert ada.output("old", HOST_KEY) != host_key


def test_a_disk_outlives_the_removal_of_its_container_and_the_empty_image(lab, ada):
    machine = lab.machines[ada.create("pruned").machine]
    ada.output("pruned", "echo thesis > notes")
    with closing(machine.dockerd.api()) as api:
        api.remove_container(machine.dockerd.containers()[0], force=True)
        assert ada.until_state("pruned", "stopped").detail
        api.remove_image("labyard-empty:1")
    ada.settle(ada.client.start("pruned"))
    assert ada.output("pruned", "cat notes") == "thesis"


def test_a_missing_disk_is_never_replaced_by_an_empty_one(lab, ada):
    machine = lab.machines[ada.create("away").machine]
    ada.output("away", "echo thesis > notes")
    ada.settle(ada.client.stop("away"))
    [disk] = machine.disks()
    elsewhere = disk.rename(machine.host.folder / "elsewhere")

    with pytest.raises(DidNotStart, match="The disk is missing"):
        ada.settle(ada.client.start("away"))
    assert machine.disks() == []

    elsewhere.rename(disk)
    ada.settle(ada.client.start("away"))
    assert ada.output("away", "cat notes") == "thesis"
