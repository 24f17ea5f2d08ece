"""The Labyard cluster that Dask runs in. It lasts while this process sends keep-alives."""

import atexit
import logging
import os
import re
import secrets
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from labyard.client import Client
from labyard.errors import LabyardError, Refused, ignoring
from labyard.models import Cluster, Member, Run

ENDED_STATES = ("stopping", "stopped", "failed", "deleting")

_LONGEST_PAUSE = 20
_LINES_SHOWN = 30
_LOG_BYTES_READ = 1 << 20
# Dask wraps an error several times, and its frames would push the cause out of sight.
_TRACEBACK_LINE = re.compile(r"\s|$|Traceback |The above exception|During handling")

log = logging.getLogger("labyard.dask")


class ClusterLog:
    """The cluster's own log. By default, warnings also go to standard error."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=1000)
        self._warnings: dict[str, str] = {}

    def info(self, message: str) -> None:
        self.lines.append(message)
        log.info("%s", message)

    def warn(self, message: str) -> None:
        self.lines.append(message)
        log.warning("%s", message)

    def warn_once(self, topic: str, message: str) -> None:
        """Warn when a problem begins. An empty message means that the problem is over."""
        if message and not self._warnings.get(topic):
            self.warn(message)
        self._warnings[topic] = message

    @property
    def active_warnings(self) -> str:
        return " ".join(filter(None, self._warnings.values()))


class LabCluster:
    """All methods block until the portal answers."""

    def __init__(self, lab: Client | None, name: str) -> None:
        self.lab, self._owns_the_client = lab or Client(), lab is None
        # A script may run twice at once, and a closed cluster may linger on a silent machine.
        self.name = f"{name.strip().lower()}-{secrets.token_hex(2)}"
        self.log, self._pid = ClusterLog(), os.getpid()
        self._lock, self._is_over = threading.Lock(), threading.Event()
        self._may_exist = False

    def begin(self, fields: dict[str, Any]) -> Cluster:
        with self._lock:
            if self._is_over.is_set():
                raise LabyardError(f'Cluster "{self.name}" is closed.')
            self._may_exist = True
            atexit.register(self.end)
            try:
                made = self.lab.create_cluster(self.name, 1, **fields)
            except Refused:
                self._may_exist = False
                raise
        pause = min(_LONGEST_PAUSE, (made.keep_alive_seconds or 0) / 5)
        # This has its own thread, since the user's code may block an event loop for a long time.
        threading.Thread(
            target=self._send_keep_alives, args=[pause], name=self.name, daemon=True
        ).start()
        return made

    @property
    def is_over(self) -> bool:
        return self._is_over.is_set()

    def members(self) -> dict[str | None, Member]:
        """Return the members, by the id of their run."""
        with ignoring("not_found"):
            return {member.run: member for member in self.lab.cluster(self.name).members}
        return {}

    def with_log(self, message: str, run: Run) -> str:
        text = self.lab.run_log(run, last_bytes=_LOG_BYTES_READ)
        lines = [line for line in text.splitlines() if not _TRACEBACK_LINE.match(line)]
        log = "".join(f"\n    {line}" for line in list(dict.fromkeys(lines))[-_LINES_SHOWN:])
        heading = f"\nFrom `labyard runs logs {run.id}`:" if log else ""
        return f"{message} {run.detail}{heading}{log}"

    def end(self) -> None:
        """Stop the cluster. Members that wrote no files are deleted when their runs end."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._is_over.is_set():
                return
            self._is_over.set()
            atexit.unregister(self.end)
            try:
                if self._may_exist:
                    with ignoring("not_found"):
                        self.lab.stop_cluster(self.name)
            except LabyardError as error:
                self.log.warn(f'{error} The lab will stop "{self.name}" by itself.')
            if self._owns_the_client:
                self.lab.close()

    def _send_keep_alives(self, pause: float) -> None:
        while not self._is_over.wait(pause):
            # A client that has been closed raises RuntimeError.
            with suppress(LabyardError, RuntimeError):
                self.lab.keep_cluster_alive(self.name)
