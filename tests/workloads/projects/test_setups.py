"""The portal's part of a set-up. The tests play the program inside."""

import itertools

import pytest

from tests.support.portal.api import create, get_environment, gpu, notifications, ok, refused
from tests.support.portal.app_browser import share
from tests.support.portal.snapshots import SnapshotAgent, digest

pytestmark = pytest.mark.portal(postgresql=True)

URL = "https://git.example.org/ada/thesis.git"
BUILD = {"kind": "dockerfile", "file": "Dockerfile", "fingerprint": digest("files")}
_ids = itertools.count()


@pytest.fixture
def agent(stage):
    return SnapshotAgent.on(stage, cpus=8, cards=[gpu("GPU-a")])


def report(stage, agent, name="x", **said):
    stage.settle()
    inside = stage.caller(agent.start_of(name)["credential"])
    return ok(
        inside.post(f"/environments/{name}/setup/reports", json={"id": str(next(_ids)), **said})
    )


def setup_of(person, name="x"):
    return ok(person.get(f"/environments/{name}/setup", params={"since": 0}))


def build(stage, agent, person, name="x", **fields):
    create(person, name, **{"project": URL} | fields)
    if report(stage, agent, name, finished="files", plan=BUILD)["stage"] == "build":
        report(stage, agent, name, finished="build", built={"fingerprint": BUILD["fingerprint"]})
    for _ in ("the snapshot", "the restart"):
        stage.settle()
    return report(stage, agent, name, finished="commands")


@pytest.mark.parametrize(
    ("typed", "url", "folder"),
    [
        (f" git clone {URL}\n", URL, "thesis"),
        ("git.example.org/ada/thesis", "https://git.example.org/ada/thesis", "thesis"),
        ("git@git.example.org:thesis.git", "git@git.example.org:thesis.git", "thesis"),
        ("https://x.org/a/b/-/tree/dev?ref_type=heads", "https://x.org/a/b#dev", "b"),
        ("https://x.org/a/.dotfiles/", "https://x.org/a/.dotfiles/", "dotfiles"),
        ("https://x.org/a/..", "https://x.org/a/..", "project"),
    ],
)
def test_addresses_as_people_paste_them(agent, ada, typed, url, folder):
    assert create(ada, "x", project=typed)["project"] == f"/workspaces/{folder}"
    assert setup_of(ada)["url"] == url


@pytest.mark.parametrize(
    "typed",
    ["--upload-pack=x", "ext::sh -c x", "/home/ada", "https://a:hushed@x.org/a", "ssh://-oX/a"],
)
def test_what_is_no_plain_address_is_refused_without_repeating_it(stage, agent, ada, typed):
    reply = ada.post("/environments", json={"name": "x", "project": typed})
    assert reply.status_code == 422
    assert "hushed" not in reply.text + stage.dump()


def test_the_project_raises_the_size_except_where_the_user_has_chosen(stage, agent, ada):
    create(ada, "x", project=URL, memory="2G")
    needs = {"cpu_millis": 5000, "memory_bytes": 4 << 30, "gpus": 1, "disk_bytes": 20 << 30}
    assert report(stage, agent, finished="files", plan={"needs": needs})["stage"] == "restart"
    stage.settle()
    now = get_environment(ada, "x")
    assert [now[key] for key in ("cpus", "memory_bytes", "gpus", "disk_bytes")] == [
        5,
        2 << 30,
        1,
        20 << 30,
    ]
    assert (setup_of(ada)["stage"], setup_of(ada)["is_due"]) == ("commands", True)


def test_a_size_that_does_not_fit_fails_the_set_up_and_changes_nothing(stage, agent, ada):
    before = create(ada, "x", project=URL)["size"]
    needs = {"cpu_millis": 64000, "disk_bytes": 20 << 30}
    failed = report(stage, agent, finished="files", plan={"needs": needs}, output="kept\n")
    assert (failed["state"], "64 CPUs" in failed["problem"]) == ("failed", True)
    assert (get_environment(ada, "x")["state"], get_environment(ada, "x")["size"]) == (
        "running",
        before,
    )
    assert setup_of(ada)["output"] == "kept\n"
    assert notifications(ada) == ["failed"]


