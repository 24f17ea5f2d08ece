"""Booking, changing and cancelling. The clock begins at 0:00 UTC on Tuesday, 1 January 2030."""

from datetime import UTC, datetime

import icalendar
import pytest

from tests.support.portal.api import (
    ask,
    book,
    create,
    get_environment,
    get_reservation,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal

BERLIN = {"time_zone": "Europe/Berlin"}


@pytest.mark.heavy
def test_a_reservation_is_refused_to_a_later_request_with_what_can_be_had(agent, ada, bob):
    made = reserve(ada, "class", "9:00", "12:00", cpus=3)
    assert (made["machine"], made["when"]) == ("m1", "Tue 1 Jan 2030, 09:00 to 12:00 UTC")

    no = refused(book(bob, "late", "8:00", "10:00", cpus=2), "no_room")
    assert no["earliest_start"] == timestamp("12:00")
    assert no["machines"] == {"m1": "has 1 CPU free, beside a reservation"}
    assert (no["smaller"]["cpus"], no["shorter"]) == (1, "1h")
    assert "The earliest start is Tue 1 Jan 2030, 12:00 UTC" in no["detail"]
    assert refused(ask(bob, "long", cpus=2, duration="10h"), "no_room")["shorter"] == "9h"

    reserve(bob, "before", "7:00", "9:00", cpus=4)
    reserve(bob, "after", "12:00", "14:00", cpus=4)
    reserve(bob, "beside", "9:00", "12:00", cpus=no["smaller"]["cpus"])


def test_a_request_with_no_duration_is_guaranteed_up_to_the_next_reservation(agent, ada, bob):
    reserve(ada, "class", "9:00", "12:00", cpus=3)
    made = create(bob, "job", cpus=2)
    assert made["guaranteed_until"] == timestamp("9:00")
    assert "its resources are needed for a reservation" in made["guarantee"]
    assert create(bob, "small", cpus=1)["guaranteed_until"] == timestamp("1 0:00")


def test_a_machine_with_resources_for_the_whole_day_goes_before_a_gap(stage, agent, ada):
    stage.machine("big", cpus=64)
    reserve(ada, "class", "9:00", "12:00", cpus=4, machine="m1")
    assert create(ada, "job")["machine"] == "big"


def test_only_the_owners_environments_use_a_reservation_and_they_use_it_first(
    stage, agent, ada, bob
):
    stage.machine("m2")
    reserve(ada, "mine", "9:00", "12:00", cpus=4, memory="4G", machine="m2")
    stage.reach("9:00")
    drawn = [create(ada, name, cpus=2) for name in ("a", "b", "c")]
    assert [(environment["machine"], environment["reservation"]) for environment in drawn] == [
        *[("m2", "mine")] * 2,
        ("m1", None),
    ]
    assert drawn[0]["guaranteed_until"] == timestamp("12:00")
    ada.post("/environments/a/stop")
    stage.settle()
    refused(ask(bob, "x", cpus=2, machine="m2"), "no_room")


def test_a_reservation_that_was_used_is_kept_through_stops_and_idleness(stage, agent, ada, bob):
    reserve(ada, "mine", "1:00", "20:00", cpus=4)
    stage.reach("1:10")
    create(ada, "job", cpus=4)
    agent.finds("job", quiet_minutes=600)
    stage.reach("12:00")
    stage.reach("13:00")
    assert not get_environment(ada, "job")["borrowed"]
    ada.post("/environments/job/stop")
    stage.reach("15:00")
    assert refused(ask(bob, "x"), "no_room")["earliest_start"] == timestamp("20:00")
    assert ok(ada.post("/environments/job/start"))["reservation"] == "mine"
    assert "idle" not in notifications(ada)


def test_a_reservation_that_nobody_uses_is_released_and_its_later_weeks_stay(
    stage, agent, ada, bob
):
    reserve(ada, "weekly", "9:00", "17:00", cpus=4, weeks=2)
    stage.reach("9:29")
    refused(ask(bob, "x"), "no_room")
    stage.reach("9:30")
    create(bob, "x")
    assert notifications(ada) == ["reservation-open", "reservation-released"]
    assert get_reservation(ada, "weekly")["start"] == timestamp("7 9:00")
    stage.reach("7 9:30")
    refused(ada.get("/reservations/weekly"), "not_found")


def test_a_reservation_starts_a_new_environment_whose_image_is_fetched_beforehand(
    stage, agent, ada
):
    reserve(ada, "run", "2 9:00", "2 17:00", cpus=4, image="big:1", new_environment="train")
    assert (get_environment(ada, "train")["state"], agent.orders()["to_fetch"]) == ("stopped", [])
    refused(ask(ada, "train"), "name_taken")
    stage.reach("1 9:00")
    assert [spec["image"] for spec in agent.orders()["to_fetch"]] == ["big:1"]
    stage.reach("2 8:58")
    assert get_environment(ada, "train")["state"] == "stopped"
    stage.reach("2 8:59")
    train = get_environment(ada, "train")
    assert (train["state"], train["guaranteed_until"]) == ("running", timestamp("2 17:00"))
    assert notifications(ada) == ["running"]

    ada.post("/environments/train/stop")
    stage.reach("2 9:10")
    assert get_environment(ada, "train")["state"] == "stopped"


@pytest.mark.parametrize(
    ("figures", "is_kept"), [((30, False), False), ((5, True), True), (None, True)]
)
def test_an_environment_started_by_a_reservation_must_be_active_to_keep_it(
    stage, agent, ada, figures, is_kept
):
    reserve(ada, "run", "9:00", "17:00", new_environment="train")
    stage.reach("9:00")
    if figures:
        agent.finds("train", *figures)
    stage.reach("9:30")
    assert ada.get("/reservations/run").is_success == is_kept
    assert get_environment(ada, "train")["state"] == "running"


def test_cancelling_removes_a_new_environment_only_if_it_never_ran(stage, agent, ada):
    for name in ("never", "once"):
        reserve(ada, name, "9:00", "17:00", new_environment=name)
    ada.post("/environments/once/start")
    stage.settle()
    for name in ("never", "once"):
        ok(ada.delete(f"/reservations/{name}"))
    assert [environment["name"] for environment in ok(ada.get("/environments"))["items"]] == [
        "once"
    ]


def test_a_reservation_takes_an_existing_environment_on_its_machine_at_the_booked_size(
    stage, agent, ada
):
    stage.machine("big", cpus=8)
    create(ada, "job", machine="big", cpus=1)
    stage.settle()
    ada.post("/environments/job/stop")
    stage.settle()
    assert reserve(ada, "run", "9:00", "17:00", environment="job", cpus=3)["machine"] == "big"
    no = refused(book(ada, "too", "9:00", "10:00", environment="job", cpus=6), "no_room")
    assert '"big" has 5 CPUs free' in no["detail"]
    assert (
        "disk"
        in refused(book(ada, "x", "1:00", "2:00", environment="job", disk="1G"), "invalid")[
            "detail"
        ]
    )
    stage.reach("9:00")
    work = get_environment(ada, "job")
    assert (work["state"], work["cpus"], work["reservation"]) == ("running", 3, "run")


def test_a_running_environment_goes_into_its_reservation_without_a_stop(stage, ada, bob):
    agent = stage.machine(cards=[gpu("GPU-a"), gpu("GPU-b")])
    create(ada, "train", gpus=1, cpus=4, duration="10h")
    stage.settle()
    before = agent.start_of("train")
    made = reserve(ada, "more", "8:00", "20:00", environment="train")
    assert made["cards"] == before["cards"]
    for time in ("7:50", "8:00", "11:00"):
        stage.reach(time)
    assert agent.start_of("train") == before
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("20:00")


def test_cancelling_leaves_a_running_environment_the_guarantee_that_it_had(stage, agent, ada, bob):
    create(ada, "train", cpus=4, duration="10h")
    reserve(ada, "more", "8:00", "20:00", environment="train")
    ok(ada.delete("/reservations/more"))
    assert refused(book(bob, "x", "9:00", "11:00"), "no_room")["earliest_start"] == timestamp(
        "10:00"
    )


@pytest.mark.heavy
def test_an_owner_is_not_preempted_by_her_own_reservations(stage, agent, ada):
    reserve(ada, "first", "9:00", "12:00", cpus=4)
    reserve(ada, "second", "12:00", "15:00", cpus=4)
    stage.reach("8:55")
    create(ada, "early", cpus=4)
    agent.finds("early", 0, was_active=True)
    for time in ("8:59", "9:00", "11:00", "11:50", "12:00", "12:40"):
        stage.reach(time)
    early = get_environment(ada, "early")
    assert (early["state"], early["reservation"]) == ("running", "second")
    assert not {"stop-coming", "guarantee-ending"} & set(notifications(ada))


def test_a_groups_reservation_serves_its_members_alone(directory, portal):
    for name in ("ada", "bob", "eve"):
        directory.add_person(name)
    directory.add_group("vision", "ada", "bob")
    stage = portal()
    stage.machine()
    ada, bob, eve = map(stage.signed_in, ("ada", "bob", "eve"))
    no = refused(book(eve, "x", "9:00", "12:00", group="vision"), "invalid")
    assert no["detail"].startswith('You are in no group named "vision".')
    reserve(ada, "class", "9:00", "12:00", cpus=4, memory="4G", group="@Vision")
    stage.reach("9:00")
    assert create(bob, "lesson")["reservation"] == "class"
    refused(ask(eve, "lesson"), "no_room")
    assert [reservation["name"] for reservation in ok(bob.get("/reservations"))["items"]] == [
        "class"
    ]
    refused(bob.delete("/reservations/class?owner=ada"), "forbidden")
    refused(eve.get("/reservations/class?owner=ada"), "not_found")


def test_weeks_are_booked_all_or_not_at_all(stage, agent, ada, bob):
    reserve(bob, "exam", "14 8:00", "14 11:00", cpus=3)
    before = stage.dump_without_demand()
    no = refused(
        book(ada, "class", "9:00", "12:00", cpus=2, weeks=4, new_environment="x"), "no_room"
    )
    assert stage.dump_without_demand() == before
    assert "Tue 15 Jan 2030, 09:00 to 12:00 UTC" in no["detail"]
    assert (no["earliest_start"], no["smaller"]["cpus"]) == (timestamp("11:00"), 1)
    assert len(reserve(ada, "class", "11:00", "14:00", cpus=2, weeks=4)["times"]) == 4


def test_weeks_keep_to_one_machine_where_one_has_capacity_for_all(stage, agent, ada, bob):
    stage.machine("m2")
    reserve(bob, "a", "7 9:00", "7 12:00", cpus=4, machine="m1")
    times = reserve(ada, "class", "9:00", "12:00", weeks=3)["times"]
    assert {occurrence["machine"] for occurrence in times} == {"m2"}
    reserve(bob, "b", "14 9:00", "14 12:00", cpus=3, machine="m2")
    no = refused(book(ada, "x", "9:00", "12:00", weeks=3, new_environment="x"), "no_room")
    assert "must use the same machine every week" in no["detail"]
    assert {
        occurrence["machine"] for occurrence in reserve(ada, "x", "9:00", "12:00", weeks=3)["times"]
    } == {"m1", "m2"}


def test_weekly_at_nine_in_berlin_stays_nine_across_the_end_of_october(agent, ada):
    body = {"name": "class", "start": "21 October 9:00", "end": "11:00", "weeks": 2}
    times = ok(ada.post("/reservations", json=body | BERLIN))["times"]
    assert [occurrence["start"] for occurrence in times] == [
        "2030-10-21T07:00:00Z",
        "2030-10-28T08:00:00Z",
    ]
    assert times[1]["when"] == "Mon 28 Oct 2030, 09:00 to 11:00 CET"


@pytest.mark.parametrize(
    ("start", "weeks", "words"),
    [
        ("31 March 2:30", 1, "clocks in Europe/Berlin skip that time"),
        ("24 March 2:30", 2, "In week 2, start cannot be 02:30 on 31 Mar 2030"),
        ("27 October 2:30", 1, "Write 2030-10-27T02:30+02:00 or 2030-10-27T02:30+01:00"),
        ("20 October 2:30", 2, "In week 2, start is unclear: 02:30 on 27 Oct 2030 comes twice"),
    ],
)
def test_half_past_two_on_a_day_that_skips_or_repeats_it_is_refused(
    agent, ada, start, weeks, words
):
    body = {"name": "night", "start": start, "duration": "4h", "weeks": weeks}
    assert words in refused(ada.post("/reservations", json=body | BERLIN), "invalid")["detail"]


def test_times_are_read_and_shown_in_the_persons_own_zone(agent, ada):
    assert (
        ok(ada.put("/me/preferences", json={"time_zone": "new york"}))["time_zone"]
        == "America/New_York"
    )
    made = ok(
        ada.post("/reservations", json={"name": "x", "start": "Tomorrow 9:00", "duration": "1h30m"})
    )
    assert (made["start"], made["when"]) == (
        timestamp("14:00"),
        "Tue 1 Jan 2030, 09:00 to 10:30 EST",
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"start": "2029-12-31T00:00:00Z", "end": "9:00"}, "start is in the past"),
        ({"start": "03/04 9:00", "duration": "1h"}, "3 April 2030 or 4 March 2030"),
        ({"start": "9:00", "end": timestamp("8:00")}, "end must be after the start"),
        ({"start": "9:00"}, "end is missing"),
        ({"end": "9:00"}, "start is missing"),
        ({"start": "9:00", "end": "10:00", "duration": "1h"}, "Give one of them"),
        ({"start": "9:00", "end": "2032-01-01"}, "at most 365d after start"),
        ({"start": "9:00", "duration": "8d", "weeks": 2}, "at most a week after start"),
        ({"start": "9:00", "duration": "1h", "weeks": 0}, "weeks must be at least 1"),
        ({"start": "9:00", "duration": "1h", "memory": "16"}, "write 16G or 16M"),
        ({"start": "9:00", "duration": "1h", "time_zone": "../etc"}, "must be a time zone"),
        ({"start": "9:00", "duration": "1h", "environment": "no"}, "no environment named"),
        ({"start": 1893488400, "duration": "1h"}, "start must be text"),
        ({"start": "9999-12-31T23:00:00-12:00", "duration": "1h"}, "in the years 1970 to 2199"),
    ],
)
def test_a_bad_reservation_is_refused_with_its_cause(stage, agent, ada, fields, words):
    before = stage.dump()
    assert (
        words
        in refused(ada.post("/reservations", json={"name": "x"} | fields), "invalid")["detail"]
    )
    assert stage.dump() == before


