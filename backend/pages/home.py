"""A member's first page, and what is free."""

from collections import Counter
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page
from backend.pages.visitors import SignedIn
from backend.services import ssh_keys
from backend.services.clusters import view as clusters
from backend.services.environments import view
from backend.services.machines import maintenance
from backend.services.machines import view as machines
from backend.services.notices import inbox
from backend.services.quotas import view as quotas
from backend.services.reservations import view as reservations
from backend.web.dependencies import TheLab

router = APIRouter()


@dataclass(frozen=True)
class FreeCards:
    model: str
    memory_bytes: int
    free: int
    offered: int


@router.get("/")
def home(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    actor = visitor.actor
    found = machines.listing(lab, actor)
    return page(
        request,
        "home.html",
        environments=view.listing(lab, actor),
        clusters=clusters.listing(lab, actor),
        notices=inbox.listing(lab, actor, unread=True),
        reservations=reservations.listing(lab, actor),
        shared=view.shared_with_me(lab, actor),
        machines=found,
        cards=_by_model(found),
        limits=quotas.mine(lab, actor),
        needs_key=ssh_keys.needs_one(lab, actor),
    )


@router.get("/machines")
def list_machines(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    found, closed = machines.listing(lab, visitor.actor), maintenance.listing(lab, visitor.actor)
    return page(request, "machines.html", machines=found, maintenance=closed)


def _by_model(found: list[machines.MachineView]) -> list[FreeCards]:
    offered, free = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
    for machine in found:
        for card in machine.cards:
            if not card.is_split and card.uuid not in machine.held_cards:
                offered[card.memory_bytes, card.model] += 1
                free[card.memory_bytes, card.model] += card.uuid in machine.free_cards
    return [
        FreeCards(model, memory, free[memory, model], count)
        for (memory, model), count in sorted(offered.items(), reverse=True)
    ]
