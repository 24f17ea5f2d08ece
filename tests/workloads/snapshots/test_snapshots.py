"""Taking, restoring, cloning, sharing and deleting snapshots, with a fake agent."""

import pytest

from backend.services.admin.restoring import access_recovery
from labyard import LabyardError, Refused
from tests.support.portal.api import refused
from tests.support.portal.snapshots import (
    SnapshotAgent,
    add_environment,
    at_work,
    digest,
    due_for_removal,
    files_in,
    started,
    store,
    take,
    told,
)

pytestmark = pytest.mark.portal


@pytest.fixture
def agent(stage):
    return SnapshotAgent.on(stage, cpus=8)


@pytest.fixture
def ada(stage, agent):
    """Her `train` runs with the files "two", and its snapshot `good` has "one"."""
    ada = stage.client(stage.person("ada"))
    add_environment(stage, agent, ada)
    assert take(stage, ada, "good").state == "ready"
    agent.write("train", "two")
    stage.advance(seconds=1)
    return ada


@pytest.fixture
def bob(stage):
    return stage.client(stage.person("bob"))


def restore_of(stage):
    return stage.admin.get("/environments/train/restore?owner=ada").json()


def test_a_call_waits_for_its_snapshot_and_raises_if_it_fails(stage, agent, ada):
    with at_work(stage):
        assert ada.create_snapshot("train", "Second").state == "ready"
        agent.problems["snapshots"] = "The snapshot store is full."
        with pytest.raises(LabyardError, match=r'"third" has failed\. The snapshot store is full'):
            ada.create_snapshot("train", "third")
        agent.problems.clear()
        assert ada.create_snapshot("train", "third").state == "ready"
    assert sorted(snapshot.name for snapshot in ada.snapshots("train")) == [
        "good",
        "second",
        "third",
    ]
    assert due_for_removal(stage) == ["third"]


def test_mistakes_are_refused_with_their_cause(stage, agent, ada):
    with pytest.raises(Refused, match='has a snapshot named "good"'):
        ada.create_snapshot("train", "good")
    with pytest.raises(Refused, match='Did you mean "good"'):
        ada.restore_snapshot("train", "god")
    ada.create("new", disk="1G")
    with pytest.raises(Refused, match="has no disk yet"):
        ada.create_snapshot("new", "first")
    for source, cause in (("train@", "must look like"), ("", "must look like"), ("x", "no envir")):
        with pytest.raises(Refused, match=cause):
            ada.create("copy", from_=source)
    with pytest.raises(Refused, match="image cannot be given"):
        ada.create("copy", from_="train@good", image="ubuntu")
    with pytest.raises(Refused, match="disk must be at least 1G"):
        ada.create("copy", from_="train@good", disk="512M")
    stage.advance(minutes=10)
    with pytest.raises(Refused, match='"m1", which is not reporting'):
        ada.restore_snapshot("train", "good")


def test_only_the_disks_machine_is_heard_about_a_snapshot(stage, agent, ada):
    other = SnapshotAgent.on(stage, "other")
    ada.create_snapshot("train", "second", wait=False)
    [order] = agent.orders()["snapshots"]
    notice = {"snapshot_id": order["id"], "base_id": digest("base")}
    refused(other.http.post("/agent/snapshots/base", json=notice), "no_order")
    other.report(snapshot_jobs=[store(agent, order, "forged")])
    assert (other.orders()["snapshots"], ada.snapshot("train", "second").state) == ([], "taking")


def test_a_restore_keeps_what_it_replaces_and_leaves_the_environment_stopped(stage, agent, ada):
    with at_work(stage):
        restore = ada.restore_snapshot("train", "good")
    stage.settle()
    assert (ada.environment("train").state, list(agent.disks.values())) == ("stopped", ["one"])
    assert started(stage, agent, ada) == "one"
    assert files_in(stage, agent, ada, f"train@{restore.backup}") == "two"


@pytest.mark.parametrize("step", ["snapshots", "restores"])
def test_a_restore_that_fails_leaves_the_disk_as_it_was(stage, agent, ada, step):
    agent.problems[step] = "The snapshot store is away."
    with at_work(stage), pytest.raises(LabyardError, match="store is away"):
        ada.restore_snapshot("train", "good")
    assert "Its files are as they were" in told(ada, "restore-failed")[0]
    assert started(stage, agent, ada) == "two"
    assert (len(agent.disks), due_for_removal(stage)) == (1, [])


@pytest.mark.parametrize("step", ["snapshots", "restores"])
def test_a_restore_holds_back_starts_and_deletions_until_it_is_cancelled(stage, agent, ada, step):
    agent.on_hold.add(step)
    ada.restore_snapshot("train", "good", wait=False)
    stage.settle()
    with pytest.raises(Refused, match="labyard snapshots cancel train"):
        ada.start("train")
    with pytest.raises(Refused, match='which needs "good"'):
        ada.delete_snapshot("train", "good")
    ada.cancel_snapshot_restore("train")
    agent.on_hold.clear()
    assert started(stage, agent, ada) == "two"
    assert list(agent.disks.values()) == ["two"]


def test_a_reservation_that_starts_the_environment_ends_the_restore(stage, agent, ada):
    ada.reserve("class", start="1:00", duration="1h", environment="train")
    agent.on_hold.add("restores")
    ada.restore_snapshot("train", "good", wait=False)
    stage.reach("0:01", "1:00")
    agent.on_hold.clear()
    stage.settle()
    assert (restore_of(stage)["state"], agent.files_of("train")) == ("failed", "two")


