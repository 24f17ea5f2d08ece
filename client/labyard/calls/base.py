"""The base class of all calls, which follows the pages of a list."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from labyard.errors import LabyardError
from labyard.models import R

if TYPE_CHECKING:
    from labyard.connection import Connection

Body = Mapping[str, Any] | None

SECONDS_FOR_A_RESTART = 30
"""How long waits and event streams retry while the portal does not answer."""


def segment(name: str) -> str:
    """Quote a name as one segment of a path, so that it cannot reach another route."""
    if not name.strip(". ") or "/" in name:
        raise LabyardError(f'"{name}" is not a name: names have letters, digits and hyphens.')
    return quote(name, safe="", errors="replace")


class Calls:
    _connection: "Connection"
    page_size = 500
    """How many items of a list are fetched at a time. Methods return them all."""

    def _call(self, method: str, path: str, body: Body = None, **query: object) -> Any:
        return self._connection.call(method, path, body, **query)

    def _list(self, kind: type[R], path: str, **query: object) -> list[R]:
        return list(self._each(kind, path, self.page_size, query))

    def _first(self, kind: type[R], path: str, limit: int | None, **query: object) -> list[R]:
        page_size = min(limit or self.page_size, self.page_size)
        return list(islice(self._each(kind, path, page_size, query), limit))

    def _each(
        self, kind: type[R], path: str, page_size: int, query: Mapping[str, Any]
    ) -> Iterator[R]:
        cursor = None
        while True:
            page = self._call("GET", path, **query, limit=page_size, cursor=cursor)
            yield from map(kind.of, page["items"])
            if not (cursor := page.get("next")):
                return
