"""A dead machine's environments come back from their snapshots, and its disks are never lost."""

import pytest

from labyard import Refused
from tests.support.portal.snapshots import SnapshotAgent, started, told

pytestmark = pytest.mark.portal


@pytest.fixture
def dead(stage):
    return SnapshotAgent.on(stage, "dead")


@pytest.fixture
def admin(stage):
    return stage.client(stage.admin)


@pytest.fixture
def ada(stage, dead):
    """Her `train` runs with the files "newer", and has a snapshot of "old" from 0:00."""
    ada = stage.client(stage.person("ada"))
    ada.create("train", disk="1G")
    stage.settle()
    dead.write("train", "old")
    ada.create_snapshot("train", "good", wait=False)
    stage.settle()
    dead.write("train", "newer")
    return ada


@pytest.fixture
def other(stage, ada):
    return SnapshotAgent.on(stage, "other")


def die(stage, agent, until="1:30"):
    agent.is_silent = True
    stage.reach(until)


def come_back(stage, agent):
    agent.is_silent = False
    stage.settle()


def places(person):
    return {entry.name: (entry.state, entry.machine) for entry in person.environments()}


def test_a_machine_that_reports_cannot_be_recovered(ada, admin):
    with pytest.raises(Refused, match='"dead" is online'):
        admin.recover("dead")


def test_a_running_environment_runs_again_and_its_owner_learns_the_age(
    stage, ada, admin, dead, other
):
    die(stage, dead)
    [affected] = admin.affected_by_recovering("dead")
    assert ("1h30m ago" in affected.effect, affected.is_promised) == (True, True)
    assert places(ada) == {"train": ("unknown", "dead")}
    assert admin.recover("dead") == [affected]
    stage.settle()
    assert (places(ada), other.files_of("train")) == ({"train": ("running", "other")}, "old")
    [text] = told(ada, "recovered")
    assert ("00:00" in text, "1h30m ago" in text, "are missing" in text) == (True, True, True)
    assert admin.recover("dead") == []


def test_a_stopped_environment_gets_a_disk_and_stays_stopped(stage, ada, admin, dead, other):
    ada.stop("train")
    stage.reach("0:01", "0:02")
    ada.create_snapshot("train", "last", wait=False)
    stage.settle()
    die(stage, dead)
    assert not admin.recover("dead")[0].is_promised
    stage.settle()
    assert places(ada) == {"train": ("stopped", "other")}
    assert list(other.disks.values()) == ["newer"]
    assert "no files are lost" in told(ada, "recovered")[0]
    come_back(stage, dead)
    assert (list(places(ada)), [entry.name for entry in ada.trash()]) == (["train"], ["train-old"])
    assert started(stage, other, ada, "train") == "newer"


@pytest.mark.parametrize("has_rebooted", [False, True])
def test_a_machine_that_returns_offers_its_newer_disk(stage, ada, admin, dead, other, has_rebooted):
    die(stage, dead)
    admin.recover("dead")
    stage.settle()
    if has_rebooted:
        dead.running.clear()
    come_back(stage, dead)
    assert places(ada) == {"train": ("running", "other"), "train-newer": ("stopped", "dead")}
    assert (dead.running, admin.strays()) == ({}, [])
    assert "train-newer" in told(ada, "disk-returned")[0]
    assert started(stage, dead, ada, "train-newer") == "newer"
    assert other.files_of("train") == "old"


@pytest.mark.parametrize("was_running", [False, True])
def test_a_return_in_the_middle_of_the_recovery_loses_neither_disk(
    stage, ada, admin, dead, other, was_running
):
    if not was_running:
        ada.stop("train")
        stage.reach("0:01")
    die(stage, dead)
    other.on_hold.add("restores")
    admin.recover("dead")
    stage.settle()
    come_back(stage, dead)
    other.on_hold.clear()
    stage.settle()
    assert (list(dead.disks.values()), list(other.disks.values())) == (["newer"], ["old"])
    assert places(ada)["train"] == ("running" if was_running else "stopped", "other")
    assert started(stage, dead, ada, "train-newer") == "newer"


