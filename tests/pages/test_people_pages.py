"""The admin's pages about people."""

import pytest

from tests.support.lab.ports import free_port
from tests.support.portal.api import ok
from tests.support.portal.html_forms import error_in, form_with, text_of
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal


def press(browser, path, label, **typed):
    answer = form_with(browser.get(path), label).press(browser, label, **typed)
    return browser.get(answer.headers["Location"]) if answer.is_redirect else answer


def test_an_admin_gives_changes_and_removes_a_campus_id(tmp_path):
    # Nothing here asks the provider.
    oidc = {"issuer": f"http://127.0.0.1:{free_port()}", "client_id": "lab", "client_secret": "x"}
    with Stage(tmp_path, oidc=oidc) as stage:

        def campus_id(name):
            return ok(stage.admin.get(f"/people/{name}"))["campus_id"]

        browser, page = stage.browser("admin"), "/admin/people/bob"
        controls = form_with(browser.get("/admin/people"), "Add person").controls
        is_required = {control["name"]: "required" in control for control in controls}
        assert (is_required["campus_id"], is_required["password"]) == (False, False)
        press(browser, "/admin/people", "Add person", name="ada", campus_id="ada@campus.test")
        assert campus_id("ada") == "ada@campus.test"

        stage.person("bob")
        his = stage.browser("bob")
        taken = press(browser, page, "Save campus ID", campus_id="ADA@campus.test")
        assert "is the campus ID of ada" in error_in(taken)
        malformed = press(browser, page, "Save campus ID", campus_id="bob smith")
        assert "“Campus ID” must be one word" in error_in(malformed)
        assert (campus_id("bob"), his.get("/keys").status_code) == (None, 200)

        saved = text_of(press(browser, page, "Save campus ID", campus_id="bob@campus.test"))
        assert "Their campus ID is saved" in saved
        assert "bob@campus.test" in saved
        assert (campus_id("bob"), his.get("/keys").status_code) == ("bob@campus.test", 303)
        press(browser, page, "Disconnect the campus account")
        assert campus_id("bob") is None


def test_a_lab_without_a_campus_sign_in_asks_for_no_campus_id(stage, ada):
    browser = stage.browser("admin")
    for path in ("/admin/people", "/admin/people/ada"):
        assert "campus" not in text_of(browser.get(path)).lower()
