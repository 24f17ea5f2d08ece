from collections.abc import Iterator, Mapping
from typing import Any

from labyard.connection import Connection
from labyard.models import R

SECONDS_FOR_A_RESTART = 30
"""For how long waiting and listening bear with a portal that does not answer."""


class Calls:
    _connection: Connection
    page_size = 500
    """How many items of a list are fetched at a time. Methods return them all."""

    def _call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **query: object
    ) -> Any:
        return self._connection.call(method, path, body, **query)

    def _list(self, kind: type[R], path: str, **query: object) -> list[R]:
        return list(self._each(kind, path, self.page_size, query))

    def _each(
        self, kind: type[R], path: str, page_size: int, query: Mapping[str, Any]
    ) -> Iterator[R]:
        cursor = None
        while True:
            page = self._call("GET", path, **query, limit=page_size, cursor=cursor)
            yield from map(kind.of, page["items"])
            if not (cursor := page.get("next")):
                return
