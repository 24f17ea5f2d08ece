"""A deleted environment's disk is kept for a time, and can be brought back."""

import pytest

from backend.services.workloads.trash import purge
from tests.support.portal import clusters
from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    notifications,
    ok,
    refused,
    set_quota,
)
from tests.support.portal.stage import Stage, timestamp
from tests.support.portal.trash import names_in_trash, put_in_the_trash, trash_of, undelete

pytestmark = pytest.mark.portal


def test_undelete_brings_back_the_same_disk_and_host_key_stopped(stage, agent, ada):
    before = put_in_the_trash(agent, ada, "thesis")
    refused(ada.get("/environments/thesis"), "not_found")
    [entry] = trash_of(ada)
    assert (entry["name"], entry["machine"], entry["purge_at"]) == (
        "thesis",
        "m1",
        timestamp("7 0:00"),
    )
    stage.reach("6 23:59")
    assert agent.orders()["disks_to_delete"] == []

    assert ok(undelete(ada, "Thesis"))["state"] == "stopped"
    stage.reach("30 0:00")
    assert (trash_of(ada), agent.orders()["disks_to_delete"]) == ([], [])
    ok(ada.post("/environments/thesis/start"))
    after = agent.start_of("thesis")
    assert (after["disk_id"], after["host_key"]) == (before["disk_id"], before["host_key"])
    assert not after["disk_is_new"]
    assert "has not been deleted" in refused(undelete(ada, "thesis"), "not_found")["detail"]


def test_a_disk_is_purged_after_the_time_that_the_lab_has_set(tmp_path):
    with Stage(tmp_path, environments={"trash_retention": "2d"}) as stage:
        agent, ada = stage.machine(), stage.person("ada")
        start = put_in_the_trash(agent, ada, "thesis")
        host_key = start["host_key"].splitlines()[1:-1][-1]
        stage.reach("1 23:59")
        assert (names_in_trash(ada), host_key in stage.dump()) == (["thesis"], True)
        stage.reach("2 0:00")
        assert (trash_of(ada), host_key in stage.dump()) == ([], False)
        assert "up to 2d" in refused(undelete(ada, "thesis"), "not_found")["detail"]
        assert stage.audit(limit=1)[0]["action"] == "environment.purge"


def test_the_newest_of_a_name_comes_back_and_a_taken_name_needs_a_new_one(stage, agent, ada):
    disks = []
    for _ in range(3):
        disks.append(put_in_the_trash(agent, ada, "x")["disk_id"])
        stage.advance(seconds=1)
    oldest = trash_of(ada)[-1]["id"]
    ok(undelete(ada, "x"))
    assert refused(undelete(ada, "x"), "name_taken")["field"] == "name"
    refused(undelete(ada, "x", "No Name!"), "invalid")
    ok(undelete(ada, "x", "first", id=oldest))
    for name, disk in (("x", disks[2]), ("first", disks[0])):
        ok(ada.post(f"/environments/{name}/start"))
        assert agent.start_of(name)["disk_id"] == disk

    assert ok(ada.delete("/trash/x")) == {"purged": 1}
    refused(ada.delete("/trash/x"), "not_found")
    assert (agent.orders()["disks_to_delete"], get_environment(ada, "x")["name"]) == (
        [disks[1]],
        "x",
    )


def test_a_disks_time_in_the_trash_begins_once_its_environment_has_stopped(stage, agent, ada):
    create(ada, "x")
    stage.settle()
    agent.is_silent = True
    ok(ada.delete("/environments/x"))
    stage.reach("9 0:00")
    assert (get_environment(ada, "x")["state"], trash_of(ada)[0]["stopping"]) == ("deleting", True)
    refused(undelete(ada, "x"), "still_stopping")
    agent.is_silent = False
    stage.settle()
    assert trash_of(ada)[0]["purge_at"] == timestamp("16 0:00")
    ok(undelete(ada, "x"))


