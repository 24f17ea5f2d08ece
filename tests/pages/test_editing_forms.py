"""Every form that edits opens with the present values, and saving it untouched changes nothing."""

import re

import pytest
from starlette.routing import compile_path

from tests.support.portal import all_pages, clusters, runs
from tests.support.portal.access_rules import RULES
from tests.support.portal.api import create, get_environment, get_reservation, gpu, ok, set_quota
from tests.support.portal.html_forms import form_with, forms_in
from tests.support.portal.lending import lend
from tests.support.portal.stage import GIB, Stage, timestamp

pytestmark = pytest.mark.portal

ODD_SIZE = GIB + 12345
"""One that is rounded when it is shown in words."""
PRESET = {
    **{"name": "odd", "description": "For <b>", "duration": "1d30m", "cpus": "1.125"},
    **{"memory": "1500M", "disk": "3G", "gpus": "1", "gpu_share": "0.25", "gpu_memory": "20G"},
    **{"gpu_models": "A100, RTX 4090", "gpu_capability": "8.0", "cpu_vendor": "amd"},
    **{"cpu_level": "v3", "cpu_flags": "avx2, fma", "architecture": "x86_64"},
    **{"labels": "nvme", "machine": "m1", "image": "ubuntu:24.04"},
}
LIMITS = {"gpus": "2.125", "cpus": "1234", "memory": "1500M", "gpu_hours": "1000", "disks": "0"}
LIMITS |= {"longest": "7d", "disk": "500G", "priority": "5"}

# By route: each of its forms, as who opens it on which page, and what it must then hold.
EDITING_FORMS = {
    "/account/preferences": [("ada", "/account", {"time_zone": "Asia/Tokyo"})],
    "/environments/{name}/resize": [
        (
            "ada",
            "/environments/train/resize",
            {"cpus": "1.125", "memory": f"{ODD_SIZE}B", "gpus": "1", "gpu_memory": "20G"}
            | {"gpu_share": "0.5", "leave_scratch": "true", "disk": "10G"},
        )
    ],
    "/environments/{name}/shares": [
        ("ada", "/environments/train/shares", {"person": "bob", "duration": "3d"})
    ],
    "/environments/{name}/configure": [
        (
            "ada",
            "/environments/train/configure",
            {"variables": 'A=1\nB="two\\nlines"', "secrets": "TOKEN", "on_start": "echo\n  date"},
        )
    ],
    "/environments/{name}/override": [
        ("admin", "/environments/train/step-in?owner=ada", {"until": "3 Jan 2030 00:00"})
    ],
    "/environments/{name}/priority": [
        ("admin", "/environments/waits/step-in?owner=ada", {"priority": "-3"})
    ],
    "/reservations/{name}": [
        (
            "ada",
            "/reservations/class",
            {"start": "9 Jan 2030 14:00", "end": "9 Jan 2030 16:00", "weeks": "3"}
            | {"gpus": "1", "cpus": "1.125", "memory": f"{ODD_SIZE}B"},
        )
    ],
    "/datasets/{dataset}": [
        (
            "admin",
            "/datasets/faces",
            {"description": "Faces", "readers": "ada, bob", "writers": "@vision", "group": "x"},
        )
    ],
    "/admin/machines/{machine}": [
        ("admin", "/admin/machines/m1", {"labels": "nvme, old", "shares_cards": "true"}),
        (
            "admin",
            "/admin/machines/m1",
            {"held_cpus": "0.125", "held_memory": f"{ODD_SIZE}B", "held_cards": "GPU-c"},
        ),
    ],
    "/admin/quotas": [
        ("admin", "/admin/quotas?person=bob", {"person": "bob", **LIMITS}),
        ("admin", "/admin/quotas?group=ml101", {"group": "ml101", "gpus": "4"}),
        ("admin", "/admin/quotas?quota={exception}", {"until": "10 Jan 2030 00:00", "gpus": "9"}),
    ],
    "/admin/presets": [("admin", "/admin/presets?preset=odd", PRESET | {"datasets": "-"})],
    "/admin/lending/{template}/limit": [("admin", "/admin/lending", {"most": "0"})],
}
# These forms make something new or do something, so they have no present values to show.
ACTIONS = re.compile(
    r"/(sign-in|sign-out|ask|reserve|feed|keys|datasets|images|account/tokens|notices/read)"
    r"|/admin/(machines|people|sync|sync/confirm)|/trash/empty"
    r"|.*/(start|stop|extend|grow|delete|undelete|purge|cancel|end|remove|revoke|save|jupyter)"
    r"|.*/(hand-over|password|block|unblock|drain|retire|maintenance|recover|self-test)"
    r"|.*/campus-id|/groups|.*/(roster|members|seat|skip)"
    r"|/(clone|account/secrets)|.*/(snapshots|restore|ports|setup|\{snapshot\}/shares)"
)


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path, datasets={"roots": ["/data"]}) as stage:
        yield stage


