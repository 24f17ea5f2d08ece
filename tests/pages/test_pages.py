import pytest

from tests.support.portal.html_forms import text_of
from tests.support.portal.stage import Stage, form_token, submit

pytestmark = pytest.mark.portal

PASSWORD = "long enough"


def test_a_link_signs_one_browser_in(stage):
    link, first = stage.link("admin"), stage.browser()
    cookie = first.get(link).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert "Environments" in first.get(link, follow_redirects=True).text
    second = stage.browser().get(link)
    assert (second.status_code, "was used or has expired" in second.text) == (401, True)


def test_a_sign_in_ends_with_signing_out_or_after_two_weeks(stage):
    leaving, staying, thief = stage.browser("admin"), stage.browser("admin"), stage.browser()
    thief.cookies = leaving.cookies
    assert thief.get("/").status_code == 200
    submit(leaving, "/sign-out")
    assert (thief.get("/").status_code, staying.get("/").status_code) == (303, 200)
    stage.advance(days=14)
    assert staying.get("/").status_code == 303


def test_under_https_the_cookie_is_bound_to_the_host(tmp_path):
    with Stage(tmp_path, portal={"public_url": "https://lab.example.org"}) as stage:
        cookie = stage.browser().get(stage.link("admin")).headers["Set-Cookie"]
    assert cookie.startswith("__Host-")
    assert "Secure" in cookie


def test_signing_in_leads_back_to_the_page_and_never_to_another_site(stage):
    stage.person("ada", password=PASSWORD)
    assert stage.browser().get("/keys").headers["Location"] == "/sign-in?then=%2Fkeys"
    for then in ("/keys", "//x.example", "/\\x.example", "https://x.example", "/\t/x.example"):
        form = {"name": "ada", "password": PASSWORD, "then": then}
        location = stage.browser().post("/sign-in", data=form).headers["Location"]
        assert location == ("/keys" if then == "/keys" else "/")


def test_a_wrong_password_is_not_sent_back(stage):
    page = stage.browser().post("/sign-in", data={"name": "ada", "password": PASSWORD})
    assert (page.status_code, 'value="ada"' in page.text) == (401, True)
    assert PASSWORD not in page.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_form_from_another_site_is_refused(stage, agent, headers):
    browser = stage.browser("admin")
    assert submit(browser, "/ask", headers, name="x").status_code == 403
    assert stage.browser().post("/sign-in", data={}, headers=headers).status_code == 403
    assert submit(browser, "/ask", {"Origin": stage.url}, name="x").status_code == 303


def test_another_sign_ins_form_token_is_refused(stage, ada, agent):
    token = form_token(stage.browser("ada"))
    assert submit(stage.browser("admin"), "/ask", form_token=token, name="x").status_code == 403


def test_user_text_is_escaped(stage, ada, agent):
    text, browser = '"><script>alert(1)</script>', stage.browser("ada")
    ada.post("/environments", json={"name": "x"})
    agent.saw(agent.start_of("x"), "failed", text)
    for page in (
        browser.get("/"),
        browser.get("/environments/x"),
        browser.get("/environments/<script>alert(1)"),
        browser.get("/sign-in", params={"then": text}),
        submit(browser, "/ask", name=text, memory=text),
        submit(browser, "/account/tokens", name=text),
    ):
        assert "&lt;script&gt;alert" in page.text
        assert "<script>alert" not in page.text
        assert "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_the_first_admin_sets_a_password_and_stays_signed_in(stage):
    browser = stage.browser("admin")
    assert submit(browser, "/account/password", password="short").status_code == 422
    assert submit(browser, "/account/password", password=PASSWORD).status_code == 303
    assert "Current password" in browser.get("/account").text
    body = {"username": "admin", "password": PASSWORD}
    assert stage.nobody.post("/tokens", json=body).status_code == 201


def test_a_start_without_resources_is_explained_on_the_environments_page(stage, ada, agent):
    ada.post("/environments", json={"name": "x"})
    agent.saw(agent.start_of("x"), "stopped")
    stage.admin.post("/environments", json={"name": "all", "cpus": 4})
    page = submit(stage.browser("ada"), "/environments/x/start")
    assert page.status_code == 409
    assert "m1 has 0 CPUs free" in text_of(page)
    assert "Its files are kept" in page.text


def test_use_does_not_prolong_a_sign_in(tmp_path):
    with Stage(tmp_path, portal={"longest_sign_in": "8h"}) as stage:
        browser = stage.browser("admin")
        for status in (200, 303):
            stage.advance(hours=4)
            assert browser.get("/").status_code == status
