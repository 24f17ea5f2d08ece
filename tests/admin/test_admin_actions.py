"""Admins' actions on someone's environment, and how the owner is notified."""

import pytest

from tests.support.portal import clusters
from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    notifications,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal

ADAS = "/environments/train{}?owner=ada"


@pytest.fixture
def train(stage, ada, agent):
    create(ada, "train", cpus=4)
    stage.settle()


def override(stage, until, reason="For the class"):
    return stage.admin.post(ADAS.format("/override"), json={"until": until, "reason": reason})


def events(person, name="train"):
    found = ok(person.get(f"/environments/{name}/events"))["items"]
    return [(event["what"], f"{event['text']} {event['why']}".strip()) for event in reversed(found)]


def test_the_owner_is_told_who_stopped_their_environment_and_why(stage, ada, agent, train):
    ok(stage.admin.post(ADAS.format("/stop"), json={"reason": "It fills the disk."}))
    ok(stage.admin.post(ADAS.format("/stop"), json={"reason": "A second click"}))
    said = 'User "admin" has stopped "train". Its disk is kept. The reason: It fills the disk.'
    assert notifications(ada, "stepped-in") == [said]
    assert [word["text"] for word in agent.orders()["words"]] == [said]
    stage.settle()
    assert (
        get_environment(ada, "train")["detail"]
        == 'User "admin" has stopped it. The reason: It fills the disk.'
    )


def test_nobody_is_notified_of_their_own_action(stage, ada, train):
    ok(ada.post("/environments/train/resize", json={"cpus": 2}))
    ok(ada.post("/environments/train/stop"))
    ok(ada.delete("/environments/train"))
    assert notifications(ada) == []


def test_the_owner_is_told_of_a_resize_and_a_deletion(stage, ada, train):
    ok(stage.admin.post(ADAS.format("/resize"), json={"cpus": 2}))
    ok(stage.admin.delete(ADAS.format("") + "&reason=Agreed+by+mail"))
    resized, deleted = notifications(ada, "stepped-in")
    assert resized.startswith('User "admin" has resized "train". It gets 2 CPUs')
    assert deleted.startswith('User "admin" has deleted "train". Its disk is in the trash until ')
    assert deleted.endswith("use labyard undelete train. The reason: Agreed by mail.")
    refused(stage.admin.delete(ADAS.format("") + "&reason=" + "x" * 501), "invalid")


def test_the_owner_is_told_why_a_reservation_was_cancelled(stage, ada, agent):
    reserve(ada, "night", "22:00", "23:00")
    ok(stage.admin.delete("/reservations/night?owner=ada&reason=A+class"))
    said = 'User "admin" has cancelled your reservation "night". The reason: A class.'
    assert notifications(ada, "reservation-cancelled") == [said]


def test_the_owner_of_a_cluster_is_told_once_of_each_thing(stage, ada, agent):
    clusters.make(ada, 3, cpus=1)
    stage.settle()
    path, why = "/clusters/sim{}?owner=ada", {"reason": "A class"}
    ok(stage.admin.post(path.format("/shrink"), json=why | {"count": 1}))
    for _ in range(2):
        ok(stage.admin.post(path.format("/stop"), json=why))
    stage.settle()
    assert (
        get_environment(ada, "sim-1")["detail"]
        == 'User "admin" has stopped it. The reason: A class.'
    )
    ok(stage.admin.delete(path.format("") + "&reason=Agreed"))
    assert notifications(ada, "stepped-in") == [
        'User "admin" has shrunk "sim". Deleted: sim-2. Their disks are in the trash (see labyard '
        "trash). The reason: A class.",
        'User "admin" has stopped "sim". Its members\' disks are kept. The reason: A class.',
        'User "admin" has deleted "sim". Its members\' disks are in the trash (see labyard trash). '
        "The reason: Agreed.",
    ]


def test_an_ended_guarantee_stays_ended_and_the_grace_period_still_applies(stage, ada, bob, train):
    refused(ask(bob, "class"), "no_room")
    assert ok(override(stage, "now"))["borrowed"]
    assert "It is borrowed" in notifications(ada, "stepped-in")[0]
    assert "For the class" in notifications(ada, "stepped-in")[0]
    stage.reach("0:05")
    assert "since an admin has set its end" in get_environment(ada, "train")["guarantee"]
    assert "an admin" in refused(ada.post("/environments/train/extend"), "cannot_extend")["detail"]
    create(bob, "class")
    stage.reach("0:19")
    assert get_environment(ada, "train")["state"] == "running"
    stage.reach("0:21")
    assert (get_environment(ada, "train")["state"], get_environment(bob, "class")["state"]) == (
        "stopped",
        "running",
    )


def test_a_shortened_guarantee_does_not_renew_itself_until_the_next_start(stage, ada, train):
    ok(override(stage, "2:00"))
    stage.reach("1:50", "2:10")
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("2:00")
    ok(ada.post("/environments/train/stop"))
    stage.settle()
    assert ok(ada.post("/environments/train/start"))["guaranteed_until"] == timestamp("1 2:10")


def test_an_override_can_exceed_a_quota_but_cannot_break_another_users_guarantee(
    stage, ada, bob, train
):
    set_quota(stage, person="ada", longest="1d")
    reserve(bob, "talk", "5 9:00", "5 10:00")
    refused(ada.post("/environments/train/extend"), "cannot_extend")
    assert refused(override(stage, "in 6d"), "cannot_extend")["latest_end"] == timestamp("5 9:00")
    assert (get_environment(ada, "train")["guaranteed_until"], notifications(ada)) == (
        timestamp("1 0:00"),
        [],
    )
    ok(override(stage, "in 4d"))
    stage.reach("2 0:00")
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("4 0:00")


def test_an_override_needs_a_reason_and_leaves_reservations_alone(stage, ada, agent):
    reserve(ada, "mine", "0:00", "9:00")
    create(ada, "train")
    stage.settle()
    assert refused(override(stage, "now", "  "), "invalid")["field"] == "reason"
    assert 'reservation "mine"' in refused(override(stage, "now"), "in_reservation")["detail"]


def test_events_say_why_an_environment_was_placed_and_why_it_stopped(stage, ada, bob, agent):
    create(ada, "train", cpus=4, duration="1h")
    stage.reach("0:01", "0:45", "1:10")
    create(bob, "next")
    stage.reach("1:30")
    found = events(ada)
    assert [what for what, _ in found] == [
        *("create", "placed", "running"),
        *("notice", "notice", "stopped"),
    ]
    assert found[1][1] == f'It was placed on "m1". {get_environment(ada, "train")["placement"]}'
    assert "UTC for another environment" in found[-1][1]


def test_events_are_not_those_of_an_earlier_environment_of_that_name(stage, ada, train):
    ok(ada.post("/environments/train/extend"))
    ok(ada.delete("/environments/train"))
    stage.reach("0:01", "0:02")
    create(ada, "train")
    assert [what for what, _ in events(ada)] == ["create", "placed"]
