from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services import people
from backend.web.dependencies import TheLab

router = APIRouter(prefix="/people", tags=["people"])


@router.post("", status_code=201)
def add_person(body: people.NewPerson, actor: Caller, lab: TheLab) -> people.PersonView:
    return people.add(lab, actor, body)


@router.get("")
def list_people(actor: Caller, lab: TheLab) -> Items[people.PersonView]:
    return Items(items=people.everyone(lab, actor))


@router.put("/{person}/password", status_code=204)
def reset_password(person: str, body: people.NewPassword, actor: Caller, lab: TheLab) -> None:
    people.reset_password(lab, actor, person, body)
