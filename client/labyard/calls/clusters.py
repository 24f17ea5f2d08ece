"""Clusters: environments that start together, on a private network."""

import time
from collections.abc import Sequence
from typing import Literal

from typing_extensions import Unpack

from labyard.calls.base import Body, segment
from labyard.calls.environments import EnvironmentCalls, OnChange
from labyard.errors import ignoring
from labyard.fields import (
    AdmissionFields,
    Duration,
    ExtensionFields,
    SpanFields,
    SpecFields,
    StartupFields,
)
from labyard.models import Cluster


class _TimingFields(SpanFields, total=False):
    """With a `start`, the cluster is reserved for that time."""

    queue: bool | None
    priority: int | None


class CommandFields(StartupFields, total=False):
    command: Sequence[str] | None
    """Each new member runs this, as a run with the member's name, and stops when it exits."""
    usual_folder: str | None


class GrowthFields(AdmissionFields, SpecFields, CommandFields, total=False):
    pass


class ClusterStartFields(_TimingFields, total=False):
    image: str | None
    """It can be changed only until the members' disks have been made from it."""


class ClusterFields(_TimingFields, CommandFields, SpecFields, total=False):
    layout: Literal["packed", "spread"] | None
    same_cpu_level: bool | None
    keep_alive: Duration | None
    """The cluster is stopped if `keep_cluster_alive` is not called for this long."""
    ssh_key: str | None
    """A public key that counts as yours while the cluster is kept alive."""


class ClusterCalls(EnvironmentCalls):
    def create_cluster(
        self,
        name: str,
        size: int,
        *,
        idempotency_key: str | None = None,
        **fields: Unpack[ClusterFields],
    ) -> Cluster:
        """Create a cluster. The spec applies to each member. This retries as `create` does."""
        body = {"name": name, "size": size, **fields}
        return Cluster.of(self._connection.create("/clusters", body, idempotency_key))

    def clusters(self, *, everyone: bool = False, owner: str | None = None) -> list[Cluster]:
        return self._list(Cluster, "/clusters", everyone=everyone, owner=owner)

    def cluster(self, name: str, *, owner: str | None = None) -> Cluster:
        return self._on_cluster("GET", name, "", owner)

    def stop_cluster(
        self, name: str, *, owner: str | None = None, reason: str | None = None
    ) -> Cluster:
        """Stop a cluster. An owner other than the caller is notified of the `reason`."""
        return self._on_cluster("POST", name, "/stop", owner, {"reason": reason})

    def start_cluster(
        self, name: str, *, owner: str | None = None, **fields: Unpack[ClusterStartFields]
    ) -> Cluster:
        """Start all members that are not running, together."""
        return self._on_cluster("POST", name, "/start", owner, fields)

    def extend_cluster(
        self, name: str, *, owner: str | None = None, **fields: Unpack[ExtensionFields]
    ) -> Cluster:
        return self._on_cluster("POST", name, "/extend", owner, fields)

    def keep_cluster_alive(self, name: str) -> Cluster:
        return self._on_cluster("POST", name, "/keep-alive", None)

    def grow_cluster(
        self,
        name: str,
        count: int = 1,
        *,
        idempotency_key: str | None = None,
        **fields: Unpack[GrowthFields],
    ) -> Cluster:
        """Add members, which may have their own spec. The reply's `added` lists them."""
        path, body = f"/clusters/{segment(name)}/grow", {"count": count, **fields}
        return Cluster.of(self._connection.create(path, body, idempotency_key))

    def shrink_cluster(
        self,
        name: str,
        count: int | None = None,
        *,
        members: Sequence[str] | None = None,
        owner: str | None = None,
        reason: str | None = None,
        purge: bool = False,
    ) -> Cluster:
        """Move `count` members, or the named ones, to the trash. `purge` is permanent."""
        body = {"count": count, "members": members, "reason": reason, "purge": purge}
        return self._on_cluster("POST", name, "/shrink", owner, body)

    def delete_cluster(
        self, name: str, *, owner: str | None = None, reason: str | None = None, purge: bool = False
    ) -> Cluster:
        """Move each member to the trash, or with `purge` delete them permanently."""
        path = f"/clusters/{segment(name)}"
        return Cluster.of(self._call("DELETE", path, owner=owner, reason=reason, purge=purge))

    def wait_for_cluster(
        self,
        cluster: Cluster,
        *,
        timeout: float | None = None,
        on_change: OnChange = lambda _: None,
    ) -> Cluster | None:
        """Wait for each member, or for the `added` ones. Return None if the cluster is gone."""
        began = time.monotonic()
        for member in cluster.members:
            is_settled = member.state in ("running", "stopped", "failed") and not member.resizing
            if not is_settled and member.name in (cluster.added or [member.name]):
                left = None if timeout is None else timeout - (time.monotonic() - began)
                try:
                    self.wait(member, timeout=left, on_change=on_change)
                except TimeoutError:
                    message = (
                        f'Cluster "{cluster.name}" still waits for "{member.name}" after '
                        f"{timeout:g} s."
                    )
                    raise TimeoutError(message) from None
        with ignoring("not_found"):
            return self.cluster(cluster.name, owner=cluster.owner)
        return None

    def _on_cluster(
        self, method: str, name: str, verb: str, owner: str | None, body: Body = None
    ) -> Cluster:
        path = f"/clusters/{segment(name)}{verb}"
        return Cluster.of(self._call(method, path, body, owner=owner))
