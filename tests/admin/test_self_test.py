"""Admins ask for a self-test and see its result. The machine is played."""

import pytest

from tests.support.portal.api import ok, refused
from tests.support.portal.html_forms import form_with

pytestmark = pytest.mark.portal

AT = "2030-01-01T00:00:00Z"


def answer(agent, *checks):
    request = agent.orders()["self_test"]["request"]
    agent.software["self_test"] = {"request": request, "checks": checks}
    ok(agent.report())


def test_a_request_is_running_until_the_agent_has_answered_it(stage, run):
    assert run("admin self-test m1 --no-wait --json", stage.admin)["state"] == "running"
    ok(stage.agents[0].report())
    assert "still running" in run("admin self-test m1 --timeout 1s", stage.admin, status=124)
    answer(stage.agents[0], {"at": AT}, {"gpu": "GPU-a", "is_due": True})
    test = ok(stage.admin.get("/machines/m1"))["self_test"]
    assert (test["state"], test["checks"][1]["verdict"]) == (
        "passed",
        "will be tested once it is free",
    )


def test_everyone_sees_the_versions_and_only_admins_the_failure(stage, run):
    stage.agents[0].software["versions"] |= {"driver": "570.86.15", "cuda": "12.8"}
    answer(stage.agents[0], {"at": AT, "problem": "Docker refused"})
    assert run("doctor").endswith("KERNEL m1 online 570.86.15 12.8 28.5.2 6.12.0")
    shown = run("doctor", stage.admin, status=1)
    assert "6.12.0 failed" in shown
    assert "m1: The self-test failed: Docker refused." in shown


def test_the_doctor_tells_admins_why_a_machine_is_broken(stage, run):
    ok(stage.agents[0].report(condition="broken", detail="Docker does not answer."))
    advice = "m1: Docker does not answer. On it, run: sudo labyard-agent doctor"
    assert advice in run("doctor", stage.admin)
    assert "Docker does not answer" not in run("doctor")


def test_the_machines_page_shows_the_versions_and_has_a_button(stage, agent):
    browser = stage.browser("admin")
    page = browser.get("/admin/machines/m1")
    assert "Docker 28.5.2, Linux 6.12.0" in page.text
    form_with(page, "Run the self-test").press(browser)
    assert "The self-test is running." in browser.get("/admin/machines/m1").text
    answer(agent, {"at": AT, "problem": "no <space> left"})
    assert "Failed: no &lt;space&gt; left" in browser.get("/admin/machines/m1").text


def test_a_machine_that_cannot_run_it_is_refused_with_the_reason(stage, agent):
    def reason():
        return refused(stage.admin.post("/machines/m1/self-test"), "cannot_self_test")["detail"]

    ok(agent.report(condition="broken", detail="Docker does not answer."))
    assert "Docker does not answer." in reason()
    agent.software = {}
    ok(agent.report())
    assert "Upgrade its agent" in reason()
