"""What is counted as leased and as used."""

import pytest

from tests.support.portal.api import create, gpu, ok, refused, reserve
from tests.support.portal.stage import GIB, Stage, at, timestamp

pytestmark = pytest.mark.portal


@pytest.fixture
def stage(tmp_path):
    """A stage on which a report every 15 minutes keeps a machine online."""
    with Stage(tmp_path, portal={"offline_after": "15m"}) as stage:
        yield stage


def work(stage, minutes):
    for _ in range(minutes // 15):
        stage.advance(minutes=15)
        stage.settle()


def uses(agent, name, cpus, gib=1):
    usage = {"cpu_millis": int(cpus * 1000), "memory_bytes": gib * GIB, "disk_bytes": GIB // 2}
    agent.insides[name] = {"usage": usage}


def report(person, **query):
    return ok(person.get("/usage", params={"start": timestamp("0:00"), **query}))


def hours(person, resource="cpu_hours", parts=("leased", "used"), **query):
    rows = report(person, **query)["rows"]
    return {row["name"]: tuple(row[resource][part] for part in parts) for row in rows}


def levels(person, name, resource="cpus", span="day"):
    """Return the values of the chart's steps since the stage began."""
    points = ok(person.get(f"/environments/{name}/usage", params={"span": span}))["points"]
    return [tuple(point[resource].values()) for point in points if point["at"] >= timestamp("0:00")]


def test_a_chart_appears_after_a_minute_and_later_omits_an_incomplete_last_step(stage, agent, ada):
    def last_step():
        last = report(stage.admin, start="1d ago")["series"][-1]
        return last["at"], last["cpus"]["leased"]

    create(ada, "x", cpus=4)
    stage.reach("0:00", "0:02")
    assert last_step() == (timestamp("0:00"), 4)
    stage.reach("0:17")
    assert last_step() == (timestamp("0:00"), 4)


def test_figures_are_weighted_by_their_time(stage, agent, ada):
    create(ada, "x", cpus=4, memory="4G", disk="2G")
    stage.settle()
    for cpus, seconds in ((4, 5), (0, 10), (1, 45), (2, 90), (0, 30)):
        uses(agent, "x", cpus, gib=3)
        stage.advance(seconds=seconds)
        agent.obey()
    assert levels(ada, "x", span="hour") == [(4, 1.083), (4, 2), (4, 1)]
    assert levels(ada, "x", "memory_bytes", "month") == [(4 * GIB, 3 * GIB)]
    assert levels(ada, "x", "disk_bytes", "week") == [(2 * GIB, GIB / 2)]
    assert levels(ada, "x", "gpus") == [(None, None)]
    assert hours(ada) == {"ada": (0.2, 0.068)}
    assert hours(ada, "memory_gib_hours") == {"ada": (0.2, 0.15)}


def test_an_offline_machine_leaves_a_gap_in_usage_while_its_leases_still_count(stage, agent, ada):
    create(ada, "x", cpus=2)
    uses(agent, "x", 1)
    stage.settle()
    work(stage, 15)
    agent.is_silent = True
    work(stage, 30)
    assert hours(ada) == {"ada": (1.5, 0.25)}
    agent.is_silent = False
    work(stage, 30)
    assert levels(ada, "x") == [(2, 1), (2, None), (2, None), (2, None), (2, 1)]
    assert levels(ada, "x", span="month") == [(2, 1)]
    assert hours(ada, parts=("leased", "unmeasured", "used_share")) == {"ada": (2.5, 1.5, 0.5)}
    series = report(stage.admin, by="machine")["series"]
    assert series[1]["cpus"] == {"leased": 2, "used": None, "offered": 4, "outside": None}


def test_a_portal_that_was_down_for_weeks_still_knows_what_was_leased(stage, agent, ada):
    create(ada, "x", cpus=2)
    uses(agent, "x", 1)
    stage.settle()
    reserve(ada, "missed", "3 9:00", "3 12:00", cpus=1)
    stage.reach("40 0:00")
    assert hours(ada, parts=("leased", "booked", "used")) == {"ada": (40 * 48 + 3, 3, None)}
    assert levels(ada, "x", span="hour") == [(2, None)] * 60
    assert levels(ada, "x", span="month") == [(2, None)] * 120


def test_a_resize_and_a_stop_count_from_their_moment(stage, agent, ada):
    create(ada, "x", cpus=1, memory="1G")
    stage.settle()
    start = agent.start_of("x")
    stage.now = at("1:00")
    agent.saw(start, "running")
    stage.now = at("1:15")
    ok(ada.post("/environments/x/resize", json={"cpus": 3}))
    stage.now = at("1:30")
    agent.report(starts=[{"id": start["id"], "observed": "running", "size": [3000, GIB]}])
    ok(ada.post("/environments/x/resize", json={"cpus": 2}))
    stage.now = at("1:45")
    agent.report(starts=[{"id": start["id"], "observed": "running", "size": [2000, GIB]}])
    ok(ada.post("/environments/x/stop"))
    stage.reach("2:00", "2:15")
    stage.now = at("2:30")
    ok(ada.post("/environments/x/start"))
    stage.reach("2:45")
    assert [held for held, _ in levels(ada, "x")] == [1, 1, 1, 1, 1, 3, 3, 2, None, None, 2]
    assert hours(ada) == {"ada": (3.75, None)}


def test_those_who_share_a_gpu_share_its_use(stage, ada, bob):
    cards = [gpu("GPU-a", use_percent=90, used_memory_bytes=30 * GIB)]
    cards += [gpu("GPU-b", "T4", use_percent=20), gpu("MIG-c", "L4", used_memory_bytes=GIB)]
    stage.machine(cards=cards)
    ok(stage.admin.patch("/machines/m1", json={"shares_cards": True}))
    create(ada, "x", gpu_share=0.5, gpu_models="A100", cpus=1, memory="1G")
    create(bob, "y", gpu_share=0.25, gpu_models="A100", cpus=1, memory="1G")
    create(bob, "z", gpu_models="L4", cpus=1, memory="1G")
    stage.settle()
    work(stage, 60)
    parts = ("leased", "used", "unmeasured")
    assert hours(stage.admin, "gpu_hours", parts) == {"ada": (0.5, 0.6, 0), "bob": (1.25, 0.3, 1)}
    assert levels(ada, "x", "gpu_memory_bytes", "week") == [(20 * GIB, 20 * GIB)]
    assert levels(bob, "z", "gpus", "week") == [(1, None)]
    parts = ("leased", "used", "offered", "outside")
    assert hours(stage.admin, "gpu_hours", parts, by="machine") == {"m1": (1.75, 0.9, 3, 0.2)}


def test_reserved_resources_count_once_whether_or_not_they_are_used(stage, agent, ada):
    reserve(ada, "paper", "0:15", "3:00", cpus=3, memory="4G")
    work(stage, 30)
    assert create(ada, "x", cpus=2, memory="1G")["reservation"] == "paper"
    uses(agent, "x", 1.5)
    stage.settle()
    work(stage, 30)
    ok(ada.patch("/reservations/paper", json={"cpus": 4}))
    work(stage, 15)
    stage.advance(minutes=15)
    ok(ada.delete("/reservations/paper"))
    agent.obey()
    work(stage, 15)
    series = report(ada)["series"]
    assert [point["cpus"]["leased"] for point in series] == [0, 3, 3, 3, 4, 4, 2]
    assert [point["cpus"]["used"] for point in series] == [0, 0, *[1.5] * 5]
    assert hours(ada, parts=("leased", "booked", "used")) == {"ada": (4.75, 2.25, 1.875)}


def test_a_machines_usage_includes_its_capacity_and_outside_use(stage, agent):
    stage.advance(minutes=15)
    agent.report(surroundings={"outside": {"cpu_millis": 2000, "memory_bytes": 2**63 - 1}})
    assert hours(stage.admin, parts=("offered", "outside"), by="machine") == {"m1": (1, 0.5)}


def test_a_clock_that_is_set_back_counts_nothing_twice(stage, agent, ada):
    create(ada, "x", cpus=2)
    uses(agent, "x", 1)
    stage.settle()
    work(stage, 30)
    stage.now = at("0:15")
    agent.obey()
    work(stage, 45)
    assert hours(ada) == {"ada": (2, 1)}


def test_a_member_sees_their_own_usage_a_manager_their_group_and_an_admin_all(directory, portal):
    for name in ("ada", "bob", "cy", "grace"):
        directory.add_person(name)
    directory.add_group("vision", "ada", "bob")
    directory.add_group("speech", "bob", "cy")
    directory.add_group("leads", "grace")
    stage = portal(managers={"vision": ["leads"]})
    stage.machine(cpus=16, memory=64 * GIB)
    ada, bob, cy, grace = map(stage.signed_in, ("ada", "bob", "cy", "grace"))
    for person, cpus in ((ada, 1), (bob, 2), (cy, 4), (stage.admin, 8)):
        create(person, "x", cpus=cpus)
    stage.reach("0:00", "1:00")

    def leased(person, **query):
        found = report(person, **query)
        rows = {row["name"]: row["cpu_hours"]["leased"] for row in [*found["rows"], found["total"]]}
        assert {point["cpus"]["leased"] for point in found["series"]} == {rows["total"]}
        return rows

    assert leased(ada) == {"ada": 1, "total": 1}
    assert leased(grace) == {"bob": 2, "ada": 1, "total": 3}
    assert leased(grace, by="group") == {"vision": 3, "total": 3}
    groups = {"(no group)": 8, "speech": 6, "vision": 3, "total": 15}
    assert leased(stage.admin, by="group").items() >= groups.items()
    assert leased(stage.admin, by="group", name="@Speech") == {"speech": 6, "total": 6}
    assert leased(stage.admin, group="speech") == {"cy": 4, "bob": 2, "total": 6}
    assert leased(stage.admin, name="Bob") == {"bob": 2, "total": 2}
    assert leased(stage.admin, by="machine", name="m1") == {"m1": 15, "total": 15}
    for path in ("/usage", "/usage.csv"):
        for person, query, code in (
            (ada, "name=bob", "not_found"),
            (ada, "by=group&name=vision", "forbidden"),
            (ada, "group=vision", "forbidden"),
            (grace, "name=cy", "not_found"),
            (grace, "group=speech", "not_found"),
            (grace, "by=group&name=speech", "not_found"),
            (grace, "by=machine", "forbidden"),
        ):
            refused(person.get(f"{path}?{query}"), code)


def test_use_of_a_group_reservation_is_charged_to_the_member_who_uses_it(directory, portal):
    for name in ("ada", "bob"):
        directory.add_person(name)
    directory.add_group("vision", "ada", "bob")
    stage = portal()
    stage.machine()
    ada, bob = map(stage.signed_in, ("ada", "bob"))
    reserve(ada, "class", "0:00", "2:00", cpus=3, memory="4G", group="vision")
    stage.now = at("1:00")
    stage.agents[0].obey()
    assert create(bob, "x", cpus=1, memory="1G")["reservation"] == "class"
    stage.reach("1:00", "2:00")
    assert hours(stage.admin, parts=("leased", "booked")) == {"ada": (5, 5), "bob": (1, 0)}


def test_report_times_refer_to_the_past_and_use_the_callers_time_zone(stage, ada):
    stage.now = at("8 12:00")  # A Wednesday.

    def span(**query):
        found = ok(stage.admin.get("/demand", params={"time_zone": "Tokyo", **query}))
        return found["start"][:16], found["end"][:16]

    now = "2030-01-09T12:00"
    assert span() == ("2029-12-10T12:00", now)
    assert span(start="9:00") == ("2030-01-09T00:00", now)
    assert span(start="monday", end="Yesterday 18:00") == ("2030-01-06T15:00", "2030-01-08T09:00")
    assert span(start="last wednesday", duration="1d") == ("2030-01-01T15:00", "2030-01-02T15:00")
    assert span(start="1 March", end="1 April") == ("2029-02-28T15:00", "2029-03-31T15:00")
    assert span(start="1 Jan", end="1 Feb") == ("2029-12-31T15:00", now)
    assert span(start="2w ago") == span(duration="14d") == ("2029-12-26T12:00", now)
    for query, words in (
        ("start=tomorrow", "start must be in the past"),
        ("start=2030-01-05&end=2030-01-04", "end must be after the start"),
        ("start=soon", "start must be a time such as"),
        ("start=1970-01-01", "at most 30 years ago"),
        ("start=monday&end=now&duration=1d", "Give at most two"),
        ("by=machine&group=x", "group can be used only in a report by person"),
    ):
        assert words in refused(ada.get(f"/usage?{query}"), "invalid")["detail"]
