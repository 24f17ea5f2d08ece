"""Runs and arrays, with fake agents."""

import base64

import pytest
from sqlmodel import select

from backend.services.control import control_loop
from backend.services.fleet import attached_commands
from backend.store.tables import Environment, Task
from tests.support.portal.api import (
    create,
    get_environment,
    notifications,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.runs import ask_to_run, commands_on, finish, prints, shown, submit
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal


def environments(person):
    return [environment["name"] for environment in ok(person.get("/environments"))["items"]]


def end_of(person, run):
    found = shown(person, run)
    return found["state"], found["exit_status"]


def test_a_run_waits_its_turn_frees_its_resources_and_notifies_its_owner_once(
    stage, agent, ada, bob
):
    create(bob, "big", cpus=4, duration="2h")
    low, high = (submit(ada, cpus=4, priority=priority) for priority in (-5, -9))
    assert (low["state"], low["environment"]) == ("waiting", "run-1")
    assert "number 1 in the queue" in low["detail"]
    refused(ask_to_run(ada, cpus=4, queue=False), "no_room")
    refused(ada.put("/runs/2/priority", json={"priority": 1}), "forbidden")
    ok(ada.put(f"/runs/{high['id']}/priority", json={"priority": 0}))

    ok(bob.post("/environments/big/stop"))
    stage.settle()
    assert (commands_on(agent), shown(ada, 2)["state"]) == (["run-2"], "running")
    refused(ada.put("/runs/2/priority", json={"priority": 0}), "not_queued")
    finish(agent, "run-2", 0)
    stage.settle()
    assert (end_of(ada, 2), commands_on(agent)) == (("succeeded", 0), ["run-1"])
    assert (environments(ada), notifications(ada)) == (["run-1"], ["run-ended"])


def test_what_cannot_work_is_refused_at_once_and_leaves_nothing(agent, ada):
    for fields, words in (
        ({"kind": "vm"}, "a VM cannot run a command"),
        ({"cpus": 64, "start": "9:00"}, "64 CPUs"),
        ({"command": []}, "command"),
        ({"command": ["", "x"]}, "must begin with a program"),
        ({"command": ["echo", "a\0"]}, "NUL"),
        ({"command": ["echo", *["x" * 40_000] * 2]}, "64K"),
        ({"variables": {"A B": ""}}, "letters, digits"),
        ({"variables": {"LABYARD_INDEX": "1"}}, "Labyard sets"),
        ({"folder": "here"}, "begins with /"),
        ({"name": "12"}, "must have a letter"),
        ({"after": ["9"]}, "no such run"),
        ({"start": "2020-01-01T00:00:00Z"}, "in the past"),
        ({"at_once": 2}, "needs an array"),
        ({"array": "0-999999999"}, "at most 1000"),
        *(({"array": typed}, "look like 0-99") for typed in ("", "5-1", "1-5:0", "1,,2", "0-3%0")),
    ):
        reply = ada.post("/runs", json={"command": ["true"], **fields})
        assert (reply.status_code, words in reply.json()["detail"]) == (422, True), reply.text
    assert (ok(ada.get("/runs"))["items"], environments(ada)) == ([], [])


def test_a_run_holds_nothing_before_its_start_and_is_stopped_at_its_limit(stage, agent, ada):
    submit(ada, start="9:00", time_limit="1h")
    stage.reach("8:59")
    assert ("09:00" in shown(ada, 1)["detail"], environments(ada)) == (True, [])
    stage.reach("9:00")
    prints(agent, "run-1")
    stage.reach("9:59")
    assert agent.start_of("run-1")["wanted"] == "running"
    stage.advance(minutes=1)
    control_loop.tick(stage.lab)
    assert agent.start_of("run-1")["wanted"] == "stopped"
    finish(agent, "run-1", 143, was_stopped=True)
    assert end_of(ada, 1) == ("timed_out", 143)
    assert (notifications(ada), "time limit of 1h" in notifications(ada, "run-ended")[0]) == (
        ["run-ended"],
        True,
    )


def test_a_dependent_run_is_skipped_after_a_failure_unless_it_uses_after_any(
    stage, agent, ada, bob
):
    submit(ada, name="first")
    submit(ada, name="other")
    submit(ada, name="both", after=["first", 2])
    submit(ada, name="chained", after=["both"])
    submit(ada, name="tidy", after_any=["both"])
    submit(ada, name="next", after=["first"])
    refused(ask_to_run(bob, after=[1]), "invalid")
    finish(agent, "first-1", 0)
    stage.settle()
    assert sorted(commands_on(agent)) == ["next-6", "other-2"]
    finish(agent, "other-2", 2)
    stage.settle()
    assert sorted(commands_on(agent)) == ["next-6", "tidy-5"]
    assert shown(ada, "both")["detail"] == "It was skipped, since run 2 has failed."
    assert shown(ada, "chained")["detail"] == "It was skipped, since run 3 was skipped."
    assert submit(ada, after=["other"])["state"] == "skipped"
    assert submit(ada, after=["first"])["state"] == "starting"


def test_an_array_goes_a_few_at_a_time_with_one_notice(stage, agent, ada):
    assert submit(ada, array="1,4-8:2%2")["tasks"] == {"starting": 2, "waiting": 2}
    variables = agent.start_of("run-1-4")["command"]["variables"]
    assert variables.pop("LABYARD_ATTEMPT") == "1"
    assert variables == {"LABYARD_RUN": "1", "LABYARD_INDEX": "4", "LABYARD_TASKS": "4"}
    assert ok(ada.post("/runs/1.6/cancel"))["state"] == "cancelled"
    refused(ada.get("/runs/1/log"), "invalid")
    refused(ada.get("/runs/1.5"), "not_found")
    finish(agent, "run-1-1", 0)
    stage.settle()
    assert (sorted(commands_on(agent)), notifications(ada)) == (["run-1-4", "run-1-8"], [])
    finish(agent, "run-1-4", 9)
    finish(agent, "run-1-8", 0)
    assert end_of(ada, 1) == ("failed", 9)
    [text] = notifications(ada, "run-ended")
    assert "2 succeeded, 1 failed, 1 cancelled. Without success: 4, 6." in text
    tasks = ok(ada.get("/runs/1/tasks"))["items"]
    assert [task["id"] for task in tasks] == ["1.1", "1.4", "1.6", "1.8"]


def test_an_array_continues_between_ticks_unless_someone_waits_in_the_queue(stage, agent, ada, bob):
    submit(ada, array="1-3%1", cpus=4)
    finish(agent, "run-1-1")
    control_loop.continue_arrays(stage.lab)
    assert commands_on(agent) == ["run-1-2"]
    assert create(bob, "next", cpus=4, queue=True)["state"] == "waiting"
    finish(agent, "run-1-2")
    control_loop.continue_arrays(stage.lab)
    assert environments(ada) == []
    stage.settle()
    assert (get_environment(bob, "next")["state"], commands_on(agent)) == ("running", [])


def test_a_name_with_an_index_is_a_task_of_your_newest_run_of_that_name(agent, ada, bob):
    submit(ada, name="sweep", array="0-3")
    submit(ada, name="sweep", array="0-1")
    assert shown(ada, "Sweep.1")["id"] == "2.1"
    assert shown(ada, "sweep")["id"] == "2"
    refused(ada.get("/runs/sweep.3"), "not_found")
    refused(bob.get("/runs/sweep.1"), "not_found")


def test_an_array_of_500_keeps_within_the_quota_and_is_cancelled_as_one(stage, agent, ada):
    submit(ada, array="1-500", cpus=4, duration="1h")
    stage.settle()
    assert (len(environments(ada)), len(commands_on(agent))) == (5, 1)
    set_quota(stage, person="ada", disks=2)
    finish(agent, "run-1-1")
    stage.settle()
    assert (len(environments(ada)), "2 disks" in shown(ada, 1)["detail"]) == (4, True)
    assert ok(stage.admin.post("/runs/1/cancel"))["state"] == "stopping"
    finish(agent, "run-1-2", 143, was_stopped=True)
    stage.settle()
    assert shown(ada, 1)["tasks"] == {"succeeded": 1, "cancelled": 499}
    assert (environments(ada), notifications(ada)) == ([], ["run-ended"])
    assert shown(ada, "1.2")["detail"] == 'It was cancelled by "admin".'


@pytest.mark.heavy
def test_a_disk_goes_only_when_nothing_on_it_would_be_lost(stage, agent, ada):
    cases = {
        "clean": ("files", {}),
        "packed": ("files", {"files": ["/out"], "archive": b"zip"}),
        "large": ("files", {"files": ["/out"]}),
        "unseen": ("files", {"files": None}),
        "wanted": ("environment", {"files": None}),
        "unwanted": ("nothing", {"files": None}),
    }
    for name, (keep, found) in cases.items():
        finish(agent, submit(ada, name=name, keep=keep)["environment"], **found)
    agent.saw(agent.start_of(submit(ada, name="unheard")["environment"]), "stopped")
    stage.settle()
    assert environments(ada) == ["large-3", "unheard-7", "unseen-4", "wanted-5"]
    assert base64.b64decode(ok(ada.get("/runs/packed/files"))["zip"]) == b"zip"
    assert "labyard start large-3" in refused(ada.get("/runs/large/files"), "not_found")["detail"]
    ok(ada.post("/environments/large-3/start"))
    assert agent.start_of("large-3")["command"] is None

    stage.reach("30 0:01")
    assert [run["name"] for run in ok(ada.get("/runs"))["items"]] == ["packed"]
    assert len(environments(ada)) == 4
    refused(ada.delete("/runs/packed"), "has_files")
    ok(ada.delete("/runs/packed?with_files=true"))
    assert submit(ada)["id"] == "8"


@pytest.mark.heavy
def test_an_array_that_leaves_disks_behind_is_held_until_they_are_deleted(stage, agent, ada):
    submit(ada, array="1-9", at_once=1)
    for index in range(1, 6):
        finish(agent, f"run-1-{index}", files=["/model"])
        stage.settle()
    assert (commands_on(agent), notifications(ada)) == ([], ["run-held"])
    ok(ada.delete("/environments/run-1-2"))
    stage.settle()
    assert commands_on(agent) == ["run-1-6"]


def test_each_way_to_end_is_named(stage, agent, ada, bob):
    finish(agent, submit(ada)["environment"], 137, killed_for_memory=True)
    finish(agent, submit(ada)["environment"], None, detail="Its machine restarted.")
    agent.saw(agent.start_of(submit(ada)["environment"]), "failed", "No such image.")
    ok(ada.post(f"/runs/{submit(ada)['id']}/cancel"))
    finish(agent, "run-4", 5)  # It had ended before its machine heard of that.
    submit(ada, cpus=4, duration="1h")
    submit(ada, cpus=4)
    ok(ada.post("/environments/run-6/stop"))
    reserve(bob, "class", "2:00", "3:00", cpus=4)
    stage.reach("1:44")
    stage.advance(minutes=16)
    agent.report()
    control_loop.tick(stage.lab)
    finish(agent, "run-5", 0, was_stopped=True)

    found = ok(ada.get("/runs"))["items"][::-1]
    states = ["out_of_memory", "lost", "failed", "failed", "displaced", "cancelled"]
    words = [
        "its 1G of memory",
        '"m1". Its machine',
        "No such image",
        "status 5",
        "UTC for a reservation",
    ]
    assert [item["state"] for item in found] == states
    for part, run in zip(words, found[:-1], strict=True):
        assert part in run["detail"]
    assert sorted(notifications(ada)) == ["run-ended"] * 6 + ["stop-coming"]


def test_status_0_is_no_success_after_a_program_was_killed_for_memory(stage, agent, ada):
    first, second = submit(ada), submit(ada, after=["1"])
    finish(agent, first["environment"], 0, killed_for_memory=True)
    stage.settle()
    assert end_of(ada, first["id"]) == ("out_of_memory", 0)
    assert "more than its 1G of memory" in shown(ada, first["id"])["detail"]
    assert end_of(ada, second["id"]) == ("skipped", None)


def test_a_dask_job_succeeds_although_a_worker_was_killed_for_memory(agent, ada):
    job = {"command": ["dask"], "variables": {"LABYARD_DASK_ORDER": "{}"}}
    for name, fields in (("dask", job), ("mpi", {"command": ["mpirun"]})):
        ok(ada.post("/clusters", json={"name": name, "size": 1, "keep_alive": "5m", **fields}))
        member = ok(ada.get("/runs"))["items"][0]["environment"]
        finish(agent, member, 0, killed_for_memory=True)
    assert (end_of(ada, 1), end_of(ada, 2)) == (("succeeded", 0), ("out_of_memory", 0))


def test_a_run_on_a_silent_machine_is_not_run_again(stage, agent, ada):
    submit(ada)
    stage.settle()
    other, agent.is_silent = stage.machine("m2"), True
    stage.reach("0:11", "0:30")
    assert (shown(ada, 1)["state"], notifications(ada)) == ("unknown", ["run-unheard"])
    start = {"start_id": agent.start_of("run-1")["id"], "outcome": {"exit_status": 1}}
    ok(other.http.post("/agent/output", json=start))
    finish(agent, "run-1", 0)
    assert (end_of(ada, 1), commands_on(other)) == (("succeeded", 0), [])


def test_nothing_more_starts_for_someone_who_is_blocked(stage, agent, ada):
    submit(ada, "secret", array="1-9", cpus=4, duration="1h", variables={"TOKEN": "secret"})
    ok(stage.admin.post("/people/ada/block"))
    stage.settle()
    seen = shown(stage.admin, 1)
    assert (seen["tasks"], "secret" in str(seen)) == ({"cancelled": 9}, False)


def test_a_restart_for_another_size_would_end_the_command_and_is_refused(stage, agent, ada):
    name = submit(ada)["environment"]
    stage.machine("m2", cpus=8)
    stage.settle()
    refused(ada.post(f"/environments/{name}/resize", json={"cpus": 6, "restart": True}), "busy")


def test_a_log_keeps_its_two_ends_and_whole_characters(tmp_path):
    with Stage(tmp_path, runs={"log_size": "64K", "kept_size": "100K"}) as stage:
        agent, ada = stage.machine(), stage.person("ada")

        def log(run, offset=0):
            found = ok(ada.get(f"/runs/{run}/log", params={"offset": offset}))
            return found["skipped_bytes"], found["text"], found["offset"], found["is_complete"]

        submit(ada)
        written = "a€".encode() + b"".join(b"%7d\n" % number for number in range(20_000))
        assert prints(agent, "run-1", written[:3]) == 3
        assert log(1) == (0, "a", 1, False)
        for offset in range(0, len(written), 7000):
            prints(agent, "run-1", written[offset : offset + 9000], offset)
        finish(agent, "run-1")
        limit, end = 64 * 1024, 32 * 1024
        assert log(1, 1) == (0, written[1:limit].decode(), limit, False)
        gap = len(written) - limit - end
        assert log(1, limit) == (gap, written[-end:].decode(), len(written), True)

        stage.advance(seconds=1)
        prints(agent, submit(ada)["environment"], b"\xff" * 50_000)
        finish(agent, "run-2")
        assert log(1) == (len(written), "", len(written), True)
        assert log(2)[1] == "\ufffd" * 50_000


def test_any_environment_can_carry_a_command_and_stays_when_it_has_ended(stage, agent, ada):
    create(ada, "full", cpus=4)
    create(ada, "worker", queue=True)
    with stage.lab.database.write() as session:
        worker = session.exec(select(Environment).where(Environment.name == "worker")).one()
        key = attached_commands.attach(
            session, worker, attached_commands.order_of(stage.lab, "serve", "-v")
        ).id
    ok(ada.delete("/environments/full"))
    stage.settle()
    assert agent.start_of("worker")["command"]["arguments"] == ["serve", "-v"]
    finish(agent, "worker", 4)
    stage.settle()
    assert (get_environment(ada, "worker")["state"], notifications(ada)) == ("stopped", [])
    with stage.lab.database.read() as session:
        assert session.get_one(Task, key).outcome.exit_status == 4


def test_a_damaged_archive_is_refused_before_the_download_begins(agent, ada):
    submit(ada)
    finish(agent, "run-1", files=["/result"], archive=b"not a zip file")
    refused(ada.get("/runs/1/files/archive"), "damaged")
