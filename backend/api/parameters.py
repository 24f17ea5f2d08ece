"""What many routes share: paged lists, and the Idempotency-Key header."""

from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Header, Query
from pydantic import BaseModel, Field

from backend.services.core import Invalid
from backend.services.core.paging import Page, PageRequest

T = TypeVar("T")

_LIMIT = "The maximum number of items to return. By default, all are returned."
_CURSOR = "To get the next page, send the value of `next` from the previous reply."


class Items(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(
        default=None,
        exclude_if=lambda cursor: cursor is None,
        description="Send this as `cursor` to get the next page. It is missing on the last page.",
    )


def items(page: Page[T]) -> Items[T]:
    return Items(items=page.items, next=page.next)


class PageFields(BaseModel):
    """For a route whose query is one model, beside which FastAPI allows no other parameter."""

    limit: int | None = Field(default=None, ge=1, le=1000, description=_LIMIT)
    cursor: str | None = Field(default=None, max_length=4096, description=_CURSOR)

    @property
    def page(self) -> PageRequest:
        return PageRequest(self.limit, self.cursor)


async def _page(
    limit: Annotated[int | None, Query(ge=1, le=1000, description=_LIMIT)] = None,
    cursor: Annotated[str | None, Query(max_length=4096, description=_CURSOR)] = None,
) -> PageRequest:
    return PageRequest(limit, cursor)


ThePage = Annotated[PageRequest, Depends(_page)]


_NAME, _LONGEST = "Idempotency-Key", 255
_HELP = (
    "A unique value, such as a UUID, that makes it safe to repeat the request. For one day, a "
    "request with the same key gets the first reply again, and changes nothing."
)


async def _key(
    sent: Annotated[str | None, Header(alias=_NAME, description=_HELP)] = None,
) -> str | None:
    if sent is None:
        return None
    # The IETF's draft puts it in quotes, and most programs do not.
    key = sent.strip('"')
    if not (0 < len(key) <= _LONGEST and key.isascii() and key.isprintable()):
        raise Invalid(f"{_NAME} must be 1 to {_LONGEST} printable ASCII characters.", field=_NAME)
    return key


IdempotencyKey = Annotated[str | None, Depends(_key)]