def test_a_disk_that_is_listed_but_not_reported_done_replaces_nothing(stage, agent, ada):
    agent.on_hold.add("restores")
    ada.restore_snapshot("train", "good", wait=False)
    stage.settle()
    agent.disks[agent.orders()["restores"][0]["disk_id"]] = "half"
    stage.settle()
    assert (restore_of(stage)["state"], "two" in agent.disks.values()) == ("restoring", True)


def test_a_clone_has_the_snapshot_or_the_disk_as_it_is_now(stage, agent, ada):
    assert [files_in(stage, agent, ada, s) for s in ("train@good", "train")] == ["one", "two"]
    assert ada.environment("train").state == "running"


def test_a_clone_has_its_sources_size_unless_another_is_given(stage, agent, ada):
    add_environment(stage, agent, ada, "large", cpus=2, memory="3G")
    clone = ada.create("copy", from_="large", cpus=1)
    assert (clone.cpus, clone.memory_bytes, clone.disk_bytes) == (1, 3 << 30, 1 << 30)


def test_a_clone_fails_rather_than_start_empty_when_its_snapshot_does(stage, agent, ada):
    agent.problems["snapshots"] = "The snapshot store is full."
    ada.create("copy", from_="train")
    stage.settle()
    copy = ada.environment("copy")
    assert (copy.state, "store is full" in copy.detail) == ("failed", True)
    ada.start("copy")
    stage.settle()
    assert (ada.environment("copy").state, len(agent.disks)) == ("failed", 1)


def test_a_run_starts_from_the_disk_as_it_is_now(stage, agent, ada):
    ada.run(["true"], name="job", from_="train", disk="1G")
    stage.settle()
    assert agent.files_of("job-1") == "two"


def test_a_deleted_snapshot_stays_in_the_store_until_a_queued_clone_has_it(stage, agent, ada):
    ada.create("copy", from_="train@good", cpus=8, queue=True)
    ada.delete("train", purge=True)
    assert due_for_removal(stage) == []
    stage.settle()
    assert (agent.files_of("copy"), due_for_removal(stage)) == ("one", ["good"])


def test_snapshots_come_back_from_the_trash_without_their_shares(stage, agent, ada, bob):
    ada.share_snapshot("train", "good", "bob")
    ada.delete("train")
    stage.settle()
    assert (bob.snapshots(), due_for_removal(stage)) == ([], [])
    ada.undelete("train")
    assert (bob.snapshots(), files_in(stage, agent, ada, "train@good")) == ([], "one")


def test_others_start_only_from_what_is_shared_with_them(stage, agent, ada, bob):
    def is_refused(person, source):
        with pytest.raises(Refused) as refusal:
            person.create("copy", from_=source)
        return "shared" in str(refusal.value)

    assert is_refused(bob, "ada/train@good")
    ada.share_snapshot("train", "good", "bob")
    assert "--from ada/train@good" in told(bob, "snapshot-shared")[0]
    assert [(s.reference, s.shared_with) for s in bob.snapshots()] == [("ada/train@good", [])]
    assert is_refused(bob, "ada/train")
    assert is_refused(stage.client(stage.admin), "ada/train@good")
    bob.create("mine", from_="ada/train@good")
    assert agent.start_of("mine")["snapshot"]["is_foreign"]
    stage.settle()
    ada.unshare_snapshot("train", "good", "bob")
    assert (is_refused(bob, "ada/train@good"), agent.files_of("mine")) == (True, "one")


def test_a_clone_that_has_no_disk_yet_does_not_pass_on_a_shared_snapshot(stage, agent, ada, bob):
    ada.share_snapshot("train", "good", "*")
    bob.create("mine", from_="ada/train@good", cpus=8, queue=True)
    ada.unshare_snapshot("train", "good")
    with pytest.raises(Refused, match="has no disk yet"):
        bob.create("again", from_="mine")


def test_a_vms_snapshot_cannot_be_shared(stage, bob):
    agent = SnapshotAgent.on(stage, vms={"accelerator": "kvm"})
    add_environment(stage, agent, bob, kind="vm", disk="20G")
    take(stage, bob, "good")
    with pytest.raises(Refused, match="cannot be shared"):
        bob.share_snapshot("train", "good", "*")


def test_a_restore_of_the_database_ends_shares(stage, ada):
    ada.share_snapshot("train", "good", "*")
    with stage.lab.database.write() as session:
        access_recovery.close(session)
    dump = stage.dump().replace("\\", "")
    assert "is_whole_lab" not in dump
    assert 'The shares of "train@good" have ended' in dump


def test_an_environments_credential_reaches_only_its_own_disk(stage, agent, ada):
    add_environment(stage, agent, ada, "private")
    take(stage, ada, "last", "private")
    inside = stage.client(stage.caller(agent.start_of("train")["credential"]))
    assert inside.create_snapshot("train", "checkpoint", wait=False).state == "taking"
    for source in ("private", "private@last", "train@good"):
        with pytest.raises(Refused, match='can copy only "train" as it is now'):
            inside.run(["true"], from_=source)
    for call in (inside.restore_snapshot, inside.delete_snapshot):
        with pytest.raises(Refused, match="cannot do this"):
            call("train", "good")
