"""Restoring a backup, after the machines have kept working."""

from contextlib import ExitStack

import pytest

from backend.services.admin.restoring import from_backup
from backend.services.core import backups
from tests.support.portal import databases
from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.lending import lend
from tests.support.portal.runs import shown, submit
from tests.support.portal.stage import Stage
from tests.support.portal.stateful_agent import StatefulAgent

pytestmark = pytest.mark.portal


class Story(ExitStack):
    def __init__(self, stage, folders):
        super().__init__()
        self.stage, self._folders = stage, folders
        self._file = folders.mktemp("backup") / "lab.tar.gz"

    def machine(self, name, **facts):
        agent = self.stage.machine(name, **facts)
        return StatefulAgent(self.stage, agent, self._folders.mktemp(name))

    def back_up(self):
        self.stage.settle()
        # Through a link, so that the restore finds the data folder gone.
        (link := self._file.with_name("data")).symlink_to(self.stage.folder)
        backups.write(link, self.stage.lab.database, self._file)
        link.unlink()

    def restore(self, *people, hours=1, machines=None, has_records=True, **settings):
        """Restore into a new folder. Return the same users at the new portal, with new tokens."""
        names = [ok(person.get("/me"))["name"] for person in people]
        old, folder = self.stage, self._folders.mktemp("restored")
        old.settle()
        database = databases.under_test.empty_one(folder)
        from_backup.restore(folder, self._file, False, False)
        self.stage = self.enter_context(Stage(folder, **database, **settings))
        self.stage.now = old.now
        self.stage.advance(hours=hours)
        self.stage.admin = self.stage._with_a_token("admin")
        for machine in old.agents if machines is None else machines:
            if not has_records:
                machine.loses_its_access_record()
            machine.turn_to(self.stage)
        self.stage.settle()
        return [self.stage._with_a_token(name) for name in names]

    def differences(self):
        review = ok(self.stage.admin.get("/restore"))
        return {
            difference["environment"]: difference["kind"] for difference in review["differences"]
        }

    def accept(self):
        foreseen = self.differences()
        review = ok(self.stage.admin.post("/restore/accept"))
        assert {
            difference["environment"]: difference["kind"] for difference in review["differences"]
        } == foreseen
        self.stage.settle()

    def strays(self):
        return {orphan["name"]: orphan for orphan in ok(self.stage.admin.get("/strays"))["items"]}

    def adopt(self, stray, **body):
        return self.stage.admin.post(f"/strays/{self.strays()[stray]['disk']}/adopt", json=body)

    def free(self, machine="m1"):
        found = ok(self.stage.admin.get(f"/machines/{machine}"))
        return found["free_cpus"], found["free_gpus"]


@pytest.fixture
def story(stage, tmp_path_factory):
    with Story(stage, tmp_path_factory) as story:
        yield story


def states(person):
    return {
        environment["name"]: environment["state"]
        for environment in ok(person.get("/environments"))["items"]
    }


def do(stage, person, verb, name, **body):
    ok(person.post(f"/environments/{name}/{verb}", json=body))
    stage.settle()


def test_nothing_changes_until_the_restore_is_accepted_and_then_the_machine_is_trusted(
    story, stage, ada
):
    m1 = story.machine("m1", cpus=16, memory=2**36, cards=[gpu("GPU-a")])
    for name in ("same", "stopped", "restarted", "resized", "deleted", "asleep"):
        create(ada, name, duration="1h")
    stage.settle()
    do(stage, ada, "stop", "asleep")
    story.back_up()
    do(stage, ada, "stop", "stopped")
    do(stage, ada, "stop", "restarted")
    do(stage, ada, "start", "restarted", cpus=2)
    do(stage, ada, "resize", "resized", cpus=3)
    ok(ada.delete("/environments/deleted?purge=true"))
    create(ada, "new", gpus=1, cpus=4)
    stage.settle()
    alive, disks = dict(m1.alive), set(m1.disks)

    [ada] = story.restore(ada, hours=24 * 40, environments={"delete_stopped_after": "14d"})
    assert story.differences() == {
        **{"ada/stopped": "ended", "ada/restarted": "started", "ada/resized": "changed"},
        **{"ada/deleted": "gone", "ada/new": "unknown"},
    }
    refused(ask(ada, "more"), "no_room")
    for verb in ("stop", "start", "extend"):
        refused(ada.post(f"/environments/same/{verb}"), "on_hold")
    refused(ada.delete("/environments/asleep"), "on_hold")
    assert "labyard admin restored" in story.stage.admin.get("/overview").text
    assert (m1.alive, m1.disks, notifications(ada)) == (alive, disks, [])

    story.accept()
    assert (m1.alive.keys(), m1.disks) == (alive.keys(), disks)
    assert states(ada) == {
        **dict.fromkeys(("same", "restarted", "resized"), "running"),
        **dict.fromkeys(("stopped", "asleep"), "stopped"),
    }
    assert [get_environment(ada, name)["cpus"] for name in ("restarted", "resized")] == [2, 3]
    assert not get_environment(ada, "same")["borrowed"]
    assert story.free() == (16 - 1 - 2 - 3 - 4, 0)

    ok(story.adopt("new"))
    story.stage.settle()
    assert (get_environment(ada, "new")["state"], story.free(), story.strays()) == (
        "running",
        (6, 0),
        {},
    )
    assert m1.alive.keys() == alive.keys()
    assert [start.host_key for start in m1.alive.values()] == [
        start.host_key for start in alive.values()
    ]
    for name in states(ada):
        ok(ada.delete(f"/environments/{name}?purge=true"))
    story.stage.settle()
    assert (states(ada), m1.disks, story.free()) == ({}, set(), (16, 1))


