"""The work of someone who is blocked or has left stops, and their disks stay."""

from datetime import timedelta

import pytest
from sqlmodel import select

from backend.settings.directory import LdapSettings
from backend.settings.sections import MachineSettings
from backend.store.tables import Person
from tests.support.lab.slapd import BASE
from tests.support.portal import clusters
from tests.support.portal.api import create, notifications, ok, reserve
from tests.support.portal.runs import finish, shown, submit
from tests.support.portal.stage import GIB
from tests.support.portal.trash import names_in_trash, put_in_the_trash

pytestmark = pytest.mark.portal


@pytest.fixture
def stage(directory, portal):
    for name in ("ada", "bob"):
        directory.add_person(name)
    directory.add_group("vision", "ada", "bob")
    sections = {"environments": {"delete_stopped_after": "14d"}, "datasets": {"roots": ["/data"]}}
    return portal(sections=sections)


@pytest.fixture
def ada(stage, agent):
    return stage.signed_in("ada")


@pytest.fixture
def bob(stage):
    return stage.signed_in("bob")


def states(stage, owner):
    found = ok(stage.admin.get("/environments", params={"owner": owner}))["items"]
    return {environment["name"]: environment["state"] for environment in found}


def test_the_default_settings_leave_time_to_stop_within_a_minute():
    ldap = LdapSettings(url="ldap://127.0.0.1", base_dn=BASE)
    assert ldap.sync_every + MachineSettings().stop_grace <= timedelta(seconds=45)


@pytest.mark.parametrize("how", ["blocked", "removed", "locked", "expired"])
def test_every_kind_of_work_stops_and_frees_its_resources(directory, stage, agent, ada, bob, how):
    small = {"cpus": 0.5, "memory": "256M"}
    create(bob, "bystander", **small)
    create(ada, "thesis", **small)
    clusters.make(ada, 2, **small)
    submit(ada, name="array", array="1-5", at_once=1, **small)
    submit(ada, name="later", start="23:00", **small)
    reserve(ada, "night", "20:00", "22:00", new_environment="booked", **small)
    stage.settle()
    create(ada, "queued", cpus=3, queue=True)
    match how:
        case "blocked":
            ok(stage.admin.post("/people/ada/block"))
        case "removed":
            directory.remove("ada")
        case "locked":
            directory.lock("ada")
        case _:
            directory.change("ada", shadowExpire=1)
    stage.sync()
    assert clusters.ordered(agent) == ["bystander"]

    stage.reach("0:01", "21:00", "23:30")
    assert clusters.ordered(agent) == ["bystander"]
    assert set(states(stage, "ada").values()) == {"stopped"}
    assert [shown(stage.admin, run)["state"] for run in (1, 2)] == ["cancelled"] * 2
    assert ok(stage.admin.get("/reservations?everyone=true"))["items"] == []
    assert ok(stage.admin.get("/machines/m1"))["free_cpus"] == 3.5


def test_disks_of_departed_users_are_exempt_from_expiry_and_trash_purges(stage, agent, ada):
    put_in_the_trash(agent, ada, "deleted")
    create(ada, "thesis")
    submit(ada, name="job", keep="nothing")
    stage.settle()
    ok(stage.admin.post("/people/ada/block"))
    finish(agent, "job-1", status=143)
    stage.reach("0:01", "10 0:00", "20 0:00", "40 0:00", "46 23:00")
    assert states(stage, "ada") == {"thesis": "stopped", "job-1": "stopped"}
    assert names_in_trash(stage.admin, owner="ada") == ["deleted"]

    ok(stage.admin.post("/people/ada/unblock"))
    stage.reach("53 22:00")
    assert names_in_trash(stage.admin, owner="ada") == ["deleted"]
    stage.reach("53 23:30")
    assert names_in_trash(stage.admin, owner="ada") == []


def test_a_full_machine_purges_their_trash_last_and_tells_the_admins(stage, agent, ada, bob):
    disks = [put_in_the_trash(agent, person, "old")["disk_id"] for person in (ada, bob)]
    ok(stage.admin.post("/people/ada/block"))
    agent.is_silent = True

    def lack(size):
        said = agent.heartbeat() | {"disks": disks, "stored_mib": [1024, 1024]}
        said["surroundings"]["drive"] = {"lacking_bytes": size}
        ok(agent.http.post("/agent/report", json=said))
        stage.settle()
        return agent.orders()["disks_to_delete"]

    assert (lack(GIB), notifications(stage.admin, "purged")) == (disks[1:], [])
    assert lack(2 * GIB) == sorted(disks)
    assert 'User "ada" may not use this lab' in notifications(stage.admin, "purged")[0]


def test_the_work_of_someone_blocked_under_an_earlier_release_stops(stage, agent, ada):
    create(ada, "thesis")
    stage.settle()
    with stage.lab.database.write() as session:
        session.exec(select(Person).where(Person.name == "ada")).one().blocked = ""
    stage.advance(minutes=1)  # Nothing announces this write, so it waits for the periodic run.
    stage.settle()
    assert states(stage, "ada") == {"thesis": "stopped"}


def test_a_lost_group_ends_the_waiting_agents_long_poll(directory, portal):
    for name in ("ada", "bob"):
        directory.add_person(name)
    directory.add_group("vision", "ada", "bob")
    stage = portal(sync_every="1s", sections={"datasets": {"roots": ["/data"]}})
    agent, ada = stage.machine(), stage.signed_in("ada")
    dataset = {"name": "faces", "source": "/data/faces", "readers": ["@vision"]}
    ok(stage.admin.post("/datasets", json=dataset))
    create(ada, "thesis")
    stage.settle()
    before = agent.http.get("/agent/orders")
    assert len(before.json()["starts"][0]["datasets"]) == 1
    directory.set_members("vision", "bob")
    known = {"If-None-Match": before.headers["ETag"]}
    [start] = ok(agent.http.get("/agent/orders?wait=40", headers=known))["starts"]
    assert (start["datasets"], start["wanted"]) == ([], "running")
