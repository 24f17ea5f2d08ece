"""Sends notifications at least once. One may be sent twice if a portal dies meanwhile."""

import asyncio
import hmac
import html
import json
import logging
import smtplib
import ssl
from datetime import datetime, timedelta
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime
from functools import partial

import httpx
from pydantic import BaseModel
from sqlmodel import Session, col, delete, func, select

from backend.services.accounts import notifications
from backend.services.accounts.notifications import address_of
from backend.services.core import Actor, Lab, paging, topics
from backend.services.core.paging import Page, PageRequest
from backend.settings.notifications import MailOauth
from backend.store.tables import Delivery, Notification, Person, Way

log = logging.getLogger(__name__)

SECONDS_TO_ANSWER = 20

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class NotSent(Exception):
    def __init__(self, reason: str, is_for_all: bool = True) -> None:
        """`is_for_all` means that the next notification would fail in the same way."""
        super().__init__(reason)
        self.is_for_all = is_for_all


def by_mail(lab: Lab, delivery: Delivery, notification: Notification, person: Person) -> None:
    settings, address = lab.settings.mail, address_of(lab, person)
    if not settings or not address:
        raise NotSent("there is no mail server or address any more", is_for_all=False)
    message = EmailMessage()
    try:
        message["To"] = Address(addr_spec=address)
    except (ValueError, IndexError, MessageError):
        raise NotSent(f'the address of "{person.name}" is not valid', is_for_all=False) from None
    message["From"] = Address("Labyard", addr_spec=settings.sender)
    message["Subject"] = notification.subject
    message["Date"] = format_datetime(notification.created_at)
    # The id is the same at each attempt, so a mail that arrives twice is seen as a duplicate.
    message["Message-ID"] = f"<{delivery.id}@{settings.sender.partition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(f"{notification.text}\n\n{lab.settings.portal.url}\n")
    port, context = settings.port or _PORTS[settings.security], ssl.create_default_context()
    with_tls = partial(smtplib.SMTP_SSL, context=context)
    connect = with_tls if settings.security == "tls" else smtplib.SMTP
    try:
        with connect(settings.host, port, timeout=SECONDS_TO_ANSWER) as server:
            if settings.security == "starttls":
                server.starttls(context=context)
            if settings.username and settings.oauth:
                _sign_in_with_oauth(server, settings.username, settings.oauth)
            elif settings.username and settings.password:
                server.login(settings.username, settings.password.get_secret_value())
            server.send_message(message)
    except (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError) as error:
        raise NotSent(f"the mail server refused it: {error}", is_for_all=False) from None
    except (OSError, UnicodeError) as error:
        raise NotSent(f"the mail server did not take it: {error}") from None


def _sign_in_with_oauth(server: smtplib.SMTP, username: str, oauth: MailOauth) -> None:
    """Use client credentials and XOAUTH2, because Microsoft 365 accepts no passwords."""
    form = {"grant_type": "client_credentials", "client_id": oauth.client_id, "scope": oauth.scope}
    form["client_secret"] = oauth.client_secret.get_secret_value()
    try:
        with _client() as client:
            reply = client.post(oauth.token_url, data=form)
        if not reply.is_success:
            status = reply.status_code
            raise NotSent(f"mail.oauth.token_url answered {status}. Check the client's secret")
        token = reply.json()["access_token"]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError) as error:
        raise NotSent(f"mail.oauth.token_url gave no token ({type(error).__name__})") from None

    def answer(challenge: bytes | None = None) -> str:
        # A challenge describes a refusal, and wants an empty answer.
        return "" if challenge else f"user={username}\x01auth=Bearer {token}\x01\x01"

    server.ehlo_or_helo_if_needed()
    server.auth("XOAUTH2", answer)


def by_webhook(lab: Lab, delivery: Delivery, notification: Notification, person: Person) -> None:
    if not (settings := lab.settings.webhook):
        raise NotSent("there is no webhook any more", is_for_all=False)
    # Chat services show `text`, and treat these three characters as mentions or links.
    text = html.escape(f"{person.name}: {notification.text}", quote=False)
    event = {"id": delivery.id, "person": person.name, "at": notification.created_at.isoformat()}
    event |= notification.model_dump(include={"topic", "subject"})
    body = json.dumps(event | {"detail": notification.text, "text": text}).encode()
    url, headers = settings.url.get_secret_value(), {"Content-Type": "application/json"}
    if settings.secret:
        signature = hmac.new(settings.secret.get_secret_value().encode(), body, "sha256")
        headers["X-Labyard-Signature"] = f"sha256={signature.hexdigest()}"
    try:
        with _client() as http, http.stream("POST", url, content=body, headers=headers) as reply:
            if not reply.is_success:
                raise NotSent(f"the webhook answered {reply.status_code}", reply.status_code != 400)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NotSent(f"the webhook did not answer ({type(error).__name__})") from None


