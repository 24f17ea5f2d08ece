"""Tickets and passwords against a real KDC, with curl and Chromium as the clients."""

import base64
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from labyard import Client, NoTicket
from labyard.connection import _negotiate
from tests.support.lab.directory import PASSWORD
from tests.support.lab.hosts import clean_variables
from tests.support.lab.kdc import OTHER_REALM, Kdc
from tests.support.lab.members import run

pytestmark = pytest.mark.portal


@pytest.fixture
def stage(directory, portal, kdc):
    directory.add_person("ada", userPassword="the directory's own")
    kdc.add("ada")
    return portal(kdc.settings)


def curl(url, ticket, *flags):
    """Return the last status and body."""
    flags = ["--silent", "--negotiate", "--user", ":", "--write-out", "\n%{http_code}", *flags]
    body, _, status = run("curl", *flags, url, **ticket).stdout.rpartition("\n")
    return int(status), body


def me(stage, ticket):
    status, body = curl(f"{stage.url}/api/v1/me", ticket)
    return status, json.loads(body).get("name") or json.loads(body)["code"]


def test_a_ticket_opens_the_api_and_gets_a_token(stage, kdc):
    ticket = kdc.ticket("ada")
    assert me(stage, ticket) == (200, "ada")
    assert me(stage, kdc.variables) == (401, "not_signed_in")
    status, body = curl(f"{stage.url}/api/v1/tokens", ticket, "-X", "POST", "--include")
    assert (status, "www-authenticate: Negotiate o" in body) == (201, True)
    token = json.loads(body.rpartition("\n")[2])["token"]
    assert stage.caller(token).get("/me").json()["name"] == "ada"
    assert stage.audit(text="Kerberos ticket")[0]["actor"] == "ada"


def test_the_python_client_gets_a_token_by_ticket(stage, kdc, monkeypatch):
    with Client(stage.url, token="") as client:
        assert client.takes_tickets() is True
        with pytest.raises(NoTicket):
            client.sign_in_by_ticket()
        monkeypatch.setenv("KRB5CCNAME", kdc.ticket("ada")["KRB5CCNAME"])
        token = client.new_token_by_ticket("laptop")
    ada = stage.client(stage.caller(token))
    assert (ada.me().name, [token.name for token in ada.tokens()]) == ("ada", ["laptop"])


def test_a_ticket_opens_the_page_that_was_asked_for(stage, kdc, tmp_path):
    jar = ["--location", "--cookie-jar", tmp_path / "jar"]
    status, page = curl(f"{stage.url}/keys", kdc.ticket("ada"), *jar)
    assert (status, "Public key" in page) == (200, True)


def test_chromium_signs_in_with_a_ticket_and_shows_the_form_without(stage, kdc, tmp_path):
    def browser(name, variables):
        # On Linux it loads Kerberos only once it has noted that some site asks for it.
        noted = {"net": {"received_http_auth_negotiate_headers": True}}
        (tmp_path / name).mkdir()
        (tmp_path / name / "Local State").write_text(json.dumps(noted))
        return playwright.chromium.launch_persistent_context(
            tmp_path / name,
            executable_path=shutil.which("chromium"),
            args=["--auth-server-allowlist=127.0.0.1"],
            env=clean_variables(**variables),
        )

    with sync_playwright() as playwright:
        page = browser("with", kdc.ticket("ada")).new_page()
        page.goto(stage.url)
        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="Use my Kerberos ticket").click()
        expect(page.locator(".who")).to_contain_text("ada")

        # When the sign-in has expired, the ticket leads straight back to what was typed.
        page.goto(f"{stage.url}/account/tokens")
        page.get_by_label("Name").fill("nightly")
        stage.advance(days=15)
        page.get_by_role("button", name="Make a token").click()
        expect(page.get_by_text("your form was not sent")).to_be_visible()
        expect(page.get_by_label("Name")).to_have_value("nightly")

        page = browser("without", kdc.variables).new_page()
        page.goto(f"{stage.url}/account")
        page.get_by_label("Name").fill("Ada@LAB.TEST")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="Account")).to_be_visible()


def test_only_a_users_own_principal_in_the_labs_realm_signs_them_in(stage, directory, kdc):
    directory.add_person("bob", uid=["bob", "robert"])
    for principal in (f"ada@{OTHER_REALM}", "ada/admin", "Ada", "robert", "admin", "zed"):
        kdc.add(principal)
        assert me(stage, kdc.ticket(principal)) == (401, "not_allowed"), principal
    assert list(stage.people()) == ["admin"]
    # The KDC did give the other realm's ada a ticket for us.
    assert "this lab's realm is LAB.TEST" in stage.audit(text=OTHER_REALM)[0]["detail"]
    status, page = curl(f"{stage.url}/sign-in", kdc.ticket(f"ada@{OTHER_REALM}"))
    assert (status, 'name="password"' in page, "realm is LAB.TEST" in page) == (401, True, True)


