"""What programs inside an environment can do with its own credential, and when that ends."""

import asyncio
import threading
from collections import defaultdict

import asyncssh
import pytest
from fastapi.routing import iter_route_contexts

from backend.cli.portal import application
from backend.gateway.server import listen
from backend.services.core import restore_hold
from labyard import Client, NotSignedIn
from tests.support.lab.ports import free_port
from tests.support.portal.api import create, get_environment, ok, refused
from tests.support.portal.app_browser import share
from tests.support.portal.fake_environment import FakeEnvironment
from tests.support.portal.lending import lend
from tests.support.portal.runs import finish
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal

SMALL = {"cpus": 0.5, "memory": "256M", "disk": "1G"}
RUN = {"command": ["true"], **SMALL}
CLUSTER = {"name": "dask", "size": 1, "keep_alive": "30d", **RUN}
LIMITED = "environment_credential"

# Every other route of the API is refused.
ALLOWED = """
    GET /me, GET /me/quota, GET /machines, GET /machines/{machine}, GET /maintenance, GET /presets,
    GET /datasets, GET /images, GET /queue, GET /calendar, POST /availability, GET /events,
    GET /reservations, GET /reservations/{name},
    GET /environments, GET /environments/{name}, GET /environments/{name}/events,
    GET /environments/{name}/usage, POST /environments/{name}/stop,
    POST /environments/{name}/extend, POST /environments/{name}/resize,
    GET /environments/{name}/snapshots, POST /environments/{name}/snapshots,
    GET /environments/{name}/snapshots/{snapshot}, GET /environments/{name}/setup,
    POST /environments/{name}/setup, POST /environments/{name}/setup/reports,
    GET /runs, POST /runs, GET /runs/{run}, DELETE /runs/{run}, GET /runs/{run}/tasks,
    GET /runs/{run}/log, GET /runs/{run}/output, GET /runs/{run}/files, POST /runs/{run}/input,
    DELETE /runs/{run}/input, POST /runs/{run}/cancel, PUT /runs/{run}/priority,
    GET /runs/{run}/files/archive, POST /runs/{run}/requeue, GET /uploads/limits, POST /uploads,
    PUT /uploads/{upload}/pieces,
    GET /clusters, POST /clusters, GET /clusters/{name}, POST /clusters/{name}/keep-alive,
    POST /clusters/{name}/grow, POST /clusters/{name}/stop
"""
ALLOWED_WHILE_SHARED = """
    GET /me, GET /machines, GET /machines/{machine}, GET /presets, GET /environments/{name},
    GET /environments/{name}/events, GET /environments/{name}/usage, GET /runs/{run},
    GET /runs/{run}/tasks, GET /runs/{run}/log, GET /runs/{run}/output, GET /runs/{run}/files,
    DELETE /runs/{run}/input, POST /runs/{run}/cancel, GET /clusters/{name},
    POST /clusters/{name}/keep-alive, POST /clusters/{name}/stop, GET /environments/{name}/setup,
    GET /runs/{run}/files/archive
"""


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path, datasets={"roots": ["/data"]}, gateway={"port": free_port()}) as stage:
        yield stage


def credential_of(agent, name="desk"):
    return agent.start_of(name)["credential"]


def inside_of(stage, person, name="desk", **spec):
    create(person, name, **SMALL, **spec)
    stage.settle()
    return stage.caller(credential_of(stage.agents[0], name))


@pytest.fixture
def inside(stage, agent, ada):
    return inside_of(stage, ada)


@pytest.mark.heavy
@pytest.mark.parametrize("is_shared", [False, True])
def test_every_route_is_refused_unless_it_is_listed_even_for_an_admin(stage, agent, bob, is_shared):
    inside = inside_of(stage, stage.admin)
    run = ok(inside.post("/runs", json=RUN))["id"]
    ok(inside.post("/clusters", json=CLUSTER | {"name": "desk"}))
    if is_shared:
        share(stage.admin, "bob", "desk")
        inside = stage.caller(credential_of(agent))
    open_to_anyone, let_in = {"POST /agent/enrol"}, set()
    for route in iter_route_contexts(application(stage.lab).routes):
        if not route.path.startswith("/api/v1/"):
            continue
        [method], template = route.methods, route.path.removeprefix("/api/v1")
        path = template.format_map(defaultdict(lambda: "desk", run=run))
        with stage.rolled_back():
            reply = inside.request(method, path, params={"wait": 0})
        is_refused = reply.status_code == 401 and template.startswith("/agent/")
        if not is_refused and (reply.status_code != 403 or reply.json()["code"] != LIMITED):
            assert reply.status_code not in (401, 403, 500), reply.text
            let_in.add(f"{method} {template}")
    listed = (ALLOWED_WHILE_SHARED if is_shared else ALLOWED).split(",")
    assert let_in - open_to_anyone == {route.strip() for route in listed}