def _client() -> httpx.Client:
    return httpx.Client(timeout=SECONDS_TO_ANSWER, verify=ssl.create_default_context())


_SECONDS_BETWEEN_CHECKS = 30
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(minutes=1), timedelta(hours=1)
_TRIED_FOR = timedelta(days=2)
_KEPT_FOR = timedelta(days=90)
_SENDERS = {Way.MAIL: by_mail, Way.WEBHOOK: by_webhook}
_IS_UNSENT = col(Delivery.sent_at).is_(None)
_ALL = select(Delivery, Notification, Person).select_from(Delivery).join(Notification).join(Person)


class UnsentView(BaseModel):
    person: str
    way: Way
    subject: str
    created_at: datetime
    tries: int
    problem: str
    due_at: datetime | None
    """None once the delivery has been given up."""


def unsent(lab: Lab, actor: Actor, request: PageRequest) -> Page[UnsentView]:
    """List the deliveries that have not been sent, the newest first."""
    actor.must_be_admin("look into the outbox")
    request = request.with_default_limit(notifications.DEFAULT_LIMIT)
    with lab.database.read() as session:
        order = [col(Notification.id).desc(), Delivery.id]
        page = paging.fetch(session, _ALL.where(_IS_UNSENT), request, order)
        return page.with_items(
            UnsentView(**notice.model_dump() | delivery.model_dump(), person=person.name)
            for delivery, notice, person in page
        )


def backlog(session: Session) -> tuple[int, str | None]:
    """Return the number of unsent deliveries, and the problem of the newest one that failed."""
    problems = select(Delivery.problem).where(_IS_UNSENT, Delivery.problem != "")
    newest = session.exec(problems.order_by(col(Delivery.notice_id).desc()).limit(1)).first()
    return session.exec(select(func.count()).where(_IS_UNSENT)).one(), newest


async def send_loop(lab: Lab) -> None:
    """Each channel has its own loop, so one that hangs does not delay the other."""
    failure = "Notices could not be sent"
    settings = {Way.MAIL: lab.settings.mail, Way.WEBHOOK: lab.settings.webhook}
    tasks = [partial(send_those_due, way=way) for way in Way if settings[way]]
    loops = (lab.repeat(task, _SECONDS_BETWEEN_CHECKS, failure, topics.OUTBOX) for task in tasks)
    await asyncio.gather(*loops)


def send_those_due(lab: Lab, way: Way) -> None:
    while not lab.changes.closed and (claimed := _claim(lab, way)):
        failure = None
        try:
            _SENDERS[way](lab, *claimed)
        except NotSent as error:
            log.warning("A notice for %s was not sent: %s", claimed[2].name, failure := error)
        with lab.database.write() as session:
            delivery = session.get_one(Delivery, claimed[0].id)
            delivery.problem = str(failure or "")[:500]
            if not failure:
                delivery.sent_at = lab.now()
            elif lab.now() - claimed[1].created_at > _TRIED_FOR:
                delivery.due_at = None
        if failure and failure.is_for_all:
            return


def purge_old(lab: Lab, session: Session) -> None:
    old = select(Notification.id).where(Notification.created_at < lab.now() - _KEPT_FOR)
    if session.exec(old.limit(1)).first():
        session.exec(delete(Delivery).where(col(Delivery.notice_id).in_(old)))
        session.exec(delete(Notification).where(col(Notification.id).in_(old)))


def _claim(lab: Lab, way: Way) -> tuple[Delivery, Notification, Person] | None:
    """Schedule the next attempt first, which also keeps other portals from sending it now."""
    now = lab.now()
    due = (Delivery.way == way, _IS_UNSENT, col(Delivery.due_at) <= now)
    with lab.database.write() as session:
        found = session.exec(_ALL.where(*due).order_by(col(Notification.id)).limit(1)).first()
        if found:
            delivery = found[0]
            delivery.due_at = now + min(_FIRST_PAUSE * 2 ** min(delivery.tries, 10), _LONGEST_PAUSE)
            delivery.tries += 1
        return found
