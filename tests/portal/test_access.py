"""Every route, as every kind of caller. A route that is not in RULES fails the test."""

from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

from backend.cli.portal import application
from tests.lab.directory import PASSWORD, Directory
from tests.lab.slapd import BASE, Slapd
from tests.portal.lending import POOL, lend
from tests.portal.played_environment import PlayedEnvironment
from tests.portal.running import finish, submit
from tests.portal.stage import KEY, Stage, form_token
from tests.portal.visiting import onward

# Each is to ada what the word says. "reader" has a read-only token of hers, and "blocked" was an
# admin.
NAMES = {"stranger": "eve", "owner": "ada", "admin": "admin", "colleague": "bob"}
NAMES |= {"manager": "grace", "blocked": "mallory"}
PEOPLE = NAMES.keys() - {"blocked"}
ANYONE = {"nobody", "machine", "reader", *NAMES}
OWNER, ADMIN, MACHINE = {"owner"}, {"admin"}, {"machine"}
DELETERS = OWNER | ADMIN
STOPPERS = DELETERS | {"manager"}
VIEWERS = STOPPERS | {"colleague"}
LOCAL_PEOPLE = PEOPLE - {"owner", "manager"}

OTHER_KEY = KEY[:-1] + "h"
SIGN_IN = {"username": "ada", "password": PASSWORD}
NEW_PASSWORD = {"password": PASSWORD, "current_password": PASSWORD}
SHARE = {"person": "eve", "understood": True}
BOOKING = {"start": "9:00", "duration": "1h"}
OVERRIDE = {"until": "in 2d", "reason": "For a deadline"}
CLOSED = {"start": "9 May", "duration": "1h"}


def another_size(scene):
    return {"cpus": scene.callers["owner"].get("/environments/hushed").json()["cpus"] + 1}


