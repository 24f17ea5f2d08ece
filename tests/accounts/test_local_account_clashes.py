"""A local account never gets the files of someone in the directory."""

import pytest

from backend.services.core.errors import Conflict
from tests.support.lab.directory import PASSWORD
from tests.support.lab.slapd import BASE, READERS, SECRET
from tests.support.portal.api import create, notifications, ok, refused

pytestmark = pytest.mark.portal


@pytest.fixture
def stage(directory, portal):
    directory.add_person("ada", employeeType="staff")
    reader = {"bind_dn": READERS["capped"], "bind_password": SECRET}
    sections = {"datasets": {"roots": ["/data"]}}
    return portal(people_filter="(employeeType=staff)", sections=sections, **reader)


def add(stage, name, **more):
    return stage.admin.post("/people", json={"name": name, "password": PASSWORD, **more})


@pytest.mark.parametrize("directory", ["rfc2307", "freeipa", "ad"], indirect=True)
def test_a_local_account_cannot_take_a_name_or_id_from_the_directory(directory, stage):
    hidden = directory.add_person("Grace")
    directory.add_person("locked", uidNumber=31000, gidNumber=32000)
    directory.lock("locked")
    for name in ("one", "two", "three"):
        directory.add_person(name, gidNumber=33000)
    group = directory.add_group("vision")
    for name in ("ada", "grace", "locked", "vision"):
        assert refused(add(stage, name), "name_taken")["field"] == "name"
    for number in (hidden, 31000, 32000, 33000, group):
        assert refused(add(stage, "lin", uid=number), "uid_taken")["field"] == "uid"
    assert 'the account "Grace"' in add(stage, "lin", uid=hidden).json()["detail"]
    with pytest.raises(Conflict):
        stage.person("grace", role="admin")
    assert list(stage.people()) == ["admin"]
    assert ok(add(stage, "lin", uid=34000))["uid"] == 34000


def test_people_outside_people_dn_count_too(directory, portal):
    directory.add_person("ada")
    account = {"objectClass": ["account", "posixAccount"], "cn": "old", "homeDirectory": "/old"}
    directory.slapd.add(f"uid=old,{BASE}", uidNumber=4000, gidNumber=4000, **account)
    stage = portal(people_dn=f"ou=people,{BASE}")
    refused(add(stage, "old"), "name_taken")
    refused(add(stage, "lin", uid=4000), "uid_taken")


def test_the_next_free_uid_skips_the_directorys_numbers(directory, stage):
    directory.add_person("grace", uidNumber=90001)
    directory.add_group("vision", gidNumber=90002)
    assert ok(add(stage, "lin"))["uid"] == 90003


def test_nobody_is_added_while_the_directory_is_down_except_by_the_operator(directory, stage):
    directory.slapd.stop()
    assert (add(stage, "lin").status_code, list(stage.people())) == (503, ["admin"])
    assert ok(stage.person("rescue", role="admin").get("/me"))["role"] == "admin"


def test_a_local_account_loses_its_datasets_when_the_directory_assigns_its_uid(
    directory, stage, agent
):
    ok(stage.admin.post("/datasets", json={"name": "shared", "source": "/data/shared"}))
    uid = ok(add(stage, "lin"))["uid"]
    create(lin := stage.signed_in("lin"), "work")
    assert len(agent.start_of("work")["datasets"]) == 1

    directory.add_person("grace", uidNumber=uid, employeeType="staff")
    stage.sync()
    stage.sync()
    assert (agent.start_of("work")["datasets"], agent.start_of("work")["wanted"]) == ([], "running")
    [notice] = notifications(stage.admin, "account-clash")
    assert 'the account "grace"' in notice
    assert notifications(lin, "account-clash") == [notice] == [stage.people()["lin"]["detail"]]

    directory.change("grace", uidNumber=5000)
    stage.sync()
    assert len(agent.start_of("work")["datasets"]) == 1


def test_a_blocked_local_account_gives_up_its_name_and_stays_blocked(directory, stage):
    directory.add_person("grace", uidNumber=ok(add(stage, "lin"))["uid"], employeeType="staff")
    refused(stage.sign_in("grace"), "not_allowed")
    ok(stage.admin.post("/people/lin/block"))
    ok(stage.sign_in("grace"))
    refused(stage.admin.post("/people/lin/unblock"), "uid_taken")


def test_admins_are_notified_once_of_a_later_name_clash(directory, stage):
    ok(add(stage, "lin"))
    directory.add_person("lin", employeeType="staff")
    stage.sync()
    stage.sync()
    [notice] = notifications(stage.admin, "account-clash")
    assert "cannot sign in" in notice
