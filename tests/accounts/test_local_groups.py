"""Groups that members make, what they do not give, and names of groups that do not exist."""

import pytest

from tests.support.portal.api import book, create, notifications, ok, refused, reserve, set_quota

pytestmark = pytest.mark.portal

ROSTER = "ML 101;\n;\nName;Login\nBob Kahn;BOB\n;\nEve Moss;eve\nNo One;nobody-here\n"


def make_class(teacher, *students, name="ml101"):
    ok(teacher.post("/local-groups", json={"name": name}))
    return ok(teacher.post(f"/local-groups/{name}/members", json={"people": students}))


def members(teacher, name="ml101"):
    return ok(teacher.get(f"/local-groups/{name}"))["members"]


def test_a_roster_shows_its_changes_first_and_then_makes_them(stage, ada, bob):
    stage.person("eve"), stage.person("old")
    make_class(ada, "bob", "old")
    before = stage.dump()
    asked = {"roster": ROSTER, "dry_run": True}
    change = ok(ada.post("/local-groups/ml101/roster", json=asked))
    assert change == {
        **{"column": "Login", "added": ["eve"], "removed": ["old"], "unchanged": ["bob"]},
        "skipped": [{"row": 7, "text": "nobody-here"}],
    }
    assert stage.dump() == before
    ok(ada.post("/local-groups/ml101/roster", json={"roster": ROSTER, "keep": True}))
    assert members(ada) == ["bob", "eve", "old"]
    ok(ada.post("/local-groups/ml101/roster", json={"roster": ROSTER}))
    assert members(ada) == ["bob", "eve"]
    refused(ada.post("/local-groups/ml101/roster", json={"roster": "x\ny"}), "invalid")
    assert members(ada) == ["bob", "eve"]


def test_a_preview_stores_nobody_from_the_directory(directory, portal):
    for name in ("ada", "bob", "eve"):
        directory.add_person(name)
    directory.add_group("ada", "ada", "bob")
    stage = portal(member_groups=["ada"])
    stage.machine()
    ada = stage.signed_in("ada")
    ok(ada.post("/local-groups", json={"name": "ml101"}))
    before, path = stage.dump(), "/local-groups/ml101/roster"
    preview = ok(ada.post(path, json={"roster": ROSTER, "dry_run": True}))
    assert stage.dump() == before
    assert (preview["added"], len(preview["skipped"])) == (["bob"], 2)
    assert ok(ada.post(path, json={"roster": ROSTER})) == preview
    assert reserve(ada, "class", "9:00", "10:00", group="ada")["group"] == "ada"


def test_a_student_sees_no_roster_and_can_leave(agent, ada, bob):
    make_class(ada, "bob")
    create(bob, "own")
    assert ok(bob.get("/local-groups"))["items"] == [
        {"name": "ml101", "teachers": ["ada"], "members": None}
    ]
    refused(ada.get("/environments/own?owner=bob"), "not_found")
    assert ok(ada.get("/me"))["role"] == "member"
    refused(ada.delete("/local-groups/ml101/members/ada"), "last_teacher")
    ok(bob.delete("/local-groups/ml101/members/bob"))
    assert members(ada) == []


def test_a_second_teacher_can_change_the_groups_reservations(agent, ada, bob):
    make_class(ada, "bob")
    reserve(ada, "class", "9:00", "10:00", group="ml101")
    refused(bob.patch("/reservations/class?owner=ada", json={"cpus": 2}), "forbidden")
    ok(ada.post("/local-groups/ml101/members", json={"people": ["bob"], "as_teachers": True}))
    assert ok(bob.patch("/reservations/class?owner=ada", json={"cpus": 2}))["cpus"] == 2


def test_a_deleted_groups_name_gives_nothing_to_its_next_owner(stage, agent, ada, bob):
    eve = stage.person("eve")
    make_class(ada, "bob")
    create(ada, "demo")
    set_quota(stage, group="ml101", priority=50)
    ok(ada.post("/environments/demo/ports", json={"port": 80, "people": ["@ml101"]}))
    reserve(ada, "class", "9:00", "10:00", group="ml101")
    refused(eve.post("/local-groups", json={"name": "ML101"}), "name_taken")
    refused(eve.post("/local-groups", json={"name": "bob"}), "name_taken")
    assert [port["port"] for port in ok(bob.get("/ports"))["items"]] == [80]
    refused(ada.delete("/local-groups/ml101"), "in_use")
    ok(ada.delete("/reservations/class"))
    ok(ada.delete("/local-groups/ml101"))
    make_class(eve, "bob")
    assert [ok(eve.get(path))["items"] for path in ("/ports", "/me/quota")] == [[], []]


def test_a_local_group_gives_no_role_or_dataset_and_yields_its_name(directory, portal):
    for name in ("ada", "bob", "eve"):
        directory.add_person(name)
    directory.add_group("vision", "eve")
    stage = portal(admin_groups=["wheel"], sections={"datasets": {"roots": ["/data"]}})
    stage.machine()
    dataset = {"name": "private", "source": "/data/x", "readers": ["@wheel"]}
    ok(stage.admin.post("/datasets?wait=0", json=dataset))
    ada = stage.signed_in("ada")
    refused(ada.post("/local-groups", json={"name": "vision"}), "name_taken")
    assert make_class(ada, "Bob", name="wheel")["members"] == ["bob"]  # He has never signed in.
    bob = stage.signed_in("bob")
    ok(stage.sync())
    assert (ok(bob.get("/me"))["role"], ok(bob.get("/datasets"))["items"]) == ("member", [])
    assert "wheel" in ok(bob.get("/me"))["groups"]
    no = refused(stage.admin.patch("/datasets/private", json={"writers": ["@wheel"]}), "invalid")
    assert "is a local group" in no["detail"]

    reserve(ada, "class", "9:00", "10:00", group="wheel")
    directory.add_person("grace")
    directory.add_group("wheel", "grace")
    assert ok(stage.signed_in("grace").get("/reservations"))["items"] == []
    assert [x["group"] for x in ok(bob.get("/reservations"))["items"]] == ["wheel-local"]
    assert members(ada, "wheel-local") == ["bob"]
    assert 'is now named "wheel-local"' in notifications(ada, "group-renamed")[0]


def test_an_unknown_group_is_refused_with_the_nearest_name(directory, portal):
    directory.add_person("ada")
    directory.add_group("students", "ada")
    directory.add_person("bob")
    directory.add_group("unseen", "bob")
    stage = portal()
    stage.machine()
    ada, admin = stage.signed_in("ada"), stage.admin
    create(ada, "demo")
    reserve(ada, "class", "9:00", "10:00")
    for reply in (
        admin.post("/quotas", json={"group": "studnets", "gpus": 1}),
        book(admin, "class", "9:00", "10:00", group="studnets"),
        book(ada, "other", "9:00", "10:00", group="@Studnets"),
        ada.patch("/reservations/class", json={"group": "studnets"}),
        ada.post("/environments/demo/ports", json={"port": 80, "people": ["@studnets"]}),
    ):
        no = refused(reply, "invalid")
        assert no["detail"].endswith('named "studnets". Did you mean "students"?')
    set_quota(stage, group="unseen", gpus=1)  # None of its members has signed in yet.
    assert ok(ada.patch("/reservations/class", json={"group": "students"}))["group"] == "students"
    assert ok(ada.patch("/reservations/class", json={"group": ""}))["group"] is None