# Who may, and a body with which they succeed. The things that paths name are ada's.
RULES = {
    "GET /healthz": (ANYONE, None),
    "GET /readyz": (ANYONE, None),
    "GET /metrics": (ANYONE, None),
    "GET /openapi.json": (ANYONE, None),
    "GET /docs": (ANYONE, None),
    "GET /static": (ANYONE, None),
    "POST /api/v1/tokens": (ANYONE, SIGN_IN),
    "GET /api/v1/me": (PEOPLE, None),
    "PUT /api/v1/me/password": (LOCAL_PEOPLE, NEW_PASSWORD),
    "GET /api/v1/tokens": (PEOPLE, None),
    "DELETE /api/v1/tokens/{token_id}": (OWNER, None),
    "GET /api/v1/ssh-keys": (PEOPLE, None),
    "POST /api/v1/ssh-keys": (PEOPLE, {"key": KEY}),
    "DELETE /api/v1/ssh-keys/{key_id}": (OWNER, None),
    "GET /api/v1/environments": (PEOPLE, None),
    "POST /api/v1/environments": (PEOPLE, {"name": "new"}),
    "GET /api/v1/environments/{name}": (VIEWERS, None),
    "GET /api/v1/environments/{name}/boot-log": (OWNER | {"colleague"}, None),
    "POST /api/v1/environments/{name}/jupyter": (OWNER | {"colleague"}, None),
    "POST /api/v1/environments/{name}/start": (STOPPERS, None),
    "POST /api/v1/environments/{name}/stop": (STOPPERS, None),
    "DELETE /api/v1/environments/{name}": (DELETERS, None),
    "POST /api/v1/environments/{name}/shares": (OWNER, SHARE),
    "DELETE /api/v1/environments/{name}/shares/{colleague}": (VIEWERS, None),
    "POST /api/v1/environments/{name}/hand-over": (ADMIN, {"person": "bob"}),
    "POST /api/v1/environments/{name}/save": (OWNER, {"name": "new"}),
    "POST /api/v1/environments/{name}/extend": (DELETERS, None),
    "POST /api/v1/environments/{name}/override": (ADMIN, OVERRIDE),
    "GET /api/v1/environments/{name}/events": (VIEWERS, None),
    "POST /api/v1/environments/{name}/resize": (DELETERS, another_size),
    "PUT /api/v1/environments/{name}/priority": (STOPPERS, {"priority": -1}),
    "POST /api/v1/runs": (PEOPLE, {"command": ["true"], "start": "9:00"}),
    "GET /api/v1/runs": (PEOPLE, None),
    "GET /api/v1/runs/{run}": (STOPPERS, None),
    "GET /api/v1/runs/{run}/tasks": (STOPPERS, None),
    "GET /api/v1/runs/{run}/log": (OWNER, None),
    "GET /api/v1/runs/{run}/files": (OWNER, None),
    "POST /api/v1/runs/{run}/cancel": (STOPPERS, None),
    "PUT /api/v1/runs/{run}/priority": (STOPPERS, {"priority": -1}),
    "DELETE /api/v1/runs/{run}": (DELETERS, None),
    "POST /api/v1/clusters": (PEOPLE, {"name": "new", "size": 1}),
    "GET /api/v1/clusters": (PEOPLE, None),
    "GET /api/v1/clusters/{name}": (STOPPERS, None),
    "POST /api/v1/clusters/{name}/start": (STOPPERS, None),
    "POST /api/v1/clusters/{name}/stop": (STOPPERS, None),
    "POST /api/v1/clusters/{name}/extend": (DELETERS, None),
    "POST /api/v1/clusters/{name}/keep-alive": (OWNER, None),
    "POST /api/v1/clusters/{name}/grow": (OWNER, None),
    "POST /api/v1/clusters/{name}/shrink": (DELETERS, {"count": 1}),
    "DELETE /api/v1/clusters/{name}": (DELETERS, None),
    "GET /api/v1/lending/templates": (ADMIN, None),
    "POST /api/v1/lending/templates": (ADMIN, {"name": "new", "command": ["true"], "most": 0}),
    "POST /api/v1/lending/htcondor": (ADMIN, POOL),
    "GET /api/v1/lending/templates/{template}": (ADMIN, None),
    "PUT /api/v1/lending/templates/{template}/limit": (ADMIN, {"most": 0}),
    "DELETE /api/v1/lending/templates/{template}": (ADMIN, None),
    "GET /api/v1/lending/templates/{template}/environments": (ADMIN, None),
    "GET /api/v1/lending/templates/{template}/log": (ADMIN, None),
    "GET /api/v1/events": (PEOPLE, None),
    "POST /api/v1/reservations": (PEOPLE, BOOKING | {"name": "new"}),
    "GET /api/v1/reservations": (PEOPLE, None),
    "GET /api/v1/reservations/{name}": (STOPPERS, None),
    "PATCH /api/v1/reservations/{name}": (STOPPERS, {"duration": "2h"}),
    "DELETE /api/v1/reservations/{name}": (STOPPERS, None),
    "POST /api/v1/me/feed": (PEOPLE, None),
    "DELETE /api/v1/me/feed": (PEOPLE, None),
    "PUT /api/v1/me/preferences": (PEOPLE, {"time_zone": "UTC"}),
    "POST /api/v1/availability": (PEOPLE | {"reader"}, {"cpus": 8}),
    "GET /api/v1/calendar": (PEOPLE, None),
    "GET /api/v1/queue": (PEOPLE, None),
    "GET /api/v1/presets": (PEOPLE, None),
    "POST /api/v1/presets": (ADMIN, {"name": "new"}),
    "DELETE /api/v1/presets/{preset}": (ADMIN, None),
    "GET /api/v1/me/quota": (PEOPLE, None),
    "GET /api/v1/quotas": (ADMIN, None),
    "POST /api/v1/quotas": (ADMIN, {"gpus": 1}),
    "DELETE /api/v1/quotas/{quota_id}": (ADMIN, None),
    "GET /api/v1/notices": (PEOPLE, None),
    "POST /api/v1/notices/read": (PEOPLE, {"up_to": 1}),
    "GET /api/v1/outbox": (ADMIN, None),
    "PATCH /api/v1/machines/{machine}": (ADMIN, {"labels": ["new"]}),
    "GET /api/v1/maintenance": (PEOPLE, None),
    "POST /api/v1/maintenance": (ADMIN, CLOSED | {"machine": "m1"}),
    "POST /api/v1/maintenance/preview": (ADMIN, CLOSED | {"machine": "m1"}),
    "GET /api/v1/machines/{machine}": (PEOPLE, None),
    "POST /api/v1/machines/{machine}/retire": (ADMIN, None),
    "DELETE /api/v1/machines/{machine}/credential": (ADMIN, None),
    "POST /api/v1/agent/renew": (MACHINE, {"credential": f"labyard_machine_{'0' * 64}"}),
    "GET /api/v1/overview": (ADMIN, None),
    "GET /api/v1/disks": (ADMIN, None),
    "GET /api/v1/groups": (ADMIN, None),
    "GET /api/v1/people/{person}": (ADMIN, None),
    "GET /api/v1/people/{person}/quota": (ADMIN, None),
    "DELETE /api/v1/maintenance/{maintenance_id}": (ADMIN, None),
    "GET /api/v1/datasets": (PEOPLE, None),
    "POST /api/v1/datasets": (ADMIN, {"name": "new", "source": "/data/new"}),
    "GET /api/v1/datasets/{dataset}": (VIEWERS, None),
    "PATCH /api/v1/datasets/{dataset}": (ADMIN | {"manager"}, {"description": "new"}),
    "DELETE /api/v1/datasets/{dataset}": (ADMIN, None),
    "GET /api/v1/images": (PEOPLE, None),
    "POST /api/v1/images": (ADMIN, {"name": "new", "reference": "ubuntu:24.04"}),
    "GET /api/v1/images/{image}": (OWNER, None),
    "DELETE /api/v1/images/{image}": (OWNER, None),
    "GET /api/v1/machines": (PEOPLE, None),
    "POST /api/v1/enrolments": (ADMIN, {"machine": "new"}),
    "GET /api/v1/people": (ADMIN, None),
    "POST /api/v1/people": (ADMIN, {"name": "new"}),
    "PUT /api/v1/people/{person}/password": (ADMIN, {"password": PASSWORD}),
    "POST /api/v1/people/{person}/block": (ADMIN, None),
    "POST /api/v1/people/{person}/unblock": (ADMIN, None),
    "POST /api/v1/directory/sync": (ADMIN, None),
    "GET /api/v1/audit": (ADMIN, None),
    "GET /api/v1/environments/{name}/usage": (VIEWERS, None),
    "GET /api/v1/usage": (PEOPLE, None),
    "GET /api/v1/usage.csv": (PEOPLE, None),
    "GET /api/v1/demand": (ADMIN, None),
    "GET /api/v1/demand.csv": (ADMIN, None),
    "POST /api/v1/agent/enrol": (ANYONE, lambda scene: {"token": scene.enrolment_token()}),
    "POST /api/v1/agent/hello": (MACHINE, lambda scene: scene.agent.greeting),
    "POST /api/v1/agent/report": (MACHINE, lambda scene: scene.agent.heartbeat()),
    "POST /api/v1/agent/output": (MACHINE, {"start_id": "0" * 32}),
    "GET /api/v1/agent/orders": (MACHINE, None),
    "GET /sign-in": (ANYONE, None),
    "POST /sign-in": (ANYONE, {"name": "ada", "password": PASSWORD}),
    "GET /sign-in/link": (ANYONE, None),
    "POST /sign-out": (PEOPLE, None),
    "GET /": (PEOPLE, None),
    "GET /events": (PEOPLE, None),
    "GET /ask": (PEOPLE, None),
    "POST /ask": (PEOPLE, {"name": "new"}),
    "GET /environments/{name}": (VIEWERS, None),
    "GET /environments/{name}/boot-log": (OWNER | {"colleague"}, None),
    "GET /environments/{name}/terminal": (OWNER | {"colleague"}, None),
    "GET /environments/{name}/app": (OWNER | {"colleague"}, None),
    "POST /environments/{name}/jupyter": (OWNER | {"colleague"}, None),
    "GET /apps/{label}": (OWNER | {"colleague"}, None),
    "POST /environments/{name}/start": (STOPPERS, None),
    "POST /environments/{name}/stop": (STOPPERS, None),
    "GET /environments/{name}/delete": (DELETERS, None),
    "POST /environments/{name}/delete": (DELETERS, None),
    "GET /environments/{name}/shares": (OWNER, None),
    "POST /environments/{name}/shares": (OWNER, SHARE),
    "POST /environments/{name}/shares/{colleague}/end": (VIEWERS, None),
    "GET /environments/{name}/save": (OWNER, None),
    "POST /environments/{name}/save": (OWNER, {"name": "new"}),
    "POST /environments/{name}/extend": (DELETERS, None),
    "GET /environments/{name}/resize": (DELETERS, None),
    "POST /environments/{name}/resize": (DELETERS, another_size),
    "GET /clusters/{name}": (STOPPERS, None),
    "POST /clusters/{name}/start": (STOPPERS, None),
    "POST /clusters/{name}/stop": (STOPPERS, None),
    "POST /clusters/{name}/extend": (DELETERS, None),
    "POST /clusters/{name}/grow": (OWNER, None),
    "POST /clusters/{name}/delete": (DELETERS, None),
    "GET /reserve": (PEOPLE, None),
    "POST /reserve": (PEOPLE, BOOKING | {"name": "new"}),
    "GET /reservations": (PEOPLE, None),
    "GET /reservations/{name}": (STOPPERS, None),
    "POST /reservations/{name}": (STOPPERS, {"duration": "2h"}),
    "POST /reservations/{name}/cancel": (STOPPERS, None),
    "POST /feed": (PEOPLE, None),
    "GET /feeds/{secret}.ics": (ANYONE, None),
    "GET /notices": (PEOPLE, None),
    "POST /notices/read": (PEOPLE, {"up_to": 1}),
    "POST /account/preferences": (PEOPLE, None),
    "GET /library": (PEOPLE, None),
    "POST /images/{image}/remove": (OWNER, None),
    "GET /keys": (PEOPLE, None),
    "POST /keys": (PEOPLE, {"key": KEY}),
    "POST /keys/{key_id}/remove": (OWNER, None),
    "GET /account": (PEOPLE, None),
    "POST /account/password": (LOCAL_PEOPLE, NEW_PASSWORD),
    "GET /fit": (PEOPLE, None),
    "GET /calendar": (PEOPLE, None),
    "GET /machines": (PEOPLE, None),
    "GET /environments": (PEOPLE, None),
    "GET /environments/{name}/step-in": (STOPPERS, None),
    "POST /environments/{name}/override": (ADMIN, OVERRIDE),
    "POST /environments/{name}/priority": (STOPPERS, {"priority": -1}),
    "POST /environments/{name}/hand-over": (ADMIN, {"person": "bob"}),
    "POST /datasets": (ADMIN, {"name": "new", "source": "/data/new"}),
    "GET /datasets/{dataset}": (ADMIN | {"manager"}, None),
    "POST /datasets/{dataset}": (ADMIN | {"manager"}, {"description": "new"}),
    "POST /datasets/{dataset}/remove": (ADMIN, None),
    "POST /images": (ADMIN, {"name": "new", "reference": "ubuntu:24.04"}),
    "GET /admin": (ADMIN, None),
    "GET /admin/disks": (ADMIN, None),
    "GET /admin/machines": (ADMIN, None),
    "POST /admin/machines": (ADMIN, {"machine": "new"}),
    "GET /admin/machines/{machine}": (ADMIN, None),
    "POST /admin/machines/{machine}": (ADMIN, {"labels": "new"}),
    "POST /admin/machines/{machine}/retire": (ADMIN, None),
    "POST /admin/machines/{machine}/maintenance": (ADMIN, CLOSED | {"confirmed": "true"}),
    "POST /admin/maintenance/{maintenance_id}/cancel": (ADMIN, None),
    "GET /admin/people": (ADMIN, None),
    "POST /admin/people": (ADMIN, {"name": "new"}),
    "POST /admin/sync": (ADMIN, None),
    "GET /admin/groups": (ADMIN, None),
    "GET /admin/people/{person}": (ADMIN, None),
    "POST /admin/people/{person}/block": (ADMIN, None),
    "POST /admin/people/{person}/unblock": (ADMIN, None),
    "POST /admin/people/{person}/password": (ADMIN, {"password": PASSWORD}),
    "GET /admin/quotas": (ADMIN, None),
    "POST /admin/quotas": (ADMIN, {"gpus": 1}),
    "POST /admin/quotas/{quota_id}/remove": (ADMIN, None),
    "GET /admin/presets": (ADMIN, None),
    "POST /admin/presets": (ADMIN, {"name": "new"}),
    "POST /admin/presets/{preset}/remove": (ADMIN, None),
    "GET /runs": (PEOPLE, None),
    "GET /runs/{run}": (STOPPERS, None),
    "GET /runs/{run}/log": (OWNER, None),
    "GET /runs/{run}/files": (OWNER, None),
    "POST /runs/{run}/cancel": (STOPPERS, None),
    "GET /usage": (PEOPLE, None),
    "GET /usage.csv": (PEOPLE, None),
    "GET /admin/demand": (ADMIN, None),
    "GET /admin/demand.csv": (ADMIN, None),
    "GET /admin/audit": (ADMIN, None),
    "GET /account/tokens": (PEOPLE, None),
    "POST /account/tokens": (PEOPLE, None),
    "POST /account/tokens/{token_id}/revoke": (OWNER, None),
}
# What machines observe is no one's doing, and a question changes nothing.
NOT_AUDITED = {"POST /api/v1/availability", "POST /api/v1/agent/hello", "POST /api/v1/agent/report"}
NOT_AUDITED |= {"POST /api/v1/maintenance/preview", "POST /api/v1/agent/output"}
NOT_AUDITED |= {"POST /api/v1/clusters/{name}/keep-alive"}