@pytest.fixture
def exception(stage, ada, bob):
    """Fill the lab with one of everything that can be edited.

    Return the id of a quota exception.
    """
    admin = stage.admin
    stage.advance(seconds=17)  # Times are shown in whole minutes.
    stage.machine(cpus=8, cards=[gpu(f"GPU-{letter}") for letter in "abc"])
    held = {"held_cpus": 0.125, "held_memory": ODD_SIZE, "held_cards": ["GPU-c"]}
    ok(admin.patch("/machines/m1", json={"labels": "nvme, old", "shares_cards": True, **held}))
    ok(ada.put("/me/preferences", json={"time_zone": "Asia/Tokyo"}))
    size = {"cpus": 1.125, "memory": ODD_SIZE, "gpu_share": 0.5, "gpu_memory": "20G"}
    ok(ada.post("/local-groups", json={"name": "ml101"}))
    ok(ada.post("/secrets", json={"name": "TOKEN", "value": "a value"}))
    startup = {"variables": {"A": "1", "B": "two\nlines"}, "secrets": ["TOKEN"]}
    create(
        ada,
        "train",
        **size,
        **startup,
        on_start="echo\n  date",
        move_scratch=False,
        duration="2d",
        datasets=[],
    )
    create(ada, "waits", cpus=7, queue=True, priority=-3)
    shared = {"person": "bob", "duration": "3d", "understood": True}
    ok(ada.post("/environments/train/shares", json=shared))
    times = {"start": "9 Jan 14:00", "end": "16:00", "weeks": 3}
    ok(ada.post("/reservations", json={"name": "class", **times, **size}))
    dataset = {"name": "faces", "source": "/data/faces", "description": "Faces", "group": "x"}
    rights = {"readers": ["ada", "bob"], "writers": ["@vision"]}
    ok(admin.post("/datasets?wait=0", json=dataset | rights))
    ok(admin.post("/presets", json=PRESET | {"datasets": [], "move_scratch": False}))
    set_quota(stage, person="bob", **LIMITS)
    set_quota(stage, group="ml101", gpus=4)
    lend(stage, most=0)
    stage.settle()
    return set_quota(stage, person="bob", gpus=9, until="in 9d")["id"]


def route_of(form):
    path = form.action.partition("?")[0]
    return next((route for route in EDITING_FORMS if compile_path(route)[0].match(path)), None)


def test_every_form_either_edits_and_is_tested_here_or_is_an_action():
    routes = [rule.split()[1] for rule in RULES if re.match("POST /(?!api/)", rule)]
    assert {route for route in routes if not ACTIONS.fullmatch(route)} == EDITING_FORMS.keys()


def test_every_editing_form_opens_with_the_present_values_and_untouched_changes_nothing(
    stage, exception
):
    browsers = {name: stage.browser(name) for name in ("ada", "admin")}
    before, faults = stage.dump(), []
    for route, cases in EDITING_FORMS.items():
        for who, path, expected in cases:
            page = browsers[who].get(path.format(exception=exception))
            forms = [form for form in forms_in(page) if route_of(form) == route]
            holding = [form for form in forms if expected.items() <= form.values.items()]
            if not holding:
                faults.append(f"{path} holds {[form.values for form in forms]}, not {expected}")
            for form in holding:
                if form.press(browsers[who]).status_code != 303 or stage.dump() != before:
                    faults.append(f"Saving {path} untouched was refused or changed something")
    assert faults == []