def test_a_purge_and_a_disk_that_never_ran_skip_the_trash(stage, agent, ada):
    create(ada, "purged")
    stage.settle()
    create(ada, "broken")
    purged, broken = agent.start_of("purged"), agent.start_of("broken")
    ok(agent.saw(broken, "failed", "No such image."))
    assert ok(ada.delete("/environments/broken"))["purge_at"] is None
    assert ok(ada.delete("/environments/purged?purge=true"))["purge_at"] is None
    assert ok(ada.delete("/environments/purged"))["purge_at"] is None
    ok(agent.saw(purged, "stopped"))
    assert set(agent.orders()["disks_to_delete"]) == {purged["disk_id"], broken["disk_id"]}
    assert trash_of(ada) == []


def test_the_trash_counts_against_no_quota_and_no_machine_until_it_is_undeleted(stage, agent, ada):
    set_quota(stage, disks=1)
    put_in_the_trash(agent, ada, "old", disk="60G")
    create(ada, "new", disk="60G")
    refused(undelete(ada, "old"), "over_quota")
    assert [disk["name"] for disk in ok(stage.admin.get("/disks"))["items"]] == ["new"]
    assert names_in_trash(stage.admin, everyone=True, machine="m1") == ["old"]

    ok(ada.delete("/environments/new?purge=true"))
    stage.settle()
    ok(undelete(ada, "old"))
    refused(ask(stage.admin, "other", disk="60G"), "no_room")


def test_shares_end_at_the_delete_and_do_not_come_back(stage, agent, ada, bob):
    create(ada, "x")
    stage.settle()
    ok(ada.post("/environments/x/shares", json={"person": "bob", "understood": True}))
    ok(ada.delete("/environments/x"))
    refused(bob.get("/environments/x?owner=ada"), "not_found")
    stage.settle()
    assert trash_of(bob, everyone=True) == trash_of(bob, owner="ada") == []
    assert ok(undelete(ada, "x"))["shares"] == []
    refused(bob.get("/environments/x?owner=ada"), "not_found")


def test_an_admin_can_bring_back_and_hand_over_the_disk_of_someone_who_left(stage, agent, ada, bob):
    start = put_in_the_trash(agent, ada, "x")
    ok(stage.admin.post("/people/ada/block"))
    ok(undelete(stage.admin, "x", owner="ada"))
    ok(stage.admin.post("/environments/x/hand-over?owner=ada", json={"person": "bob"}))
    ok(bob.post("/environments/x/start"))
    assert agent.start_of("x")["disk_id"] == start["disk_id"]


def test_the_owner_is_told_once_when_an_admin_empties_their_trash(stage, agent, ada, bob):
    for person, name in ((ada, "a"), (ada, "b"), (bob, "c")):
        put_in_the_trash(agent, person, name)
    assert ok(bob.post("/trash/empty?everyone=true")) == {"purged": 1}
    assert ok(stage.admin.post("/trash/empty?owner=ada&reason=Agreed")) == {"purged": 2}
    [text] = notifications(ada, "stepped-in")
    assert text.startswith('User "admin" has permanently deleted from your trash')
    assert (notifications(bob), len(agent.orders()["disks_to_delete"])) == ([], 3)


def test_members_of_a_cluster_go_to_the_trash_and_come_back_alone(stage, agent, ada):
    clusters.make(ada, 4, "sim", cpus=0.5)
    stage.settle()
    ok(ada.post("/clusters/sim/shrink", json={"members": ["sim-3"], "purge": True}))
    ok(ada.post("/clusters/sim/shrink", json={"members": ["sim-2"]}))
    ok(ada.delete("/clusters/sim"))
    stage.settle()
    refused(ada.get("/clusters/sim"), "not_found")
    assert sorted(names_in_trash(ada)) == ["sim-0", "sim-1", "sim-2"]
    assert ok(undelete(ada, "sim-1"))["cluster"] is None
    ok(ada.post("/environments/sim-1/start"))
    assert agent.start_of("sim-1")["cluster"] is None