class Scene:
    """Ada has one of all that a person can have, each called "hushed"."""

    def __init__(self, stage):
        self.stage = stage
        self.agent = stage.machine(cpus=8)
        ada = stage.signed_in("ada")
        reading = ada.post("/tokens", json={"read_only": True}).json()["token"]
        self.callers = {"nobody": stage.nobody, "admin": stage.admin, "machine": self.agent.http}
        self.callers |= {"owner": ada, "reader": stage.caller(reading)}
        self.callers |= {"manager": stage.signed_in("grace"), "stranger": stage.person("eve")}
        self.callers |= {"colleague": stage.person("bob")}
        self.callers |= {"blocked": stage.person("mallory", role="admin")}
        self.browsers = {who: stage.browser(name) for who, name in NAMES.items()}
        self.form_tokens = {who: form_token(one) for who, one in self.browsers.items()}
        stage.admin.post("/people/mallory/block").raise_for_status()
        dataset = {"name": "hushed", "source": "/data/x", "readers": ["ada", "bob"]}
        stage.admin.post("/datasets?wait=0", json=dataset | {"group": "vision"}).raise_for_status()
        ada.post("/environments", json={"name": "hushed", "datasets": []})
        self.running = self.agent.start_of("hushed")
        self.agent.saw(self.running, "running")
        ada.post("/environments/hushed/save", json={"name": "hushed"}).raise_for_status()
        self.book()
        stage.admin.patch("/reservations/hushed?owner=ada", json={}).raise_for_status()  # A notice.
        admin, closed = stage.admin, {"machine": "m1", "start": "1 May", "duration": "1h"}
        self.makers = {
            "label": self.app_label,
            "template": lambda: lend(stage, most=1, cpus=1)["name"],
            "preset": lambda: admin.post("/presets", json={"name": "big"}).json()["name"],
            "quota_id": lambda: admin.post("/quotas", json={"gpus": 1}).json()["id"],
            "maintenance_id": lambda: admin.post("/maintenance", json=closed).json()["id"],
            "secret": lambda: Path(admin.post("/me/feed").json()["url"]).stem,
        }
        self.things = {
            "machine": "m1",
            **{"dataset": "hushed", "image": "hushed"},
            **{"name": "hushed", "person": "eve", "colleague": "bob"},
            "key_id": ada.post("/ssh-keys", json={"key": f"{OTHER_KEY} hushed"}).json()["id"],
            "token_id": ada.post("/tokens", json={"name": "hushed"}).json()["id"],
        }

    def enrolment_token(self):
        return self.stage.admin.post("/enrolments", json={"machine": "m2"}).json()["token"]

    def app_label(self):
        link = onward(self.browsers["owner"].get("/environments/hushed/app?port=1"))
        return link.partition("//")[2].partition(".")[0]

    def book(self):
        self.callers["owner"].post(
            "/reservations", json=BOOKING | {"name": "hushed", "group": "vision"}
        )

    def run_for(self, route):
        ada, has_files = self.callers["owner"], route.endswith("/files")
        run = submit(ada, name="hushed", disk="64M", start=None if has_files else "9:00")["id"]
        if has_files:
            finish(self.agent, f"hushed-{run}", files=["/result"], archive=b"zip")
        elif route.startswith("DELETE"):
            ada.post(f"/runs/{run}/cancel").raise_for_status()
        return run

    def prepare(self, who, route):
        """So that the route has something to do, whoever came before."""
        ada, admin = self.callers["owner"], self.stage.admin
        if "/reservations/" in route:
            self.book()
        if "/clusters" in route and not ada.get("/clusters").json()["items"]:
            each = {"cpus": 0.5, "memory": "64M", "keep_alive": "1h"}
            ada.post("/clusters", json={"name": "hushed", "size": 3, **each})
            ada.post("/environments/hushed-0/shares", json=SHARE | {"person": "bob"})
        if route.endswith("/clusters/{name}/start"):
            ada.post("/clusters/hushed/stop")
        if route.endswith("/jupyter") and "inside" not in self.things:
            self.things["inside"] = PlayedEnvironment(self.stage, self.agent, self.running)
        if "/runs" in route:
            self.things["run"] = self.run_for(route)
        elif route.endswith("/priority"):
            self.agent.saw(self.running, "stopped")
            admin.patch("/machines/m1", json={"drained": True})
            ada.post("/environments/hushed/start", json={"queue": True}).raise_for_status()
        for thing, make in self.makers.items():
            if f"{{{thing}}}" in route and thing not in self.things:
                self.things[thing] = make()
        if route.endswith(("/start", "/hand-over")):
            for start in self.agent.orders()["starts"]:
                self.agent.saw(start, "stopped")
        ada.post("/environments/hushed/shares", json=SHARE | {"person": "bob"}).raise_for_status()
        if route.endswith("/hand-over") and who == "admin":
            self.stage.admin.post("/people/ada/block").raise_for_status()

    def request(self, who, route, with_form_token=True):
        self.prepare(who, route)
        method, template = route.split()
        path, body = template.format(**self.things), RULES[route][1]
        body = body(self) if callable(body) else body
        is_strict = path.endswith(("/audit", "/calendar", "v1/usage", "/demand", ".csv"))
        query = {} if is_strict else {"owner": "ada", "everyone": "true", "wait": 0}
        if path.startswith("/api/"):
            http = self.callers[who]
            return http, http.build_request(method, self.stage.url + path, json=body, params=query)
        # Pages take no token, so one is sent along.
        http = self.stage.browser()
        http.headers.update(self.callers[who].headers)
        if who in NAMES:
            http.cookies = self.browsers[who].cookies
            if with_form_token and route != "POST /sign-in":
                body = {"form_token": self.form_tokens[who], **(body or {})}
        if template.endswith(("/app", "/{label}")):
            query |= {"port": 1, "asking": "0" * 64}
        if path == "/sign-in/link":
            path, query = self.stage.link("eve"), None
        path = "/static/labyard.css" if path == "/static" else path
        return http, http.build_request(
            method, path, data=body if method == "POST" else None, params=query
        )


