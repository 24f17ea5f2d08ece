"""Sign-in by OpenID Connect, against a real provider and a real directory."""

import itertools
import json
import logging
import re
import subprocess
import sys
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import contextmanager

import httpx
import pytest
import requests
import tomli_w
from joserfc import jwt
from joserfc.jwk import OctKey
from playwright.sync_api import expect
from typer.testing import CliRunner

from backend import settings
from backend.cli.main import app
from backend.identity import oidc
from tests.support.lab.chromium import new_page, serious_findings
from tests.support.lab.directory import Directory
from tests.support.lab.glewlwyd import CLIENT_ID, CLIENT_SECRET, Glewlwyd
from tests.support.lab.ports import free_port
from tests.support.lab.slapd import BASE, Slapd
from tests.support.portal.html_forms import error_in
from tests.support.portal.stage import Stage, submit

pytestmark = pytest.mark.portal

CALLBACK = "http://127.0.0.1:8000/sign-in/oidc/callback"
NOT_CONFIRMED = "did not confirm who you are"
EXPIRED = "has expired, or it began in another browser"

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def provider(server_host, authority, certificate):
    provider = Glewlwyd(server_host, authority, certificate)
    provider.allow(CALLBACK)
    yield provider
    provider.stop()


@pytest.fixture(scope="module")
def directory(server_host):
    directory = Directory(Slapd(server_host, "rfc2307", None))
    directory.add_person("founder")
    directory.add_group("lab", "founder")
    yield directory
    directory.slapd.stop()


@pytest.fixture(scope="module")
def start(provider, directory, tmp_path_factory, kind_of_database):
    """Return a function that starts a portal, with other settings for [oidc]."""

    def start(folder=None, has_directory=True, **keys):
        ldap = {"url": directory.slapd.url, "base_dn": BASE, "member_groups": "lab"}
        return Stage(
            folder or tmp_path_factory.mktemp("lab"),
            ldap=ldap if has_directory else None,
            oidc=provider.settings | keys,
        )

    return start


@pytest.fixture(scope="module")
def stage(start):
    with start() as stage:
        yield stage


@pytest.fixture
def new_name():
    return lambda: f"kim{next(_numbers)}"


@pytest.fixture
def member(provider, directory, new_name):
    """The name of a member of the lab, who has another name and the same address on campus."""
    name = new_name()
    directory.add_person(name, mail=f"{name}@campus.test")
    directory.set_members("lab", "founder", name)
    provider.add_person(f"campus-{name}", f"{name}@campus.test")
    return name


@pytest.fixture
def outsider(provider, new_name):
    """Return a function that adds someone to the provider only."""

    def add(email, **properties):
        provider.add_person(f"campus-{(name := new_name())}", email, **properties)
        return name

    return add


@pytest.fixture(autouse=True)
def no_secret_is_logged(caplog):
    caplog.set_level(logging.INFO)
    yield
    assert not any(CLIENT_SECRET in line.getMessage() for line in caplog.get_records("call"))


def visit(provider, browser, name, **query):
    """Go to the provider, and return the path to which it sends the browser back."""
    there = browser.get("/sign-in/oidc", params=query).headers["Location"]
    back = provider.authorize(f"campus-{name}", there)
    assert str(back).startswith(f"{CALLBACK}?")
    return back.raw_path.decode()


def sign_in(stage, provider, name):
    """Return the name of the account that is signed in, or the text of the refusal."""
    browser = stage.browser()
    return outcome(browser, browser.get(visit(provider, browser, name)))


def outcome(browser, response):
    assert CLIENT_SECRET not in response.text
    account = browser.get("/account")
    if response.is_redirect:
        return re.search(r"Account of\s+(\w+)", re.sub("<.*?>", " ", account.text))[1]
    assert account.headers["Location"].startswith("/sign-in")
    assert response.status_code in (401, 503)
    return error_in(response)


def test_a_member_signs_in_and_gets_the_account_of_the_directory(stage, provider, member):
    browser = stage.browser()
    form = browser.get("/keys", follow_redirects=True).text
    assert 'href="/sign-in/oidc?then=%2Fkeys">Sign in with your campus account' in form
    back = browser.get(visit(provider, browser, member, then="/keys"))
    assert (back.headers["Location"], outcome(browser, back)) == ("/keys", member)
    assert not [name for name in browser.cookies if name.endswith("-oidc")]
    person = stage.people()[member]
    assert (person["source"], person["groups"], person["role"]) == ("directory", ["lab"], "member")
    assert person["home"] == f"/nfs/{person['uid']}"
    entry = stage.audit(actor=member)[0]
    assert entry["detail"] == f"By the campus account {member}@campus.test."
    assert CLIENT_SECRET not in stage.dump()


