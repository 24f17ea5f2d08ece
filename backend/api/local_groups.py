"""Routes for local groups, such as a class."""

from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.parameters import Items, ThePage, items
from backend.services.accounts import local_groups
from backend.services.accounts.local_groups import (
    LocalGroupView,
    NewGroup,
    NewMembers,
    NewRoster,
    RosterChange,
)

router = APIRouter(prefix="/local-groups", tags=["people"])


@router.post("", status_code=201)
def create_local_group(body: NewGroup, caller: Caller) -> LocalGroupView:
    """Creates a group, such as a class. The caller becomes its teacher."""
    return caller.call(local_groups.create, body)


@router.get("")
def list_local_groups(caller: Caller, page: ThePage) -> Items[LocalGroupView]:
    """Lists local groups, which are managed in Labyard and not in the directory."""
    return items(caller.call(local_groups.listing, page))


@router.get("/{group}")
def show_local_group(group: str, caller: Caller) -> LocalGroupView:
    """Returns a local group with its teachers and students."""
    return caller.call(local_groups.show, group)


@router.delete("/{group}", status_code=204)
def delete_local_group(group: str, caller: Caller) -> None:
    """Deletes a local group. Its members keep their environments and files."""
    caller.call(local_groups.delete, group)


@router.post("/{group}/members")
def add_group_members(group: str, body: NewMembers, caller: Caller) -> LocalGroupView:
    """Adds people to a local group."""
    return caller.call(local_groups.add, group, body)


@router.delete("/{group}/members/{person}", status_code=204)
def remove_group_member(group: str, person: str, caller: Caller) -> None:
    """Removes a person from a local group."""
    caller.call(local_groups.remove, group, person)


@router.post("/{group}/roster")
def import_roster(group: str, body: NewRoster, caller: Caller) -> RosterChange:
    """Sets a group's students from a roster (a class list).

    People in the roster are added, and other students are removed. With `dry_run`, the reply says
    what would change, and nothing is saved.
    """
    return caller.call(local_groups.import_roster, group, body)
