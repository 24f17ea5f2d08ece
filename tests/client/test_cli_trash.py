"""The trash through the command, and on the pages."""

import html
import re
import threading

import pytest

from tests.support.fixtures.cli import Input
from tests.support.portal import clusters
from tests.support.portal.api import (
    create,
    get_environment,
    get_reservation,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.stage import submit
from tests.support.portal.trash import names_in_trash, put_in_the_trash, undelete

pytestmark = pytest.mark.portal


@pytest.fixture
def booked(stage, ada, run):
    """The reservation paper is to start train, which is stopped, with the lab's only GPU."""
    create(ada, "train", gpus=1)
    stage.settle()
    ok(ada.post("/environments/train/stop"))
    stage.settle()
    reserve(ada, "paper", "9:00", "17:00", environment="train")
    return run


@pytest.mark.heavy
def test_several_are_deleted_listed_undeleted_and_purged(stage, ada, run):
    for name in "abc":
        create(ada, name)
    stage.settle()
    for name in "abc":
        ok(ada.post(f"/environments/{name}/stop"))
    stage.settle()
    assert "Add --yes" in run("delete a b", status=1)
    assert "no environment named" in run("delete a typo --yes", status=1)
    assert names_in_trash(ada) == []

    said = run("delete a b --yes")
    assert "labyard undelete b" in said
    assert "deletes disks from the trash sooner" in said
    assert [x["state"] for x in run("delete c C --yes --json")] == ["deleted"]
    assert "in the trash already" in run("delete c --yes", status=1)
    assert re.search(r"NAME ID WHAT .* a \w{8} environment m1", run("trash"))
    assert run("undelete a --json")["state"] == "stopped"
    create(ada, "b")
    assert "Add --name" in run("undelete b", status=1)

    assert "cannot be undone" in run("purge b", status=1)
    assert 'nothing named "a"' in run("purge b a --yes", status=1)
    assert run("purge b --yes --json") == {"purged": 1}
    assert "deleted permanently" in run("delete c --purge --yes")
    assert (run("trash"), get_environment(ada, "b")["name"]) == ("The trash is empty.", "b")
    run("purge", status=2)


def test_undelete_waits_for_a_delete_that_is_still_stopping(stage, ada, run):
    create(ada, "x")
    stage.settle()
    assert "labyard undelete x" in run("delete x --yes --no-wait")
    assert "still stopping" in run("undelete x --timeout 0.1", status=124)
    stopping = threading.Timer(0.5, stage.settle)
    stopping.start()
    assert 'Environment "x" is back with its files' in run("undelete x")
    stopping.join()


def test_a_delete_names_the_reservation_and_undelete_joins_it_again(stage, ada, booked):
    said = booked("delete train --yes")
    assert 'The reservation "paper" holds' in said
    assert "labyard reservations cancel paper" in said
    assert "labyard reservations cancel paper" in notifications(ada, "reservation-left")[0]
    assert get_reservation(ada, "paper")["environment"] is None

    assert 'The reservation "paper" will start it again' in booked("undelete train")
    stage.reach("9:00")
    assert get_environment(ada, "train")["state"] == "running"


def test_a_delete_can_cancel_the_reservation_which_frees_its_gpu(stage, ada, bob, booked):
    assert '"paper" is cancelled' in booked("delete train --yes --cancel-reservations")
    reserve(bob, "mine", "9:00", "17:00", gpus=1)
    assert (notifications(ada), ok(undelete(ada, "train"))["reservations"]) == ([], [])


@pytest.mark.parametrize(("answer", "left"), [("y", []), ("n", ["paper"])])
def test_a_terminal_is_asked_about_the_reservation(ada, booked, monkeypatch, answer, left):
    monkeypatch.setattr(Input, "isatty", lambda _: True)
    assert 'Also cancel "paper"' in booked("delete train", stdin=f"y\n{answer}\n")
    assert [x["name"] for x in ok(ada.get("/reservations"))["items"]] == left


def test_the_api_names_the_reservations_that_a_delete_leaves(ada, booked):
    deleted = ok(ada.delete("/environments/train"))
    assert (deleted["kept_reservations"], deleted["cancelled_reservations"]) == (["paper"], [])


def test_deleting_a_cluster_names_a_reservation_of_a_member(stage, ada, run):
    clusters.make(ada, 2, "sim")
    stage.settle()
    reserve(ada, "paper", "2 9:00", "2 17:00", environment="sim-1")
    assert "labyard reservations cancel paper" in run("cluster delete sim --yes --no-wait")


def test_the_delete_page_offers_to_cancel_the_reservation(stage, ada, booked):
    browser = stage.browser("ada")
    text = browser.get("/environments/train/delete").text
    assert 'Also cancel <span class="named">paper</span>' in text
    assert "it deletes disks from the trash sooner" in text
    submit(browser, "/environments/train/delete", cancel_reservations="true")
    refused(ada.get("/reservations/paper"), "not_found")
    assert "Trash (1)" in browser.get("/").text


def test_the_trash_page_undeletes_renames_and_purges(stage, agent, ada):
    for name in ("a", "b", "c", "d"):
        put_in_the_trash(agent, ada, name)
    create(ada, "b")
    browser = stage.browser("ada")

    def action(text, path):
        return html.unescape(re.search(rf'action="({path}[^"]*)"', text)[1])

    page = browser.get("/trash").text
    assert (
        submit(browser, action(page, "/trash/a/undelete")).headers["Location"] == "/environments/a"
    )
    taken = submit(browser, action(page, "/trash/b/undelete"))
    assert (taken.status_code, "New name" in taken.text) == (409, True)
    submit(browser, action(taken.text, "/trash/b/undelete"), name="b-old")
    submit(browser, action(page, "/trash/c/purge"))
    assert (get_environment(ada, "b-old")["state"], names_in_trash(ada)) == ("stopped", ["d"])
    submit(browser, action(page, "/trash/empty"))
    assert len(agent.orders()["disks_to_delete"]) == 2
