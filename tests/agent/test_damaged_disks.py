"""A disk is damaged or deleted on its machine."""

import os
import shutil
import subprocess

import pytest

from labyard import DidNotStart
from tests.support.lab import contents
from tests.support.lab.drives import disk_file, overwrite, own_drive
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)


@pytest.fixture
def written(ada):
    ada.create("train", disk="512M")
    return contents.write(ada, "train", "thesis")


def until_both_hear(lab, ada, topic):
    """Wait up to a minute for the notifications of the owner and the admin, and return both."""

    def told(client, name):
        return [x.text for x in client.notices() if x.topic == topic and x.subject.startswith(name)]

    [to_owner] = until(lambda: told(ada.client, 'Environment "train" '))
    [to_admin] = until(lambda: told(lab.admin, f'Environment "{ada.name}/train" '))
    return to_owner, to_admin


def copies_of(file):
    return list(file.parents[2].glob(f"damaged/{file.parent.name}-*"))


def debugfs(file, request):
    subprocess.run(["debugfs", "-w", "-R", request, file], check=True, capture_output=True)


def test_a_disk_that_is_overwritten_while_it_runs_is_reported_copied_and_repaired(
    lab, ada, written
):
    file = disk_file(lab, ada, "train")
    ada.output("train", "sync")
    overwrite(file, 0, 290_000)  # The superblock, the group descriptors and the bitmaps.
    assert "may be damaged" in until_both_hear(lab, ada, "disk-damaged")[0]
    assert "stop the environment and start it again" in ada.until_notice("train", "damaged")

    ada.settle(ada.client.stop("train"))
    damaged = file.read_bytes()[: 1 << 20]
    ada.settle(ada.client.start("train"))
    [copy] = copies_of(file)
    assert copy.read_bytes()[: 1 << 20] == damaged
    assert copy.name in until_both_hear(lab, ada, "disk-repair")[1]
    assert contents.read(ada, "train", written) == written
    assert len(contents.write(ada, "train", "more")) == 20
    ada.restart("train")
    assert copies_of(file) == [copy]


def test_an_error_that_the_kernel_finds_is_reported(lab, ada, written):
    ada.settle(ada.client.stop("train"))
    debugfs(disk_file(lab, ada, "train"), f"clri /upper/home/{ada.name}/thesis/0")
    ada.settle(ada.client.start("train"))
    assert ada.ssh("train", "cat thesis/0").returncode == 1
    assert "has reported errors" in until_both_hear(lab, ada, "disk-damaged")[0]
    ada.restart("train")
    del written["thesis/0"]
    assert contents.read(ada, "train", written) == written


@pytest.mark.parametrize("damage", ["superblock", "root folder", "cut short"])
def test_a_disk_that_was_damaged_while_stopped_is_repaired_at_its_start(lab, ada, written, damage):
    ada.settle(ada.client.stop("train"))
    file = disk_file(lab, ada, "train")
    if damage == "superblock":
        overwrite(file, 0, 4096)
    elif damage == "root folder":
        debugfs(file, "clri <2>")
    else:
        os.truncate(file, file.stat().st_size - 4096)
    ada.settle(ada.client.start("train"))
    assert "has repaired it" in until_both_hear(lab, ada, "disk-repair")[0]
    assert contents.read(ada, "train", written) == written


def test_a_disk_beyond_repair_is_kept_and_the_admin_is_told(lab, ada):
    ada.create("train", disk="64M")
    ada.settle(ada.client.stop("train"))
    overwrite(file := disk_file(lab, ada, "train"), 0, 8192)
    for _ in range(2):
        with pytest.raises(DidNotStart, match="could not repair it"):
            ada.settle(ada.client.start("train"))
    [copy] = copies_of(file)
    assert any(copy.name in notice.text for notice in lab.admin.notices())


@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_deleted_disk_is_put_back_while_its_programs_keep_running(lab, ada, written, what):
    file = disk_file(lab, ada, "train")
    with ada.shell("train") as shell:
        file.unlink() if what == "file" else shutil.rmtree(file.parent)
        assert "nothing is lost" in until_both_hear(lab, ada, "disk-deleted")[0]
        assert shell.answers()
    written |= contents.write(ada, "train", "later")
    ada.restart("train")
    assert contents.read(ada, "train", written) == written


def test_a_disk_that_is_deleted_while_the_agent_is_away_outlives_a_power_cut(lab, ada, written):
    machine = lab.machines[ada.client.environment("train").machine]
    file = disk_file(lab, ada, "train")
    machine.agent.end()
    file.unlink()
    machine.host.power_off()
    machine.power_on()
    until_both_hear(lab, ada, "disk-deleted")
    until(lambda: contents.read(ada, "train", written) == written, 120)


def test_a_disk_that_has_lost_all_its_names_is_copied_from_the_open_file(lab, ada, written):
    file = disk_file(lab, ada, "train")
    machine = lab.machines[ada.client.environment("train").machine]
    written |= contents.write(ada, "train", "unsynced", syncs=False)
    with machine.agent.frozen():
        shutil.rmtree(file.parent)
        shutil.rmtree(machine.state_folder / "in-use", ignore_errors=True)
    until_both_hear(lab, ada, "disk-deleted")
    assert "was rescued with all its files" in ada.until_state("train", "stopped").detail
    ada.settle(ada.client.start("train"))
    assert contents.read(ada, "train", written) == written


def test_on_a_full_drive_a_rescue_uses_the_disks_own_space_and_a_repair_waits_and_tells(lab, ada):
    machine = lab.machines["small"]
    with own_drive(lab, machine) as drive:
        ada.create("train", disk="512M", machine="small")
        written, file = contents.write(ada, "train", "thesis"), disk_file(lab, ada, "train")
        with drive.filled():
            with machine.agent.frozen():
                file.unlink()
                shutil.rmtree(drive.folder / "in-use")
            assert "was rescued" in ada.until_state("train", "stopped").detail
        until(lambda: lab.admin.machine("small").free_disk_bytes > 1 << 30)
        overwrite(file, 0, 4096)
        machine.agent.end()
        starting = ada.client.start("train")
        with drive.filled(leaving=(1 << 30) + (1 << 20)):
            machine.start_agent()
            assert "has no space for that copy" in until_both_hear(lab, ada, "disk-copy")[0]
        ada.settle(starting)
        assert contents.read(ada, "train", written) == written


@pytest.mark.slow
def test_a_write_that_the_drive_has_refused_is_reported(lab, ada):
    machine = lab.machines["small"]
    with own_drive(lab, machine, "xfs") as drive:
        ada.create("train", disk="512M", machine="small")
        contents.write(ada, "train", "thesis", size=1 << 20)
        machine.agent.end()
        # Its blocks are now shared, so overwriting a file needs new ones.
        copying = ["cp", "--reflink=always", disk_file(lab, ada, "train"), drive.folder / "copy"]
        subprocess.run(copying, check=True)
        with drive.filled():
            overwriting = "for file in thesis/*; do head -c 1M /dev/urandom 1<>$file; done"
            ada.output("train", f"{overwriting}; sync")
        machine.start_agent()
        assert "has reported errors" in until_both_hear(lab, ada, "disk-damaged")[0]
