"""Snapshots. To start from one, pass its `reference` to `create` or `run` as `from_`."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from labyard.calls.base import SECONDS_FOR_A_RESTART, Calls, segment
from labyard.errors import LabyardError, Unreachable
from labyard.models import Snapshot, SnapshotRestore

# This is shorter than the usual timeouts of proxies and of the client.
_POLL_SECONDS = 20

Job = TypeVar("Job", Snapshot, SnapshotRestore)


class SnapshotCalls(Calls):
    def snapshots(
        self, environment: str | None = None, *, owner: str | None = None, shared: bool = False
    ) -> list[Snapshot]:
        """List an environment's snapshots, newest first, or all that you can start from.

        Without an environment, `shared` lists only those that others have shared with you.
        """
        if environment is None:
            return self._list(Snapshot, "/snapshots", shared=shared)
        return self._list(Snapshot, _path(environment), owner=owner)

    def snapshot(self, environment: str, name: str, *, owner: str | None = None) -> Snapshot:
        return Snapshot.of(self._call("GET", _path(environment, name), owner=owner))

    def create_snapshot(
        self,
        environment: str,
        name: str,
        *,
        owner: str | None = None,
        wait: bool = True,
        idempotency_key: str | None = None,
    ) -> Snapshot:
        """Take a snapshot. With `wait`, this raises LabyardError if the snapshot fails."""
        path, body = _path(environment), {"name": name}
        asked = Snapshot.of(self._connection.create(path, body, idempotency_key, owner=owner))
        return self.wait_for_snapshot(asked) if wait else asked

    def wait_for_snapshot(
        self,
        snapshot: Snapshot,
        *,
        timeout: float | None = None,
        on_change: Callable[[Snapshot], None] = lambda _: None,
    ) -> Snapshot:
        path = _path(snapshot.environment, snapshot.name)
        now = self._follow_job(
            path, snapshot, f'The snapshot "{snapshot.name}"', timeout, on_change
        )
        if now.state == "failed":
            raise LabyardError(f'The snapshot "{now.name}" has failed. {now.detail}')
        return now

    def delete_snapshot(self, environment: str, name: str, *, owner: str | None = None) -> None:
        self._call("DELETE", _path(environment, name), owner=owner)

    def restore_snapshot(
        self, environment: str, name: str, *, owner: str | None = None, wait: bool = True
    ) -> SnapshotRestore:
        """Stop an environment and replace its disk. The old files become the snapshot `backup`.

        With `wait`, this raises LabyardError if the restore fails. The disk is then unchanged.
        """
        path = f"{_path(environment, name)}/restore"
        asked = SnapshotRestore.of(self._call("POST", path, owner=owner))
        return self.wait_for_snapshot_restore(asked) if wait else asked

    def wait_for_snapshot_restore(
        self,
        restore: SnapshotRestore,
        *,
        timeout: float | None = None,
        on_change: Callable[[SnapshotRestore], None] = lambda _: None,
    ) -> SnapshotRestore:
        path, what = _restore_path(restore.environment), f'The restore of "{restore.environment}"'
        now = self._follow_job(path, restore, what, timeout, on_change)
        if now.state == "failed":
            raise LabyardError(f'Environment "{now.environment}" was not restored. {now.detail}')
        return now

    def cancel_snapshot_restore(
        self, environment: str, *, owner: str | None = None
    ) -> SnapshotRestore:
        return SnapshotRestore.of(self._call("DELETE", _restore_path(environment), owner=owner))

    def share_snapshot(self, environment: str, name: str, people: Sequence[str] | str) -> Snapshot:
        """Let others start from it. Name people, groups with an @ in front, or * for the lab.

        They can read all of its files, except keys and tokens in the usual places.
        """
        path = f"{_path(environment, name)}/shares"
        return Snapshot.of(self._call("POST", path, {"people": _listed(people)}))

    def unshare_snapshot(
        self,
        environment: str,
        name: str,
        people: Sequence[str] | str = (),
        *,
        owner: str | None = None,
    ) -> Snapshot:
        """End the share with these people, or with everyone. Their copies stay theirs."""
        path = f"{_path(environment, name)}/shares"
        return Snapshot.of(self._call("DELETE", path, people=_listed(people), owner=owner))

    def _follow_job(
        self,
        path: str,
        now: Job,
        what: str,
        timeout: float | None,
        on_change: Callable[[Any], None],
    ) -> Job:
        deadline, silent_since = time.monotonic() + (math.inf if timeout is None else timeout), None
        on_change(now)
        while now.state in ("taking", "restoring"):
            if (left := deadline - time.monotonic()) < 0:
                raise TimeoutError(f"{what} has not finished after {timeout:g} s.")
            seconds = round(min(left, _POLL_SECONDS), 3)
            try:
                raw = self._call("GET", path, owner=now.owner, wait=seconds, seen=now.detail)
            except Unreachable:
                silent_since = silent_since or time.monotonic()
                if time.monotonic() - silent_since > SECONDS_FOR_A_RESTART:
                    raise
                time.sleep(0.5)
                continue
            before, now, silent_since = now, now.of(raw), None
            if now != before:
                on_change(now)
        return now


def _path(environment: str, name: str | None = None) -> str:
    path = f"/environments/{segment(environment)}/snapshots"
    return path if name is None else f"{path}/{segment(name)}"


def _restore_path(environment: str) -> str:
    return f"/environments/{segment(environment)}/restore"


def _listed(people: Sequence[str] | str) -> list[str]:
    return [people] if isinstance(people, str) else list(people)