def send(http, request):
    """Return whether it was let in, and what it got to read."""
    response = http.send(request, stream=True)
    try:
        text = (
            next(response.iter_text(), "")
            if request.url.path == "/events"
            else response.read().decode()
        )
    finally:
        response.close()
    is_a_refusal = response.status_code in (401, 403, 404) or "is the directory" in text
    assert response.status_code < 400 or is_a_refusal, text
    to_sign_in = response.headers.get("Location", "").startswith("/sign-in")
    if request.url.path == "/sign-out":
        to_sign_in = "Set-Cookie" not in response.headers
    return response.status_code < 400 and not to_sign_in, text


@pytest.fixture(scope="module")
def first_scene(host, certificate, tmp_path_factory):
    directory = Directory(Slapd(host, "rfc2307bis", certificate))
    for name, group in (("ada", "vision"), ("grace", "leads")):
        directory.add_person(name)
        directory.add_group(group, name)
    ldap = {"url": directory.slapd.url, "base_dn": BASE, "sync_every": "1h"}
    ldap["managers"] = {"vision": ["leads"]}
    sections = {"datasets": {"roots": ["/data"]}, "images": {"folder": "/images"}}
    with Stage(tmp_path_factory.mktemp("lab"), ldap=ldap, **sections) as stage:
        yield Scene(stage)
    directory.slapd.stop()


