"""What passes between a browser and an app."""

import hashlib
from urllib.parse import urlencode

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from backend.connect import ports
from backend.protocol.quantities import MIB
from tests.support.lab.waiting import until
from tests.support.portal.app_browser import Visitor, onward, running
from tests.support.portal.html_forms import text_of

pytestmark = pytest.mark.portal


@pytest.fixture
def train(stage, agent, ada):
    return running(stage, agent, ada)


@pytest.fixture
def browser(stage, ada):
    return Visitor(stage, "ada")


@pytest.fixture
def app(train, browser):
    return browser.open(train.app.port)


def test_an_app_is_called_as_localhost_and_gets_no_portal_cookie(stage, train, browser, app):
    ours = browser.cookies[httpx.URL(app).host]
    ours |= {"its": "own", **browser.cookies["127.0.0.1"]}
    sent = {"Origin": app, "Referer": f"{app}/a", "Authorization": "Negotiate YQ=="}
    for path in ("/a%2Fb?c=%20", "/api/v1/me", "/static/labyard.css", "/keys"):
        assert browser.get(app + path, sent).json() == {"path": path, "cookie": "its=own"}
    inner, got = f"localhost:{train.app.port}", train.app.requests[-1][1]
    assert (got["Host"], got["Origin"]) == (inner, f"http://{inner}")
    assert (got["Referer"], got["Authorization"]) == (f"http://{inner}/a", None)
    assert app == f"{got['X-Forwarded-Proto']}://{got['X-Forwarded-Host']}"
    entries = [entry for entry in stage.audit() if entry["action"] == "environment.enter"]
    assert len(train.connections) == len(entries) == 1


def test_requests_share_a_connection_and_one_that_the_app_has_closed_is_replaced(
    train, browser, app, monkeypatch
):
    monkeypatch.setattr(ports, "_SECONDS_TO_KEEP_A_STREAM", 600)
    assert [browser.get(f"{app}/{n}").json()["path"] for n in range(3)] == ["/0", "/1", "/2"]
    assert len(train.app.clients) == 1
    then_closes = urlencode({"answer": "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"})
    assert browser.get(f"{app}/raw?{then_closes}").text == "ok"
    assert browser.get(f"{app}/next").json()["path"] == "/next"
    assert browser.get(f"{app}/raw?{then_closes}").text == "ok"
    sent = browser.send("POST", f"{app}/once", content=b"a")
    assert sent.text == hashlib.sha256(b"a").hexdigest()
    assert [path for path, _ in train.app.requests].count("/once") == 1


def test_an_apps_headers_reach_no_further_than_its_origin(train, browser, app):
    dropped = [
        ("Clear-Site-Data", '"cookies"'),
        ("X-Accel-Redirect", "/private"),
        ("Access-Control-Allow-Origin", "*"),
        ("WWW-Authenticate", 'Basic realm="a", Negotiate'),
    ]
    cookies = ["a=b; dOmAiN = localhost; Path=/", "labyard-pass=x", "=__Host-labyard-pass=x"]
    said = [*dropped, *(("Set-Cookie", cookie) for cookie in cookies), ("X-Own", "kept")]
    said.append(("Location", f"http://localhost:{train.app.port}/next"))
    got = browser.get(f"{app}/any?{urlencode(said)}").headers
    assert not [name for name, _ in dropped if name in got]
    assert got.get_list("Set-Cookie") == ["a=b; Path=/"]
    assert (got["Location"], got["X-Own"]) == (f"{app}/next", "kept")
    assert got["Content-Security-Policy"] == "frame-ancestors 'self'"


def test_bodies_of_any_size_flow_and_a_slow_reader_slows_the_app(train, browser, app):
    body = bytes(range(256)) * 12_000
    for content in (body, iter([body[:5], body[5:]])):
        answer = browser.send("POST", f"{app}/upload", content=content)
        assert answer.text == hashlib.sha256(body).hexdigest()

    answer = browser.get(f"{app}/endless", stream=True)
    looks = []
    until(lambda: looks.append(train.app.poured) or looks[-8:] == looks[-1:] * 8)
    assert looks[-1] < 64 * MIB
    pieces = answer.iter_raw()
    until(lambda: [next(pieces) for _ in range(50)] and train.app.poured > looks[-1], pause=0)
    answer.close()
    until(lambda: train.app.hung_up)


def test_a_websocket_carries_text_bytes_its_protocol_and_its_end(train, browser, app):
    with browser.socket(f"{app}/echo?a=b", subprotocols=["old", "new"]) as socket:
        assert socket.subprotocol == "new"
        for message in ("été", b"\0\xff" * MIB, ""):
            socket.send(message)
            assert socket.recv(60) == message
        socket.send("close")
        with pytest.raises(ConnectionClosed, match=r"4001.*as asked"):
            socket.recv(60)
    path, got = train.app.requests[-1]
    assert (path, got["Cookie"]) == ("/echo?a=b", None)
    with browser.socket(f"{app}/echo"):
        pass
    until(lambda: train.app.hung_up == 2)
    with pytest.raises(InvalidStatus) as refusal, browser.socket(f"{app}/other"):
        pass
    assert b"refused a WebSocket" in refusal.value.response.body


def test_the_page_says_why_an_app_does_not_answer(agent, ada, train, browser, app):
    def raw(answer):
        return browser.get(f"{app}/raw?{urlencode({'answer': answer})}")

    for answer in ("SSH-2.0-x\r\n", "HTTP/1.1 999 Odd\r\n\r\n", "HTTP/1.1 101 Unasked\r\n\r\n"):
        assert "no answer in plain HTTP" in raw(answer).text
    assert raw("HTTP/1.0 200 OK\r\n\r\nto the end").text == "to the end"
    assert raw("HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n").status_code == 304
    closed = browser.get(browser.open(1))
    assert (closed.status_code, "Nothing listens on port 1 in train" in text_of(closed)) == (
        503,
        True,
    )
    for port in ("", "0", "65536", "web"):
        refusal = browser.get(f"{browser.portal}/environments/train/app?port={port}")
        assert (refusal.status_code, "“Port” " in refusal.text) == (422, True)
    agent.saw(agent.start_of("train"), "stopped")
    assert "Environment train is stopped" in text_of(browser.get(app))


def test_jupyterlab_opens_with_its_token_or_the_page_says_why_not(ada, train, browser):
    link = onward(browser.submit("/environments/train/jupyter"))
    assert onward(browser.get(browser.way_back(link))) == "/lab?token=its+token"
    assert f"//{train.app.port}-train-" in link
    for said, shown in (
        ("absent\n", "Environment train has no JupyterLab"),
        ("failed\n<b>No\x1b module</b>", "did not start in train: <b>No module"),
        ('runs\n{"port": 1, "base_url": "//elsewhere/"}', "did not say where it listens"),
    ):
        train.jupyter_says = f"a greeting\nlabyard-jupyter:{said}"
        page = browser.submit("/environments/train/jupyter")
        assert (page.status_code, shown in text_of(page)) == (409, True)
    assert ada.post("/environments/train/jupyter").json()["code"] == "jupyter_failed"
