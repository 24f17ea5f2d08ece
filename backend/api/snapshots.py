"""Routes for snapshots and restores."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from backend.api.callers import Caller
from backend.api.events import TheWatcher, Watcher
from backend.api.parameters import IdempotencyKey, Items, ThePage, items
from backend.services.accounts.audiences import NewAudience
from backend.services.core import Actor
from backend.services.workloads.snapshots import manage, restoring, view
from backend.services.workloads.snapshots.manage import NewSnapshot
from backend.services.workloads.snapshots.view import RestoreView, SnapshotView
from backend.web.dependencies import TheLab

router = APIRouter(tags=["snapshots"])

Job = TypeVar("Job", SnapshotView, RestoreView)
Wait = Annotated[
    float,
    Query(ge=0, le=60, description="The maximum time to wait until it is finished, in seconds."),
]
Seen = Annotated[
    str | None,
    Query(
        description="The `detail` from the previous reply. The wait also ends when `detail` "
        "changes."
    ),
]


@router.get("/snapshots")
def list_available_snapshots(
    caller: Caller,
    page: ThePage,
    shared: Annotated[
        bool, Query(description="List only the snapshots that others have shared with the caller.")
    ] = False,
) -> Items[SnapshotView]:
    """Lists all snapshots from which the caller can create an environment, newest first."""
    return items(caller.call(view.available, shared, page))


@router.get("/environments/{name}/snapshots")
def list_snapshots(
    name: str, caller: Caller, page: ThePage, owner: str | None = None
) -> Items[SnapshotView]:
    """Lists an environment's snapshots, newest first."""
    return items(caller.call(view.listing, name, owner, page))


@router.post("/environments/{name}/snapshots", status_code=202)
def create_snapshot(
    name: str, body: NewSnapshot, caller: Caller, key: IdempotencyKey, owner: str | None = None
) -> SnapshotView:
    """Begins to take a snapshot, which is a saved copy of an environment's disk.

    The environment keeps running. When the snapshot is finished, its `state` is `ready` or
    `failed`.
    """
    return caller.call(manage.create, name, body, owner, key)


@router.get("/environments/{name}/snapshots/{snapshot}")
async def show_snapshot(
    name: str,
    snapshot: str,
    watcher: TheWatcher,
    lab: TheLab,
    owner: str | None = None,
    wait: Wait = 0,
    seen: Seen = None,
) -> SnapshotView:
    """Returns a snapshot, and can wait until it is finished."""
    return await _awaited(
        watcher, lambda actor: view.show(lab, actor, name, snapshot, owner), owner, wait, seen
    )


@router.delete("/environments/{name}/snapshots/{snapshot}", status_code=204)
def delete_snapshot(name: str, snapshot: str, caller: Caller, owner: str | None = None) -> None:
    """Deletes a snapshot permanently. Environments that were created from it keep their files."""
    caller.call(manage.delete, name, snapshot, owner)


@router.post("/environments/{name}/snapshots/{snapshot}/restore", status_code=202)
def restore_snapshot(
    name: str, snapshot: str, caller: Caller, owner: str | None = None
) -> RestoreView:
    """Replaces an environment's disk with a snapshot.

    The environment is stopped, and its current disk is first saved as a new snapshot.
    """
    return caller.call(restoring.restore, name, snapshot, owner)


@router.get("/environments/{name}/restore")
async def show_snapshot_restore(
    name: str,
    watcher: TheWatcher,
    lab: TheLab,
    owner: str | None = None,
    wait: Wait = 0,
    seen: Seen = None,
) -> RestoreView:
    """Returns an environment's latest restore. When finished, its `state` is `done` or `failed`."""
    return await _awaited(
        watcher, lambda actor: view.show_restore(lab, actor, name, owner), owner, wait, seen
    )


@router.delete("/environments/{name}/restore")
def cancel_snapshot_restore(name: str, caller: Caller, owner: str | None = None) -> RestoreView:
    """Cancels a restore that has not finished. The disk stays as it was."""
    return caller.call(restoring.cancel, name, owner)


@router.post("/environments/{name}/snapshots/{snapshot}/shares")
def share_snapshot(
    name: str, snapshot: str, body: NewAudience, caller: Caller, owner: str | None = None
) -> SnapshotView:
    """Lets other people create environments from a snapshot.

    They can read all its files, except keys and tokens in the usual places, such as ~/.ssh.
    """
    return caller.call(manage.share, name, snapshot, body, owner)


@router.delete("/environments/{name}/snapshots/{snapshot}/shares")
def unshare_snapshot(
    name: str,
    snapshot: str,
    caller: Caller,
    owner: str | None = None,
    people: Annotated[
        list[str] | None,
        Query(description="The people or groups to stop sharing with. Default: everyone."),
    ] = None,
) -> SnapshotView:
    """Stops sharing a snapshot with some people, or with everyone."""
    return caller.call(manage.unshare, name, snapshot, people or (), owner)


async def _awaited(
    watcher: Watcher, read: Callable[[Actor], Job], owner: str | None, wait: float, seen: str | None
) -> Job:
    async with watcher.during(wait, watcher.is_of_others(owner)) as callers:
        async for actor in callers:
            found = await run_in_threadpool(read, actor)
            if found.state not in ("taking", "restoring") or seen not in (None, found.detail):
                break
    return found