def test_the_request_has_pkce_and_a_new_state_and_nonce(stage):
    responses = [stage.browser().get("/sign-in/oidc") for _ in range(2)]
    first, second = (httpx.URL(response.headers["Location"]).params for response in responses)
    assert (first["response_type"], first["code_challenge_method"]) == ("code", "S256")
    assert (first["scope"], first["redirect_uri"]) == ("openid email", CALLBACK)
    assert all(first[name] != second[name] for name in ("state", "nonce", "code_challenge"))
    assert "HttpOnly" in responses[0].headers["Set-Cookie"]
    assert CLIENT_SECRET not in str(responses[0].headers)


def test_a_sign_in_never_leads_to_another_site(stage, provider, member):
    for then in (
        "https://elsewhere.test/",
        "//elsewhere.test",
        "/\\elsewhere.test",
        "/" + "x" * 5000,
    ):
        browser = stage.browser()
        assert browser.get(visit(provider, browser, member, then=then)).headers["Location"] == "/"


def test_another_portal_finishes_the_sign_in(stage, start, provider, member):
    first = stage.browser()
    path = visit(provider, first, member)
    with start(stage.folder) as other:
        second = other.browser()
        second.cookies = first.cookies
        assert outcome(second, second.get(path)) == member


def test_an_answer_works_once_and_only_in_the_browser_that_asked(stage, provider, member):
    browser, other = stage.browser(), stage.browser()
    path = visit(provider, browser, member)
    assert EXPIRED in outcome(other, other.get(path))
    own_state = httpx.URL(visit(provider, other, member)).params["state"]
    assert EXPIRED in outcome(other, other.get(path))
    # With its own state, the other browser still lacks the code's PKCE verifier.
    with_own_state = httpx.URL(path).copy_set_param("state", own_state)
    assert NOT_CONFIRMED in outcome(other, other.get(with_own_state))

    path = visit(provider, browser, member)
    other.cookies = dict(browser.cookies)
    assert outcome(browser, browser.get(path)) == member
    assert NOT_CONFIRMED in outcome(other, other.get(path))
    assert browser.get(path).headers["Location"] == "/"  # The Back button.


def test_an_old_or_damaged_attempt_is_refused(stage, provider, member):
    browser = stage.browser()
    path = visit(provider, browser, member)
    [(name, value)] = browser.cookies.items()
    for damaged in (value[:-2], "not hex", ""):
        response = stage.browser().get(path, headers={"Cookie": f"{name}={damaged}"})
        assert EXPIRED in response.text
    stage.advance(minutes=16)
    assert EXPIRED in outcome(browser, browser.get(path))


def test_the_rest_of_the_campus_stays_out(stage, provider, directory, outsider, new_name):
    before = stage.people().keys()
    said = sign_in(stage, provider, outsider("stranger@campus.test"))
    assert "No account in this lab has the campus ID stranger@campus.test" in said
    entry = stage.audit()[0]
    assert (entry["action"], "stranger@campus.test" in entry["detail"]) == ("sign-in.refused", True)
    directory.add_person(new_name(), mail="other-lab@campus.test")
    said = sign_in(stage, provider, outsider("other-lab@campus.test"))
    assert "is in no group that may use this lab" in said
    assert stage.people().keys() == before


def test_blocked_locked_and_departed_people_stay_out(stage, provider, directory, member):
    assert sign_in(stage, provider, member) == member
    stage.admin.post(f"/people/{member}/block").raise_for_status()
    assert "An admin has blocked" in sign_in(stage, provider, member)
    stage.admin.post(f"/people/{member}/unblock").raise_for_status()
    assert sign_in(stage, provider, member) == member
    directory.lock(member)
    assert "is locked" in sign_in(stage, provider, member)
    directory.remove(member)
    assert "No account in this lab" in sign_in(stage, provider, member)


def test_an_unverified_address_or_a_chosen_name_gives_no_account(stage, provider, member, outsider):
    for verified in ("no", None):
        name = outsider(f"{member}@campus.test", verified=verified)
        assert "is verified" in sign_in(stage, provider, name)
    for email in ("admin", "admin@campus.test", "*", f"{member}@*", f" {member}@campus.test"):
        name = outsider(email, nickname="admin", uid="admin")
        assert "No account in this lab" in sign_in(stage, provider, name)
    with_kelvin_sign = outsider(f"\u212a{member[1:]}@campus.test")
    assert "No account in this lab" in sign_in(stage, provider, with_kelvin_sign)
    assert member not in stage.people()


