"""Routes for the trash."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from backend.api.callers import Caller
from backend.api.parameters import Items, ThePage, items
from backend.services.core import Description
from backend.services.workloads.trash import purge, records
from backend.services.workloads.trash.delete import UndeletedView, Undeletion, undelete
from backend.services.workloads.trash.purge import PurgedView
from backend.services.workloads.trash.records import Selection, TrashView

router = APIRouter(prefix="/trash", tags=["trash"])


Id = Annotated[
    str | None,
    Query(
        alias="id", description="If several have the same name, the ID of the one that you mean."
    ),
]


async def _selection(
    owner: str | None = None,
    everyone: bool = False,
    machine: str | None = None,
    runs: Annotated[
        bool | None,
        Query(
            description="With true, only the disks of finished runs. With false, all other disks."
        ),
    ] = None,
) -> Selection:
    return Selection.whole({"owner": owner, "everyone": everyone, "machine": machine, "runs": runs})


TheSelection = Annotated[Selection, Depends(_selection)]


@router.get("")
def list_trash(
    caller: Caller, page: ThePage, selection: TheSelection, name: str | None = None
) -> Items[TrashView]:
    """Lists deleted environments and the disks of finished runs, most recently deleted first."""
    selection = Selection.whole(dict(selection) | {"name": name})
    return items(caller.call(records.listing, selection, page))


@router.post("/empty")
def empty_trash(caller: Caller, selection: TheSelection, reason: Description = "") -> PurgedView:
    """Permanently deletes everything that `GET /trash` lists for the same parameters."""
    return caller.call(purge.empty, selection, reason)


@router.post("/{name}/undelete")
def undelete_environment(
    name: str,
    caller: Caller,
    owner: str | None = None,
    key: Id = None,
    body: Undeletion | None = None,
) -> UndeletedView:
    """Brings back the most recently deleted environment of that name, stopped."""
    selection = Selection.whole({"name": name, "owner": owner, "id": key})
    return caller.call(undelete, selection, body or Undeletion())


@router.delete("/{name}")
def purge_from_trash(
    name: str, caller: Caller, owner: str | None = None, key: Id = None, reason: Description = ""
) -> PurgedView:
    """Permanently deletes everything in the trash with that name."""
    selection = Selection.whole({"name": name, "owner": owner, "id": key})
    return caller.call(purge.purge, selection, reason)
