"""Who gets to an app or a terminal, from where, and for how long."""

import json
import re

import httpx
import pytest
from pydantic import ValidationError
from websockets.exceptions import ConnectionClosed, InvalidStatus

from backend.pages.terminal import WINDOW
from backend.settings import Settings
from tests.support.lab.waiting import until
from tests.support.portal.app_browser import Visitor, onward, running, share
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal

WILDCARD = {"public_url": "https://lab.example.org", "apps_domain": "*.Apps.example.org"}
FETCH = {"Sec-Fetch-Site": "same-origin", "Sec-Fetch-Mode": "cors", "Sec-Fetch-Dest": "empty"}
SIZE = json.dumps({"columns": 80, "rows": 24})


@pytest.fixture
def train(stage, agent, ada):
    return running(stage, agent, ada)


def terminal_of(browser, **options):
    return browser.socket(f"{browser.portal}/environments/train/terminal?owner=ada", **options)


def last_words(terminal):
    return json.loads(list(terminal)[-1])["ended"]


def test_a_code_is_good_once_for_one_browser_one_app_and_one_minute(stage, train):
    browser, other = Visitor(stage, "ada"), Visitor(stage)
    link = browser.link_to(train.app.port)
    way_back = browser.way_back(link)
    assert other.get(way_back).status_code == 401
    other.get(link)
    assert other.get(way_back).status_code == 401
    next_door = way_back.replace(f"//{train.app.port}-", "//1-")
    browser.cookies[httpx.URL(next_door).host] = browser.cookies[httpx.URL(link).host]
    assert browser.get(next_door).status_code == 401
    assert [browser.get(way_back).status_code for _ in range(2)] == [303, 401]
    # The two hosts share their cookies here, including the app token.
    assert browser.get(httpx.URL(next_door).join("/"), FETCH).status_code == 401
    late = browser.way_back(link)
    stage.advance(minutes=1)
    assert browser.get(late).status_code == 401
    elsewhere = link.replace("then=%2F", "then=//x.example").replace("via=", "via=x.example&no=")
    assert onward(browser.get(elsewhere)).startswith(stage.url)
    assert onward(browser.get(browser.way_back(elsewhere))) == "/"


def test_redirects_use_the_host_name_under_which_the_browser_signed_in(stage, train):
    browser = Visitor(stage)
    browser.portal = stage.url.replace("127.0.0.1", "localhost")
    browser.get(browser.portal + stage.link("ada"))
    assert browser.get(browser.open(train.app.port)).status_code == 200


def test_only_those_who_may_enter_get_in(stage, ada, bob, train):
    app = Visitor(stage, "ada").open(train.app.port)
    for name, status, words in (
        (None, 303, "signed out"),
        ("bob", 404, 'has no environment named "train" that you can see'),
        ("admin", 403, 'Only "ada" may enter'),
    ):
        browser = Visitor(stage, name)
        assert browser.get(onward(browser.get(app))).status_code == status
        assert browser.send("POST", app).status_code == 401
        with pytest.raises(InvalidStatus, match="401"), browser.socket(f"{app}/echo"):
            pass
        with terminal_of(browser) as terminal:
            assert words in last_words(terminal)
    assert train.connections == []


def test_no_other_origin_calls_an_app_or_opens_a_terminal(stage, train):
    browser = Visitor(stage, "ada")
    app, other = browser.open(train.app.port), browser.open(1)
    link = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"}
    for method, headers in (
        ("GET", FETCH | {"Sec-Fetch-Site": "same-site"}),
        ("GET", link | {"Sec-Fetch-Dest": "iframe"}),
        ("POST", link | {"Sec-Fetch-Dest": "document"}),
        ("POST", {"Origin": other}),
        ("GET", {"Origin": "null"}),
    ):
        assert browser.send(method, app, headers).status_code == 403
    for origin in (other, "null", None, "https" + app[4:]):
        with pytest.raises(InvalidStatus, match="403"), browser.socket(f"{app}/echo", origin):
            pass
    for origin in (app, "null", None, "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"), terminal_of(browser, origin=origin):
            pass
    assert train.connections == []
    assert browser.get(app, link | {"Sec-Fetch-Dest": "document"}).status_code == 200


