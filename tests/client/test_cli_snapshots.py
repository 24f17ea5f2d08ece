"""The commands for snapshots and for recovering a machine."""

import pytest

from tests.support.portal.snapshots import SnapshotAgent, add_environment, at_work, started

pytestmark = pytest.mark.portal


@pytest.fixture
def agent(stage, ada):
    agent = SnapshotAgent.on(stage, "keeper")
    add_environment(stage, agent, stage.client(ada), machine="keeper")
    return agent


def test_a_snapshot_is_taken_listed_restored_and_deleted(stage, agent, ada, run):
    assert "labyard snapshots create train NAME" in run("snapshots list train")
    with at_work(stage):
        assert '"good" is ready' in run("snapshots create train good")
        agent.write("train", "two")
        assert "--yes" in run("snapshots restore train good", status=1)
        said = run("snapshots restore train good --yes")
    assert 'restored to "good", and stopped. Its former files are in the snapshot "before-' in said
    assert started(stage, agent, stage.client(ada)) == "one"
    run("snapshots delete train good")
    assert [entry["kind"] for entry in run("snapshots list train --json")] == ["before-restore"]


def test_a_failure_ends_the_command_with_its_reason(stage, agent, run):
    agent.problems["snapshots"] = "The snapshot store is full."
    with at_work(stage):
        assert "The snapshot store is full" in run("snapshots create train good", status=1)


def test_a_shared_snapshot_is_cloned_with_the_command_that_sharing_prints(stage, agent, run):
    bob = stage.person("bob")
    with at_work(stage):
        run("snapshots create train good")
        assert "--from ada/train@good" in run("snapshots share train good bob")
        assert "ada/train@good" in run("snapshots list --shared", bob)
        run("create copy --from ada/train@good", bob)
    assert agent.files_of("copy") == "one"
    assert "shared with nobody" in run("snapshots unshare train good")


def test_a_detached_run_has_its_copy_before_the_command_ends(stage, agent, run):
    with at_work(stage):
        run("run --from train --name job --detach -- true")
        agent.write("train", "edited afterwards")
    stage.settle()
    assert agent.files_of("job-1") == "one"


def test_an_admin_recovers_a_dead_machine(stage, agent, run):
    other = SnapshotAgent.on(stage, "other")
    with at_work(stage):
        run("snapshots create train good")
    assert "is online" in run("admin recover keeper", stage.admin, status=1)
    agent.is_silent = True
    stage.reach("2:00")
    assert "its snapshot of 2h ago" in run("admin recover keeper --dry-run", stage.admin)
    assert "The recovery has begun" in run("admin recover keeper", stage.admin)
    stage.settle()
    assert other.files_of("train") == "one"
