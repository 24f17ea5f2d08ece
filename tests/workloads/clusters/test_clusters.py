"""The placement of a cluster's members, and its life cycle."""

import pytest

from backend.allocator.filters import _LEVELS
from backend.services.workloads.clusters.request import ClusterStart, Growth, NewCluster
from labyard.calls.clusters import ClusterFields, ClusterStartFields, GrowthFields
from tests.support.portal import api
from tests.support.portal.api import (
    create,
    get_environment,
    gpu,
    notifications,
    ok,
    refused,
    set_quota,
)
from tests.support.portal.clusters import ask, cluster, do, make, of_members, ordered, two_machines
from tests.support.portal.query_counter import queries_of_get
from tests.support.portal.stage import GIB, timestamp

pytestmark = pytest.mark.portal


@pytest.fixture
def machines(stage):
    return two_machines(stage)


def of_level(level):
    return {"cpu_flags": sorted(set().union(*_LEVELS[:level]))}


def test_members_are_packed_on_few_machines_or_spread_over_many(stage, machines, ada, bob):
    for agent in machines:
        agent.underlay = None
    create(bob, "x", cpus=2, machine="m1")
    packed = make(ada, 3, cpus=1)
    assert of_members(packed, "name") == ["sim-0", "sim-1", "sim-2"]
    assert of_members(packed, "machine") == ["m2"] * 3
    assert sorted(of_members(make(ada, 2, "wide", cpus=0.5, layout="Spread"), "machine")) == [
        "m1",
        "m2",
    ]
    stage.settle()
    assert (cluster(ada)["state"], get_environment(ada, "sim-1")["cluster"]) == ("running", "sim")
    # These agents tell of no address, which matters only between machines.
    assert (cluster(ada)["detail"], "no IPv4 address" in cluster(ada, "wide")["detail"]) == (
        "",
        True,
    )


def test_a_cluster_that_does_not_fit_leaves_nothing_behind(stage, machines, ada):
    create(ada, "taken-1", cpus=4, duration="2h")
    before = stage.dump_without_demand()
    for asked, code, words in (
        ({"size": 3, "cpus": 2}, "no_room", "2 would fit. The earliest start is"),
        ({"size": 5, "cpus": 2, "queue": True}, "never_fits", "At most 4 would fit."),
        ({"size": 3, "cpus": 2, "start": "0:30", "end": "5:00"}, "no_room", "2 would fit."),
        ({"size": 3, "disk": "60G"}, "never_fits", "At most 2 would fit."),
        ({"size": 2, "cpus": 5}, "never_fits", "For one member, cpus is more than any one machine"),
        ({"size": 2, "name": "taken"}, "name_taken", '"taken-1" is taken'),
        ({"size": 2, "kind": "vm"}, "invalid", "VMs cannot be members"),
        ({"size": 257}, "invalid", "size"),
        (
            {"size": 2, "start": "9:00", "end": "10:00", "queue": True},
            "invalid",
            "queue cannot be combined",
        ),
    ):
        assert words in refused(ask(ada, **asked), code)["detail"]
        assert stage.dump_without_demand() == before


def test_without_a_duration_a_cluster_gets_the_longest_time_that_fits_all_members(
    stage, machines, ada, bob
):
    for name, start, cpus, machine in (
        ("a", "2:00", 1, "m1"),
        ("b", "5:00", 2, "m2"),
        ("c", "7:00", 3, "m1"),
    ):
        api.reserve(bob, name, start, "9:00", cpus=cpus, machine=machine)
    assert make(ada, 3, cpus=2)["guaranteed_until"] == timestamp("5:00")


def test_gpus_and_gpu_fractions_are_never_allocated_twice(stage, ada):
    stage.machine(cards=[gpu("GPU-a"), gpu("GPU-b"), gpu("GPU-c")])
    ok(stage.admin.patch("/machines/m1", json={"shares_cards": True}))
    small = {"cpus": 0.5, "memory": "1G"}
    assert (
        len({member[0]["uuid"] for member in of_members(make(ada, 2, gpus=1, **small), "cards")})
        == 2
    )
    assert refused(ask(ada, 3, "b", gpu_share=0.5, **small), "no_room")["most_members"] == 2
    make(ada, 2, "b", gpu_share=0.5, **small)