@pytest.mark.parametrize("late", ["m1", "m2", None])
def test_a_moved_environment_is_found_whichever_machine_reports_first(story, stage, ada, late):
    machines = {"m1": story.machine("m1", cpus=2), "m2": story.machine("m2")}
    assert create(ada, "train")["machine"] == "m1"
    story.back_up()
    do(stage, ada, "stop", "train")
    do(stage, ada, "start", "train", cpus=3)
    [disk] = machines["m2"].disks
    assert not machines["m1"].disks

    [ada] = story.restore(ada, machines=[one for key, one in machines.items() if key != late])
    story.accept()
    if late:
        assert ok(story.stage.admin.get("/restore"))["unheard"] == [late]
        machines[late].turn_to(story.stage)
        story.stage.settle()
        story.accept()
    if late == "m2":
        ok(story.adopt("train"))
        story.stage.settle()
    assert (get_environment(ada, "train")["machine"], states(ada)) == ("m2", {"train": "running"})
    assert (story.free("m1"), story.free("m2"), machines["m2"].disks) == ((2, 0), (1, 0), {disk})


def test_an_orphan_keeps_its_resources_until_it_stops_and_its_disk_until_discarded(
    story, stage, ada
):
    m1 = story.machine("m1")
    story.back_up()
    create(stage.person("newcomer", uid=91234), "thesis", cpus=3)
    create(ada, "scratch")
    [ada] = story.restore(ada, has_records=False)
    story.accept()
    admin = story.stage.admin
    assert story.free() == (0, 0)
    assert "labyard admin strays" in admin.get("/overview").text
    refused(story.adopt("thesis"), "invalid")
    refused(story.adopt("thesis", person="ada"), "still_running")
    refused(admin.delete(f"/strays/{story.strays()['thesis']['disk']}"), "still_running")
    assert not ok(admin.post("/machines/m1/retire"))["retired"]
    ok(admin.patch("/machines/m1", json={"drained": False}))

    key = next(start.host_key for start in m1.alive.values() if start.name == "thesis")
    m1.end("thesis")
    m1.end("scratch")
    story.stage.settle()
    assert story.free() == (4, 0)
    story.stage.person("newcomer")
    assert "UID 91234" in refused(story.adopt("thesis"), "invalid")["detail"]
    create(ada, "thesis")
    refused(story.adopt("thesis", person="ada"), "name_taken")
    assert ok(story.adopt("thesis", person="ada", name="theirs"))["state"] == "stopped"
    assert key.splitlines()[3] not in story.stage.dump()
    scratch = story.strays()["scratch"]["disk"]
    ok(admin.delete(f"/strays/{scratch}?purge=true"))
    do(story.stage, ada, "start", "theirs")
    assert (m1.running(), len(m1.disks), scratch in m1.disks) == (["theirs", "thesis"], 2, False)


def test_what_was_handed_over_since_is_not_given_back_to_its_old_owner(story, stage, ada, bob):
    story.machine("m1")
    create(ada, "data")
    story.back_up()
    do(stage, ada, "stop", "data")
    ok(stage.admin.post("/people/ada/block"))
    ok(stage.admin.post("/environments/data/hand-over?owner=ada", json={"person": "bob"}))
    do(stage, bob, "start", "data")
    [bob] = story.restore(bob)
    story.accept()
    ok(story.adopt("data"))
    story.stage.settle()
    assert ok(story.stage.admin.get("/environments?owner=ada"))["items"] == []
    assert states(bob) == {"data": "running"}


