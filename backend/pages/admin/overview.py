from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page
from backend.pages.tables import Looking
from backend.pages.visitors import SignedIn
from backend.services.environments import disks
from backend.services.environments import view as environments
from backend.services.environments.disks import DiskView
from backend.services.notices import outbox
from backend.services.overview import view
from backend.web.dependencies import TheLab

router = APIRouter()

_ORDERS: dict[str, Callable[[DiskView], Any]] = {
    "used": lambda one: -(one.used_bytes or 0),
    "size": lambda one: -one.size_bytes,
    "owner": lambda one: one.owner,
    "made": lambda one: one.created_at,
    "stopped": lambda one: (not one.stopped_at, one.stopped_at or one.created_at),
}


@router.get("")
def show(request: Request, visitor: SignedIn, lab: TheLab, looking: Looking) -> Response:
    whole = view.show(lab, actor := visitor.actor)
    return page(
        request,
        "admin/overview.html",
        lab=whole,
        machines=looking.of(whole.machines, lambda one: [one.name]),
        queue=environments.queued(lab, actor),
        keepers=_by_owner(disks.listing(lab, actor)),
        unsent=outbox.unsent(lab, actor),
    )


@router.get("/disks")
def list_disks(
    request: Request,
    visitor: SignedIn,
    lab: TheLab,
    looking: Looking,
    order: Literal["used", "size", "owner", "made", "stopped"] = "used",
) -> Response:
    found = sorted(disks.listing(lab, visitor.actor), key=_ORDERS[order])
    part = looking.of(found, lambda x: (x.owner, x.name, x.machine, "gone" * x.owner_is_gone))
    return page(request, "admin/disks.html", part=part, order=order)


def _by_owner(found: list[DiskView]) -> list[tuple[str, int, list[DiskView]]]:
    """With the bytes in use, the most first."""
    theirs = defaultdict(list)
    for disk in found:
        theirs[disk.owner].append(disk)
    sums = [(name, sum(one.used_bytes or 0 for one in its), its) for name, its in theirs.items()]
    return sorted(sums, key=lambda one: -one[1])