def test_an_environment_that_expires_goes_to_the_trash_and_gets_its_whole_time_again(tmp_path):
    with Stage(tmp_path, environments={"delete_stopped_after": "14d"}) as stage:
        stage.machine()
        ada = stage.person("ada")
        create(ada, "x")
        stage.settle()
        ok(ada.post("/environments/x/stop"))
        stage.reach("0:00", "7 0:00", "13 0:00", "14 0:00")
        assert "labyard undelete x" in notifications(ada, "disk-expired")[0]
        ok(undelete(ada, "x"))
        stage.reach("20 0:00")
        assert (get_environment(ada, "x")["state"], len(notifications(ada, "disk-expiring"))) == (
            "stopped",
            2,
        )


def test_a_delete_in_the_middle_of_a_move_keeps_the_disk_where_it_was(stage, ada):
    old = stage.machine("old", cpus=1)
    create(ada, "x")
    stage.settle()
    disk = old.start_of("x")["disk_id"]
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    new = stage.machine("new", cpus=4)
    ok(ada.post("/environments/x/start", json={"cpus": 4}))
    moving = new.start_of("x")
    ok(ada.delete("/environments/x"))
    ok(new.saw(moving, "stopped", disks=[]))
    assert (old.orders()["disks_to_delete"], new.orders()["disks_to_delete"]) == (
        [],
        [moving["disk_id"]],
    )
    assert ok(undelete(ada, "x"))["machine"] == "old"
    ok(
        ada.post(
            "/environments/x/start",
            json={
                "cpus": 1,
            },
        )
    )
    assert old.start_of("x")["disk_id"] == disk


def test_the_trash_moves_off_a_machine_that_is_retired(stage, agent, ada):
    put_in_the_trash(agent, ada, "x")
    other = stage.machine("m2")
    assert not ok(stage.admin.post("/machines/m1/retire"))["retired"]
    stage.settle()
    [copy] = other.orders()["copies"]
    ok(other.report(disks=[copy["disk_id"]]))
    stage.settle()
    agent.obey()
    agent.is_silent = True
    stage.settle()
    refused(stage.admin.get("/machines/m1"), "not_found")
    assert (notifications(ada), ok(undelete(ada, "x"))["machine"]) == ([], "m2")
    ok(ada.post("/environments/x/start"))
    assert other.start_of("x")["disk_id"] == copy["disk_id"]


def test_giving_up_a_dead_machine_tells_of_its_trash_once(stage, agent, ada):
    for name in "ab":
        put_in_the_trash(agent, ada, name)
    agent.is_silent = True
    stage.reach("1:00")
    assert ok(stage.admin.post("/machines/m1/retire", json={"give_up_disks": True}))["retired"]
    assert (trash_of(ada), notifications(ada)) == ([], ["purged"])


@pytest.mark.parametrize("query", ["cursor=x", "cursor=WyJ4IiwieSJd", "limit=0", "runs=maybe"])
def test_a_bad_query_is_refused(ada, query):
    refused(ada.get(f"/trash?{query}"), "invalid")


def test_an_early_purge_takes_the_disk_and_tells_its_owner(stage, agent, ada):
    start = put_in_the_trash(agent, ada, "old")
    stage.advance(seconds=1)
    put_in_the_trash(agent, ada, "new")
    with stage.lab.database.write() as session:
        environment, _ = session.exec(purge.in_purge_order(agent.enrolled["machine_id"])).first()
        purge.purge_early(stage.lab, session, environment)
    assert (names_in_trash(ada), agent.orders()["disks_to_delete"]) == (["new"], [start["disk_id"]])
    assert (
        'Machine "m1" needed the disk space, so "old" was removed'
        in notifications(ada, "purged")[0]
    )