def test_one_cpu_level_holds_for_all_members_and_for_those_that_come_later(stage, ada):
    stage.machine("old", cpus=6, **of_level(2))
    stage.machine("arm", cpus=64, architecture="aarch64", memory=2 * GIB)
    for name in ("new1", "new2"):
        stage.machine(name, **of_level(3))
    made = make(ada, 2, cpus=4, memory="2G", same_cpu_level=True)
    assert (sorted(of_members(made, "machine")), made["cpu_level"]) == (
        ["new1", "new2"],
        "x86-64-v3",
    )
    refused(do(ada, "grow"), "no_room")
    # Without it too, no cluster mixes architectures.
    refused(ask(ada, 2, "mixed", cpus=4, memory="2G"), "no_room")


def test_what_is_too_large_for_any_machine_is_answered_with_the_cluster_that_fits(stage, ada):
    for name in ("m1", "m2", "m3"):
        stage.machine(name, cards=[gpu(f"GPU-{name}")])
    refusal = refused(api.ask(ada, "big", cpus=6, memory="20G", gpus=2), "never_fits")
    assert "labyard cluster create NAME --size 3 --cpus 2 --memory 7G --gpus 1" in refusal["detail"]
    assert make(ada, **refusal["cluster"])["size"] == 3
    assert "cluster" not in refused(api.ask(ada, "big", memory="25G"), "never_fits")


@pytest.mark.heavy
def test_a_cluster_grows_and_shrinks_and_remaining_members_keep_their_addresses(
    stage, machines, ada
):
    make(ada, 1, cpus=4, duration="3h")
    stage.reach("1:00")
    grown = ok(do(ada, "grow", count=3, cpus=1, memory="2G"))
    assert (grown["added"], of_members(grown, "cpus")) == (
        ["sim-1", "sim-2", "sim-3"],
        [4, 1, 1, 1],
    )
    assert set(of_members(grown, "guaranteed_until")) == {timestamp("3:00")}
    stage.settle()
    before = stage.dump_without_demand()
    refused(do(ada, "grow", count=2, cpus=1), "no_room")
    refused(do(ada, "grow", datasets=[]), "invalid")
    refused(do(ada, "shrink", members=["sim-1", "sim-9"]), "invalid")
    refused(do(ada, "shrink", count=4), "last_member")
    assert stage.dump_without_demand() == before

    ok(do(ada, "shrink", members=["SIM-1"]))
    ok(ada.post("/environments/sim-2/stop"))
    stage.settle()
    assert cluster(ada)["state"] == "partial"
    ok(do(ada, "shrink", count=1))
    stage.settle()
    assert of_members(cluster(ada), "address") == ["198.19.0.1", "198.19.0.4"]
    members = machines[0].start_of("sim-0")["cluster"]["members"]
    assert [(member["name"], member["slots"]) for member in members] == [("sim-0", 4), ("sim-3", 1)]

    again = {"json": {"cpus": 1}, "headers": {"Idempotency-Key": "k"}}
    assert [ok(ada.post("/clusters/sim/grow", **again))["added"] for _ in "ab"] == [["sim-1"]] * 2


def test_a_cluster_is_stopped_started_and_deleted_as_a_whole(stage, machines, ada, bob):
    homes = of_members(make(ada, 3, cpus=2), "machine")
    stage.settle()
    ok(do(ada, "stop"))
    refused(do(ada, "start"), "still_stopping")
    stage.settle()
    create(bob, "x", cpus=4, machine="m1")
    refused(do(ada, "start"), "no_room")
    assert (cluster(ada)["state"], ordered(*machines)) == ("stopped", ["x"])
    ok(bob.delete("/environments/x"))
    stage.settle()
    assert of_members(ok(do(ada, "start")), "machine") == homes
    assert ok(ada.delete("/clusters/sim"))["state"] == "deleting"
    refused(ask(ada, 1), "name_taken")
    stage.settle()
    refused(ada.get("/clusters/sim"), "not_found")
    assert make(ada, 4, cpus=2)["size"] == 4


def test_a_cluster_is_extended_whole_or_not_at_all(stage, machines, ada, bob):
    make(ada, 2, cpus=3, duration="1h")
    api.reserve(bob, "later", "3:00", "4:00", cpus=4, machine="m2")
    assert refused(do(ada, "extend", duration="4h"), "cannot_extend")["latest_end"] == timestamp(
        "3:00"
    )
    assert of_members(cluster(ada), "guaranteed_until") == [timestamp("1:00")] * 2
    assert of_members(ok(do(ada, "extend")), "guaranteed_until") == [timestamp("3:00")] * 2


