from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page, path_of, redirect
from backend.pages.visitors import Form, SignedIn
from backend.services.environments import view
from backend.services.errors import Conflict, Invalid
from backend.services.resizing.resize import NewSize, resize
from backend.web.dependencies import TheLab

router = APIRouter()


@router.get("/environments/{name}/resize")
def ask(request: Request, name: str, visitor: SignedIn, lab: TheLab, owner: str = "") -> Response:
    one = view.show(lab, visitor.actor, name, owner, in_order_to="resize")
    typed = {"leave_scratch": "" if one.move_scratch else "true"}
    return page(request, "resize.html", None, typed, environment=one)


@router.post("/environments/{name}/resize")
def resize_it(
    request: Request, name: str, form: Form, visitor: SignedIn, lab: TheLab, owner: str = ""
) -> Response:
    one = view.show(lab, visitor.actor, name, owner, in_order_to="resize")
    fields = {key: text for key, text in form.items() if key != "leave_scratch"}
    fields["move_scratch"] = "false" if form.get("leave_scratch") else "true"
    try:
        return redirect(path_of(resize(lab, visitor.actor, name, NewSize.typed(fields), owner)))
    except (Conflict, Invalid) as problem:
        return page(request, "resize.html", problem, form, environment=one)
