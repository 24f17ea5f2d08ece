"""Secrets, variables and the on-start command, as the portal keeps them."""

import pytest

from tests.support.portal.api import create, get_environment, ok, refused
from tests.support.portal.app_browser import share
from tests.support.portal.html_forms import form_with
from tests.support.portal.runs import prints, submit

pytestmark = pytest.mark.portal

VALUE = "hf_Kq7hushed"


@pytest.fixture
def token(ada):
    ok(ada.post("/secrets", json={"name": "TOKEN", "value": VALUE}))


@pytest.mark.parametrize("typed", [VALUE, f"{VALUE}\n", f"{VALUE}\r\n".encode("utf-8-sig")])
def test_the_command_reads_a_value_as_people_pipe_it(stage, run, typed):
    assert "--secret TOKEN" in run("secrets set TOKEN", stdin=typed)
    run("create x --secret TOKEN --no-wait")
    assert stage.agents[0].start_of("x")["startup"]["secrets"] == {"TOKEN": VALUE}
    assert VALUE not in run("secrets list") + run("show x") + stage.dump()
    assert "lose it at their next start: x" in run("secrets remove TOKEN")
    assert run("show x --json")["secrets"] == []


@pytest.mark.parametrize(
    "line",
    [f"secrets set TOKEN {VALUE}", f"secrets set TOKEN={VALUE}", f"create x --secret A={VALUE}"],
)
def test_a_value_on_the_command_line_is_refused_and_not_repeated(run, line):
    assert VALUE not in run(line, status=2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("A", "short"),
        ("A", "x" * 20_000),
        ("A", f"{VALUE}\0"),
        (f"{VALUE}-", VALUE),
        ("PATH", VALUE),
    ],
)
def test_a_refusal_never_repeats_the_value(stage, ada, name, value):
    reply = ada.post("/secrets", json={"name": name, "value": value})
    browser = stage.browser("ada")
    page = form_with(browser.get("/account/secrets"), "Save secret").press(
        browser, name=name, value=value
    )
    assert (reply.status_code, page.status_code) == (422, 422)
    assert value not in reply.text + page.text


@pytest.mark.parametrize("size", [1, 5, 100])
def test_a_runs_log_has_no_secret_however_it_is_cut(stage, agent, ada, token, size):
    run = submit(ada, secrets=["TOKEN"])["id"]
    printed = f"a {VALUE}{VALUE} hf_ end".encode()
    for offset in range(0, len(printed), size):
        prints(agent, f"run-{run}", printed[offset : offset + size], offset)
    assert ok(ada.get(f"/runs/{run}/log"))["text"] == f"a {'*' * 2 * len(VALUE)} hf_ end"
    refused(ada.delete("/secrets/TOKEN"), "in_use")


def test_nobody_else_gets_or_sees_a_secret(stage, agent, ada, bob, token):
    create(ada, "x", secrets=["TOKEN"], variables={"A": "private"})
    assert (
        'no secret named "TOKEN"'
        in bob.post("/environments", json={"name": "y", "secrets": ["TOKEN"]}).json()["detail"]
    )
    assert "private" not in stage.admin.get("/environments/x?owner=ada").text
    create(ada, "plain")
    stage.settle()
    inside = stage.caller(agent.start_of("plain")["credential"])
    refused(
        inside.post("/runs", json={"command": ["env"], "secrets": ["TOKEN"]}),
        "environment_credential",
    )


def test_sharing_names_the_secrets_that_the_guest_can_read(stage, agent, ada, bob, token):
    create(ada, "x", secrets=["TOKEN"])
    stage.settle()
    ok(ada.post("/environments/x/configure", json={"unset": ["TOKEN"]}))
    warning = ada.post("/environments/x/shares", json={"person": "bob"}).text
    for text in (warning, stage.browser("ada").get("/environments/x/shares").text):
        assert "these secrets of yours: TOKEN." in text
    create(ada, "y")
    share(ada, "bob", "y")
    refused(ada.post("/environments/y/configure", json={"secrets": ["TOKEN"]}), "is_shared")


def test_a_change_holds_from_the_next_start(stage, run, ada):
    ok(
        stage.admin.post(
            "/presets", json={"name": "p", "variables": {"A": "1", "B": "2"}, "on_start": "x"}
        )
    )
    run("create x --preset p --env B=3 --no-wait")
    stage.settle()
    assert "To restart now" in run("configure x --env C=4 --unset A --on-start ''")
    [agent] = stage.agents
    assert agent.start_of("x")["startup"] == {
        "variables": {"A": "1", "B": "3"},
        "secrets": {},
        "on_start": "x",
    }
    for verb in ("stop", "start"):
        ok(ada.post(f"/environments/x/{verb}"))
        stage.settle()
    assert agent.start_of("x")["startup"] == {
        "variables": {"B": "3", "C": "4"},
        "secrets": {},
        "on_start": "",
    }


def test_the_page_changes_only_what_was_edited(stage, agent, ada, token):
    create(ada, "x", variables={"A": "1", "B": "2"}, on_start="old")
    browser = stage.browser("ada")
    form = form_with(browser.get("/environments/x/configure"), "Save")
    ok(ada.post("/environments/x/configure", json={"variables": {"MEANWHILE": "1"}}))
    form.press(browser, variables="B = 3\r\n\r\nC=a=b\r\n", secrets="TOKEN", on_start="")
    now = get_environment(ada, "x")
    assert now["variables"] == {"B": "3", "C": "a=b", "MEANWHILE": "1"}
    assert (now["secrets"], now["on_start"]) == (["TOKEN"], "")
