"""People who are blocked, removed, locked, renamed or replaced, and what they leave behind."""

import base64
from datetime import timedelta

import pytest

from backend.services.accounts import ssh_keys, tokens
from backend.services.core.actors import Origin
from backend.services.core.errors import NotSignedIn
from tests.support.portal.stage import KEY, Stage

pytestmark = pytest.mark.portal


@pytest.fixture
def stage(directory, portal):
    for name in ("ada", "bob"):
        directory.add_person(name)
    directory.add_group("lab", "ada", "bob")
    directory.add_group("admins")
    return portal(member_groups=["lab"], admin_groups=["admins"])


@pytest.fixture
def ada(stage, agent):
    """A user with the running environment `thesis`."""
    ada = stage.signed_in("ada")
    ada.post("/environments", json={"name": "thesis"})
    agent.saw(agent.start_of("thesis"), "running")
    return ada


def thesis(stage, owner="ada"):
    return stage.admin.get("/environments/thesis", params={"owner": owner}).json()


@pytest.mark.parametrize("how", ["blocked", "removed", "locked", "out of the group"])
def test_a_departure_ends_all_access_and_stops_the_users_work(directory, stage, agent, ada, how):
    bob, browser, link = stage.signed_in("bob"), stage.browser("ada"), stage.link("ada")
    ada.post("/ssh-keys", json={"key": KEY})
    ada.post("/environments/thesis/shares", json={"person": "bob", "understood": True})
    assert not thesis(stage)["borrowed"]
    with browser.stream("GET", "/events") as events:
        match how:
            case "blocked":
                stage.admin.post("/people/ADA/block", json={"reason": "Lost laptop"})
            case "removed":
                directory.remove("ada")
            case "locked":
                directory.lock("ada")
            case _:
                directory.set_members("lab", "bob")
        stage.sync()
        events.read()  # Returns only when the stream ends.

    assert ada.get("/me").status_code == stage.sign_in("ada").status_code == 401
    assert browser.get("/").status_code == 303
    assert stage.browser().get(link).status_code == 401
    assert KEY not in stage.dump()
    assert bob.get("/environments/thesis?owner=ada").status_code == 404
    assert (thesis(stage)["state"], agent.start_of("thesis")["wanted"]) == ("stopping", "stopped")
    assert stage.people()["ada"]["state"] == ("blocked" if how == "blocked" else "barred")
    assert stage.people()["bob"]["state"] == "active"


def test_each_kind_of_account_lock_applies_from_its_start_time(directory, stage):
    tomorrow = stage.now + timedelta(days=1)
    locks = {
        "shadowExpire": int(tomorrow.timestamp()) // 86400,
        "krbPrincipalExpiration": f"{tomorrow:%Y%m%d%H%M%S}Z",
        "pwdEndTime": f"{tomorrow:%Y%m%d%H%M}Z",
        "accountExpires": (int(tomorrow.timestamp()) + 11644473600) * 10**7,
    }
    harmless = {"shadowExpire": -1, "accountExpires": 0, "nsAccountLock": "FALSE"}
    for name, value in locks.items():
        directory.add_person(name.lower(), **{name: value})
    directory.add_person("noshell")
    directory.change("bob", shadowExpire=0)
    directory.set_members("lab", "ada", "bob", "noshell", *map(str.lower, locks))
    for name in ("ada", "bob", "noshell", *locks):
        stage.signed_in(name)
    directory.change("noshell", loginShell="/usr/sbin/nologin")
    # Any stranger can cause this kind of lock, by guessing.
    directory.change("ada", pwdAccountLockedTime="20291231000000Z", **harmless)

    def barred():
        stage.sync()
        return {name for name, one in stage.people().items() if one["state"] == "barred"}

    assert barred() == {"noshell"}
    stage.advance(days=1)
    assert barred() == {"noshell", *map(str.lower, locks)}


def test_someone_who_comes_back_finds_their_work_and_no_old_token(directory, stage, ada):
    directory.set_members("lab", "bob")
    stage.sync()
    stage.admin.post("/people/ada/block")
    directory.set_members("lab", "ada", "bob")
    stage.sync()
    assert stage.sign_in("ada").json()["code"] == "blocked"
    assert stage.sign_in("ada", "wrong").json()["code"] == "wrong_password"
    stage.admin.post("/people/ada/unblock")
    stage.settle()
    assert stage.signed_in("ada").get("/environments/thesis").json()["state"] == "stopped"
    assert ada.get("/me").status_code == 401


def test_an_admin_can_block_a_user_who_never_signed_in_but_not_themselves(stage):
    assert stage.admin.post("/people/bob@lab.test/block").json()["state"] == "blocked"
    assert stage.sign_in("bob").json()["code"] == "blocked"
    assert stage.admin.post("/people/zed/block").status_code == 404
    assert stage.admin.post("/people/admin/block").json()["code"] == "yourself"


def test_a_request_that_began_before_a_block_changes_nothing_after_it(stage):
    actor = tokens.authenticate(stage.lab, stage.sign_in("ada").json()["token"], Origin("api"))
    stage.admin.post("/people/ada/block")
    with pytest.raises(NotSignedIn):
        ssh_keys.add(stage.lab, actor, ssh_keys.NewKey(key=KEY))