def test_a_ticket_is_no_way_around_a_block_or_a_lock(stage, directory, kdc):
    ticket = kdc.ticket("ada")
    stage.admin.post("/people/ada/block")
    assert me(stage, ticket) == (401, "blocked")
    stage.admin.post("/people/ada/unblock")
    directory.lock("ada")
    assert me(stage, ticket) == (401, "not_allowed")


def test_an_invalid_or_replayed_ticket_is_refused(stage, kdc, monkeypatch):
    monkeypatch.setenv("KRB5CCNAME", kdc.ticket("ada")["KRB5CCNAME"])
    used = _negotiate("127.0.0.1")
    assert stage.nobody.get("/me", headers={"Authorization": used}).status_code == 200
    ntlm = base64.b64encode(b"NTLMSSP\0\1\0\0\0" + bytes(20)).decode()
    # A SPNEGO offer of Kerberos that holds no ticket. Accepting it raises nothing.
    offer = bytes.fromhex("601b06062b0601050502a011300fa00d300b06092a864886f712010202")
    others = ["", "!", "AAAA", ntlm, base64.b64encode(offer).decode(), used.split()[1][:400]]
    for value in (used, *(f"Negotiate {other}".strip() for other in others)):
        refused = stage.nobody.get("/me", headers={"Authorization": value})
        assert (refused.status_code, refused.json()["code"]) == (401, "bad_ticket"), value
        page = stage.browser().get("/sign-in", headers={"Authorization": value})
        assert ('name="password"' in page.text, "set-cookie" in page.headers) == (True, False)


@pytest.mark.parametrize("header", ["Origin: http://other.test", "Sec-Fetch-Site: same-site"])
def test_another_site_cannot_make_a_browser_call_the_api_with_its_ticket(stage, kdc, header):
    url = f"{stage.url}/api/v1/tokens"
    assert curl(url, kdc.ticket("ada"), "-X", "POST", "--header", header)[0] == 403


def test_the_kdc_checks_passwords_unless_the_settings_say_otherwise(stage, portal, directory, kdc):
    assert stage.sign_in(" ADA@lab.test").status_code == 201
    for wrong in ("the directory's own", "", f"{PASSWORD}\0x"):
        assert stage.sign_in("ada", wrong).json()["code"] == "wrong_password"
    directory.add_person("bob")  # The KDC does not know him.
    assert stage.sign_in("bob").json()["code"] == "wrong_password"
    kdc.admin("modprinc", "-pwexpire", "yesterday", "ada")
    assert stage.sign_in("ada").json()["code"] == "password_expired"
    kdc.admin("modprinc", "-pwexpire", "never", "-allow_tix", "ada")
    assert stage.sign_in("ada").json()["code"] == "wrong_password"

    stage = portal(kdc.settings | {"passwords": False})
    assert stage.sign_in("ada", "the directory's own").status_code == 201


def test_a_spoofed_kdc_lets_nobody_in(stage, server_host, monkeypatch, caplog):
    false = Kdc(server_host)
    false.add("ada", "the intruder's choice")
    monkeypatch.setenv("KRB5_CONFIG", false.variables["KRB5_CONFIG"])
    assert stage.sign_in("ada", "the intruder's choice").status_code == 503
    assert "answer could not be verified" in caplog.text
    false.process.end()


def test_a_kdc_or_directory_outage_is_reported_and_known_tickets_keep_working(
    stage, directory, kdc
):
    directory.add_person("bob")
    kdc.add("bob")
    ada, bob = kdc.ticket("ada"), kdc.ticket("bob")
    assert me(stage, ada) == (200, "ada")
    directory.slapd.stop()
    assert (me(stage, ada), me(stage, bob)) == ((200, "ada"), (503, "directory_down"))
    directory.slapd.start()
    kdc.process.end()
    assert "Kerberos service is down" in stage.sign_in("ada").json()["detail"]
    assert me(stage, ada) == (200, "ada")


def test_letter_case_tells_principals_apart_in_an_outage_too(stage, directory, kdc):
    directory.add_person("Cy")
    for principal in ("Cy", "cy"):
        kdc.add(principal)
    right, wrong = kdc.ticket("Cy"), kdc.ticket("cy")
    assert (me(stage, right)[0], me(stage, wrong)[0]) == (200, 401)
    assert stage.audit(actor="Cy@LAB.TEST")[0]["action"] == "sign-in.refused"
    directory.slapd.stop()
    assert (me(stage, right)[0], me(stage, wrong)[0]) == (200, 503)