def test_no_page_has_a_form_for_these_routes_that_changes_something_untouched(
    stage, ada, exception
):
    clusters.make(ada, 1, "sim", cpus=0.5, memory="64M")
    runs.submit(ada, start="9:00")
    things = {
        "groups": "ml101",
        "environments": "train",
        "reservations": "class",
        "runs": "1",
        "clusters": "sim",
    }
    things |= {"machines": "m1", "people": "bob", "datasets": "faces"}
    pressed = set()
    for browser in map(stage.browser, ("ada", "admin")):
        before = stage.dump()
        for path in all_pages.paths(stage, **things):
            page = browser.get(path, params={"owner": "ada"} if "/step-in" in path else None)
            for form in filter(route_of, forms_in(page)):
                if any(control.get("type") != "hidden" for control in form.controls):
                    form.press(browser)
                    pressed.add(route_of(form))
                    assert stage.dump() == before, (path, form.action)
    assert EDITING_FORMS.keys() - pressed == {"/environments/{name}/priority"}


def edit(stage, who, path, button, **typed):
    browser = stage.browser(who)
    answer = form_with(browser.get(path), button).press(browser, **typed)
    assert answer.status_code == 303, answer.text


def test_changing_one_field_leaves_all_others_exactly_as_they_were(stage, ada, exception):
    def differences(read, *editing, **typed):
        before = read()
        edit(stage, *editing, **typed)
        return {name for name, value in read().items() if value != before[name]}

    def first_of(path):
        return lambda: ok(stage.admin.get(path))["items"][0]

    resizing = ("ada", "/environments/train/resize", "Resize")
    ok(ada.post("/environments/waits/stop"))
    ok(ada.post("/environments/train/stop"))
    stage.settle()
    assert differences(lambda: get_environment(ada, "train"), *resizing, cpus="1") == {
        "cpus",
        "size",
    }
    emptied = differences(lambda: get_environment(ada, "train"), *resizing, gpu_memory="")
    assert emptied == {"gpu_memory_bytes", "needs"}
    assert differences(lambda: get_environment(ada, "train"), *resizing, gpu_share="") == {
        "gpu_share",
        "size",
    }

    changing = ("ada", "/reservations/class", "Change")
    changed = differences(lambda: get_reservation(ada, "class"), *changing, cpus="1")
    assert changed == {"cpus", "size", "revision", "id", "times"}

    setting = ("admin", "/admin/presets?preset=odd", "Set preset")
    assert differences(first_of("/presets"), *setting, cpus="2") == {"cpus", "size"}
    page = stage.browser("admin").get(setting[1])
    assert form_with(page, "Set preset").values["datasets"] == "-"

    holding = ("admin", "/admin/machines/m1", "Hold back")
    changed = differences(first_of("/machines"), *holding, held_cpus="1")
    assert {name for name in changed if name.startswith("held")} == {"held_cpus"}


def test_a_quotas_limit_goes_only_when_its_field_is_emptied(stage, exception):
    def bobs():
        quotas = ok(stage.admin.get("/quotas"))["items"]
        return [(quota["limits"], quota["until"]) for quota in quotas if quota["whose"] == "bob"]

    (limits, _), (_, until) = bobs()
    edit(stage, "admin", "/admin/quotas", "Set quota", person="Bob", gpus="3")
    edit(stage, "admin", "/admin/quotas?person=bob", "Set quota", cpus="")
    edit(stage, "admin", f"/admin/quotas?quota={exception}", "Set quota", gpus="10")
    del limits["cpus"]
    assert bobs() == [(limits | {"gpus": 3}, None), ({"gpus": 10}, until)]


def test_a_form_that_was_opened_earlier_does_not_undo_a_later_change(stage, exception):
    browser = stage.browser("admin")
    form = form_with(browser.get("/datasets/faces"), "Save")
    ok(stage.admin.patch("/datasets/faces", json={"readers": ["ada"]}))
    form.press(browser, description="New faces")
    dataset = ok(stage.admin.get("/datasets/faces"))
    assert (dataset["description"], dataset["readers"]) == ("New faces", ["ada"])


def test_sharing_again_shortens_a_share_only_if_a_time_is_given(stage, agent, ada, bob):
    def share(**typed):
        again = {"person": "bob", "understood": "true", **typed}
        edit(stage, "ada", "/environments/train/shares", "Share the environment", **again)
        return get_environment(ada, "train")["shares"][0]["until"]

    create(ada, "train")
    assert (share(duration="3d"), share()) == (timestamp("3 0:00"), timestamp("3 0:00"))
    assert (share(duration="1h"), share()) == (timestamp("1:00"), timestamp("8:00"))
