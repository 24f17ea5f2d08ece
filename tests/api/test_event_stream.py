"""Waiting for a state, and the event stream."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from backend.services.core import topics
from labyard import Client, DidNotStart, Gone, LabyardError, Refused
from labyard.connection import _negotiate
from tests.support.lab.waiting import until
from tests.support.portal.api import create, ok, refused, reserve
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal


def client_of(stage, caller):
    return Client(stage.url, caller.headers["Authorization"].removeprefix("Bearer "))


@pytest.fixture
def in_auth_pool(stage):
    """Make a call in a thread, and return once the portal holds it open."""

    def polls():
        watches = list(stage.lab.changes._watches.items())
        return {x for topic, of in watches if topic.startswith(topics.access("")) for x in list(of)}

    def begin(call, *arguments, **options):
        before, future = polls(), threads.submit(call, *arguments, **options)
        until(lambda: polls() - before or future.done())
        return future

    with ThreadPoolExecutor() as threads:
        yield begin


@contextmanager
def stream(caller, **options):
    def events(lines):
        fields = {}
        for line in lines:
            name, _, value = line.partition(": ")
            fields[name] = value
            if name == "data":
                yield fields["event"], json.loads(value)

    with caller.stream("GET", "/events", **options) as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        yield events(response.iter_lines())


def names(events, count):
    return [(kind, data.get("name")) for _, (kind, data) in zip(range(count), events, strict=False)]


def test_a_wait_ends_on_the_wanted_state_a_failure_or_the_timeout(stage, agent, ada, in_auth_pool):
    path = "/environments/x"
    create(ada, "x")
    assert ok(ada.get(f"{path}?wait=0.1&until=running"))["state"] == "starting"
    for_a_stop = in_auth_pool(ada.get, f"{path}?wait=50&until=stopped")
    for_rest = in_auth_pool(stage.admin.get, f"{path}?wait=50&owner=ada")
    stage.settle()
    assert ok(for_rest.result())["state"] == "running"
    ok(ada.post(f"{path}/stop"))
    stage.settle()
    assert ok(for_a_stop.result())["state"] == "stopped"

    ok(ada.post(f"{path}/start"))
    for_a_start = in_auth_pool(ada.get, f"{path}?wait=50&until=running")
    agent.saw(agent.orders()["starts"][-1], "failed", "No such image.")
    assert ok(for_a_start.result())["detail"] == "No such image."
    assert refused(ada.get(f"{path}?until=asleep"), "invalid")["field"].startswith("until")


def test_the_etag_changes_with_each_step_but_not_with_usage_figures(
    stage, agent, ada, in_auth_pool
):
    create(ada, "x")
    agent.insides["x"] = {"usage": {"cpu_millis": 1}}
    stage.settle()
    seen = {"If-None-Match": ada.get("/environments/x").headers["ETag"]}
    agent.insides["x"] = {"usage": {"cpu_millis": 900}}
    stage.settle()
    assert ada.get("/environments/x?wait=0.1", headers=seen).status_code == 304
    waiting = in_auth_pool(ada.get, "/environments/x?wait=50", headers=seen)
    ok(ada.post("/environments/x/stop"))
    assert ok(waiting.result())["state"] == "stopping"


def test_a_wait_ends_when_the_caller_loses_access(stage, agent, ada, bob, in_auth_pool):
    create(ada, "x")
    ok(ada.post("/environments/x/shares", json={"person": "bob", "understood": True}))
    issued = ok(ada.post("/tokens"))
    by_bob = in_auth_pool(bob.get, "/environments/x?wait=50&owner=ada")
    by_token = in_auth_pool(stage.caller(issued["token"]).get, "/environments/x?wait=50")
    ok(ada.delete("/environments/x/shares/bob"))
    ok(ada.delete(f"/tokens/{issued['id']}"))
    refused(by_bob.result(), "not_found")
    refused(by_token.result(), "not_signed_in")


def test_the_clients_wait_shows_each_step(stage, agent, ada, in_auth_pool):
    steps = queue.Queue()
    with client_of(stage, ada) as client:
        asked = client.create("x")
        with pytest.raises(TimeoutError, match=r'Environment "x" is still starting after 0\.1 s'):
            client.wait(asked, timeout=0.1)
        waiting = in_auth_pool(client.wait, asked, on_change=lambda now: steps.put(now.detail))
        assert steps.get(timeout=60) == ""
        for step in ("Fetching the image.", "Copying: 1G of 9G", "Copying: 3G of 9G"):
            agent.saw(agent.start_of("x"), "starting", step)
            assert steps.get(timeout=60) == step
        agent.saw(agent.start_of("x"), "failed", "The disk is full.")
        with pytest.raises(DidNotStart, match=r'"x" did not start\. The disk is full'):
            waiting.result()

        waiting = in_auth_pool(client.wait_until, client.create("y"), "stopped")
        client.delete("y")
        stage.settle()
        with pytest.raises(LabyardError, match='Environment "y" was deleted before it was stopped'):
            waiting.result()


def test_the_stream_sends_the_current_state_and_then_each_change(stage, agent, ada):
    create(ada, "x")
    with stream(ada) as events:
        assert names(events, 2) == [("environment", "x"), ("ready", None)]
        stage.settle()
        assert next(events) == ("environment", ok(ada.get("/environments/x")))
        reserve(ada, "class", "9:00", "10:00")
        assert names(events, 1) == [("reservation", "class")]
        ok(stage.admin.delete("/reservations/class?owner=ada"))
        assert names(events, 2) == [("reservation_gone", "class"), ("notice", None)]
    with stream(ada, params={"wait": 0}) as events:
        assert [kind for kind, _ in events] == ["environment", "ready"]
    with stream(ada, params={"wait": 0}, headers={"Last-Event-ID": "0"}) as events:
        assert [kind for kind, _ in events] == ["environment", "notice", "ready"]


def test_the_stream_has_only_what_the_caller_may_see(stage, agent, ada, bob):
    create(ada, "secret")
    with stream(bob, params={"everyone": True}) as events:
        assert names(events, 1) == [("ready", None)]
        reserve(ada, "private", "9:00", "10:00")
        ok(stage.admin.delete("/reservations/private?owner=ada"))
        create(ada, "lent")
        ok(ada.post("/environments/lent/shares", json={"person": "bob", "understood": True}))
        assert names(events, 2) == [("environment", "lent"), ("notice", None)]
        ok(ada.delete("/environments/lent/shares/bob"))
        assert next(events) == ("environment_gone", {"owner": "ada", "name": "lent"})


@pytest.mark.parametrize("how", ["revoked", "blocked", "expired"])
def test_the_stream_ends_when_the_caller_no_longer_gets_in(stage, agent, ada, how):
    issued = ok(ada.post("/tokens", json={"duration": "1m"}))
    with stream(stage.caller(issued["token"])) as events:
        assert names(events, 1) == [("ready", None)]
        if how == "revoked":
            ok(ada.delete(f"/tokens/{issued['id']}"))
        elif how == "blocked":
            ok(stage.admin.post("/people/ada/block"))
        else:
            stage.reach("0:02")
            create(ada, "after")
        assert [(kind, data["status"]) for kind, data in events] == [("refused", 401)]


def test_a_stream_that_a_ticket_opened_ends_with_a_block_too(directory, portal, kdc, monkeypatch):
    directory.add_person("ada")
    kdc.add("ada")
    stage = portal(kdc.settings)
    for name, value in kdc.ticket("ada").items():
        monkeypatch.setenv(name, value)
    with stream(stage.nobody, headers={"Authorization": _negotiate("127.0.0.1")}) as events:
        assert names(events, 1) == [("ready", None)]
        stage.machine()
        ok(stage.admin.post("/people/ada/block"))
        assert [(kind, data["code"]) for kind, data in events] == [("refused", "blocked")]


def test_the_clients_events_outlast_a_restart_and_tell_what_was_missed(tmp_path):
    with Stage(tmp_path) as stage:
        stage.machine()
        ada = stage.person("ada")
        create(ada, "same")
        reserve(ada, "class", "9:00", "10:00")
        client = client_of(stage, ada)
        events = client.events()
        assert [next(events).kind for _ in range(3)] == ["environment", "reservation", "ready"]
    with Stage(tmp_path) as stage, client, closing(events):
        # A stage cannot choose its port.
        client._connection._http.base_url = f"{stage.url}/api/v1"
        ok(stage.admin.delete("/reservations/class?owner=ada"))
        assert "has cancelled your reservation" in next(events).subject.text
        assert next(events).subject == Gone({}, "ada", "class")
        ok(stage.admin.post("/people/ada/block"))
        with pytest.raises(Refused) as refusal:
            next(events)
        assert refusal.value.status == 401