def test_without_another_machine_the_next_start_makes_the_disk(stage, ada, admin, dead):
    die(stage, dead)
    admin.recover("dead")
    assert "labyard start train" in told(ada, "recovered")[0]
    with pytest.raises(Refused, match="holds its files"):
        ada.delete_snapshot("train", "good")
    come_back(stage, dead)
    assert started(stage, dead, ada, "train") == "old"
    assert started(stage, dead, ada, "train-newer") == "newer"


def test_an_environment_without_a_disk_can_be_deleted_and_undeleted(stage, ada, admin, dead):
    die(stage, dead)
    admin.recover("dead")
    ada.delete("train")
    stage.settle()
    assert [entry.name for entry in ada.trash()] == ["train"]
    ada.undelete("train")
    assert started(stage, SnapshotAgent.on(stage, "new"), ada, "train") == "old"


@pytest.mark.parametrize("was_running", [False, True])
def test_the_second_machine_may_die_too(stage, ada, admin, dead, other, was_running):
    if not was_running:
        ada.stop("train")
        stage.reach("0:01")
    die(stage, dead, "1:00")
    other.on_hold.add("restores")
    admin.recover("dead")
    third = SnapshotAgent.on(stage, "third")
    die(stage, other)
    admin.recover("other")
    stage.settle()
    assert places(ada) == {"train": ("running" if was_running else "stopped", "third")}
    assert list(third.disks.values()) == ["old"]


def test_an_environment_without_a_snapshot_waits_for_its_machine(stage, ada, admin, dead, other):
    ada.delete_snapshot("train", "good")
    die(stage, dead)
    for _ in range(2):
        assert "has no snapshot" in admin.recover("dead")[0].effect
    assert len(told(ada, "not-recovered")) == 1
    come_back(stage, dead)
    assert (places(ada), dead.files_of("train")) == ({"train": ("running", "dead")}, "newer")


def test_an_unfinished_snapshot_fails_instead_of_copying_the_older_files(
    stage, ada, admin, dead, other
):
    ada.create_snapshot("train", "newer", wait=False)
    die(stage, dead)
    admin.recover("dead")
    stage.settle()
    assert ada.snapshot("train", "newer").state == "failed"


def test_a_machine_that_cannot_use_snapshots_gets_nothing(stage, ada, admin, dead):
    old_agent = SnapshotAgent.on(stage, "old", takes_snapshots=False)
    die(stage, dead)
    admin.recover("dead")
    stage.settle()
    assert (old_agent.disks, places(ada)["train"][0]) == ({}, "stopped")
    with pytest.raises(Refused, match='"old" cannot use snapshots'):
        ada.start("train")


def test_giving_up_disks_recovers_first_and_keeps_the_trash(stage, ada, admin, dead, other):
    for name in ("deleted", "bare"):
        ada.create(name, machine="dead", disk="1G")
    stage.settle()
    dead.write("deleted", "in the trash")
    ada.create_snapshot("deleted", "last", wait=False)
    stage.settle()
    ada.delete("deleted")
    stage.settle()
    die(stage, dead)
    effects = {a.name: a.effect for a in admin.affected_by_retiring("dead", give_up_disks=True)}
    assert ("permanently" in effects["bare"], "comes back" in effects["train"]) == (True, True)
    assert admin.retire_machine("dead", give_up_disks=True).retired
    stage.settle()
    assert (places(ada), other.files_of("train")) == ({"train": ("running", "other")}, "old")
    ada.undelete("deleted")
    assert started(stage, other, ada, "deleted") == "in the trash"


def test_a_death_during_a_move_loses_no_snapshot(stage, ada, admin, dead, other):
    ada.stop("train")
    stage.settle()
    admin.change_machine("dead", drained=True)
    assert ada.start("train").machine == "other"
    die(stage, dead)
    admin.retire_machine("dead", give_up_disks=True)
    stage.settle()
    assert started(stage, other, ada, "train") == "old"
