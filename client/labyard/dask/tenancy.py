"""The lab's cluster in which Dask runs. It lasts for as long as this process says that it lives."""

import atexit
import os
import re
import secrets
import threading
from contextlib import suppress
from typing import Any

from labyard.client import Client
from labyard.dask.journal import Journal
from labyard.errors import LabyardError, Refused
from labyard.models import Cluster
from labyard.models.clusters import Member
from labyard.models.runs import Run

OVER = ("stopping", "stopped", "failed", "deleting")

_LONGEST_PAUSE = 20
_LINES_SHOWN = 30
_LOG_BYTES_READ = 1 << 20
# Dask wraps an error several times, and its frames would push the cause out of sight.
_OF_A_TRACEBACK = re.compile(r"\s|$|Traceback |The above exception|During handling")


class Tenancy:
    """Its methods wait for the portal."""

    def __init__(self, lab: Client | None, name: str, journal: Journal) -> None:
        self.lab, self._owns_the_client = lab or Client(), lab is None
        # A script may run twice at once, and a closed cluster may linger on a silent machine.
        self.name = f"{name.strip().lower()}-{secrets.token_hex(2)}"
        self._journal, self._pid = journal, os.getpid()
        self._turn, self._is_over = threading.Lock(), threading.Event()
        self._may_exist = False

    def begin(self, fields: dict[str, Any]) -> Cluster:
        with self._turn:
            if self._is_over.is_set():
                raise LabyardError(f"{self.name} is closed.")
            self._may_exist = True
            atexit.register(self.end)
            try:
                made = self.lab.create_cluster(self.name, 1, **fields)
            except Refused:
                self._may_exist = False
                raise
        pause = min(_LONGEST_PAUSE, (made.keep_alive_seconds or 0) / 5)
        # On a thread of its own, since the user's code may hold up an event loop for long.
        threading.Thread(target=self._beat, args=[pause], name=self.name, daemon=True).start()
        return made

    @property
    def is_over(self) -> bool:
        return self._is_over.is_set()

    def members(self) -> dict[str | None, Member]:
        """By their runs."""
        try:
            return {one.run: one for one in self.lab.cluster(self.name).members}
        except Refused as refusal:
            if refusal.code == "not_found":
                return {}
            raise

    def with_its_log(self, words: str, run: Run) -> str:
        text = self.lab.run_log(run, last_bytes=_LOG_BYTES_READ)
        lines = [x for x in text.splitlines() if not _OF_A_TRACEBACK.match(x)]
        log = "".join(f"\n    {line}" for line in list(dict.fromkeys(lines))[-_LINES_SHOWN:])
        return f"{words} {run.detail}" + f"\nFrom `labyard runs logs {run.id}`:{log}" * bool(log)

    def end(self) -> None:
        """Members that have written no files go, with their disks, as their runs end."""
        if os.getpid() != self._pid:
            return
        with self._turn:
            if self._is_over.is_set():
                return
            self._is_over.set()
            atexit.unregister(self.end)
            try:
                if self._may_exist:
                    self.lab.stop_cluster(self.name)
            except LabyardError as error:
                if not (isinstance(error, Refused) and error.code == "not_found"):
                    self._journal.tell(f"{error} The lab will stop {self.name} by itself.")
            if self._owns_the_client:
                self.lab.close()

    def _beat(self, pause: float) -> None:
        while not self._is_over.wait(pause):
            # A client that has been closed meanwhile raises the second.
            with suppress(LabyardError, RuntimeError):
                self.lab.keep_cluster_alive(self.name)