def test_an_address_of_two_entries_gives_neither(stage, provider, directory, member, new_name):
    directory.add_person(new_name(), mail=f"{member}@campus.test")
    assert "Several accounts in this lab" in sign_in(stage, provider, member)


def test_an_address_that_went_to_someone_new_needs_an_admin(stage, provider, member, outsider):
    browser = stage.browser()
    assert outcome(browser, browser.get(visit(provider, browser, member))) == member
    successor = outsider(f"{member.upper()}@campus.test")
    assert f"labyard admin clear-campus-id {member}" in sign_in(stage, provider, successor)

    path = f"/people/{member}/campus-id"
    assert stage.admin.put(path, json={"campus_id": "x@campus.test"}).status_code == 409
    stage.admin.put(path, json={"campus_id": None}).raise_for_status()
    assert browser.get("/account").is_redirect
    assert sign_in(stage, provider, successor) == member
    assert "another campus account" in sign_in(stage, provider, member)


def test_another_claim_names_directory_entries_and_no_local_account(
    start, provider, member, outsider
):
    with start(claim="uid") as stage:
        assert sign_in(stage, provider, outsider("", verified=None, uid=member)) == member
        assert "No account in this lab" in sign_in(stage, provider, outsider("", uid="admin"))
        assert "no usable uid" in sign_in(stage, provider, member)


def test_another_attribute_holds_the_campus_id(start, provider, directory, member, outsider):
    directory.change(member, employeeNumber="e-1234")
    with start(claim="uid", attribute="employeeNumber") as stage:
        assert "No account in this lab" in sign_in(stage, provider, outsider("", uid=member))
        assert sign_in(stage, provider, outsider("", uid="E-1234")) == member


def test_only_local_accounts_sign_in_while_the_directory_is_down(
    stage, provider, directory, member, outsider
):
    stage.person("guest", campus_id="guest@campus.test")
    directory.slapd.stop()
    try:
        assert "directory is down" in sign_in(stage, provider, member)
        assert sign_in(stage, provider, outsider("guest@campus.test")) == "guest"
    finally:
        directory.slapd.start()


class TestWithoutADirectory:
    @pytest.fixture
    def stage(self, start):
        with start(has_directory=False) as stage:
            yield stage

    def test_a_local_account_signs_in_and_logs_in_without_a_password(
        self, stage, provider, outsider, run
    ):
        lin = outsider("lin@campus.test")
        assert "No account in this lab" in sign_in(stage, provider, lin)
        run("admin add-person lin --campus-id Lin@campus.test", stage.admin)
        browser = stage.browser()
        assert outcome(browser, browser.get(visit(provider, browser, lin))) == "lin"

        assert "--with-token" in run("login", None, status=1)
        copied = re.search(r"export LABYARD_URL=[^<]+", submit(browser, "/account/tokens").text)[0]
        assert 'as "lin"' in run("login --with-token", None, stdin=copied)

        for line, refusal in (
            ("set-campus-id ada lin@campus.test", 'is the campus ID of "lin"'),
            ("add-person lin2 --campus-id lin@campus.test", 'is the campus ID of "lin"'),
            ("set-campus-id ada 'a b'", "must be one word"),
        ):
            assert refusal in run(f"admin {line}", stage.admin, status=1)
        assert "lin2" not in stage.people()
        run("admin clear-campus-id lin", stage.admin)
        assert "No account in this lab" in sign_in(stage, provider, lin)
        run("admin set-campus-id ada lin@campus.test", stage.admin)
        assert sign_in(stage, provider, lin) == "ada"


def test_a_new_signing_key_works_at_once_and_the_old_one_ends(stage, provider, member, monkeypatch):
    assert sign_in(stage, provider, member) == member
    old = provider.key, provider.algorithm
    provider.replace_key()
    assert sign_in(stage, provider, member) == member
    with changed_answers(monkeypatch, "/token", signed_again(*old)):
        assert NOT_CONFIRMED in sign_in(stage, provider, member)


@contextmanager
def changed_answers(monkeypatch, path, change):
    """Make the provider's answers at this path faulty, on their way into the portal."""

    def send(session, request, **options):
        response = requests.Session.send(session, request, **options)
        if request.path_url.endswith(path):
            response._content = httpx.Response(200, json=change(response.json())).content
        return response

    with monkeypatch.context() as patch:
        patch.setattr(oidc._Session, "send", send)
        yield