def test_quotas_count_the_whole(stage, machines, ada):
    set_quota(stage, cpus=4, disks=4)
    refused(ask(ada, 5, cpus=1), "over_quota")
    refused(ask(ada, 3, cpus=2, start="9:00", end="10:00"), "over_quota")
    make(ada, 2, cpus=2, duration="1h")
    api.reserve(ada, "later", "2:00", "3:00", cpus=2)
    assert "your quota" in refused(do(ada, "extend", duration="2h"), "cannot_extend")["detail"]
    assert ok(do(ada, "grow"))["borrowed"]


def test_a_member_that_fails_to_start_cancels_only_those_started_with_it(stage, machines, ada):
    make(ada, 1, cpus=4, machine="m1")
    stage.settle()
    ok(do(ada, "grow", count=2, cpus=1, machine="m2"))
    machines[1].saw(machines[1].start_of("sim-2"), "failed", "No such image.")
    stage.settle()
    assert of_members(cluster(ada), "state") == ["running", "stopped", "failed"]
    assert (
        'Environment "sim-2" did not start. No such image.'
        in get_environment(ada, "sim-1")["detail"]
    )
    ok(do(ada, "start"))
    stage.settle()
    # Once all have run, the loss of one leaves the rest alone.
    machines[1].saw(machines[1].start_of("sim-2"), "stopped", "It ran out of memory.")
    stage.settle()
    assert ordered(*machines) == ["sim-0", "sim-1"]


def test_a_member_that_has_long_been_at_work_outlives_a_late_failure(stage, machines, ada):
    first, _ = of_members(make(ada, 2, layout="spread"), "machine")
    early, late = machines if first == "m1" else machines[::-1]
    early.obey()
    stage.advance(minutes=11)
    late.saw(late.start_of("sim-1"), "failed")
    stage.settle()
    assert of_members(cluster(ada), "state") == ["running", "failed"]


def test_a_member_is_idle_only_while_all_are(stage, machines, ada):
    for agent, name in zip(machines, ("sim-0", "sim-1"), strict=True):
        agent.finds(name, 500 if name == "sim-0" else 0)
    make(ada, 1, machine="m1")
    ok(do(ada, "grow", machine="m2"))
    stage.reach("0:00", "3:00")
    assert (of_members(cluster(ada), "idle"), notifications(ada, "idle")) == ([False, False], [])
    machines[1].finds("sim-1", 500)
    stage.reach("4:00", "5:00")
    assert of_members(cluster(ada), "borrowed") == [True, True]


def test_sharing_a_member_warns_of_all_and_one_that_is_handed_over_leaves(
    stage, machines, ada, bob
):
    make(ada, 2)
    warning = refused(
        ada.post("/environments/sim-0/shares", json={"person": "bob"}), "needs_consent"
    )
    assert 'every member of the cluster "sim"' in warning["detail"]
    stage.settle()
    ok(ada.post("/environments/sim-1/stop"))
    stage.settle()
    ok(stage.admin.post("/people/ada/block"))
    ok(stage.admin.post("/environments/sim-1/hand-over?owner=ada", json={"person": "bob"}))
    assert ok(bob.post("/environments/sim-1/start"))["cluster"] is None
    assert machines[0].start_of("sim-1")["cluster"] is None
    assert len(machines[0].start_of("sim-0")["cluster"]["members"]) == 1


def test_the_longest_name_works(stage, machines, ada):
    name = "n" * 40
    make(ada, 2, name)
    stage.settle()
    assert get_environment(ada, f"{name}-1")["state"] == "running"
    assert ok(do(ada, "shrink", name, members=[f"{name}-0"]))["size"] == 1


def test_listing_takes_as_many_queries_for_many_as_for_one(stage, machines, ada):
    counts = []
    for name, size in (("a", 1), ("b", 4)):
        make(ada, size, name, cpus=0.5)
        queries = queries_of_get(stage, ada, "/clusters")
        counts.append(sum("environment" in query for query in queries))
    assert counts[0] == counts[1] > 0


def test_every_field_of_a_request_is_a_typed_argument():
    for arguments, model in (
        (ClusterFields, NewCluster),
        (ClusterStartFields, ClusterStart),
        (GrowthFields, Growth),
    ):
        assert arguments.__annotations__.keys() == model.model_fields.keys() - {
            "name",
            "size",
            "count",
        }
