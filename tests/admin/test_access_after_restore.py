"""A restore reopens nothing that was revoked after the backup."""

import base64

import httpx
import pytest

from backend.identity import public_keys
from backend.services.accounts import authentication
from backend.services.admin.restoring import access_recovery, from_backup
from backend.services.core import backups
from backend.services.core.actors import OPERATOR, Origin
from tests.admin.test_restore import story
from tests.support.lab.directory import PASSWORD
from tests.support.lab.slapd import BASE
from tests.support.portal import databases
from tests.support.portal.api import create, notifications, ok, refused
from tests.support.portal.lending import lend
from tests.support.portal.stage import KEY, Stage

pytestmark = pytest.mark.portal

__all__ = ["story"]

NEW_PASSWORD = "a newer password"
FINGERPRINT = public_keys.parse(KEY).fingerprint


@pytest.fixture
def settings(directory):
    directory.add_person("grace", key=KEY)
    directory.add_group("admins", "grace")
    ldap = {"url": directory.slapd.url, "base_dn": BASE, "sync_every": "1h"}
    return {"ldap": ldap | {"admin_groups": ["admins"]}, "datasets": {"roots": ["/data"]}}


@pytest.fixture
def stage(tmp_path, settings):
    with Stage(tmp_path, **settings) as stage:
        yield stage


@pytest.fixture
def ada(stage):
    return stage.person("ada", password=PASSWORD)


def add_dataset(stage, name, **rights):
    ok(stage.admin.post("/datasets", json={"name": name, "source": f"/data/{name}", **rights}))


def datasets_of(machine, name):
    """Return the datasets that an environment may mount, and whether each is writable."""
    ordered = machine.agent.start_of(name)["datasets"]
    return {dataset["name"]: dataset["writable"] for dataset in ordered if not dataset["problem"]}


def secret_of(caller):
    return caller.headers["Authorization"].removeprefix("Bearer ")


def test_a_restore_ends_tokens_keys_shares_sessions_feeds_and_join_tokens(
    story, stage, settings, ada, bob
):
    m1 = story.machine("m1")
    create(ada, "train")
    ok(ada.post("/ssh-keys", json={"key": f"{KEY} laptop"}))
    ok(ada.post("/environments/train/shares", json={"person": "bob", "understood": True}))
    feed = httpx.URL(ok(ada.post("/me/feed"))["url"]).raw_path.decode()
    join = ok(stage.admin.post("/enrolments", json={"machine": "m2"}))["token"]
    cookies = stage.browser("ada").cookies
    assert stage.browser().get(feed).is_success
    story.back_up()

    [bob] = story.restore(bob, **settings)
    story.accept()
    new = story.stage
    (browser := new.browser()).cookies = cookies
    assert new.caller(secret_of(ada)).get("/me").status_code == 401
    assert (browser.get("/").status_code, browser.get(feed).is_client_error) == (303, True)
    assert authentication.by_key(new.lab, "ada", FINGERPRINT, Origin("ssh")) is None
    assert bob.get("/environments/train?owner=ada").status_code == 404
    assert new.nobody.post("/agent/enrol", json={"token": join}).status_code == 401

    [notice] = notifications(new.signed_in("ada"), "access-restored")
    assert all(
        words in notice for words in ("labyard login", "removed: laptop", 'shares of "train"')
    )
    assert m1.running() == ["train"]


