from datetime import date, timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page
from backend.pages.timeline import Timeline
from backend.pages.visitors import SignedIn
from backend.protocol.times import LAST_YEAR
from backend.services.machines import calendar, view
from backend.services.people import view as people
from backend.services.spans import Span
from backend.web.dependencies import TheLab

router = APIRouter()


@router.get("/calendar")
def show(
    request: Request,
    visitor: SignedIn,
    lab: TheLab,
    span: Literal["day", "week"] = "week",
    day: date | None = None,
    gpus: bool = False,
) -> Response:
    """Nothing can be booked in the past, so it begins today at the earliest."""
    actor, now = visitor.actor, lab.now()
    today = now.astimezone(actor.zone).date()
    first = min(max(day or today, today), date(LAST_YEAR, 1, 1))
    timeline = Timeline(actor, first, 7 if span == "week" else 1, now)
    shown = Span(start=max(now, timeline.start).isoformat(), end=timeline.end.isoformat())
    machines = [one for one in view.listing(lab, actor) if one.processor]
    rows = timeline.rows(
        [one for one in machines if one.gpus or not gpus], calendar.entries(lab, actor, shown)
    )
    return page(
        request,
        "calendar.html",
        timeline=timeline,
        rows=rows,
        has_both=len({bool(one.gpus) for one in machines}) > 1,
        last=first + timedelta(timeline.days - 1),
        before=first > today and first - timedelta(timeline.days),
        after=first + timedelta(timeline.days),
        me=people.me(lab, actor),
    )