def test_no_command_runs_twice_and_lent_resources_come_back(story, stage, ada):
    m1 = story.machine("m1")
    submit(ada, name="once", keep="environment")
    m1.is_silent = True
    story.back_up()
    m1.is_silent = False
    stage.settle()
    m1.end("once-1")
    lend(stage, most=1)
    stage.settle()
    assert len(m1.alive) == 1
    [ada] = story.restore(ada)
    story.accept()
    assert (m1.running(), len(m1.disks), story.strays()) == ([], 1, {})
    assert shown(ada, "once")["state"] == "lost"


def test_runs_that_waited_at_the_backup_are_lost_unless_they_are_running(story, stage, ada, bob):
    m1 = story.machine("m1")
    create(bob, "big", cpus=4)
    submit(ada, name="done", cpus=4, priority=0)
    submit(ada, name="array", cpus=4, priority=-1, array="1-3", at_once=1)
    submit(ada, name="queued", cpus=4, priority=-2)
    submit(ada, name="next", after=["done"], cpus=4, priority=-3)
    story.back_up()
    do(stage, bob, "stop", "big")
    m1.end("done-1")
    stage.settle()
    assert m1.running() == ["array-2-1"]

    [ada] = story.restore(ada)
    fresh = submit(ada, name="fresh", start="23:00")
    story.accept()
    found = [shown(ada, run)["state"] for run in ("1", "2.1", "2.2", "2.3", "3", "4", fresh["id"])]
    assert found == ["lost", "running", "lost", "lost", "lost", "lost", "waiting"]
    assert "submit it again" in shown(ada, "done")["detail"]
    [notice] = notifications(ada, "runs-restored")
    assert "made: 1, 2, 3, 4. " in notice
    assert states(ada) == {"done-1": "stopped", "array-2-1": "running"}
    m1.end("array-2-1")
    story.stage.settle()
    assert m1.running() == []


def test_a_run_that_was_started_on_a_silent_machine_waits_for_its_report(story, stage, ada):
    m1 = story.machine("m1")
    submit(ada)
    story.back_up()
    [ada] = story.restore(ada, machines=[])
    story.accept()
    assert shown(ada, 1)["ended_at"] is None
    m1.end("run-1")
    m1.turn_to(story.stage)
    story.stage.settle()
    story.accept()
    assert (shown(ada, 1)["state"], states(ada)) == ("lost", {"run-1": "stopped"})


def test_a_reservation_preempts_nobody_until_the_restore_is_accepted(story, stage, ada, bob):
    m1 = story.machine("m1")
    reserve(bob, "class", "5:00", "9:00", cpus=4, new_environment="lesson")
    create(ada, "train", cpus=4)
    story.back_up()
    ok(bob.delete("/reservations/class"))
    ada, bob = story.restore(ada, bob, hours=4)
    story.stage.reach("4:50", "5:10", "6:00")
    assert (m1.running(), notifications(ada), notifications(bob)) == (["train"], [], [])


def test_a_machine_that_joined_since_is_enrolled_again_with_its_disks(story, stage, ada):
    story.back_up()
    m1 = story.machine("m1")
    create(ada, "train")
    [ada] = story.restore(ada, machines=[])
    token = ok(story.stage.admin.post("/enrolments", json={"machine": "m1"}))["token"]
    earlier = {key: m1.agent.enrolled[key] for key in ("machine_id", "lab_id")}
    of_another_lab = earlier | {"token": token, "lab_id": "0" * 32}
    refused(story.stage.nobody.post("/agent/enrol", json=of_another_lab), "other_machine")
    enrolled = ok(story.stage.nobody.post("/agent/enrol", json=earlier | {"token": token}))
    m1.agent.http = story.stage.caller(enrolled["credential"])
    m1.turn_to(story.stage)
    story.stage.settle()
    story.accept()
    ok(story.adopt("train"))
    assert m1.running() == ["train"]


def test_the_command_leads_from_the_differences_to_the_adoption(story, stage, ada, run):
    m1 = StatefulAgent(stage, stage.agents[0], stage.folder / "papers")
    assert run("admin restored", caller=stage.admin) == "Nothing is on hold."
    story.back_up()
    create(ada, "train")
    create(stage.person("newcomer"), "gone")
    stage.settle()
    m1.end("gone")
    story.restore(has_records=False)
    there = {"caller": story.stage.admin, "url": story.stage.url}
    shown = run("admin restored", **there)
    assert "m1 ada/train It is not in the backup. It keeps running" in shown
    assert "labyard admin adopt --all" in run("admin restored --accept", **there)
    said = run("admin adopt --all", status=1, **there)
    assert all(words in said for words in ('"ada/train" is back', "1 could not be adopted"))
    assert "m1 newcomer/gone stopped" in run("admin strays", **there)
    run(f"admin discard {story.strays()['gone']['disk']} --yes", **there)
    assert run("admin strays", **there) == "There are no strays."
