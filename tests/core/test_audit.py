"""The audit log. api/test_permissions.py checks that every changing route is audited."""

import logging

import pytest

from tests.support.lab.directory import PASSWORD
from tests.support.lab.members import new_key
from tests.support.lab.slapd import READERS, SECRET

pytestmark = pytest.mark.portal


def test_the_audit_log_records_actor_action_subject_and_address(stage, agent, ada):
    ada.post("/environments", json={"name": "x", "cpus": 2})
    stage.admin.post("/environments/x/stop?owner=ada", headers={"X-Forwarded-For": "203.0.113.9"})
    stop, create = stage.audit(text="ada/x")
    assert stop == {
        **{"id": create["id"] + 1, "at": "2030-01-01T00:00:00Z", "actor": "admin"},
        **{"action": "environment.stop", "subject": "ada/x", "detail": ""},
        **{"way": "api", "address": "203.0.113.9"},
    }
    assert create["detail"] == '2 CPUs and 1G on "m1", from the default image.'


def test_a_refused_action_is_not_logged_as_done(stage, agent, ada):
    before = stage.audit()
    assert ada.post("/environments", json={"name": "x", "cpus": 99}).status_code == 422
    assert stage.audit() == before


def test_the_audit_log_is_searched_and_paged_and_search_text_is_literal(stage, ada):
    for name in ("100%", "1000", "a\nb\x1b[2J"):
        ada.post("/tokens", json={"name": name})
    assert len(stage.audit(text="100")) == 2
    assert len(stage.audit(text="100%")) == len(stage.audit(text='"a b [2j"')) == 1
    assert stage.audit(text="' OR 1=1 --") == stage.audit(text="1_00") == []
    first = stage.audit(actor=" Ada", limit=2)
    assert first + stage.audit(actor="ada", before=first[-1]["id"]) == stage.audit(actor="ada")
    assert len(stage.audit(actor="ada")) == 3
    assert stage.admin.get("/audit?limit=1001").json()["field"] == "limit"


def test_sign_ins_and_directory_changes_are_audited(directory, portal):
    directory.add_person("ada")
    directory.add_person("bob")
    stage = portal()
    stage.sign_in("ada", "wrong")
    stage.sign_in("ada")
    directory.add_group("vision", "ada")
    stage.sync()
    stage.sync()
    directory.remove("ada")
    stage.sync()
    stage.sync()
    entries = [(entry["actor"], entry["action"]) for entry in reversed(stage.audit(text="ada"))]
    assert entries == [
        *[("ada", "sign-in.refused"), ("the directory", "person.add"), ("ada", "sign-in")],
        *[("ada", "token.create"), ("the directory", "person.update")],
        ("the directory", "person.bar"),
    ]
    assert stage.audit(text="person.update")[0]["detail"] == "groups vision"


def test_no_secret_is_in_the_audit_log_or_any_other_log(directory, portal, caplog, tmp_path):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.WARNING, "httpx")  # The test's own client.
    caplog.handler.setLevel(logging.INFO)
    directory.add_person("ada")
    stage = portal(bind_dn=READERS["reader"], bind_password=SECRET)
    new_key(tmp_path / "key")
    private_key, token = (tmp_path / "key").read_text(), stage.sign_in("ada").json()["token"]
    link, browser = stage.link("ada"), stage.browser()
    browser.get(link)
    stage.caller(token).post("/ssh-keys", json={"key": private_key})
    stage.sign_in("hunter2secret", "ada")  # In each other's field.
    stage.sign_in("ada", "a near miss")
    stage.admin.post("/people", json={"name": "lin", "password": "lin's password"})
    enrolment = stage.admin.post("/enrolments", json={"machine": "m"}).json()["token"]
    directory.slapd.stop()
    stage.sign_in("ada")
    kept = caplog.text + stage.dump() + stage.sync().text
    assert "does not answer" in caplog.text
    secrets = [PASSWORD, SECRET, token, link.partition("=")[2], *browser.cookies.values()]
    secrets += ["hunter2secret", "a near miss", "s password", enrolment, private_key[80:120]]
    assert [secret for secret in secrets if secret in kept] == []