def test_revocations_are_recovered_from_the_machines(directory, story, stage, settings, ada):
    m1, stolen = story.machine("m1"), story.machine("stolen")
    stage.person("boss", role="admin", password=PASSWORD)
    stage.person("lin", password=PASSWORD)
    add_dataset(stage, "faces", readers=["ada", "lin"])
    add_dataset(stage, "notes", writers=["ada"])
    add_dataset(stage, "removed")
    create(ada, "train", machine="m1")
    create(stage.signed_in("boss"), "miner", machine="m1")
    lend(stage, most=1, machines=["stolen"])
    ok(ada.post("/local-groups", json={"name": "ml101"}))
    ok(ada.post("/local-groups/ml101/members", json={"people": ["boss", "lin"]}))
    story.back_up()

    ok(ada.delete("/local-groups/ml101/members/lin"))
    stage.agents.remove(stolen)
    ok(stage.admin.delete("/machines/stolen/credential"))
    directory.add_person("newcomer")
    for name in ("boss", "newcomer"):
        ok(stage.admin.post(f"/people/{name}/block"))
    ok(stage.admin.put("/people/ada/password", json={"password": NEW_PASSWORD}))
    ok(stage.admin.patch("/datasets/faces", json={"readers": ["lin"]}))
    ok(stage.admin.patch("/datasets/notes", json={"writers": []}))
    ok(stage.admin.delete("/datasets/removed"))
    add_dataset(stage, "later", readers=["ada"])
    [template] = ok(stage.admin.get("/lending/templates"))["items"]
    ok(stage.admin.delete(f"/lending/templates/{template['name']}"))

    # The stolen machine reports first, with the record that it had before it was revoked.
    story.restore(machines=[stolen], **settings)
    new = story.stage
    assert new.sign_in("ada").json()["code"] == "being_restored"
    assert authentication.by_key(new.lab, "grace", FINGERPRINT, Origin("ssh")) is None
    new.agents.remove(stolen)
    m1.turn_to(new)
    new.settle()
    story.accept()

    assert stolen.agent.http.get("/agent/orders").status_code == 401
    assert [new.sign_in(name).json()["code"] for name in ("boss", "newcomer")] == ["blocked"] * 2
    assert new.sign_in("ada").json()["code"] == "wrong_password"
    assert new.sign_in("ada", NEW_PASSWORD).status_code == new.sign_in("lin").status_code == 201
    assert datasets_of(m1, "train") == {"later": False, "notes": False}
    assert ok(new.admin.get("/local-groups/ml101"))["members"] == ["boss"]
    assert (m1.running(), ok(new.admin.get("/lending/templates"))["items"][0]["most"]) == (
        ["train"],
        0,
    )


@pytest.mark.parametrize("into", ["the same folder", "a new folder"])
def test_revocations_are_recovered_from_the_data_folder_if_only_the_database_is_lost(
    stage, settings, ada, tmp_path, tmp_path_factory, into
):
    stage.person("lin", password=PASSWORD)
    backups.write(stage.folder, stage.lab.database, file := tmp_path / "backup.tar.gz")
    ok(stage.admin.post("/people/lin/block"))
    ok(stage.admin.put("/people/ada/password", json={"password": NEW_PASSWORD}))
    stage.close()
    for lost in stage.folder.glob("labyard.db*"):
        lost.unlink()
    folder = stage.folder if into == "the same folder" else tmp_path_factory.mktemp("restored")
    database = databases.under_test.empty_one(folder)
    from_backup.restore(folder, file, False, False)
    with Stage(folder, **database, **settings) as new:
        assert new.sign_in("lin").json()["code"] == "blocked"
        assert new.sign_in("ada").json()["code"] == "wrong_password"
        assert new.sign_in("ada", NEW_PASSWORD).status_code == 201


@pytest.mark.parametrize("has_record", [True, False])
def test_a_restore_brings_no_replaced_campus_id_back(story, stage, settings, has_record):
    if has_record:
        story.machine("m1")
    stage.person("lin", campus_id="wrong@campus.test")
    story.back_up()
    ok(stage.admin.put("/people/lin/campus-id", json={"campus_id": "lin@campus.test"}))
    story.restore(**settings)
    story.accept()
    links = ok(story.stage.admin.post("/restore/confirm-access"))["links"]
    expected = ("lin@campus.test", False) if has_record else (None, True)
    assert (story.stage.people()["lin"]["campus_id"], "lin" in links) == expected


def test_a_local_account_made_since_comes_back_with_its_password(story, stage, settings):
    story.machine("m1")
    story.back_up()
    create(stage.person("newcomer", password=PASSWORD), "thesis")
    story.restore(**settings)
    story.accept()
    ok(story.adopt("thesis"))
    assert ok(story.stage.signed_in("newcomer").get("/environments/thesis"))["owner"] == "newcomer"


def test_one_machines_access_record_is_not_trusted_while_others_are_missing(
    story, stage, settings, ada
):
    early, _ = story.machine("m1"), story.machine("m2")
    story.back_up()
    early.is_silent = True
    ok(stage.admin.post("/people/ada/block"))
    stage.settle()
    late = stage.agents.pop()
    stage.agents.clear()
    early.is_silent = False
    story.restore(machines=[early], **settings)
    story.accept()
    assert story.stage.sign_in("ada").json()["code"] == "being_restored"
    late.turn_to(story.stage)
    story.stage.settle()
    story.accept()
    assert story.stage.sign_in("ada").json()["code"] == "blocked"