def test_an_admins_project_gets_no_image_that_is_only_on_a_machine(stage, agent):
    plan = {"kind": "image", "image": "private/model:1"}
    create(stage.admin, "x", project={"folder": "/home/admin/p", "plan": plan})
    assert agent.start_of("x")["spec"]["public_image_only"]


def test_a_build_is_reused_only_by_its_owner_for_the_same_source_and_for_a_month(
    stage, agent, ada, bob
):
    def is_reused(person, name, **fields):
        assert build(stage, agent, person, name, cpus=0.5, **fields)["state"] == "done"
        return "is reused" in setup_of(person, name)["output"]

    assert [is_reused(ada, "first"), is_reused(ada, "second")] == [False, True]
    assert agent.start_of("first")["spec"]["origin"] == agent.start_of("second")["spec"]["origin"]
    assert not agent.start_of("second")["spec"]["project"]["changes_image"]
    assert not is_reused(bob, "bobs")
    assert not is_reused(ada, "other", project=f"{URL}#dev")
    assert not is_reused(ada, "anew", project={"url": URL, "rebuild": True})
    assert ok(ada.get("/environments/first/snapshots"))["items"] == []
    stage.reach("31 0:00")
    assert not is_reused(ada, "late")


def test_a_build_that_cannot_be_stored_fails_with_the_reason(stage, agent, ada):
    agent.problems["snapshots"] = "The store is full."
    assert "could not be stored. The store is full." in build(stage, agent, ada)["problem"]


def test_output_counts_once_and_has_no_secret(stage, agent, ada):
    ok(ada.post("/secrets", json={"name": "TOKEN", "value": "hf_hushed"}))
    create(ada, "x", project=URL, secrets=["TOKEN"])
    for _ in range(2):
        report(stage, agent, id="same", output="a hf_hushed\0\n")
    report(stage, agent, problem="No hf_hushed")
    assert (setup_of(ada)["output"], setup_of(ada)["problem"]) == (
        "a *********\ufffd\n",
        "No *********",
    )
    assert "hf_hushed" not in stage.dump()


def test_a_stop_or_a_share_pauses_the_set_up_and_a_dead_program_fails_it(stage, agent, ada, bob):
    create(ada, "x", project=URL)
    stage.settle()
    share(ada, "bob", "x")
    assert (setup_of(ada)["is_due"], "is shared" in setup_of(ada)["paused_for"]) == (False, True)
    ok(ada.delete("/environments/x/shares/bob"))
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    assert "continues at its next start" in setup_of(ada)["paused_for"]
    ok(ada.post("/environments/x/start"))
    stage.settle()
    assert setup_of(ada)["is_due"]
    start = agent.start_of("x")
    notices = [{"topic": "setup", "text": "It ended."}]
    agent.saw(
        start, "running", insides=[{"start_id": start["id"], "usage": {}, "notices": notices}]
    )
    agent.is_silent = True
    stage.settle()
    assert "has ended early" in setup_of(ada)["problem"]
    refused(ada.post("/environments/x/setup"), "needs_restart")


def test_a_copy_keeps_the_projects_variables_and_runs_none_of_its_commands(stage, agent, ada):
    plan = {"variables": [["A", "1"]]}
    create(ada, "x", project={"folder": "C:\\Users\\ada\\thesis\\", "plan": plan})
    stage.settle()
    create(ada, "copy", **{"from": "x"})
    project = agent.start_of("copy")["spec"]["project"]
    assert (
        project
        == {"folder": "/workspaces/thesis", "has_setup": False, "changes_image": False} | plan
    )
    refused(ada.get("/environments/copy/setup"), "no_project")


def test_an_agent_that_would_ignore_a_project_or_a_variable_gets_neither(stage, ada):
    stage.machine(sets_up=False)
    for fields in ({"project": URL}, {"variables": {"A": "1"}}):
        assert (
            "until it is upgraded" in ada.post("/environments", json={"name": "x", **fields}).text
        )
