"""People, groups and the directory sync."""

from fastapi import APIRouter, Response

from backend.pages.paging import NumberedPage, first_page
from backend.pages.rendering import address, redirect
from backend.pages.visitors import REFUSALS, Form, SignedIn, Visitor
from backend.services.accounts import campus_ids, local_accounts, people
from backend.services.admin.directory import departures, sync
from backend.services.catalog import quotas
from backend.services.core.paging import PageRequest
from backend.services.workloads.environments import view as environments

router = APIRouter()


@router.get("/people")
def list_people(visitor: SignedIn, paging: NumberedPage) -> Response:
    return _list_page(visitor, paging)


@router.post("/people")
def add(visitor: SignedIn, form: Form) -> Response:
    try:
        visitor.call(local_accounts.add, local_accounts.NewPerson.typed(form))
    except REFUSALS as problem:
        return _list_page(visitor.refused(problem, form), first_page())
    return redirect(address("admin", "people", q=form.get("name")))


@router.post("/sync")
def sync_now(visitor: SignedIn, _: Form) -> Response:
    try:
        return _list_page(visitor, first_page(), visitor.call(sync.sync_now))
    except REFUSALS as problem:
        return _list_page(visitor.refused(problem), first_page())


@router.post("/sync/confirm")
def confirm_departures(visitor: SignedIn, form: Form) -> Response:
    people = form.get("people", "").split()
    try:
        visitor.call(sync.confirm, sync.Confirmation.typed({"people": people}))
    except REFUSALS as problem:
        return _list_page(visitor.refused(problem), first_page())
    return redirect("/admin/people")


@router.get("/groups")
def list_groups(visitor: SignedIn, paging: NumberedPage) -> Response:
    page = visitor.call(people.list_groups, paging)
    return visitor.page("admin/groups.html", page=page, quotas=visitor.call(quotas.listing))


@router.get("/people/{person}")
def show(visitor: SignedIn, person: str) -> Response:
    found = visitor.call(people.show, person)
    return visitor.page(
        "admin/person.html",
        person=found,
        environments=visitor.call(environments.listing, found.name),
        limits=visitor.call(quotas.of_person, found.name),
        has_campus_sign_in=bool(visitor.lab.settings.oidc),
    )


@router.post("/people/{person}/block")
def block(visitor: SignedIn, form: Form, person: str) -> Response:
    try:
        visitor.call(departures.block, person, departures.Block.typed(form))
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), person)
    return redirect(address("admin", "people", person))


@router.post("/people/{person}/unblock")
def unblock(visitor: SignedIn, form: Form, person: str) -> Response:
    try:
        visitor.call(departures.unblock, person)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), person)
    return redirect(address("admin", "people", person))


@router.post("/people/{person}/password")
def reset_password(visitor: SignedIn, form: Form, person: str) -> Response:
    try:
        visitor.call(local_accounts.reset_password, person, local_accounts.NewPassword.typed(form))
    except REFUSALS as problem:
        return show(visitor.refused(problem), person)
    return redirect(address("admin", "people", person, saved="true"))


@router.post("/people/{person}/campus-id")
def set_campus_id(visitor: SignedIn, form: Form, person: str) -> Response:
    try:
        changed = visitor.call(campus_ids.change, person, campus_ids.NewCampusId.typed(form))
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), person)
    done = "campus ID is saved" if changed.campus_id else "campus account is disconnected"
    text = f"Their {done}, and their browsers are signed out."
    return visitor.confirm(text, address("admin", "people", person))


def _list_page(
    visitor: Visitor, paging: PageRequest, synced: sync.SyncView | None = None
) -> Response:
    return visitor.page(
        "admin/people.html",
        page=visitor.call(people.everyone, paging),
        synced=synced,
        has_directory=bool(visitor.lab.directory),
        has_campus_sign_in=bool(visitor.lab.settings.oidc),
        directory=visitor.call(sync.status),
    )