def test_the_credential_opens_no_page_and_no_metrics(stage, agent):
    inside = inside_of(stage, stage.admin)
    assert inside.get(f"{stage.url}/").headers["Location"].startswith("/sign-in")
    assert inside.get(f"{stage.url}/metrics", headers={"Via": "proxy"}).status_code == 403


def test_the_credential_lists_its_owners_work_and_manages_only_its_environment(stage, ada, inside):
    create(ada, "other", **SMALL)
    assert [item["name"] for item in ok(inside.get("/environments"))["items"]] == ["desk", "other"]
    for action in ("stop", "extend", "resize"):
        refused(inside.post(f"/environments/other/{action}", json={}), LIMITED)
    ok(inside.post("/environments/desk/extend"))
    assert 'With the credential of "desk"' in stage.audit(limit=1)[0]["detail"]


def test_the_credential_reads_and_feeds_only_the_runs_that_it_submitted(stage, agent, ada, inside):
    own, other = (ok(caller.post("/runs", json=RUN))["id"] for caller in (inside, ada))
    stage.settle()
    ok(inside.get(f"/runs/{own}/log"))
    for part in ("log", "output", "files", "files/archive"):
        refused(inside.get(f"/runs/{other}/{part}"), LIMITED)
    refused(inside.post(f"/runs/{other}/input", json={"data": "aGk="}), LIMITED)
    ok(inside.post(f"/runs/{other}/cancel"))


def test_an_admins_environment_has_no_admin_rights(stage, agent, ada):
    create(ada, "hers", **SMALL)
    inside = inside_of(stage, stage.admin)
    listed = ok(inside.get("/environments", params={"everyone": True}))["items"]
    assert [item["name"] for item in listed] == ["desk"]
    refused(inside.post("/environments/desk/stop", params={"owner": "ada"}), LIMITED)
    refused(inside.post("/runs", json=RUN | {"priority": 5}), "forbidden")
    ok(inside.post("/runs", json=RUN | {"image": "private:1"}))
    assert agent.start_of("run-1")["spec"]["public_image_only"]


def test_runs_submitted_with_the_credential_get_no_dataset_that_the_environment_lacks(
    stage, agent, ada
):
    for name in ("open", "private"):
        dataset = {"name": name, "source": f"/data/{name}", "readers": ["ada"]}
        ok(stage.admin.post("/datasets?wait=0", json=dataset))
    inside = inside_of(stage, ada, datasets=["open"])
    refused(inside.post("/runs", json=RUN | {"datasets": ["private"]}), LIMITED)
    refused(inside.post("/runs", json=RUN | {"command": ["ls", "/datasets/private"]}), LIMITED)
    refused(inside.post("/clusters", json=CLUSTER | {"datasets": ["private"]}), LIMITED)
    run = ok(inside.post("/runs", json=RUN))
    ok(inside.post("/clusters", json=CLUSTER))
    for name in (run["environment"], "dask-0"):
        assert [dataset["name"] for dataset in agent.start_of(name)["datasets"]] == ["open"]


def test_the_credential_ends_with_its_start_and_the_next_start_has_another(
    stage, agent, ada, inside
):
    ok(inside.post("/environments/desk/stop"))
    assert inside.get("/me").status_code == 401
    stage.settle()
    ok(ada.post("/environments/desk/start"))
    assert inside.get("/me").status_code == 401
    assert ok(stage.caller(credential_of(agent)).get("/me"))["name"] == "ada"


def test_the_credential_ends_when_its_owner_is_blocked(stage, inside):
    ok(stage.admin.post("/people/ada/block"))
    assert inside.get("/me").status_code == 401


def test_the_credential_does_not_work_while_a_restored_lab_is_on_hold(stage, inside):
    with stage.lab.database.write() as session:
        restore_hold.begin(session, stage.now)
    assert "restored from a backup" in refused(inside.get("/me"), "not_signed_in")["detail"]


@pytest.mark.parametrize("ending", ["", "0", "_", "é".encode()])
def test_a_changed_credential_is_refused(stage, agent, inside, ending):
    ending = ending if isinstance(ending, bytes) else ending.encode()
    for kept in (credential_of(agent)[:-2], "labyard_environment_"):
        headers = {"Authorization": b"Bearer " + kept.encode() + ending}
        assert stage.nobody.get("/me", headers=headers).status_code == 401


@pytest.mark.heavy
def test_nothing_created_with_the_credential_keeps_a_credential_for_longer(
    stage, agent, ada, inside
):
    first = ok(inside.post("/runs", json=RUN | {"keep": "environment"}))["environment"]
    child = stage.caller(credential_of(agent, first))
    second = ok(child.post("/runs", json=RUN))["environment"]
    grandchild = stage.caller(credential_of(agent, second))
    refused(inside.post("/clusters", json={"name": "lasting", "size": 1}), LIMITED)
    ok(grandchild.post("/clusters", json=CLUSTER))
    member = stage.caller(credential_of(agent, "dask-0"))
    stage.settle()

    ok(ada.post("/environments/desk/stop"))
    assert [caller.get("/me").status_code for caller in (child, grandchild, member)] == [401] * 3
    stage.settle()
    assert [get_environment(ada, name)["state"] for name in (first, second)] == [
        "running",
        "running",
    ]
    assert "the environment that made it has stopped" in ada.get("/notices").text

    finish(agent, first)
    stage.advance(seconds=5)
    stage.settle()
    ok(ada.post(f"/environments/{first}/start"))
    ok(stage.caller(credential_of(agent, first)).get("/me"))