def test_a_change_that_does_not_fit_leaves_the_reservation_as_before(stage, agent, ada, bob):
    reserve(ada, "class", "9:00", "12:00", cpus=2, weeks=3)
    reserve(bob, "other", "14 10:00", "14 13:00", cpus=2)
    before = stage.dump_without_demand()
    refused(ada.patch("/reservations/class", json={"cpus": 3}), "no_room")
    refused(ada.patch("/reservations/class", json={"cpus": 5}), "never_fits")
    assert stage.dump_without_demand() == before

    earlier = {"start": "7:00", "end": "10:00", "cpus": 4}
    changed = ok(ada.patch("/reservations/class", json=earlier))
    assert [(occurrence["start"], occurrence["end"]) for occurrence in changed["times"]] == [
        (timestamp(f"{day} 7:00"), timestamp(f"{day} 10:00")) for day in (0, 7, 14)
    ]


def test_an_active_reservation_is_extended_with_what_runs_in_it(stage, agent, ada):
    reserve(ada, "mine", "9:00", "12:00", cpus=4, weeks=2)
    stage.reach("9:00")
    create(ada, "job", cpus=3, duration="1h")
    stage.reach("11:00")
    refused(ada.patch("/reservations/mine", json={"cpus": 2}), "still_running")
    changed = ok(ada.patch("/reservations/mine", json={"end": "15:00"}))
    assert [occurrence["end"] for occurrence in changed["times"]] == [
        timestamp("15:00"),
        timestamp("7 15:00"),
    ]
    assert (changed["start"], changed["state"]) == (timestamp("9:00"), "used")
    assert get_environment(ada, "job")["guaranteed_until"] == timestamp("15:00")


