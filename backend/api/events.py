"""Routes that stay open: the event stream, and what the waiting routes share with it.

The stream sends the present state and not each step, so a client cannot miss anything.
"""

import asyncio
import json
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from backend.api.callers import Bearer, Caller
from backend.services.admin import event_stream
from backend.services.admin.event_stream import Event, Follower
from backend.services.core import Actor, Lab, Problem
from backend.services.workloads.environments.records import is_oneself
from backend.web.dependencies import TheLab
from backend.web.problems import body_of

router = APIRouter(tags=["events"])

# A machine that goes offline, or a token that expires, announces nothing.
_SECONDS_BETWEEN_CHECKS = 5
# Changes come in bursts, and other people's requests need the portal too.
_LEAST_REST, _REST_PER_CHECK = 0.05, 8
# A Kerberos ticket is presented once, and the portal does not see it expire.
_MOST_SECONDS_BY_TICKET = 3600


class Watcher:
    def __init__(self, lab: Lab, actor: Actor, token: str | None) -> None:
        self._lab, self._actor, self._token = lab, actor, token

    def is_of_others(self, owner: str | None) -> bool:
        return not is_oneself(self._lab, self._actor, owner)

    def during(
        self, seconds: float, also_of_others: bool, *topics: str
    ) -> "aclosing[AsyncGenerator[Actor, None]]":
        """Yield the caller with their present rights: at once, and after each relevant change."""
        if self._token is None:
            seconds = min(seconds, _MOST_SECONDS_BY_TICKET)
        return aclosing(self._each(time.monotonic() + seconds, also_of_others, *topics))

    async def _each(
        self, deadline: float, also_of_others: bool, *topics: str
    ) -> AsyncGenerator[Actor, None]:
        lab, actor = self._lab, self._actor
        with lab.changes.watch(*event_stream.topics_of(actor, also_of_others), *topics) as watch:
            while True:
                began = time.monotonic()
                yield actor
                if (now := time.monotonic()) >= deadline:
                    return
                await asyncio.sleep(min(_LEAST_REST + (now - began) * _REST_PER_CHECK, 1))
                if not await watch.wait(min(deadline - time.monotonic(), _SECONDS_BETWEEN_CHECKS)):
                    return
                actor = await run_in_threadpool(
                    event_stream.reauthenticate, lab, actor, self._token
                )


async def _watcher(caller: Caller, bearer: Bearer) -> Watcher:
    return Watcher(caller.lab, caller.actor, bearer.credentials if bearer else None)


TheWatcher = Annotated[Watcher, Depends(_watcher)]


_KINDS = "environment environment_gone reservation reservation_gone notice ready refused"
_EVENT = {
    "type": "object",
    "required": ["event", "data"],
    "properties": {
        "event": {"type": "string", "enum": _KINDS.split()},
        "data": {"type": "string", "contentMediaType": "application/json"},
        "id": {"type": "string", "description": "For Last-Event-ID."},
    },
}
_EVENTS: dict[int | str, dict[str, Any]] = {
    200: {"description": "Events like this.", "content": {"text/event-stream": {"schema": _EVENT}}}
}


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/events", response_class=EventStream, responses=_EVENTS)
async def follow_events(
    watcher: TheWatcher,
    lab: TheLab,
    response: Response,
    everyone: Annotated[
        bool, Query(description="Also include other people's, if the caller may see them.")
    ] = False,
    wait: Annotated[
        int | None,
        Query(
            ge=0,
            le=86400,
            description="End the stream after this many seconds. By default, it stays open.",
        ),
    ] = None,
    last_event_id: Annotated[
        int | None,
        Header(
            ge=0,
            description="The ID of the last event from an earlier stream, to get the "
            "notifications that were missed.",
        ),
    ] = None,
) -> Response:
    """Sends changes as they happen, as server-sent events with JSON data.

    The stream begins with an `environment` or `reservation` event for each one that exists,
    followed by `ready`. After that, it sends those two events on each change, and also
    `environment_gone`, `reservation_gone` and `notice`. If the caller loses access, the last event
    is `refused`, and its data describes the error.
    """
    follower = Follower(everyone, last_event_id)

    async def stream() -> AsyncIterator[str]:
        try:
            # A group's reservations are other people's too.
            async with watcher.during(math.inf if wait is None else wait, True) as callers:
                async for actor in callers:
                    news = await run_in_threadpool(follower.news, lab, actor)
                    # A comment keeps proxies from closing a quiet stream.
                    yield "".join(map(_written, news)) or ":\n\n"
        except Problem as problem:
            yield f"event: refused\ndata: {json.dumps(body_of(problem))}\n\n"

    # The header keeps nginx from holding events back.
    return EventStream(stream(), headers={**response.headers, "X-Accel-Buffering": "no"})


def _written(event: Event) -> str:
    resume = "" if event.last_notice is None else f"id: {event.last_notice}\n"
    # In ASCII, since some readers take U+2028 for the end of a line.
    data = json.dumps(event.data.model_dump(mode="json"))
    return f"event: {event.kind}\n{resume}data: {data}\n\n"
