"""The pages' forms and charts."""

import html
import re
from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from backend.pages.calendar import Timeline
from backend.services.core.actors import OPERATOR
from tests.support.portal import clusters, runs
from tests.support.portal.api import (
    create,
    get_environment,
    get_reservation,
    gpu,
    notifications,
    ok,
    reserve,
)
from tests.support.portal.html_forms import text_of
from tests.support.portal.stage import GIB, Stage, at, submit, timestamp

pytestmark = pytest.mark.portal


def offers(page):
    found = re.findall(r'name="offer" value="([^"]*)">([^<]*)<', page.text)
    return {label: html.unescape(value) for value, label in found}


def bars(page, lane):
    """Return each bar's style, left edge and width."""
    [drawn] = re.findall(rf'<svg class="lane[^>]*{lane}>(.*?)</svg>\n', page.text, re.S)
    found = re.findall(r'<svg class="(\w+)" x="([\d.]+)%" y="[\d.]+%" width="([\d.]+)%"', drawn)
    return [(get_environment, float(x), float(width)) for get_environment, x, width in found]


@pytest.fixture
def one_gpu_left(stage, bob):
    stage.machine(cards=[gpu("GPU-a"), gpu("GPU-b")])
    create(bob, "train", gpus=1, cpus=1, duration="3h")
    stage.settle()


def test_each_offer_of_the_form_gets_what_it_says(stage, ada, one_gpu_left):
    browser, spec = stage.browser("ada"), {"gpus": "2", "cpus": "1"}
    page = browser.get("/fit", params=spec)
    assert "Not enough free GPUs now. The earliest start is today 03:00." in page.text
    book, smaller, queue = offers(page).values()
    assert list(offers(page))[:2] == ["Reserve it for 1d from today 03:00", "Start now with 1 GPU"]
    for name, offer in (("later", book), ("waits", queue)):
        assert submit(browser, "/ask", name=name, offer=offer, **spec).status_code == 303
    later = get_reservation(ada, "later")
    assert (later["start"], later["gpus"], later["environment"]) == (timestamp("3:00"), 2, "later")
    assert get_environment(ada, "waits")["queue_place"] == 1
    ok(ada.delete("/reservations/later"))
    ok(ada.delete("/environments/waits"))
    submit(browser, "/ask", name="now", offer=smaller, **spec)
    assert (get_environment(ada, "now")["state"], get_environment(ada, "now")["gpus"]) == (
        "starting",
        1,
    )


def test_what_is_too_large_for_a_machine_is_offered_as_a_cluster(stage, ada):
    clusters.two_machines(stage)
    browser, spec = stage.browser("ada"), {"cpus": "6", "memory": "2G", "disk": "1G"}
    offer = offers(browser.get("/fit", params=spec))["Ask for a cluster of 2"]
    made = submit(browser, "/ask", name="sim", offer=offer, size="", **spec)
    assert made.headers["Location"] == "/clusters/sim"
    stage.settle()
    assert clusters.of_members(clusters.cluster(ada), "cpus") == [3, 3]
    home = browser.get("/").text
    assert (home.count("<article"), "A cluster of 2 members, each with 3 CPUs" in home) == (1, True)
    assert "every member of the cluster sim" in text_of(browser.get("/environments/sim-0/shares"))

    full = submit(browser, "/clusters/sim/grow", form_id="grow", count="1")
    assert (full.status_code, "no capacity for 1 member" in full.text) == (409, True)
    assert submit(browser, "/clusters/sim/stop", then="/").headers["Location"] == "/"
    stage.settle()
    assert clusters.cluster(ada)["state"] == "stopped"


def test_a_refused_form_keeps_what_was_typed_and_has_the_offers_without_a_script(
    stage, ada, one_gpu_left
):
    typed = {"name": "big", "gpus": "2", "memory": "1,5 gb", "gpu_models": "A100"}
    page = submit(stage.browser("ada"), "/ask", **typed)
    assert page.status_code == 409
    for name, text in typed.items():
        assert f'name="{name}" type="text" value="{text}"' in page.text
    assert "Start now with 1 GPU" in offers(page)


def test_a_reservation_that_does_not_fit_is_offered_later_at_the_same_length(
    stage, ada, one_gpu_left
):
    browser, spec = stage.browser("ada"), {"gpus": "2", "start": "1:00", "end": "2:30"}
    offer = offers(browser.get("/fit", params=spec))["Reserve it from today 03:00"]
    submit(browser, "/reserve", name="talk", offer=offer, **spec)
    assert get_reservation(ada, "talk")["end"] == timestamp("4:30")


def test_the_calendar_is_in_the_persons_zone_and_names_nobody_else(stage, ada, bob):
    stage.machine(cards=[gpu("GPU-a")])
    reserve(ada, "mine", "1 3:00", "1 9:00", gpus=1)
    reserve(bob, "hushed", "1 9:00", "1 12:00", gpus=1)
    ok(ada.put("/me/preferences", json={"time_zone": "Asia/Tokyo"}))
    page = stage.browser("ada").get("/calendar?span=day&day=2030-01-02")
    assert bars(page, 'data-card="1"') == [("mine", 50, 25), ("taken", 75, 12.5)]
    assert ("hushed" in page.text, "bob" in page.text) == (False, False)
    assert "bob/hushed" in stage.browser("admin").get("/calendar").text