@pytest.fixture
def scene(first_scene):
    """Setting it up takes longer than a test, so it is put back as it was."""
    things = dict(first_scene.things)
    with first_scene.stage.undone_afterwards():
        yield first_scene
    first_scene.things = things


def test_every_route_has_a_rule(scene):
    routes = iter_route_contexts(application(scene.stage.lab).routes)
    found = {f"{verb} {r.path}" for r in routes for verb in r.methods or ["GET"] if verb != "HEAD"}
    assert found == RULES.keys()


@pytest.mark.parametrize("route", RULES)
def test_a_route_lets_in_exactly_those_who_may(scene, route):
    may = RULES[route][0]
    if route.startswith("GET /api/") and "owner" in may:
        may = may | {"reader"}
    for who in sorted(ANYONE - may):
        request = scene.request(who, route)
        before = scene.stage.dump()
        assert not send(*request)[0], who
        assert scene.stage.dump() == before, who

    if route.startswith("POST") and "/api/" not in route and may != ANYONE:
        assert not send(*scene.request("owner", route, with_form_token=False))[0]

    for who in sorted(may):
        request = scene.request(who, route)
        [before] = scene.stage.audit(limit=1)
        let_in, text = send(*request)
        assert let_in, who
        assert who not in ("nobody", "stranger", "blocked") or "hushed" not in text
        if not route.startswith("GET") and route not in NOT_AUDITED:
            [entry] = scene.stage.audit(limit=1)
            assert (entry["id"] > before["id"], entry["address"]) == (True, "127.0.0.1"), who
            assert may == ANYONE or entry["actor"] == (NAMES | {"machine": "an agent"})[who]
