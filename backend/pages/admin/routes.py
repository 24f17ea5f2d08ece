from fastapi import APIRouter, Depends

from backend.pages.admin import audit, lending, machines, maintenance, overview, people, rules
from backend.pages.visitors import SignedIn


def _for_admins(visitor: SignedIn) -> None:
    """Each use case checks too. This is for the pages that show only what members may see."""
    visitor.actor.must_be_admin("open the dashboard")


router = APIRouter(dependencies=[Depends(_for_admins)])
for part in (overview, machines, maintenance, people, rules, lending, audit):
    router.include_router(part.router, prefix="/admin")