def test_a_machine_cannot_read_or_forge_the_record(story, stage, settings, ada):
    m1 = story.machine("m1")
    story.back_up()
    sealed = m1.agent.orders()["access_record"]
    assert b"argon2" not in base64.urlsafe_b64decode(sealed)
    story.restore(machines=[], **settings)
    m1.turn_to(story.stage)
    for forged in (sealed[:-8] + "AAAAAAA=", "no record é"):
        ok(m1.agent.report(listing={"is_whole": True, "access_record": forged}))
    assert ok(story.stage.admin.get("/restore"))["access"]["recorded_at"] is None


def test_an_agent_gets_each_record_only_once(stage, agent, ada):
    def poll(earlier):
        return agent.http.get("/agent/orders", headers={"If-None-Match": earlier.headers["ETag"]})

    first = agent.http.get("/agent/orders")
    create(ada, "train")
    assert "access_record" not in (second := poll(first)).json()
    ok(stage.admin.put("/people/ada/password", json={"password": NEW_PASSWORD}))
    assert poll(second).json()["access_record"] not in ("", first.json()["access_record"])


def test_without_an_access_record_an_admin_confirms_access_and_gets_sign_in_links(
    story, stage, settings, ada, run
):
    stage.agents.clear()
    m1 = story.machine("m2", cpus=16)
    add_dataset(stage, "faces")
    create(ada, "train", machine="m2")
    story.back_up()
    story.restore(has_records=False, **settings)
    new = story.stage
    as_admin = {"caller": new.admin, "url": new.url}
    assert "No access record was found" in run("admin restored --accept", **as_admin)
    new.settle()
    assert [new.sign_in(name).json()["code"] for name in ("ada", "grace")] == ["being_restored"] * 2
    assert (m1.running(), datasets_of(m1, "train")) == (["train"], {})

    assert "Add --yes" in run("admin confirm-access", status=1, **as_admin)
    links = run("admin confirm-access --yes --json", **as_admin)["links"]
    assert (list(links), new.sign_in("ada").json()["code"]) == (["ada"], "wrong_password")
    (browser := new.browser()).get(httpx.URL(links["ada"]).raw_path.decode())
    assert browser.get("/").status_code == 200
    assert (new.sign_in("grace").status_code, datasets_of(m1, "train")) == (201, {"faces": False})


def test_the_backups_groups_give_nothing_until_the_directory_has_answered(
    directory, story, stage, settings
):
    m1 = story.machine("m1")
    directory.add_person("other")
    add_dataset(stage, "secrets", readers=["@admins"])
    add_dataset(stage, "public")
    create(stage.signed_in("grace"), "train")
    story.back_up()
    directory.set_members("admins", "other")
    directory.slapd.stop()
    story.restore(**settings)
    story.accept()
    assert datasets_of(m1, "train") == {}
    directory.slapd.start()
    ok(story.stage.sync())
    assert datasets_of(m1, "train") == {"public": False}
    assert ok(story.stage.signed_in("grace").get("/me"))["role"] == "member"


def test_the_guard_does_not_keep_a_role_that_was_lost_after_the_backup(
    directory, story, stage, settings
):
    story.machine("m1")
    directory.add_person("other")
    stage.signed_in("grace")
    story.back_up()
    directory.set_members("admins", "other")
    settings["ldap"]["refused_groups"] = ["alumni"]
    story.restore(**settings)
    story.accept()
    assert [change["name"] for change in ok(story.stage.sync())["held"]] == ["grace"]
    assert ok(story.stage.signed_in("grace").get("/me"))["role"] == "member"


def test_an_old_token_is_refused_with_instructions_to_sign_in_again(story, stage, settings):
    token = secret_of(stage.admin)
    story.back_up()
    story.restore(**settings)
    detail = refused(story.stage.caller(token).get("/restore"), "not_signed_in")["detail"]
    assert all(words in detail for words in ("restored", "labyard-server token NAME"))


def test_a_record_that_arrives_after_the_confirmation_is_passed_on_to_the_machines(
    story, stage, settings, ada
):
    early, _ = story.machine("m1"), story.machine("m2")
    story.back_up()
    early.is_silent = True
    ok(stage.admin.post("/people/ada/block"))
    stage.settle()
    late = stage.agents.pop()
    stage.agents.clear()
    early.is_silent = False
    story.restore(machines=[early], **settings)
    story.accept()
    access_recovery.confirm(story.stage.lab, OPERATOR)
    confirmed = early.agent.orders()["access_revision"]
    late.turn_to(story.stage)
    story.stage.settle()
    assert story.stage.sign_in("ada").json()["code"] == "blocked"
    assert early.agent.orders()["access_revision"] > confirmed
