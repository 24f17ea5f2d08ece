from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page, redirect
from backend.pages.visitors import Form, SignedIn
from backend.services.datasets import view as datasets
from backend.services.environments import view
from backend.services.errors import Conflict, Invalid
from backend.services.images import manage, records
from backend.web.dependencies import TheLab

router = APIRouter()


@router.get("/library")
def show(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    actor = visitor.actor
    return page(
        request,
        "library.html",
        datasets=datasets.listing(lab, actor),
        images=records.listing(lab, actor),
    )


@router.post("/images/{image}/remove")
def remove(image: str, _: Form, visitor: SignedIn, lab: TheLab) -> Response:
    manage.remove(lab, visitor.actor, image)
    return redirect("/library")


@router.get("/environments/{name}/save")
def ask(request: Request, name: str, visitor: SignedIn, lab: TheLab, owner: str = "") -> Response:
    return page(
        request, "save.html", environment=view.show(lab, visitor.actor, name, owner, "save")
    )


@router.post("/environments/{name}/save")
def save(
    request: Request, name: str, form: Form, visitor: SignedIn, lab: TheLab, owner: str = ""
) -> Response:
    environment = view.show(lab, visitor.actor, name, owner, in_order_to="save")
    try:
        manage.save(lab, visitor.actor, name, manage.NewSave.typed(form), owner)
    except (Conflict, Invalid) as problem:
        return page(request, "save.html", problem, form, environment=environment)
    return redirect("/library")
