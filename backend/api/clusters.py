"""Routes for clusters."""

from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.parameters import IdempotencyKey, Items, ThePage, items
from backend.services.core import Description
from backend.services.workloads.clusters import keep_alive, lifecycle, view
from backend.services.workloads.clusters.create import create
from backend.services.workloads.clusters.lifecycle import extend, start
from backend.services.workloads.clusters.request import ClusterStart, Growth, NewCluster, Shrinking
from backend.services.workloads.clusters.view import ClusterView
from backend.services.workloads.environments.guarantees import Extension
from backend.services.workloads.environments.records import Why

router = APIRouter(prefix="/clusters", tags=["clusters"])


@router.post("", status_code=201)
def create_cluster(body: NewCluster, caller: Caller, key: IdempotencyKey) -> ClusterView:
    """Creates a cluster: a set of environments that start together on a private network."""
    return caller.call(create, body, key)


@router.get("")
def list_clusters(
    caller: Caller, page: ThePage, owner: str | None = None, everyone: bool = False
) -> Items[ClusterView]:
    """Lists the caller's clusters."""
    return items(caller.call(view.listing, owner, everyone, page))


@router.get("/{name}")
def show_cluster(name: str, caller: Caller, owner: str | None = None) -> ClusterView:
    """Returns a cluster with its members."""
    return caller.call(view.show, name, owner)


@router.post("/{name}/stop", status_code=202)
def stop_cluster(
    name: str, caller: Caller, owner: str | None = None, body: Why | None = None
) -> ClusterView:
    """Stops all members of a cluster. Their files are kept."""
    return caller.call(lifecycle.stop, name, owner, body.reason if body else "")


@router.post("/{name}/start", status_code=202)
def start_cluster(
    name: str, caller: Caller, owner: str | None = None, body: ClusterStart | None = None
) -> ClusterView:
    """Starts all stopped members of a cluster together."""
    return caller.call(start, name, body or ClusterStart(), owner)


@router.post("/{name}/extend")
def extend_cluster(
    name: str, caller: Caller, owner: str | None = None, body: Extension | None = None
) -> ClusterView:
    """Extends the guarantee of all members of a cluster."""
    return caller.call(extend, name, body or Extension(), owner)


@router.post("/{name}/keep-alive")
def keep_cluster_alive(name: str, caller: Caller, owner: str | None = None) -> ClusterView:
    """Resets the timer of a cluster that was created with `keep_alive`, to keep it running."""
    return caller.call(keep_alive.renew, name, owner)


@router.post("/{name}/grow", status_code=202)
def grow_cluster(
    name: str,
    caller: Caller,
    key: IdempotencyKey,
    owner: str | None = None,
    body: Growth | None = None,
) -> ClusterView:
    """Adds members to a cluster. The others keep running."""
    return caller.call(lifecycle.grow, name, body or Growth(), owner, key)


@router.post("/{name}/shrink", status_code=202)
def shrink_cluster(
    name: str, body: Shrinking, caller: Caller, owner: str | None = None
) -> ClusterView:
    """Removes members from a cluster. The others keep running."""
    return caller.call(lifecycle.shrink, name, body, owner)


@router.delete("/{name}", status_code=202)
def delete_cluster(
    name: str,
    caller: Caller,
    owner: str | None = None,
    reason: Description = "",
    purge: bool = False,
) -> ClusterView:
    """Deletes a cluster. Its members go to the trash, unless `purge` is set.

    If it belongs to someone else, the owner is sent the `reason`.
    """
    return caller.call(lifecycle.delete, name, owner, reason, purge)
