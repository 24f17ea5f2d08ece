"""TLS, fail-over, size limits and outages of the directory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.lab.certificates import Authority
from tests.support.lab.directory import PASSWORD
from tests.support.lab.ports import free_port
from tests.support.lab.slapd import BASE, READERS, SECRET
from tests.support.lab.waiting import until

pytestmark = pytest.mark.portal

WAYS = ["ldaps", "start_tls"]


def with_tls(directory, way):
    if way == "ldaps":
        return {"url": directory.slapd.secure_url}
    return {"url": directory.slapd.url, "start_tls": True}


def as_reader(name):
    return {"bind_dn": READERS[name], "bind_password": SECRET}


@pytest.mark.parametrize("way", WAYS)
def test_a_password_goes_only_to_a_server_with_the_right_certificate(
    directory, new_directory, portal, authority, tmp_path, way
):
    directory.add_person("ada")
    trusting = {"ca_file": authority.file}
    assert portal(**with_tls(directory, way), **trusting).sign_in("ada").status_code == 201
    assert "TLS established" in directory.slapd.process.output

    for certificate, trust in (
        (authority.certificate_for("DNS:another.lab.test"), trusting),
        (Authority(tmp_path / "other").certificate_for("IP:127.0.0.1"), trusting),
        (authority.certificate_for("IP:127.0.0.1"), {}),
    ):
        impostor = new_directory(certificate=certificate)
        impostor.add_person("ada")
        stage = portal(**with_tls(impostor, way), **trust, **as_reader("reader"))
        assert stage.sign_in("ada").json()["code"] == "directory_down"
        assert "its certificate" in stage.sync().json()["detail"]
        assert f'BIND dn="{READERS["reader"]}"' not in impostor.slapd.process.output


def test_the_hosts_certificate_authorities_are_trusted(directory, portal, authority, monkeypatch):
    monkeypatch.setattr("ldap.get_option", lambda _: None)  # As with no ldap.conf.
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    directory.add_person("ada")
    assert portal(url=directory.slapd.secure_url).sign_in("ada").status_code == 201


def test_a_server_without_tls_is_not_used_in_the_clear(new_directory, portal):
    plain = new_directory(certificate=None)
    plain.add_person("ada")
    stage = portal(url=plain.slapd.url, start_tls=True)
    assert stage.sign_in("ada").status_code == 503
    assert "offers no StartTLS" in stage.sync().json()["detail"]


@pytest.mark.parametrize("way", [*WAYS, "plain"])
def test_the_next_server_is_asked_when_one_is_gone_or_silent(
    directory, new_directory, portal, authority, way
):
    silent = new_directory()
    directory.add_person("ada")
    urls = [f"ldap://127.0.0.1:{free_port()}"]
    urls += [with_tls(server, way)["url"] for server in (silent, directory)]
    with silent.slapd.frozen():
        stage = portal(url=urls, start_tls=way == "start_tls", ca_file=authority.file, timeout="1s")
        assert stage.sign_in("ada").status_code == 201


def test_signed_in_users_keep_working_while_the_directory_is_down(directory, portal):
    directory.add_person("ada")
    stage = portal()
    stage.machine()
    stage.person("lin", password=PASSWORD)
    ada, browser = stage.signed_in("ada"), stage.browser("ada")
    directory.slapd.stop()

    assert stage.sync().status_code == 503
    assert ada.post("/environments", json={"name": "x"}).status_code == 201
    assert browser.get("/").status_code == 200
    assert stage.sign_in("lin").status_code == 201
    for _ in range(12):  # None of them counts as a wrong password.
        page = stage.browser().post("/sign-in", data={"name": "ada", "password": PASSWORD})
        assert (page.status_code, "directory is down" in page.text) == (503, True)
    assert "wrong" not in page.text
    assert directory.slapd.url not in page.text

    directory.slapd.start()
    assert stage.sign_in("ada").status_code == 201


def test_sign_ins_that_wait_for_a_hung_directory_block_no_other_request(directory, portal):
    directory.add_person("ada")
    stage, arrived = portal(timeout="10m"), threading.Semaphore(0)
    ada, auth_pool = stage.signed_in("ada"), stage.lab._auth_pool
    submit = auth_pool.submit
    auth_pool.submit = lambda *call: (arrived.release(), submit(*call))[1]
    with ThreadPoolExecutor(60) as pool:
        with directory.slapd.frozen():
            crowd = [pool.submit(stage.sign_in, "ada") for _ in range(60)]
            assert all(arrived.acquire(timeout=60) for _ in crowd)
            assert ada.get("/me").status_code == 200
            assert not any(attempt.done() for attempt in crowd)
        assert {attempt.result().status_code for attempt in crowd} == {201}


def test_answers_over_the_servers_size_limit_come_in_pages(directory, portal):
    names = ["ada", "bob", "cy"]
    for name in names:
        directory.add_person(name)
    for number in range(5):
        directory.add_group(f"g{number}", *names)
    stage = portal(**as_reader("paged"), member_groups=["g4"])
    callers = [stage.signed_in(name) for name in names]
    assert stage.sync().json() == {"checked": 3, "unclear": [], "held": [], "warning": ""}
    assert [len(caller.get("/me").json()["groups"]) for caller in callers] == [5, 5, 5]


def test_nobody_is_disabled_after_a_truncated_ldap_answer(directory, portal):
    for name in ("ada", "bob", "cy"):
        directory.add_person(name)
    for group in ("first", "second"):
        directory.add_group(group)
    directory.add_group("lab", "ada", "bob", "cy")
    stage = portal(**as_reader("capped"), member_groups=["lab"])
    callers = [stage.signed_in(name) for name in ("ada", "bob", "cy")]
    for group in ("first", "second"):
        directory.set_members(group, "ada")
    directory.remove("cy")
    [unclear] = stage.sync().json()["unclear"]
    assert unclear.startswith('User "ada" was not updated.')
    assert [caller.get("/me").status_code for caller in callers] == [200, 200, 401]
    assert stage.sign_in("ada").json()["code"] == "directory_unclear"
    directory.lock("ada")
    stage.sync()
    assert callers[0].get("/me").status_code == 401


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (as_reader("blind"), "shows no person"),
        (as_reader("reader") | {"bind_password": "an old one"}, "refuses bind_dn"),
        ({"base_dn": f"ou=typo,{BASE}"}, "No such object"),
        ({"people_filter": "(employeeType=typo)"}, "shows no person"),
        ({"member_groups": ["typo"]}, "shows none of member_groups"),
        ({"member_groups": ["typo"], "identities": "nss"}, "shows none of member_groups"),
        ({"member_groups": f"cn=lab,ou=groups,{BASE}", "groups_dn": f"ou=people,{BASE}"}, "none"),
        ({"member_groups": ["lab"], "kind": "rfc2307"}, "shows no members of member_groups"),
        ({"attributes": {"uid": "employeeNumber"}}, "shows no person with a employeeNumber"),
    ],
)
def test_nobody_is_disabled_when_the_directory_returns_nothing(directory, portal, slip, words):
    directory.add_person("ada")
    directory.add_group("lab", "ada")
    with portal() as stage:
        token = stage.sign_in("ada").json()["token"]
    stage = portal(folder=stage.folder, **slip)
    failed = stage.sync()
    assert (failed.status_code, words in failed.json()["detail"]) == (503, True), failed.text
    assert stage.sign_in("ada").status_code == 503
    assert stage.caller(token).get("/me").status_code == 200


def test_the_sync_runs_by_itself(directory, portal):
    directory.add_person("ada")
    directory.add_person("bob")
    ada = portal(sync_every="1s").signed_in("ada")
    directory.remove("ada")
    assert until(lambda: ada.get("/me").status_code == 401)


def test_nobody_is_disabled_by_a_misconfiguration_that_affects_everyone(directory, portal):
    with portal() as stage:
        for name in ("ada", "bob", "cy"):
            directory.add_person(name)
            token = stage.sign_in(name).json()["token"]
    stage = portal(folder=stage.folder, least_uid=50000)
    assert len(stage.sync().json()["held"]) == 3
    assert stage.caller(token).get("/me").status_code == 200
