"""Snapshots and recovery through the pages' own forms."""

import pytest

from tests.support.portal.html_forms import form_with, text_of
from tests.support.portal.snapshots import SnapshotAgent, add_environment, started, take

pytestmark = pytest.mark.portal

GOOD = "/environments/train/snapshots?snapshot=good"


@pytest.fixture
def agent(stage):
    return SnapshotAgent.on(stage)


@pytest.fixture
def ada(stage, agent):
    ada = stage.client(stage.person("ada"))
    add_environment(stage, agent, ada)
    return ada


def press(browser, path, label, **typed):
    return form_with(browser.get(path), label).press(browser, label, **typed)


def test_a_snapshot_is_taken_restored_and_deleted(stage, agent, ada):
    browser, page = stage.browser("ada"), "/environments/train"
    assert "There is no snapshot yet" in browser.get(page).text
    press(browser, page, "Take snapshot", name="good")
    stage.settle()
    assert "The latest snapshot has the files as they were" in browser.get(page).text
    assert "has a snapshot named good" in text_of(
        press(browser, page, "Take snapshot", name="good")
    )
    agent.write("train", "two")
    stage.advance(seconds=1)
    press(browser, GOOD, "Stop and restore train")
    press(browser, page, "Cancel the restore")
    stage.settle()
    press(browser, GOOD, "Stop and restore train")
    stage.settle()
    assert "before that are in the snapshot before-restore" in text_of(browser.get(page))
    assert started(stage, agent, ada) == "one"
    assert "The disk was restored" not in browser.get(page).text
    press(browser, GOOD, "Delete good permanently")
    assert "good" not in [snapshot.name for snapshot in ada.snapshots("train")]


def test_a_shared_snapshot_is_cloned_from_the_library(stage, agent, ada):
    take(stage, ada, "good")
    stage.person("bob")
    ada.create_local_group("vision")
    hers, his = stage.browser("ada"), stage.browser("bob")
    assert "A group begins with @" in press(hers, GOOD, "Share", people="vision").text
    press(hers, GOOD, "Share", people="bob, @vision")
    link = "/clone?from=ada%2Ftrain%40good"
    assert link in his.get("/library").text
    assert "must look like" in press(his, link, "Create", name="copy", **{"from": " "}).text
    press(his, link, "Create", name="copy")
    stage.settle()
    assert agent.files_of("copy") == "one"
    press(hers, GOOD, "Stop sharing with bob")
    assert ada.snapshot("train", "good").shared_with == ["@vision"]


def test_a_refused_clone_has_a_button_for_the_size_that_fits(stage, agent, ada):
    take(stage, ada, "good")
    browser, link = stage.browser("ada"), "/clone?from=train%40good"
    assert link in browser.get(GOOD).text
    [machine] = ada.machines()
    refusal = press(browser, link, "Create", name="copy", cpus=f"{machine.cpus:g}")
    label = f"Create with no GPU, {machine.free_cpus:g} CPUs and 1G of memory"
    assert form_with(refusal, label).press(browser, label).status_code == 303
    stage.settle()
    assert (ada.environment("copy").cpus, agent.files_of("copy")) == (machine.free_cpus, "one")


def test_an_admin_sees_what_is_lost_before_recovering_a_machine(stage, agent, ada):
    take(stage, ada, "good")
    other, agent.is_silent = SnapshotAgent.on(stage, "other"), True
    stage.reach("3 0:00")
    browser = stage.browser("admin")
    assert "no snapshot for two days: ada/train" in browser.get("/admin").text
    question = press(browser, "/admin/machines/m1", "See what can be recovered")
    assert ("its snapshot of 3d ago" in question.text, other.orders()["starts"]) == (True, [])
    form_with(question, "Recover them").press(browser)
    stage.settle()
    assert other.files_of("train") == "one"