def claims_in(token):
    return json.loads(urlsafe_b64decode(f"{token.split('.')[1]}=="))


def signed_again(key, algorithm, kid=None, **changed):
    """A claim that is changed to None is left out."""

    def change(answer):
        claims = claims_in(answer["id_token"]) | {"at_hash": None} | changed
        claims = {name: value for name, value in claims.items() if value is not None}
        header = {"alg": algorithm, "kid": kid or key.kid}
        return answer | {"id_token": jwt.encode(header, claims, key, [algorithm])}

    return change


def test_each_fault_of_an_id_token_is_refused(stage, provider, member, monkeypatch, caplog):
    def result(change):
        caplog.clear()
        with changed_answers(monkeypatch, "/token", change):
            return sign_in(stage, provider, member)

    def unsigned(answer):
        header = urlsafe_b64encode(b'{"alg": "none"}').decode()
        return answer | {"id_token": f"{header}.{answer['id_token'].split('.')[1]}."}

    right, now = (provider.key, provider.algorithm), int(time.time())
    assert result(signed_again(*right)) == member
    forged = type(provider.key).generate_key()
    for cause, change in (
        ("iss", signed_again(*right, iss="https://elsewhere.test")),
        ("aud", signed_again(*right, aud="another-client", azp=None)),
        ("azp", signed_again(*right, aud=[CLIENT_ID, "another"], azp="another")),
        ("expired", signed_again(*right, exp=now - 600)),
        ("exp", signed_again(*right, exp=None)),
        ("nonce", signed_again(*right, nonce="another")),
        ("nonce", signed_again(*right, nonce=None)),
        ("subject", signed_again(*right, sub="")),
        ("signature", signed_again(forged, provider.algorithm, provider.key.kid)),
        ("", signed_again(OctKey.import_key(CLIENT_SECRET), "HS256", provider.key.kid)),
        ("", unsigned),
        ("", lambda answer: answer | {"id_token": "junk"}),
        ("There is none", lambda answer: {"access_token": "x", "token_type": "bearer"}),
    ):
        assert NOT_CONFIRMED in result(change), cause
        assert cause in caplog.text.partition("did not give a valid ID token.")[2]


def test_claims_that_the_id_token_lacks_come_from_userinfo(stage, provider, member, monkeypatch):
    short = signed_again(provider.key, provider.algorithm, email=None, email_verified=None)
    with changed_answers(monkeypatch, "/token", short):
        assert sign_in(stage, provider, member) == member
    other = signed_again(provider.key, provider.algorithm, email=None, sub="someone-else")
    with changed_answers(monkeypatch, "/token", other):
        assert NOT_CONFIRMED in sign_in(stage, provider, member)


def test_faulty_metadata_is_refused(stage, monkeypatch, caplog):
    for cause, change in (
        ("Correct [oidc] issuer", lambda metadata: metadata | {"issuer": "https://other.test"}),
        ("its token_endpoint", lambda metadata: metadata | {"token_endpoint": "http://other.test"}),
        ("its jwks_uri", lambda metadata: metadata | {"jwks_uri": None}),
        ("did not give its metadata", lambda metadata: []),
    ):
        browser = stage.browser()
        with changed_answers(monkeypatch, "/openid-configuration", change):
            assert "is not available" in outcome(browser, browser.get("/sign-in/oidc"))
        assert cause in caplog.text


def test_a_refusal_by_the_provider_is_explained(stage, provider, member, monkeypatch, caplog):
    for error, said in (("access_denied", "cancelled or denied"), ("invalid_scope", NOT_CONFIRMED)):
        browser = stage.browser()
        state = httpx.URL(browser.get("/sign-in/oidc?then=/keys").headers["Location"]).params[
            "state"
        ]
        response = browser.get("/sign-in/oidc/callback", params={"state": state, "error": error})
        assert said in outcome(browser, response)
        assert "/sign-in/oidc?then=%2Fkeys" in response.text
    assert "invalid_scope" in caplog.text
    echo = {"error": "invalid_client", "error_description": f"Wrong secret {CLIENT_SECRET}"}
    with changed_answers(monkeypatch, "/token", lambda _: echo):
        assert NOT_CONFIRMED in sign_in(stage, provider, member)
    assert "invalid_client: Wrong secret" in caplog.text