@pytest.mark.parametrize("end", ["signed out", "blocked", "no longer shared", "out of time"])
def test_open_terminals_sockets_and_downloads_end_when_access_ends(stage, ada, bob, train, end):
    share(ada, "bob", duration="1h")
    browser, owner = Visitor(stage, "bob"), Visitor(stage, "ada")
    app = browser.open(train.app.port)
    with (
        terminal_of(browser) as terminal,
        browser.socket(f"{app}/echo") as socket,
        owner.socket(f"{owner.open(train.app.port)}/echo") as hers,
    ):
        terminal.send(SIZE)
        assert json.loads(terminal.recv(60)) == {"taken": 0}
        download = browser.get(f"{app}/endless", stream=True)
        if end == "signed out":
            browser.submit("/sign-out")
        elif end == "blocked":
            stage.admin.post("/people/bob/block")
        elif end == "no longer shared":
            ada.delete("/environments/train/shares/bob")
        else:
            stage.advance(hours=1)
            Visitor(stage, "bob").submit("/sign-out")  # The stage's clock wakes nobody.
        assert end.replace("out of time", "no longer shared") in last_words(terminal)
        with pytest.raises(ConnectionClosed):
            socket.recv(60)
        with pytest.raises(httpx.RemoteProtocolError):
            download.read()
        until(lambda: train.app.hung_up == 2)
        assert browser.get(app, FETCH).status_code in (401, 404)
        hers.send("still here")
        assert hers.recv(60) == "still here"


def test_a_name_that_is_made_again_or_handed_over_is_another_origin(stage, agent, ada, bob):
    name = "n" * 40
    running(stage, agent, ada, name)
    browser, heir = Visitor(stage, "ada"), Visitor(stage, "bob")
    first = browser.open(65535, name)
    assert len(httpx.URL(first).host.split(".")[0]) == 63
    ada.delete(f"/environments/{name}")
    stage.settle()
    running(stage, agent, ada, name)
    assert browser.get(first).status_code == 404

    share(ada, "bob", name)
    second = heir.open(65535, name)
    agent.saw(agent.start_of(name), "stopped")
    stage.admin.post("/people/ada/block")
    handing = stage.admin.post(f"/environments/{name}/hand-over?owner=ada", json={"person": "bob"})
    handing.raise_for_status()
    assert heir.get(second).status_code == 404
    assert len({first, second, heir.open(65535, name, "bob")}) == 3


def test_a_terminal_is_never_more_than_its_window_ahead(stage, train):
    with terminal_of(Visitor(stage, "ada")) as terminal:
        terminal.send(SIZE)
        terminal.send(b"!")
        for _ in range(3):
            got = 0
            while got < WINDOW:
                got += len(message) if isinstance(message := terminal.recv(60), bytes) else 0
            assert got == WINDOW
            terminal.send(json.dumps({"shown": WINDOW}))
        terminal.send(b"x" * (WINDOW + 1))
        rest = list(terminal)
    assert sum(len(item) for item in rest if isinstance(item, bytes)) <= WINDOW
    assert "more keys than" in rest[-1]
    until(train.connections[0].is_closed)


def test_a_terminal_refuses_nonsense_and_only_its_page_may_write_styles(stage, train):
    browser = Visitor(stage, "ada")
    for message in (b"keys", "{", '{"columns": 0, "rows": 1}'):
        with terminal_of(browser) as terminal:
            terminal.send(message)
            assert "terminal" in last_words(terminal)
    usual, its = (
        browser.get(f"{stage.url}/environments/train{page}").headers["Content-Security-Policy"]
        for page in ("", "/terminal")
    )
    assert "unsafe" not in usual
    assert its == f"{usual}; style-src 'self' 'unsafe-inline'"


def test_under_a_wildcard_domain_no_other_app_can_set_our_cookies(tmp_path):
    with Stage(tmp_path, portal=WILDCARD) as stage:
        train = running(stage, stage.machine(), stage.person("ada"))
        browser = Visitor(stage, "ada")
        app = browser.open(train.app.port)
        assert re.fullmatch(r"https://\d+-train-[0-9a-f]+\.apps\.example\.org", app)
        assert browser.get(app).status_code == 200
        cookies = browser.cookies[httpx.URL(app).host]
        cookies["labyard-pass"] = cookies.pop("__Host-labyard-pass")
        refusal = browser.get(app)
        assert onward(refusal).startswith("https://lab.example.org/apps/")
        assert "; Secure" in refusal.headers["Set-Cookie"]


def test_a_wildcard_domain_needs_https_and_a_name():
    for portal, words in (
        (WILDCARD | {"public_url": "http://lab.example.org"}, "needs a public_url with https"),
        (WILDCARD | {"apps_domain": "https://apps.example.org"}, "must be a domain"),
    ):
        with pytest.raises(ValidationError, match=words):
            Settings(portal=portal)


def test_without_wildcard_dns_the_pages_name_the_command(tmp_path):
    with Stage(tmp_path, portal={"public_url": "https://lab.example.org"}) as stage:
        ada, _ = stage.person("ada"), stage.person("bob")
        running(stage, stage.machine(), ada)
        share(ada, "bob")
        browser = Visitor(stage, "bob")
        page = f"{browser.portal}/environments/train"
        assert "labyard open train --owner ada<" in browser.get(f"{page}?owner=ada").text
        said = browser.get(f"{page}/app?owner=ada&port=6006").text
        assert "apps such as JupyterLab open through" in said
        assert "labyard open train 6006 --owner ada<" in said
