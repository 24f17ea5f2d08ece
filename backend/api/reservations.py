"""Routes for reservations, and for what is available when."""

from typing import Annotated

from fastapi import APIRouter, Query

from backend.api.callers import Caller
from backend.api.parameters import IdempotencyKey, Items, PageFields, ThePage, items
from backend.services.admin.machines import calendar
from backend.services.catalog import presets
from backend.services.core import Description
from backend.services.core.spans import Span
from backend.services.workloads import availability
from backend.services.workloads.environments import view as environments
from backend.services.workloads.reservations import feed, manage, seat_taking, view
from backend.services.workloads.reservations.manage import NewReservation, ReservationChange
from backend.services.workloads.reservations.view import ReservationView

router = APIRouter(tags=["reservations"])
availability_router = APIRouter(tags=["availability"])


@router.post("/reservations", status_code=201)
def reserve(body: NewReservation, caller: Caller, key: IdempotencyKey) -> ReservationView:
    """Reserves resources for a later time, once or every week."""
    return caller.call(manage.reserve, body, key)


@router.get("/reservations")
def list_reservations(
    caller: Caller, page: ThePage, everyone: bool = False
) -> Items[ReservationView]:
    """Lists the reservations of the caller and of their groups, earliest first."""
    return items(caller.call(view.listing, everyone, page))


@router.get("/reservations/{name}")
def show_reservation(name: str, caller: Caller, owner: str | None = None) -> ReservationView:
    """Returns a reservation with all its occurrences."""
    return caller.call(view.show, name, owner)


@router.patch("/reservations/{name}")
def change_reservation(
    name: str, body: ReservationChange, caller: Caller, owner: str | None = None
) -> ReservationView:
    """Changes all remaining occurrences of a reservation."""
    return caller.call(manage.change, name, body, owner)


@router.post("/reservations/{name}/preview")
def preview_reservation_change(
    name: str, body: ReservationChange, caller: Caller, owner: str | None = None
) -> ReservationView:
    """Returns the reservation as it would be after this change. Nothing is saved."""
    return caller.call(manage.preview_change, name, body, owner)


@router.post("/reservations/{name}/skip")
def skip_reservation_week(
    name: str, body: manage.SkippedWeek, caller: Caller, owner: str | None = None
) -> view.TimeView:
    """Cancels one occurrence, and returns it. If it was the last one, the reservation ends."""
    return caller.call(manage.skip, name, body, owner)


@router.post("/reservations/{name}/seat")
def take_seat(name: str, caller: Caller, owner: str | None = None) -> environments.EnvironmentView:
    """Starts the caller's environment in a free seat of a class. The first call creates it."""
    return caller.call(seat_taking.take, name, owner)


@router.delete("/reservations/{name}", status_code=204)
def cancel_reservation(
    name: str, caller: Caller, owner: str | None = None, reason: Description = ""
) -> None:
    """Cancels a reservation. If it belongs to someone else, the owner is sent the `reason`."""
    caller.call(manage.cancel, name, owner, reason)


@router.post("/me/feed", status_code=201, summary="Create Calendar Feed")
def new_feed(caller: Caller) -> feed.FeedView:
    """Creates a URL that shows the caller's reservations in a calendar app.

    Any earlier URL stops working.
    """
    return caller.call(feed.new_address)


@router.delete("/me/feed", status_code=204)
def revoke_feed(caller: Caller) -> None:
    """Disables the URL of the caller's calendar feed."""
    caller.call(feed.revoke)


class PagedSpan(PageFields, Span):
    pass


@availability_router.post("/availability", summary="Check Availability")
def ask(body: availability.Question, caller: Caller) -> availability.Availability:
    """Checks whether the lab has enough free resources for a request, and offers alternatives."""
    return caller.call(availability.ask, body)


@availability_router.get("/calendar")
def show_calendar(span: Annotated[PagedSpan, Query()], caller: Caller) -> Items[calendar.EntryView]:
    """Lists the bookings of each machine in a period."""
    return items(caller.call(calendar.entries, span, span.page))


@availability_router.get("/queue")
def show_queue(caller: Caller, page: ThePage) -> Items[environments.EnvironmentView]:
    """Lists the environments that are waiting in the queue, if the caller may see them."""
    return items(caller.call(environments.queued, page))


@availability_router.get("/presets")
def list_presets(caller: Caller, page: ThePage) -> Items[presets.PresetView]:
    """Lists the lab's presets, which are named sizes."""
    return items(caller.call(presets.listing, page))


@availability_router.post("/presets", status_code=201)
def set_preset(body: presets.NewPreset, caller: Caller) -> presets.PresetView:
    """Creates or replaces a preset."""
    return caller.call(presets.put, body)


@availability_router.delete("/presets/{preset}", status_code=204)
def remove_preset(preset: str, caller: Caller) -> None:
    """Removes a preset. Environments that were created from it do not change."""
    caller.call(presets.remove, preset)
