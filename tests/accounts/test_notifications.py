"""Notifications by a real SMTP server and by webhook, and disks that expire only after warnings."""

import base64
import email
import email.policy
import hmac
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from backend.services.accounts import outbox
from backend.store.tables import Way
from tests.support.lab.ports import free_port
from tests.support.lab.waiting import until
from tests.support.portal.api import create, get_environment, notifications, ok, refused, reserve
from tests.support.portal.stage import Stage, timestamp

# The server's own, on an attribute that it sets itself.
pytestmark = [
    pytest.mark.portal,
    pytest.mark.filterwarnings("ignore:Session.login_data is deprecated"),
]


class MailServer:
    def __init__(self, certificate):
        self.port = free_port()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*certificate)
        self.mails, self.refuses, self._running = [], set(), None
        self.settings = {"host": "127.0.0.1", "port": self.port, "domain": "lab.test"}
        self.settings |= {"sender": "labyard@lab.test", "username": "lab", "password": "hushed"}

    def start(self):
        def check(server, session, envelope, mechanism, given):
            return AuthResult(success=(given.login, given.password) == (b"lab", b"hushed"))

        demands = {"require_starttls": True, "auth_required": True, "authenticator": check}
        self._running = Controller(self, "127.0.0.1", self.port, tls_context=self._tls, **demands)
        self._running.start()

    def stop(self):
        if self._running:
            self._running.stop()

    async def auth_XOAUTH2(self, server, arguments):
        is_right = base64.b64decode(arguments[1]) == b"user=lab\x01auth=Bearer issued\x01\x01"
        return AuthResult(success=is_right, handled=False)

    async def handle_DATA(self, server, session, envelope):
        if self.refuses & set(envelope.rcpt_tos):
            return "550 No such mailbox"
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mail(authority, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    server = MailServer(certificate)
    yield server
    server.stop()


@pytest.fixture
def hook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.calls.append((self.headers, body))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()
            self.wfile.write(server.reply)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.statuses, server.reply = [], [], b""
        server.url = f"http://127.0.0.1:{server.server_port}/hushed"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def cancel_one_of(stage, name):
    person = stage.person(name)
    reserve(person, "class", "9 9:00", "9 12:00")
    ok(stage.admin.delete(f"/reservations/class?owner={name}"))
    return person


def unsent(stage):
    return ok(stage.admin.get("/outbox"))["items"]


def test_mail_signs_in_with_an_oauth_token_in_place_of_a_password(tmp_path, mail, hook):
    oauth = {"token_url": hook.url, "client_id": "labyard", "client_secret": "hushed"}
    hook.statuses, hook.reply = [401, 200], b'{"access_token": "issued"}'
    mail.start()
    with Stage(tmp_path, mail=mail.settings | {"password": None, "oauth": oauth}) as stage:
        stage.machine()
        cancel_one_of(stage, "ada")
        outbox.send_those_due(stage.lab, Way.MAIL)
        assert "token_url answered 401" in unsent(stage)[0]["problem"]
        stage.advance(hours=1)
        outbox.send_those_due(stage.lab, Way.MAIL)
    assert [sent["To"] for sent in mail.mails] == ["ada@lab.test"]
    assert b"grant_type=client_credentials&client_id=labyard" in hook.calls[-1][1]


def test_a_mail_is_sent_once_after_a_server_outage_and_a_portal_restart(tmp_path, mail):
    with Stage(tmp_path, mail=mail.settings) as stage:
        stage.machine()
        cancel_one_of(stage, "ada")
        outbox.send_those_due(stage.lab, Way.MAIL)
        [waiting] = stage.client(stage.admin).outbox()
        assert (waiting.person, waiting.tries) == ("ada", 1)
        assert "did not take it" in waiting.problem
    mail.start()
    with Stage(tmp_path, runs_loops=True, now="0:01", mail=mail.settings) as stage:
        until(lambda: not unsent(stage))
        stage.advance(days=1)
        outbox.send_those_due(stage.lab, Way.MAIL)
    [sent] = mail.mails
    assert (sent["To"], sent["Subject"]) == ("ada@lab.test", 'Reservation "class" was cancelled')
    assert sent.get_content().startswith('User "admin" has cancelled your reservation "class".')


def test_a_reason_that_holds_html_or_a_header_stays_text_in_a_mail(tmp_path, mail):
    mail.start()
    with Stage(tmp_path, mail=mail.settings) as stage:
        stage.machine()
        create(stage.person("ada"), "train")
        reason = '<a href="//x.test">See</a>\r\nBcc: eve@lab.test'
        ok(stage.admin.post("/environments/train/stop?owner=ada", json={"reason": reason}))
        outbox.send_those_due(stage.lab, Way.MAIL)
    [sent] = mail.mails
    assert (sent.get_content_type(), sent["Bcc"]) == ("text/plain", None)
    assert 'The reason: <a href="//x.test">See</a> Bcc: eve@lab.test.' in sent.get_content()


def test_one_bad_address_holds_up_no_other_and_is_given_up_in_time(tmp_path, mail):
    mail.refuses = {"ada@lab.test"}
    mail.start()
    with Stage(tmp_path, mail=mail.settings) as stage:
        stage.machine()
        for name in ("ada", "bob"):
            cancel_one_of(stage, name)
        for _ in range(2):
            outbox.send_those_due(stage.lab, Way.MAIL)
            stage.advance(days=3)
        [stuck] = unsent(stage)
    assert (stuck["person"], stuck["tries"], stuck["due_at"]) == ("ada", 2, None)
    assert [mail["To"] for mail in mail.mails] == ["bob@lab.test"]


def test_no_mail_or_password_goes_to_a_server_that_cannot_prove_its_name(
    tmp_path, mail, monkeypatch
):
    monkeypatch.delenv("SSL_CERT_FILE")
    mail.start()
    with Stage(tmp_path, mail=mail.settings) as stage:
        stage.machine()
        cancel_one_of(stage, "ada")
        outbox.send_those_due(stage.lab, Way.MAIL)
        assert ("CERTIFICATE_VERIFY_FAILED" in unsent(stage)[0]["problem"], mail.mails) == (
            True,
            [],
        )


def test_a_webhook_is_signed_tried_again_and_keeps_text_as_text(tmp_path, hook, caplog):
    hook.statuses = [503]
    with Stage(tmp_path, webhook={"url": hook.url, "secret": "key"}) as stage:
        stage.machine()
        create(stage.person("ada"), "work")
        closed = {"machine": "m1", "start": "9:00", "end": "12:00", "reason": "<!channel> & more"}
        ok(stage.admin.post("/maintenance", json=closed | {"force": True}))
        for minutes in (0, 0, 1, 60):
            stage.advance(minutes=minutes)
            outbox.send_those_due(stage.lab, Way.WEBHOOK)
    (_, first), (headers, body) = hook.calls
    assert (
        headers["X-Labyard-Signature"] == f"sha256={hmac.new(b'key', body, 'sha256').hexdigest()}"
    )
    said = json.loads(body)
    assert (first, said["person"], said["topic"]) == (body, "ada", "maintenance")
    assert ("&lt;!channel&gt; &amp; more" in said["text"], "<!channel>" in said["detail"]) == (
        True,
        True,
    )
    assert ("answered 503" in caplog.text, "hushed" in caplog.text) == (True, False)


def test_a_user_reads_only_their_own_notifications_and_misses_no_new_one(stage, agent, bob):
    ada = cancel_one_of(stage, "ada")
    [seen] = ok(ada.get("/notices?unread=true"))["items"]
    reserve(ada, "other", "9:00", "12:00")
    stage.admin.delete("/reservations/other?owner=ada")
    ok(bob.post("/notices/read", json={"up_to": seen["id"] + 1}))
    ok(ada.post("/notices/read", json={"up_to": seen["id"]}))
    [left] = ok(ada.get("/notices?unread=true"))["items"]
    assert ("other" in left["text"], len(notifications(ada)), notifications(bob)) == (True, 2, [])


def stopped(stage, *names):
    stage.machine()
    ada = stage.person("ada")
    for name in names:
        create(ada, name)
        ada.post(f"/environments/{name}/stop")
    stage.settle()
    return ada


def test_disks_never_expire_by_default(stage):
    ada = stopped(stage, "old")
    for time in ("100 0:00", "200 0:00", "300 0:00"):
        stage.reach(time)
    assert (get_environment(ada, "old")["state"], notifications(ada)) == ("stopped", [])


@pytest.mark.heavy
def test_a_disk_expires_only_after_both_warnings_however_late_they_come(tmp_path):
    with Stage(tmp_path, environments={"delete_stopped_after": "30d"}) as stage:
        ada = stopped(stage, "old", "revived", "booked")
        reserve(ada, "run", "200 9:00", "200 12:00", environment="booked")
        stage.reach("100 0:00")
        assert [
            timestamp("107 0:00")[8:10] in notification
            for notification in notifications(ada, "disk-expiring")
        ] == [True] * 2
        ada.post("/environments/revived/start")
        ada.post("/environments/revived/stop")
        for time in ("100 0:01", "110 0:00", "110 23:59"):
            stage.reach(time)
        assert (get_environment(ada, "old")["state"], len(notifications(ada))) == ("stopped", 3)
        stage.reach("111 0:00")
        stage.settle()
        refused(ada.get("/environments/old"), "not_found")
        assert [get_environment(ada, name)["state"] for name in ("revived", "booked")] == [
            "stopped"
        ] * 2


def test_a_warning_that_has_reached_nobody_deletes_nothing(tmp_path, mail):
    with Stage(tmp_path, environments={"delete_stopped_after": "30d"}, mail=mail.settings) as stage:
        ada = stopped(stage, "old")
        for time in ("23 0:00", "40 0:00", "80 0:00"):
            stage.reach(time)
            outbox.send_those_due(stage.lab, Way.MAIL)
        assert (get_environment(ada, "old")["state"], notifications(ada)) == (
            "stopped",
            ["disk-expiring"],
        )


def test_warnings_from_before_a_reservation_delete_nothing_after_it(tmp_path):
    with Stage(tmp_path, environments={"delete_stopped_after": "14d"}) as stage:
        ada = stopped(stage, "old")
        stage.reach("7 1:00", "13 1:00")
        reserve(ada, "run", "60 9:00", "60 12:00", environment="old")
        stage.reach("50 0:00")
        ok(ada.delete("/reservations/run"))
        stage.reach("56 0:00")
        assert (get_environment(ada, "old")["state"], len(notifications(ada))) == ("stopped", 2)