def test_a_bar_that_began_earlier_has_its_label_after_the_present(stage, ada):
    agent = stage.machine(cards=[gpu("GPU-a")])
    create(ada, "train", gpus=1, duration="12h")
    agent.obey()
    stage.reach("3:00")
    assert (
        '<text x="25.0%" dx="5" y="50%">train<'
        in stage.browser("ada").get("/calendar?span=day").text
    )


def test_a_day_on_which_the_clocks_change_is_drawn_as_long_as_it_is():
    in_berlin = replace(OPERATOR, zone=ZoneInfo("Europe/Berlin"))
    timeline = Timeline(in_berlin, date(2030, 10, 27), 1, now=at("0:00"))
    ticks = {label: x for x, label in timeline.ticks()}
    assert (ticks["3:00"], ticks["21:00"]) == (100 * 4 / 25, 100 * 22 / 25)


@pytest.mark.parametrize("day", ["0001-01-01", "9999-12-31"])
def test_the_calendar_of_a_day_out_of_reach_shows_the_nearest(stage, agent, day):
    assert stage.browser("admin").get(f"/calendar?day={day}").status_code == 200


def test_one_of_a_machines_forms_leaves_the_others_alone(stage):
    stage.machine(cards=[gpu("GPU-a"), gpu("GPU-b")])
    browser, path = stage.browser("admin"), "/admin/machines/m1"
    submit(browser, path, form_id="offer", labels="NVMe, old", shares_cards="true")
    submit(browser, path, form_id="hold", held_memory="1G", held_cards=["GPU-a", "GPU-b"])
    submit(browser, path, form_id="drain", drained="true", reason="")
    machine = ok(stage.admin.get("/machines/m1"))
    assert (machine["labels"], machine["shares_cards"]) == (["nvme", "old"], True)
    assert (machine["gpus"], machine["memory_bytes"], machine["drained"]) == (0, 7 * GIB, "")
    submit(browser, path, form_id="offer", labels="")
    submit(browser, path, form_id="hold", held_memory=" ")
    machine = ok(stage.admin.get("/machines/m1"))
    assert (machine["labels"], machine["shares_cards"], machine["gpus"]) == ([], False, 2)


def test_maintenance_that_was_shown_as_harmless_breaks_no_later_guarantee(stage, ada, agent):
    browser, path = stage.browser("admin"), "/admin/machines/m1/maintenance"
    page = submit(browser, path, form_id="maintenance", start="in 9h", end="in 10h")
    assert ("Nobody is affected" in page.text, ok(ada.get("/maintenance"))["items"]) == (True, [])
    second = page.text[page.text.index("Who is affected") :].partition("</form>")[0]
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', second))
    reserve(ada, "talk", "9:00", "10:00")
    assert "guaranteed to the reservation ada/talk" in text_of(submit(browser, path, **hidden))
    assert notifications(ada) == []


def test_a_dataset_is_open_to_all_only_with_the_box_ticked_and_nobody_named(tmp_path):
    with Stage(tmp_path, datasets={"roots": ["/data"]}) as stage:
        browser = stage.browser("admin")

        def readers(path, **form):
            assert submit(browser, path, **form).status_code == 303
            return ok(stage.admin.get("/datasets/x"))["readers"]

        assert readers("/datasets", name="x", source="/data/x", readers=" ") == []
        assert readers("/datasets/x", readers="", for_all="true") is None
        named = readers("/datasets/x", readers="admin, @Domain Users,", for_all="true")
        assert named == ["admin", "@Domain Users"]
        assert readers("/datasets/x", readers="") == []


def test_a_long_list_is_searched_and_paged(stage, ada, monkeypatch):
    monkeypatch.setattr("backend.pages.paging.ROWS", 2)
    for name in ("ada2", "ada3", "bob"):
        stage.person(name)
    page = stage.browser("admin").get("/admin/people", params={"q": " ADA member", "page": 9})
    assert re.findall(r'href="/admin/people/(\w+)"', page.text) == ["ada3"]
    assert 'href="/admin/people?q=+ADA+member&amp;page=1"' in page.text


def test_a_runs_page_shows_its_log_as_a_terminal_would_and_only_to_its_owner(stage, ada, agent):
    runs.submit(ada, "train", "my secret")
    log = b"\x1b[32mready\x1b[0m\r\n10%\r50%\r100%\n"
    runs.prints(agent, "run-1", log)
    browser = stage.browser("ada")
    assert "<pre>ready\n100%\n</pre>" in browser.get("/runs/1").text
    assert browser.get("/runs/1/log").content == log
    seen = stage.browser("admin").get("/runs/1").text
    assert ("ready" in seen, "secret" in seen) == (False, False)
