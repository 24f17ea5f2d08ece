"""Routes for shared ports."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from backend.api.callers import Caller
from backend.api.parameters import Items, ThePage, items
from backend.services.workloads.apps import ports
from backend.services.workloads.apps.ports import NewPortShare, SharedPortView

router = APIRouter(tags=["ports"])


@router.get("/ports")
def list_shared_ports(caller: Caller, page: ThePage) -> Items[SharedPortView]:
    """Lists the ports that the caller shares, and those that others share with the caller."""
    return items(caller.call(ports.listing, page))


@router.post("/environments/{name}/ports", status_code=201)
def share_port(
    name: str, body: NewPortShare, caller: Caller, owner: str | None = None
) -> SharedPortView:
    """Lets other people use the web app on one port of an environment."""
    return caller.call(ports.share, name, body, owner)


@router.delete("/environments/{name}/ports/{port}", status_code=204)
def unshare_port(
    name: str,
    port: Annotated[int, Path(ge=1, le=65535)],
    caller: Caller,
    owner: str | None = None,
    people: Annotated[
        list[str] | None,
        Query(description="The people or groups to stop sharing with. Default: everyone."),
    ] = None,
) -> None:
    """Stops sharing a port with some people, or with everyone."""
    caller.call(ports.unshare, name, port, people or (), owner)