def test_a_silent_provider_times_out_and_passwords_still_work(start, provider, member, caplog):
    with start(timeout="2s") as stage:
        browser = stage.browser()
        path = visit(provider, browser, member)
        with provider.process.frozen():
            assert "is not available" in outcome(browser, browser.get(path))
            assert stage.sign_in(member).status_code == 201
    assert "did not answer within [oidc] timeout" in caplog.text


def test_the_doctor_names_what_is_wrong(provider, tmp_path):
    def doctor(**keys):
        given = {key: value for key, value in (provider.settings | keys).items() if value}
        (tmp_path / "labyard.toml").write_text(tomli_w.dumps({"oidc": given}))
        done = CliRunner().invoke(app, ["doctor", f"--data-dir={tmp_path}", "--person=nobody2"])
        assert CLIENT_SECRET not in done.output
        return " ".join(done.output.split())

    said = doctor()
    assert "FAIL oidc" not in said
    assert "has 1 signing key. ok oidc It does not refuse client_id" in said
    assert f"must be {CALLBACK}" in said
    assert "FAIL oidc It refuses the client" in doctor(client_secret="wrong")
    assert "set [oidc] ca_file" in doctor(ca_file=None)
    assert "Correct [oidc] issuer" in doctor(issuer=f"{provider.issuer}/")
    assert "Connection refused" in doctor(issuer=f"https://127.0.0.1:{free_port()}")


def press_the_button(page):
    with page.expect_request(re.compile("/api/oidc/auth")) as request:
        page.get_by_role("link", name="Sign in with your campus account").click()
    page.wait_for_url(re.compile("login.html"))
    # This is where the Continue button of the provider's own page leads.
    page.evaluate("url => { location.href = url }", f"{request.value.url}&g_continue")


@pytest.fixture
def real_browser(start, provider, member):
    """A portal, its address, and a page whose person is signed in at the provider only."""
    with start() as stage:
        # To a browser, localhost is another site than the provider's 127.0.0.1.
        url = stage.url.replace("127.0.0.1", "localhost")
        object.__setattr__(stage.lab.settings.portal, "public_url", url)
        provider.allow(CALLBACK, f"{url}/sign-in/oidc/callback")
        with new_page(url, ignore_https_errors=True) as page:
            cookies = provider.cookies_of(f"campus-{member}").items()
            page.context.add_cookies(
                [{"name": name, "value": value, "url": provider.url} for name, value in cookies]
            )
            yield stage, url, page


@pytest.mark.slow
def test_the_button_signs_a_real_browser_in(real_browser):
    _, url, page = real_browser
    page.goto(f"{url}/keys")
    assert serious_findings(page) == []
    press_the_button(page)
    expect(page).to_have_url(f"{url}/keys")


def test_a_typed_form_outlasts_a_campus_sign_in(real_browser):
    stage, url, page = real_browser
    page.goto(f"{url}/account/tokens")
    press_the_button(page)
    page.get_by_label("Name").fill("nightly")
    stage.advance(days=15)
    page.get_by_role("button", name="Make a token").click()
    expect(page.get_by_text("Sign in again to go back to your form")).to_be_visible()
    press_the_button(page)
    expect(page.get_by_text("your form was not sent")).to_be_visible()
    expect(page.get_by_label("Name")).to_have_value("nightly")


def test_without_the_settings_there_is_no_campus_sign_in(tmp_path):
    with Stage(tmp_path) as stage:
        browser = stage.browser()
        assert "/sign-in/oidc" not in browser.get("/sign-in").text
        assert browser.get("/sign-in/oidc").status_code == 404
        assert browser.get("/sign-in/oidc/callback").status_code == 404


@pytest.mark.slow
def test_the_portal_starts_without_importing_authlib():
    program = "import sys, backend.cli.main, backend.cli.portal; sys.exit('authlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"issuer": "http://login.example.org"}, "must be like https://"),
        ({"issuer": f"https://labyard:{CLIENT_SECRET}@example.org"}, "no name or password"),
        ({"claim": "preferred_username"}, "may let people choose its value"),
        ({"client_secret": " "}, "client_secret must not be empty"),
        ({"attribute": "mail)(uid=*"}, "must be an attribute's name"),
    ],
)
def test_unsafe_settings_are_refused(tmp_path, keys, message):
    right = {"issuer": "https://example.org", "client_id": "x", "client_secret": CLIENT_SECRET}
    (file := tmp_path / "labyard.toml").write_text(tomli_w.dumps({"oidc": right | keys}))
    with pytest.raises(settings.SettingsError, match=message) as refusal:
        settings.load(file)
    assert CLIENT_SECRET not in str(refusal.value)