def test_a_change_in_a_later_week_applies_to_the_remaining_occurrences(stage, agent, ada):
    reserve(ada, "class", "9:00", "12:00", weeks=3)
    stage.reach("3 0:00")
    changed = ok(ada.patch("/reservations/class", json={"cpus": 2}))
    assert [occurrence["start"] for occurrence in changed["times"]] == [
        timestamp("7 9:00"),
        timestamp("14 9:00"),
    ]


def test_an_admins_cancellation_notifies_the_owner_and_stops_nothing(stage, agent, ada):
    reserve(ada, "mine", "0:00", "12:00", cpus=4)
    create(ada, "job", cpus=4)
    ok(stage.admin.delete("/reservations/mine?owner=ada"))
    stage.settle()
    assert notifications(ada, "reservation-cancelled") == [
        'User "admin" has cancelled your reservation "mine".'
    ]
    work = get_environment(ada, "job")
    assert (work["state"], work["borrowed"], work["reservation"]) == ("running", False, None)


def test_a_reservation_for_a_new_environment_holds_its_disk_space(stage, agent, ada, bob):
    reserve(ada, "run", "9:00", "17:00", disk="80G", new_environment="train")
    assert refused(ask(bob, "x", disk="30G"), "no_room")["smaller"]["disk"] == "20G"
    create(bob, "x", disk="20G")
    stage.reach("9:00")
    assert get_environment(ada, "train")["state"] == "running"


