import pytest

from backend.protocol.images import Origin
from backend.services.accounts import person_records
from backend.store.tables import Image
from tests.support.portal.api import create, get_environment, ok
from tests.support.portal.runs import finish, shown, submit
from tests.support.portal.snapshots import SnapshotAgent, due_for_removal
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal

DIGEST = "a" * 64


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path, images={"registry": "reg.test/saved", "most_saved": 2}) as stage:
        yield stage


@pytest.fixture
def agent(stage):
    return SnapshotAgent.on(stage)


@pytest.fixture
def ada(stage, agent):
    ada = stage.person("ada")
    create(ada, "x")
    stage.settle()
    agent.write("x", "tools")
    return ada


def add_first_release_image(stage, agent, **fields):
    with stage.lab.database.write() as session:
        owner_id = person_records.named(session, "ada").id
        place = {"machine_id": agent.enrolled["machine_id"], "folder": "/images"}
        session.add(Image(owner_id=owner_id, name="old", created_at=stage.now, **place, **fields))


def save(ada, name="mine"):
    return ada.post("/environments/x/save", json={"name": name}).json()


def test_nobody_else_can_name_a_saved_image(stage, agent, ada):
    assert save(ada)["state"] == "saving"
    assert "it is saving" in ada.post("/environments", json={"name": "y", "image": "mine"}).text
    assert [order["is_whole"] for order in agent.orders()["snapshots"]] == [False]
    stage.settle()
    create(ada, "y", image="mine")
    stage.settle()
    assert (agent.files_of("y"), ok(ada.get("/environments/x/snapshots"))["items"]) == ("tools", [])

    bob, reference = stage.person("bob"), f"reg.test/saved/1@sha256:{DIGEST}"
    assert bob.post("/environments", json={"name": "z", "image": reference}).status_code == 422
    bob.post("/environments", json={"name": "z", "image": "mine"})
    assert agent.start_of("z")["spec"]["origin"] is None


def test_a_saved_image_warns_where_the_processor_lacks_what_its_own_machine_had(stage):
    SnapshotAgent.on(stage, "new", cpu_flags=["avx2", "avx512f", "hypervisor"])
    old, ada = SnapshotAgent.on(stage, "old", cpu_flags=["avx2"]), stage.person("ada")
    create(ada, "x", machine="new")
    stage.settle()
    save(ada)
    stage.settle()

    def notices(name, **spec):
        create(ada, name, **spec)
        stage.settle()
        return [notice["text"] for notice in get_environment(ada, name)["notices"]]

    assert notices("same", image="mine", machine="new") == notices("plain", machine="old") == []
    [warning] = notices("older", image="mine", machine="old")
    assert 'lacks avx512f. A program that was compiled on "new" may end' in warning

    submit(ada, "./tool", name="job", image="mine", machine="old")
    stage.settle()
    finish(old, "job-1", 132)
    assert warning in shown(ada, "job")["detail"]


def test_saves_are_limited_and_work_while_the_environment_is_stopped(stage, ada):
    codes = [save(ada, name).get("code") for name in ("a", "a", "b", "c")]
    assert codes == [None, "name_taken", None, "too_many_images"]
    ok(ada.delete("/images/a"))
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    save(ada, "a")
    stage.settle()
    assert [image["state"] for image in ok(ada.get("/images"))["items"]] == ["ready", "ready"]


def test_a_saved_image_outlives_its_environment_and_waits_for_what_needs_it(stage, agent, ada):
    save(ada)
    stage.settle()
    ok(ada.delete("/environments/x?purge=true"))
    stage.settle()
    create(ada, "y", image="mine")
    ok(ada.delete("/images/mine"))
    assert due_for_removal(stage) == []
    stage.settle()
    assert (agent.files_of("y"), len(due_for_removal(stage))) == ("tools", 1)


def test_a_failed_save_says_why(stage, agent, ada):
    agent.problems["snapshots"] = "The snapshot store is full."
    save(ada)
    stage.settle()
    image = ok(ada.get("/images/mine"))
    assert (image["state"], image["detail"]) == ("failed", "The snapshot store is full.")


def test_an_image_of_the_first_release_starts_and_its_file_is_removed(stage, agent, ada):
    origin = Origin(file="/images/1.tar", digest=DIGEST)
    add_first_release_image(stage, agent, state="ready", origin=origin)
    create(ada, "y", image="old")
    assert agent.start_of("y")["spec"]["origin"]["file"] == "/images/1.tar"
    ok(ada.delete("/images/old"))
    [order] = agent.orders()["images_to_remove"]
    assert order["folder"] == "/images"
    agent.report(removed_images=[order["id"]])
    assert agent.orders()["images_to_remove"] == []


def test_a_save_that_the_upgrade_cut_off_has_failed(stage, agent, ada):
    add_first_release_image(stage, agent, state="saving")
    assert ok(ada.get("/images/old"))["state"] == "failed"


def test_every_kind_of_work_of_a_member_is_limited_to_public_images(stage, agent):
    ada, private = stage.person("ada"), {"image": "private:1", "memory": "256M", "cpus": 0.5}
    ok(ada.post("/environments", json={"name": "mine", **private}))
    ok(ada.post("/clusters", json={"name": "pair", "size": 2, **private}))
    ok(ada.post("/runs", json={"command": ["true"], **private}))
    booking = {"name": "later", "start": "9:00", "duration": "1h", "new_environment": "later"}
    ok(ada.post("/reservations", json=booking | private))
    orders = agent.orders()
    specs = [start["spec"] for start in orders["starts"]] + orders["to_fetch"]
    assert [spec["public_image_only"] for spec in specs] == [True] * 5


def test_admins_the_catalog_and_existing_disks_are_not_limited_to_public_images(stage, agent):
    def is_limited(name):
        return agent.start_of(name)["spec"]["public_image_only"]

    ada = stage.person("ada")
    create(ada, "made", image="old:1")
    stage.settle()
    create(stage.admin, "theirs", image="private:1")
    create(ada, "mine", image="private:1")
    assert [is_limited(name) for name in ("made", "theirs", "mine")] == [False, False, True]
    ok(stage.admin.post("/images", json={"name": "tools", "reference": "private:1"}))
    assert not is_limited("mine")
