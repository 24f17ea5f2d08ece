"""Remembers the last check of a browser's access to an app, while nothing in the lab changes.

A page makes hundreds of requests at once, and a full check takes longer than most apps' answers.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from backend.services.core import Lab, Origin, audit
from backend.services.workloads.apps import app_tokens, connections
from backend.services.workloads.apps.app_tokens import AppName
from backend.services.workloads.apps.connections import BrowserSession

_LONGEST = timedelta(seconds=1)


class _Check(NamedTuple):
    browser: BrowserSession
    made_at: datetime
    valid_until: datetime


class Admissions:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._known: tuple[object, dict[tuple[str, AppName, Origin], _Check]] = None, {}
        """The lab's latest change, and the checks that began after it."""

    def admit(self, token: str, app: AppName, origin: Origin) -> BrowserSession:
        lab, key, (change, checks) = self._lab, (token, app, origin), self._known
        with lab.database.read() as session:
            latest = audit.latest_change(session)
        if latest != change:
            self._known = latest, (checks := {})
        now, check = lab.now(), checks.get(key)
        if not (check and check.made_at <= now < check.valid_until):
            browser = app_tokens.admit(lab, token, app, origin)
            until = min(now + _LONGEST, connections.check_access(lab, browser))
            check = checks[key] = _Check(browser, now, until)
        return check.browser
