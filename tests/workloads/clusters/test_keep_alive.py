"""Clusters that belong to a program: their members' commands, and the keep-alive timeout."""

import pytest

from backend.services.control import control_loop
from tests.support.portal.api import create, notifications, ok, refused
from tests.support.portal.clusters import ask, cluster, do, make, of_members, ordered
from tests.support.portal.runs import finish, prints, shown
from tests.support.portal.stage import KEY, Stage

pytestmark = pytest.mark.portal


def keys(person):
    return [key["comment"] for key in ok(person.get("/ssh-keys"))["items"]]


def passes(stage, **time):
    stage.advance(**time)
    control_loop.tick(stage.lab)


def test_a_cluster_runs_while_it_is_kept_alive_and_is_stopped_with_its_disks_after(
    stage, agent, ada
):
    assert make(ada, 2, keep_alive="5m", ssh_key=KEY)["keep_alive_seconds"] == 300
    stage.reach("0:04")
    assert ok(do(ada, "keep-alive"))["state"] == "running"
    ok(do(ada, "grow", cpus=4, queue=True))
    passes(stage, minutes=4, seconds=59)
    agent.obey()
    assert of_members(cluster(ada), "state") == ["running", "running", "waiting"]
    assert (keys(ada), notifications(ada)) == (['while the cluster "sim" runs'], [])

    stage.reach("0:09")
    after = cluster(ada)
    assert of_members(after, "state") == ["stopped"] * 3
    assert "its client had sent no keep-alive for 5m" in after["members"][0]["detail"]
    assert (keys(ada), after["keep_alive_seconds"]) == ([], None)
    assert [
        notification
        for notification in notifications(ada, "stopped")
        if 'The cluster "sim" is stopped' in notification
    ]
    assert ("cluster.stop", "ada/sim") in [(x["action"], x["subject"]) for x in stage.audit()]
    assert "has stopped" in refused(do(ada, "keep-alive"), "no_keep_alive")["detail"]

    ok(ada.post("/environments/sim-0/start"))
    passes(stage, hours=1)
    assert ordered(agent) == ["sim-0"]


def test_the_keep_alive_timeout_restarts_after_a_portal_outage(tmp_path):
    with Stage(tmp_path) as stage:
        stage.machine()
        make(stage.admin, 1, keep_alive="5m")
    with Stage(tmp_path, now="3:00") as stage:
        for minutes, is_kept in ((4, True), (1, False)):
            passes(stage, minutes=minutes)
            assert bool(cluster(stage.admin)["keep_alive_seconds"]) is is_kept


def test_deleting_a_cluster_removes_its_ssh_key_unless_the_owner_had_it_before(
    stage, agent, ada, bob
):
    ok(bob.post("/ssh-keys", json={"key": f"{KEY} laptop"}))
    for person in (ada, bob):
        make(person, 1, keep_alive="5m", ssh_key=KEY)
        ok(person.delete("/clusters/sim"))
    passes(stage)
    assert (keys(ada), keys(bob), notifications(ada)) == ([], ["laptop"], [])


def test_members_that_wrote_nothing_go_and_files_stay_when_the_client_is_silent(stage, agent, ada):
    make(ada, 1, keep_alive="5m", command=["scheduler"])
    grown = ok(do(ada, "grow", count=3, command=["worker"], variables={"A": "b"}, disk="1G"))
    agent.obey()
    runs = of_members(grown, "run")
    order = agent.start_of("sim-2")["command"]
    assert (order["arguments"], order["variables"]) == (
        ["worker"],
        {"A": "b", "LABYARD_RUN": runs[2]},
    )
    prints(agent, "sim-1", b"at work")

    passes(stage, minutes=5)
    finish(agent, "sim-0", 143, was_stopped=True)
    finish(agent, "sim-1", 143, was_stopped=True, files=["/scratch/small"], archive=b"zip")
    finish(agent, "sim-2", 143, was_stopped=True, files=["/scratch/large"])
    finish(agent, "sim-3", 143, was_stopped=True, files=None)
    agent.obey()
    assert of_members(cluster(ada), "name") == ["sim-2", "sim-3"]
    assert "client had sent no keep-alive" in shown(ada, "sim-0")["detail"]
    assert ok(ada.get("/runs/sim-1/log"))["text"] == "at work"
    assert ok(ada.get("/runs/sim-1/files"))["zip"] == "emlw"
    assert notifications(ada) == ["stopped", "run-ended", "run-ended", "run-ended"]
    assert (
        "can be used only with a command"
        in refused(do(ada, "grow", usual_folder="/work"), "invalid")["detail"]
    )
    refused(do(ada, "grow", command=["worker"]), "not_running")


def test_a_member_whose_run_is_cancelled_in_the_queue_goes_without_a_notice(stage, agent, ada, bob):
    create(bob, "most", cpus=3)
    make(ada, 1, keep_alive="5m", command=["scheduler"])
    waiting = ok(do(ada, "grow", count=2, command=["worker"], queue=True))["members"][2]
    ok(ada.post(f"/runs/{waiting['run']}/cancel"))
    ok(bob.post("/environments/most/stop"))
    stage.settle()
    assert (of_members(cluster(ada), "name"), ordered(agent)) == (["sim-0", "sim-1"],) * 2
    assert notifications(ada) == []


def test_what_cannot_be_kept_alive_is_refused_and_leaves_nothing(stage, agent, ada):
    before = stage.dump_without_demand()
    for field, asked in [
        ("keep_alive", {"keep_alive": "9s"}),
        ("keep_alive", {"keep_alive": "5m", "start": "9:00", "end": "9:30"}),
        ("command", {"command": ["true"], "start": "9:00", "end": "9:30"}),
        ("command", {"command": []}),
        ("ssh_key", {"ssh_key": KEY}),
        ("ssh_key", {"keep_alive": "5m", "ssh_key": "no key"}),
    ]:
        assert refused(ask(ada, 1, **asked), "invalid")["field"] == field
    assert ask(ada, 1, cpus=99, keep_alive="5m", ssh_key=KEY, command=["true"]).status_code == 422
    assert stage.dump_without_demand() == before
    make(ada, 1)
    assert "made without one" in refused(do(ada, "keep-alive"), "no_keep_alive")["detail"]


def test_the_command_gives_members_a_command_and_keeps_a_cluster_alive(stage, run):
    said = run("cluster create sim --size 2 --keep-alive 2m -- torchrun --standalone train.py")
    assert "labyard runs logs --follow sim-0" in said
    assert "labyard runs logs --follow sim-2" in run("cluster grow sim -- sleep 9")
    assert run("runs show sim-1 --json")["command"] == ["torchrun", "--standalone", "train.py"]
    assert "kept for another 120 s" in run("cluster keep-alive sim")