@pytest.mark.parametrize("end", ["withdrawn", "expired", "guest blocked"])
def test_no_credential_that_a_guest_could_see_works_after_the_share(
    stage, agent, ada, bob, inside, end
):
    share(ada, "bob", "desk", duration="1h")
    during = stage.caller(credential_of(agent))
    assert "End the share" in refused(during.post("/runs", json=RUN), LIMITED)["detail"]
    if end == "withdrawn":
        ok(ada.delete("/environments/desk/shares/bob"))
    elif end == "expired":
        stage.advance(hours=1)
    else:
        ok(stage.admin.post("/people/bob/block"))
    stage.settle()
    for seen in (inside, during):
        refused(seen.get("/me"), "credential_changed")
    ok(stage.caller(credential_of(agent)).post("/runs", json=RUN))


def test_a_guest_in_one_member_limits_the_credentials_of_the_whole_cluster(stage, agent, ada, bob):
    ok(ada.post("/clusters", json={"name": "pair", "size": 2, **SMALL}))
    stage.settle()
    before = stage.caller(credential_of(agent, "pair-1"))
    share(ada, "bob", "pair-0")
    refused(stage.caller(credential_of(agent, "pair-1")).get("/runs"), LIMITED)
    ok(ada.delete("/environments/pair-0/shares/bob"))
    refused(before.get("/me"), "credential_changed")


@pytest.mark.heavy
def test_a_cluster_created_with_the_credential_stops_when_a_share_ends(stage, ada, bob, inside):
    ok(inside.post("/clusters", json=CLUSTER))
    stage.reach("0:01")
    share(ada, "bob", "desk", duration="1h")
    stage.settle()
    assert get_environment(ada, "dask-0")["state"] == "running"
    stage.reach("1:01")
    assert "the guest could reach it" in ada.get("/notices").text


def test_the_ssh_key_of_a_cluster_created_with_it_opens_only_that_cluster(
    stage, agent, ada, inside
):
    key = asyncssh.generate_private_key("ssh-ed25519")
    ok(inside.post("/clusters", json=CLUSTER | {"ssh_key": key.export_public_key().decode()}))
    assert ok(ada.get("/ssh-keys"))["items"] == []
    FakeEnvironment(stage, agent, agent.start_of("dask-0"))

    async def run_in(address, **terminal):
        plain = {"known_hosts": None, "config": None, "gss_host": None, "agent_path": None}
        async with await listen(stage.lab) as gateway:
            place = "127.0.0.1", gateway.get_port()
            async with asyncssh.connect(
                *place, username=address, client_keys=[key], **plain
            ) as ssh:
                done = await ssh.run(*([] if terminal else ["true"]), input="\n", **terminal)
                return done.exit_status, done.stdout + done.stderr

    assert asyncio.run(run_in("ada+dask-0"))[0] == 0
    assert "only for the cluster" in asyncio.run(run_in("ada+desk"))[1]
    assert "only for the cluster" in asyncio.run(run_in("ada", term_type="xterm"))[1]
    ok(ada.post("/environments/desk/stop"))
    with pytest.raises(asyncssh.PermissionDenied):
        asyncio.run(run_in("ada+dask-0"))


def test_the_credential_is_never_stored_or_returned_and_lent_environments_get_none(
    stage, agent, ada, inside
):
    lend(stage, most=1, cpus=1)
    stage.settle()
    [lent] = [start for start in agent.orders()["starts"] if start["loan"]]
    assert lent["credential"] is None
    ok(inside.post("/runs", json=RUN))
    texts = [stage.dump(), ada.get("/environments").text, ada.get("/tokens").text]
    assert credential_of(agent).rpartition("_")[2] not in "".join(texts)


def test_the_client_uses_the_file_follows_its_changes_and_keeps_it_from_other_labs(
    stage, agent, ada, bob, inside, tmp_path, monkeypatch
):
    (file := tmp_path / "token").write_text(credential_of(agent))
    monkeypatch.delenv("LABYARD_TOKEN", raising=False)
    variables = {"LABYARD_URL": stage.url, "LABYARD_TOKEN_FILE": file, "XDG_CONFIG_HOME": tmp_path}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with Client() as client:
        assert client.me().name == "ada"
        share(ada, "bob", "desk")
        (draft := tmp_path / "new").write_text(credential_of(agent))
        (machine := threading.Timer(0.3, draft.replace, [file])).start()
        assert client.me().name == "ada"
        machine.join()
    with pytest.raises(NotSignedIn):
        Client("https://other.example")
    file.unlink()
    with pytest.raises(NotSignedIn, match="LABYARD_TOKEN_FILE"):
        Client()
