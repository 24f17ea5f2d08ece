"""Every route, as every kind of caller. A route that is not in RULES fails the test."""

import pytest
from fastapi.routing import iter_route_contexts

from backend.cli.portal import application
from tests.portal.stage import form_token

ANYONE = {"nobody", "stranger", "owner", "admin", "machine"}
PEOPLE = {"stranger", "owner", "admin"}
OWNER_OR_ADMIN = {"owner", "admin"}
OWNER, ADMIN, MACHINE = {"owner"}, {"admin"}, {"machine"}

PASSWORD = "long enough"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"
SIGN_IN = {"username": "ada", "password": PASSWORD}
NEW_PASSWORD = {"password": PASSWORD, "current_password": PASSWORD}

# Who may, and a body with which they succeed. The things that paths name are ada's.
RULES = {
    "GET /healthz": (ANYONE, None),
    "GET /openapi.json": (ANYONE, None),
    "GET /static": (ANYONE, None),
    "POST /api/v1/tokens": (ANYONE, SIGN_IN),
    "GET /api/v1/me": (PEOPLE, None),
    "PUT /api/v1/me/password": (PEOPLE, NEW_PASSWORD),
    "GET /api/v1/tokens": (PEOPLE, None),
    "DELETE /api/v1/tokens/{token_id}": (OWNER, None),
    "GET /api/v1/ssh-keys": (PEOPLE, None),
    "POST /api/v1/ssh-keys": (PEOPLE, {"key": KEY}),
    "DELETE /api/v1/ssh-keys/{key_id}": (OWNER, None),
    "GET /api/v1/environments": (PEOPLE, None),
    "POST /api/v1/environments": (PEOPLE, {"name": "new"}),
    "GET /api/v1/environments/{name}": (OWNER_OR_ADMIN, None),
    "POST /api/v1/environments/{name}/start": (OWNER_OR_ADMIN, None),
    "POST /api/v1/environments/{name}/stop": (OWNER_OR_ADMIN, None),
    "DELETE /api/v1/environments/{name}": (OWNER_OR_ADMIN, None),
    "GET /api/v1/machines": (PEOPLE, None),
    "POST /api/v1/enrolments": (ADMIN, {"machine": "new"}),
    "GET /api/v1/people": (ADMIN, None),
    "POST /api/v1/people": (ADMIN, {"name": "new"}),
    "PUT /api/v1/people/{person}/password": (ADMIN, {"password": PASSWORD}),
    "POST /api/v1/agent/enrol": (ANYONE, lambda scene: {"token": scene.enrolment_token()}),
    "POST /api/v1/agent/hello": (MACHINE, lambda scene: scene.agent.greeting),
    "POST /api/v1/agent/report": (MACHINE, lambda scene: scene.agent.heartbeat()),
    "GET /api/v1/agent/orders": (MACHINE, None),
    "GET /sign-in": (ANYONE, None),
    "POST /sign-in": (ANYONE, {"name": "ada", "password": PASSWORD}),
    "GET /sign-in/link": (ANYONE, None),
    "POST /sign-out": (PEOPLE, None),
    "GET /": (PEOPLE, None),
    "GET /events": (PEOPLE, None),
    "GET /ask": (PEOPLE, None),
    "POST /ask": (PEOPLE, {"name": "new"}),
    "GET /environments/{name}": (OWNER, None),
    "POST /environments/{name}/start": (OWNER, None),
    "POST /environments/{name}/stop": (OWNER, None),
    "GET /environments/{name}/delete": (OWNER, None),
    "POST /environments/{name}/delete": (OWNER, None),
    "GET /keys": (PEOPLE, None),
    "POST /keys": (PEOPLE, {"key": KEY}),
    "POST /keys/{key_id}/remove": (OWNER, None),
    "GET /account": (PEOPLE, None),
    "POST /account/password": (PEOPLE, NEW_PASSWORD),
    "POST /account/tokens": (PEOPLE, None),
    "POST /account/tokens/{token_id}/revoke": (OWNER, None),
}
NAMES = {"stranger": "eve", "owner": "ada", "admin": "admin"}


class Scene:
    """Ada has an environment, a key and a token. Each holds the word "private"."""

    def __init__(self, stage):
        self.stage = stage
        self.agent = stage.machine()
        ada = stage.person("ada", password=PASSWORD)
        self.callers = {"nobody": stage.nobody, "stranger": stage.person("eve"), "owner": ada}
        self.callers |= {"admin": stage.admin, "machine": self.agent.http}
        ada.post("/environments", json={"name": "private"})
        self.agent.saw(self.agent.start_of("private"), "running")
        self.things = {
            "name": "private",
            "person": "ada",
            "key_id": ada.post("/ssh-keys", json={"key": f"{KEY} private"}).json()["id"],
            "token_id": ada.post("/tokens", json=SIGN_IN | {"name": "private"}).json()["id"],
        }

    def enrolment_token(self):
        return self.stage.admin.post("/enrolments", json={"machine": "m2"}).json()["token"]

    def request(self, who, route, with_form_token=True):
        method, template = route.split()
        path, body = template.format(**self.things), RULES[route][1]
        body = body(self) if callable(body) else body
        query = {"owner": "ada", "everyone": "true"}
        if path.startswith("/api/"):
            http = self.callers[who]
            return http, http.build_request(method, self.stage.url + path, json=body, params=query)
        http = self.stage.browser(NAMES.get(who))
        http.headers.update(self.callers[who].headers)
        if who in PEOPLE and with_form_token and route != "POST /sign-in":
            body = {"form_token": form_token(http), **(body or {})}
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
    assert response.status_code < 400 or response.status_code in (401, 403, 404), text
    to_sign_in = response.headers.get("Location", "").startswith("/sign-in")
    if request.url.path == "/sign-out":
        to_sign_in = "Set-Cookie" not in response.headers
    return response.status_code < 400 and not to_sign_in, text


@pytest.fixture
def scene(stage):
    return Scene(stage)


def test_every_route_has_a_rule(stage):
    routes = iter_route_contexts(application(stage.lab).routes)
    found = {f"{verb} {r.path}" for r in routes for verb in r.methods or ["GET"] if verb != "HEAD"}
    assert found == RULES.keys()


@pytest.mark.parametrize("route", RULES)
def test_a_route_lets_in_exactly_those_who_may(scene, route):
    may = RULES[route][0]
    for who in sorted(ANYONE - may):
        request = scene.request(who, route)
        before = scene.stage.dump()
        assert not send(*request)[0], who
        assert scene.stage.dump() == before, who

    if route.startswith("POST") and "/api/" not in route and may != ANYONE:
        assert not send(*scene.request("owner", route, with_form_token=False))[0]

    for who in sorted(may):
        let_in, text = send(*scene.request(who, route))
        assert let_in, who
        assert who not in ("nobody", "stranger") or "private" not in text