def test_the_calendar_feed_lists_each_occurrence_until_it_is_revoked(stage, agent, ada, bob):
    reserve(ada, "class", "9:00", "12:00", weeks=2)
    reserve(bob, "other", "9:00", "12:00")
    path = ok(ada.post("/me/feed"))["url"].removeprefix(stage.lab.settings.portal.url)
    reply = stage.browser().get(path)
    assert reply.headers["content-type"].startswith("text/calendar")
    events = icalendar.Calendar.from_ical(reply.content).events
    assert [(event["summary"], event.start) for event in events] == [
        ("Labyard: class", datetime(2030, 1, day, 9, tzinfo=UTC)) for day in (1, 8)
    ]
    assert len({event["uid"] for event in events}) == 2

    assert stage.caller(path.split("/")[-1].removesuffix(".ics")).get("/me").status_code == 401
    ada.post("/me/feed")
    assert stage.browser().get(path).status_code == 404


def test_the_calendar_feed_keeps_what_has_taken_place_for_30_days(stage, agent, ada, bob):
    create(ada, "x")
    stage.settle()
    reserve(ada, "used", "9:00", "12:00", environment="x")
    reserve(ada, "unused", "13:00", "15:00")
    reserve(ada, "cancelled", "16:00", "17:00")
    reserve(bob, "other", "9:00", "12:00")
    path = ok(ada.post("/me/feed"))["url"].removeprefix(stage.lab.settings.portal.url)

    def events():
        found = icalendar.Calendar.from_ical(stage.browser().get(path).content).events
        return {event["summary"].removeprefix("Labyard: "): event for event in found}

    before = events()
    ada.delete("/reservations/cancelled")
    stage.reach("9:00", "12:00", "13:00", "14:00", "18:00")
    assert ok(ada.get("/reservations"))["items"] == []
    after = events()
    assert {name: (event.start.hour, event.end.hour) for name, event in after.items()} == {
        "used": (9, 12),
        "unused": (13, 14),
    }
    for name, event in after.items():
        assert (event["uid"], event["location"]) == (before[name]["uid"], "m1")
        assert event["sequence"] > before[name]["sequence"]
        assert ("released early" in event["description"]) == (name == "unused")

    stage.reach("30 11:59")
    assert set(events()) == {"used", "unused"}
    stage.reach("30 15:00")
    assert events() == {}


def test_the_calendar_names_only_what_the_caller_may_see(stage, agent, ada, bob):
    create(ada, "job", duration="2h")
    reserve(ada, "class", "9:00", "12:00", weeks=2)
    for person, names in ((ada, ["ada/job", "ada/class"]), (bob, [None, None])):
        entries = ok(person.get("/calendar"))["items"]
        assert [entry["what"] for entry in entries] == ["guarantee", "reservation"]
        assert [entry["name"] for entry in entries] == names


def test_a_running_environment_can_be_booked_on_another_machine(stage, agent, ada, bob):
    create(ada, "x", duration="1h")
    stage.machine("m2")
    stage.settle()
    reserve(bob, "all", "9:00", "10:00", cpus=4, machine="m1")
    assert reserve(ada, "r", "9:00", "10:00", environment="x")["machine"] == "m2"