def test_a_token_has_the_rights_that_its_owner_has_now(directory, stage, ada):
    for members, status in ((["ada"], 200), ([], 403)):
        directory.set_members("admins", *members)
        stage.sync()
        assert ada.get("/people").status_code == status


def test_a_lab_that_stops_using_its_directory_lets_none_of_its_people_in(stage, ada):
    token = ada.headers["Authorization"].split()[1]
    stage.close()
    with Stage(stage.folder) as later:
        assert later.caller(token).get("/me").status_code == 401
        later.settle()
        assert thesis(later)["state"] == "running"


def test_a_new_person_with_an_old_name_gets_nothing_of_the_old_ones(directory, stage, ada):
    directory.remove("ada")
    directory.add_person("ada")
    assert stage.signed_in("ada").get("/environments").json()["items"] == []
    stage.sync()
    assert ada.get("/me").status_code == 401
    assert thesis(stage, "ada~1")["state"] == "stopping"
    assert [stage.people()[name]["state"] for name in ("ada", "ada~1")] == ["active", "barred"]


def test_a_new_person_with_an_old_uid_gets_nothing_of_the_previous_holder(directory, stage, ada):
    directory.remove("ada")
    directory.add_person("cy", uidNumber=stage.people()["ada"]["uid"])
    directory.set_members("lab", "cy")
    assert stage.signed_in("cy").get("/environments?everyone=true").json()["items"] == []


def test_a_user_keeps_their_account_after_a_new_name_a_new_uid_or_a_directory_rebuild(
    directory, stage, agent, ada
):
    before = agent.start_of("thesis")["owner"]
    directory.remove("ada")
    directory.add_person("ada", uidNumber=before["uid"])
    stage.sync()
    directory.change("ada", uidNumber=5000, gidNumber=directory.add_group("own"))
    directory.set_members("lab", "@own")
    directory.slapd.rename(directory.dns["ada"], "uid=lovelace")
    stage.sync()
    me = ada.get("/me").json()
    assert (me["name"], me["uid"]) == ("lovelace", 5000)
    assert ada.get("/environments/thesis").json()["ssh"]["user"] == "lovelace+thesis"
    assert agent.start_of("thesis")["owner"] == before  # The account inside, until its next start.


def test_an_admin_can_hand_over_only_stopped_environments_of_departed_users(stage, agent, ada):
    def hand_over(**body):
        body = {"person": "bob"} | body
        return stage.admin.post("/environments/thesis/hand-over?owner=ada", json=body).json()

    before, bob = agent.start_of("thesis"), stage.signed_in("bob")
    assert hand_over()["code"] == "owner_present"
    stage.admin.post("/people/ada/block")
    assert hand_over()["code"] == "still_running"
    agent.saw(before, "stopped")
    assert stage.admin.post("/environments/thesis/start?owner=ada").json()["code"] == "owner_gone"
    assert hand_over(person="zed")["field"] == hand_over(person="ada")["field"] == "person"
    bob.post("/environments", json={"name": "thesis"})
    assert hand_over()["code"] == "name_taken"
    assert hand_over(name="adas")["owner"] == "bob"

    bob.post("/environments/adas/start")
    after = agent.start_of("adas")
    assert (after["disk_id"], after["disk_is_new"]) == (before["disk_id"], False)
    assert after["owner"]["name"] == "bob"
    assert after["host_key"] != before["host_key"]
    stage.admin.post("/people/ada/unblock")
    assert stage.signed_in("ada").get("/environments?everyone=true").json()["items"] == []


def test_someone_whose_old_name_is_reused_at_once_keeps_their_tokens(directory, stage, ada):
    directory.slapd.rename(directory.dns["ada"], "uid=lovelace")
    directory.dns["lovelace"] = directory.dns["ada"].replace("=ada", "=lovelace")
    directory.add_person("ada")
    directory.set_members("lab", "ada", "lovelace")
    stage.signed_in("ada")
    stage.sync()
    assert ada.get("/me").json()["name"] == "lovelace"


def test_a_block_applies_to_the_current_holder_of_the_name(directory, stage, ada):
    directory.remove("ada")
    stage.sync()
    directory.add_person("ada")
    stage.admin.post("/people/ada/block")
    assert stage.sign_in("ada").json()["code"] == "blocked"


def test_one_invalid_entry_does_not_stop_the_sync(directory, stage, ada, monkeypatch):
    negative = b"".join(
        len(part).to_bytes(4) + part for part in (b"ssh-rsa", b"\x80\0\1", b"\x41" * 256)
    )
    damaged = f"ssh-rsa {base64.b64encode(negative).decode()}"
    assert ada.post("/ssh-keys", json={"key": damaged}).status_code == 422
    directory.change("ada", sshPublicKey=damaged)
    assert stage.sync().json()["unclear"] == []

    bob = stage.signed_in("bob")
    directory.lock("bob")
    monkeypatch.setattr("backend.identity.public_keys.parse", lambda _: 1 / 0)
    assert stage.sync().json()["unclear"][0].startswith('User "ada" was not updated')
    assert (ada.get("/me").status_code, bob.get("/me").status_code) == (200, 401)
