"""Deleted environments whose disks are still kept. Admins may name an `owner`."""

from itertools import islice

from labyard.calls.base import Calls, segment
from labyard.models import Trashed, Undeleted


class TrashCalls(Calls):
    def trash(
        self,
        name: str | None = None,
        *,
        owner: str | None = None,
        everyone: bool = False,
        machine: str | None = None,
        runs: bool | None = None,
        limit: int | None = None,
    ) -> list[Trashed]:
        """The most recently deleted first. `runs` selects finished runs' disks, or all others."""
        query = {"name": name, "owner": owner, "everyone": everyone}
        query |= {"machine": machine, "runs": runs}
        page_size = min(limit or self.page_size, self.page_size)
        return list(islice(self._each(Trashed, "/trash", page_size, query), limit))

    def undelete(
        self,
        name: str,
        *,
        owner: str | None = None,
        new_name: str | None = None,
        trash_id: str | None = None,
    ) -> Undeleted:
        """Brings back the newest of that name, or the one with that id. It is stopped.

        Refused as `still_stopping` until `wait` has seen the deletion through, and as `name_taken`
        if its name is in use again and no `new_name` is given.
        """
        path, body = f"/trash/{segment(name)}/undelete", {"name": new_name}
        return Undeleted.of(self._call("POST", path, body, owner=owner, id=trash_id))

    def purge(
        self,
        name: str,
        *,
        owner: str | None = None,
        trash_id: str | None = None,
        reason: str | None = None,
    ) -> int:
        """Removes for good all of that name in the trash, or the one with that id.

        Returns how many. An environment that has not been deleted is never touched.
        """
        path = f"/trash/{segment(name)}"
        return int(self._call("DELETE", path, owner=owner, id=trash_id, reason=reason)["purged"])

    def empty_trash(
        self,
        *,
        owner: str | None = None,
        everyone: bool = False,
        machine: str | None = None,
        runs: bool | None = None,
        reason: str | None = None,
    ) -> int:
        """Removes for good all that `trash` lists with the same arguments. Returns how many."""
        query = {"owner": owner, "everyone": everyone, "machine": machine, "runs": runs}
        return int(self._call("POST", "/trash/empty", None, **query, reason=reason)["purged"])
