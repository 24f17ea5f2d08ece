import pytest

from tests.support.portal.stage import submit

pytestmark = pytest.mark.portal

SHARES = "/environments/train/shares"
WITH_BOB = {"person": "bob", "understood": True}


@pytest.fixture
def ada(stage, agent):
    ada = stage.person("ada")
    for name in ("train", "other"):
        ada.post("/environments", json={"name": name})
        agent.saw(agent.start_of(name), "running")
    return ada


@pytest.fixture
def bob(stage):
    return stage.person("bob")


def seen_by(caller):
    return [
        environment["name"]
        for environment in caller.get("/environments?everyone=true").json()["items"]
    ]


def test_the_owner_is_told_first_what_sharing_allows(stage, ada, bob):
    refused = ada.post(SHARES, json={"person": "Bob"}).json()
    assert refused["code"] == "needs_consent"
    assert '"bob" will act as you' in refused["detail"]
    assert "your home included" in refused["detail"]
    browser = stage.browser("ada")
    assert "your home included" in browser.get(SHARES).text
    assert submit(browser, SHARES, person="bob").status_code == 409
    assert seen_by(bob) == []


def test_a_colleague_sees_that_one_environment_until_the_time_is_over(stage, ada, bob):
    shared = ada.post(SHARES, json=WITH_BOB | {"duration": "2h"}).json()
    assert shared["shares"] == [{"person": "bob", "until": "2030-01-01T02:00:00Z"}]
    seen = bob.get("/environments/train?owner=ada").json()
    assert (seen["rights"], seen["ssh"]["user"]) == (["enter"], "bob+ada+train")
    assert (seen_by(bob), bob.get("/environments").json()["items"]) == (["train"], [])
    assert "bob+ada+train@" in stage.browser("bob").get("/").text
    stage.advance(hours=2)
    assert seen_by(bob) == ada.get("/environments/train").json()["shares"] == []
    assert ada.post(SHARES, json=WITH_BOB).status_code == 201
    assert seen_by(bob) == ["train"]


def test_a_colleague_cannot_end_another_share_and_a_block_ends_their_own(stage, ada, bob):
    stage.person("cy")
    for person in ("bob", "cy"):
        ada.post(SHARES, json=WITH_BOB | {"person": person})
    assert bob.delete(f"{SHARES}/cy?owner=ada").status_code == 403
    stage.admin.post("/people/cy/block")
    stage.admin.post("/people/cy/unblock")
    assert ada.delete(f"{SHARES}/cy").status_code == 404
    assert ada.delete(f"{SHARES}/BOB").status_code == 204
    assert seen_by(bob) == []


def test_a_share_does_not_pass_to_a_later_environment_of_that_name(agent, ada, bob):
    ada.post(SHARES, json=WITH_BOB)
    start = agent.start_of("train")
    ada.delete("/environments/train")
    agent.saw(start, "stopped", disks=[], deleted_disks=[start["disk_id"]])
    assert ada.post("/environments", json={"name": "train"}).status_code == 201
    assert seen_by(bob) == []


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"person": "zed"}, "person"),
        ({"person": "ada"}, "person"),
        ({"person": ""}, "person"),
        ({"duration": "2"}, "duration"),
        ({"duration": "400d"}, "duration"),
    ],
)
def test_a_bad_share_names_its_field(stage, ada, bob, change, field):
    before = stage.dump()
    refused = ada.post(SHARES, json=WITH_BOB | change)
    assert (refused.status_code, refused.json()["field"]) == (422, field)
    assert stage.dump() == before


def test_a_manager_has_their_own_group_and_no_other(directory, portal):
    for name in ("ada", "bob", "grace"):
        directory.add_person(name)
    directory.add_group("Vision", "ada")
    directory.add_group("leads", "grace", "bob")
    stage = portal(managers={"vision": ["leads"]})
    stage.machine()
    for owner in (stage.signed_in("ada"), stage.signed_in("bob"), stage.person("vision")):
        owner.post("/environments", json={"name": "x"})
    grace = stage.signed_in("grace")
    me = grace.get("/me").json()
    assert (me["role"], me["manages"]) == ("manager", ["vision"])
    [seen] = grace.get("/environments?everyone=true").json()["items"]
    assert (seen["owner"], seen["rights"], seen["ssh"]) == ("ada", ["start", "stop"], None)
