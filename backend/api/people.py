"""Routes for people, groups, the directory and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from backend.api.callers import Caller
from backend.api.parameters import Items, PageFields, ThePage, items
from backend.services.accounts import campus_ids, local_accounts, people
from backend.services.accounts.people import PersonView
from backend.services.admin import audit_log
from backend.services.admin.directory import departures, sync

router = APIRouter(tags=["people"])
audit_router = APIRouter(tags=["audit"])


@router.post("/people", status_code=201)
async def add_person(body: local_accounts.NewPerson, caller: Caller) -> PersonView:
    """Creates a local account."""
    return await caller.lab.in_auth_pool(caller.call, local_accounts.add, body)


@router.get("/people")
def list_people(caller: Caller, page: ThePage) -> Items[PersonView]:
    """Lists local accounts, and the directory's users who have signed in."""
    return items(caller.call(people.everyone, page))


@router.get("/people/{person}")
def show_person(person: str, caller: Caller) -> PersonView:
    """Returns a person's account."""
    return caller.call(people.show, person)


@router.get("/groups")
def list_groups(caller: Caller, page: ThePage) -> Items[people.GroupView]:
    """Lists groups, with the members who have signed in."""
    return items(caller.call(people.list_groups, page))


@router.put("/people/{person}/password", status_code=204)
def reset_password(person: str, body: local_accounts.NewPassword, caller: Caller) -> None:
    """Gives a local account a new password. The person is signed out of all browsers."""
    caller.call(local_accounts.reset_password, person, body)


@router.put("/people/{person}/campus-id")
def set_campus_id(person: str, body: campus_ids.NewCampusId, caller: Caller) -> PersonView:
    """Sets or clears a person's campus ID. The person is signed out of all browsers."""
    return caller.call(campus_ids.change, person, body)


@router.post("/people/{person}/block")
def block_person(person: str, caller: Caller, body: departures.Block | None = None) -> PersonView:
    """Blocks a person and stops their environments. Their disks are kept."""
    return caller.call(departures.block, person, body or departures.Block())


@router.post("/people/{person}/unblock")
def unblock_person(person: str, caller: Caller) -> PersonView:
    """Lets a blocked person sign in again."""
    return caller.call(departures.unblock, person)


@router.post("/directory/sync")
def sync_with_the_directory(caller: Caller) -> sync.SyncView:
    """Compares all users with the directory (LDAP) now."""
    return caller.call(sync.sync_now)


@router.get("/directory", summary="Show Directory Sync")
def show_directory(caller: Caller) -> sync.DirectoryView:
    """Returns the changes from the last directory sync that need confirmation, or why it failed."""
    return caller.call(sync.status)


@router.post("/directory/confirm")
def confirm_departures(body: sync.Confirmation, caller: Caller) -> sync.SyncView:
    """Applies the directory changes that were waiting for confirmation, for these people.

    This may stop their environments.
    """
    return caller.call(sync.confirm, body)


class PagedSearch(PageFields, audit_log.Search):
    limit: int = Field(default=100, ge=1, le=1000)


@audit_router.get("/audit")
def search_the_audit_log(
    asked: Annotated[PagedSearch, Query()], caller: Caller
) -> Items[audit_log.AuditView]:
    """Lists entries of the audit log, newest first. The default `limit` is 100."""
    return items(caller.call(audit_log.search, asked, asked.page))
