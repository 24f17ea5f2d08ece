"""The lab's directory: several servers, of which any one will do."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from typing import TypeVar

from backend.identity.directory.connection import Connection
from backend.identity.directory.reading import Reading
from backend.identity.errors import NoAnswer, PartAnswer
from backend.settings.directory import LdapSettings

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_SECONDS_BEHIND_A_SCOUT = 0.5


class Directory:
    def __init__(self, settings: LdapSettings, now: Callable[[], datetime]) -> None:
        self.settings = settings
        self._now = now
        self._first = settings.url[0]
        self._scouting = threading.Lock()
        self.trouble = ""
        """Why no server answered the last time. Empty if one did."""

    def ask(self, question: Callable[[Reading], Answer]) -> Answer:
        """`question` is put to one server after another, so it may run more than once."""
        # While all are down, one caller waits for their timeouts and the others are told at once.
        is_scout = bool(self.trouble) and self._scouting.acquire(timeout=_SECONDS_BEHIND_A_SCOUT)
        try:
            if self.trouble and not is_scout:
                raise NoAnswer(self.trouble)
            return self._ask_each(question)
        finally:
            if is_scout:
                self._scouting.release()

    def ask_server(self, url: str, question: Callable[[Reading], Answer]) -> Answer:
        with closing(Connection(url, self.settings)) as connection:
            connection.open()
            return question(Reading(connection, self.settings, self._now()))

    def _ask_each(self, question: Callable[[Reading], Answer]) -> Answer:
        def ask_once_reached(reading: Reading) -> Answer:
            self.trouble = ""
            return question(reading)

        reasons = []
        for url in sorted(self.settings.url, key=lambda url: url != self._first):
            try:
                answer = self.ask_server(url, ask_once_reached)
            except PartAnswer:
                raise  # The server is well, and its replicas would say the same.
            except NoAnswer as error:
                log.warning("%s", error)
                reasons.append(str(error))
            else:
                self._first = url
                return answer
        self.trouble = " ".join(reasons)
        raise NoAnswer(self.trouble)
