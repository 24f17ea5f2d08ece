"""Long lists: searched, and shown a part at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query

from backend.protocol.names import folded

T = TypeVar("T")
View = TypeVar("View")

ROWS = 50


@dataclass(frozen=True)
class Part(Generic[T]):
    rows: list[T]
    number: int
    last: int
    total: int
    search: str

    def shown(self, views_of: Callable[[list[T]], list[View]]) -> "Part[View]":
        """For a long list, of which only this part is worth looking at closely."""
        return Part(views_of(self.rows), self.number, self.last, self.total, self.search)


@dataclass(frozen=True)
class Asked:
    q: Annotated[str, Query(max_length=256)] = ""
    page: Annotated[int, Query(ge=1)] = 1

    def of(self, items: Iterable[T], texts: Callable[[T], Iterable[object]]) -> Part[T]:
        """Each word of the search must be in one of an item's `texts`."""
        words = folded(self.q).split()

        def matches(item: T) -> bool:
            text = folded(" ".join(str(one) for one in texts(item) if one))
            return all(word in text for word in words)

        found = list(filter(matches, items) if words else items)
        last = max(1, -(-len(found) // ROWS))
        number = min(self.page, last)
        return Part(found[(number - 1) * ROWS : number * ROWS], number, last, len(found), self.q)


Looking = Annotated[Asked, Depends()]
