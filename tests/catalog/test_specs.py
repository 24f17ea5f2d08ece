"""Specs for different kinds of hardware, presets, and availability."""

import pytest

from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    gpu,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.stage import GIB, timestamp

pytestmark = pytest.mark.portal

V2 = "cmov cx8 fpu fxsr mmx syscall sse sse2 cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
V3 = f"{V2} avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"


@pytest.fixture
def lab(stage):
    old = [gpu("GPU-t", "Tesla T4", 16, "7.5"), gpu("GPU-x", "NVIDIA A10", 24, "8.6")]
    stage.machine("old", 8, 32 * GIB, old, cpu_vendor="intel", cpu_flags=V2.split())
    stage.machine("new", 64, 512 * GIB, [gpu("GPU-a"), gpu("GPU-b")], cpu_flags=V3.split())
    stage.machine("arm", 4, architecture="aarch64", cpu_vendor="arm", cpu_flags=["asimd"])
    ok(stage.admin.patch("/machines/old", json={"labels": "NVMe, room-2", "shares_cards": True}))


def question(person, **fields):
    return ok(person.post("/availability", json=fields))


def test_each_hardware_requirement_as_users_type_it_finds_its_machine(lab, ada):
    for spec, machine in [
        ({"cpu_vendor": " Intel"}, "old"),
        ({"cpu_vendor": "AuthenticAMD"}, "new"),
        ({"cpu_level": "x86-64-v3"}, "new"),
        ({"cpu_level": 3}, "new"),
        ({"cpu_flags": "AVX2, SSE4.2 sse3"}, "new"),
        ({"architecture": "ARM64"}, "arm"),
        ({"labels": ["nvme"]}, "old"),
        ({"machine": "New"}, "new"),
        ({"gpu_models": "a100"}, "new"),
        ({"gpu_models": ["A100 40GB"], "gpus": 2}, "new"),
        ({"gpu_models": "H100, A10"}, "old"),
        ({"gpu_capability": "sm_86"}, "old"),
        ({"gpu_capability": 8, "gpus": 2}, "new"),
        ({"gpu_memory": "32 gb"}, "new"),
        ({"gpu_share": "1/4"}, "old"),
    ]:
        assert question(ada, **spec)["machine"] == machine, spec


def test_what_no_machine_has_is_refused_with_what_each_has(lab, ada):
    for spec, words in [
        (
            {"cpu_level": "v4"},
            '"new" is x86-64-v3; machine "old" is x86-64-v2; machine "arm" is not x86-64',
        ),
        ({"cpu_flags": ["AVX-512"]}, "lacks the CPU flag avx512f"),
        (
            {"gpu_models": "H100"},
            '"old" has only NVIDIA A10 and Tesla T4; machine "arm" has no GPU',
        ),
        ({"gpu_capability": "9.0"}, '"old" has compute capability 8.6'),
        ({"machine": "nwe"}, 'machine cannot be "nwe": this lab has "arm", "new", "old"'),
        ({"machine": "arm", "cpus": 8}, 'cpus is more than machine "arm" offers'),
        ({"labels": "ssd"}, 'lacks the label "ssd"'),
        ({"cpu_vendor": "intel", "cpus": 16}, "No one machine has all that was asked for"),
        ({"gpu_share": 0.5, "machine": "new"}, '"new" gives out whole GPUs only'),
    ]:
        no = refused(ask(ada, "x", **spec), "never_fits")
        assert (words in no["detail"], len(no["machines"])) == (True, 3), no


def test_a_bad_hardware_requirement_is_refused_with_its_cause(lab, ada):
    for spec, words in [
        ({"gpu_share": 50}, "must be a share from 1% to 100%"),
        ({"gpu_share": 0.5, "gpus": 2}, "gpus must be 1"),
        ({"gpu_capability": "86"}, "such as 8.0 or sm_80"),
        ({"cpu_level": "v5"}, "from x86-64-v1 to x86-64-v4"),
        ({"cpu_flags": ["a b"]}, "must be one word"),
        ({"gpu_models": ["*"]}, "must hold names"),
        ({"preset": "big"}, "the lab has none"),
    ]:
        assert words in refused(ask(ada, "x", **spec), "invalid")["detail"]


def test_gpu_fractions_fill_one_gpu_and_never_exceed_it(stage, lab, ada):
    halves = [create(ada, name, gpu_share="50%") for name in ("a", "b", "c")]
    first, second, third = ([gpu["uuid"] for gpu in half["cards"]] for half in halves)
    assert (first == second != third, halves[0]["size"][:7]) == (True, "0.5 GPU")
    refused(ask(ada, "d", gpu_share=0.6), "no_room")
    refused(ask(ada, "d", gpus=1, machine="old"), "no_room")


def test_a_reserved_gpu_fraction_holds_only_that_fraction(stage, lab, ada, bob):
    reserve(ada, "half", "0:00", "9:00", gpu_share=0.5, gpu_models="T4", cpus=4, memory="8G")
    create(bob, "his", gpu_share=0.5, gpu_models="T4")
    assert create(ada, "a", gpu_share=0.25)["reservation"] == "half"
    assert create(ada, "b", gpu_share=0.5)["reservation"] is None


def test_a_gpu_gets_default_cpus_and_memory_that_fit_any_machine_with_such_gpus(lab, ada):
    def size(**spec):
        return question(ada, **spec)["spec"]["size"].partition(" of memory")[0]

    assert size() == "1 CPU, 1G"
    assert size(gpu_models="A100", gpus=2) == "2 GPUs, 8 CPUs, 32G"
    assert size(gpus=1) == "1 GPU, 2 CPUs, 8G"
    assert size(gpus=1, memory="1,5G") == "1 GPU, 2 CPUs, 1.5G"


def test_a_preset_fills_in_the_fields_that_are_left_out(stage, lab, ada):
    preset = {"name": "Big", "gpu_models": "A100", "gpus": 2, "cpus": 16, "duration": "8h"}
    ok(stage.admin.post("/presets", json=preset))
    assert [(preset["name"], preset["needs"]) for preset in ok(ada.get("/presets"))["items"]] == [
        ("big", ["A100"])
    ]
    made = create(ada, "a", preset="BIG", gpus=1)
    assert (made["gpus"], made["cpus"], made["guaranteed_until"]) == (1, 16, timestamp("8:00"))
    assert create(ada, "b", preset="big", gpus=0)["needs"] == []
    ok(stage.admin.delete("/presets/big"))
    assert get_environment(ada, "a")["cpus"] == 16


def test_availability_says_what_asking_would_give_and_changes_nothing(stage, lab, ada, bob):
    create(bob, "his", gpus=1, gpu_models="A100", cpus=60, duration="5h")
    set_quota(stage, cpus=16)
    before, spec = stage.dump(), {"gpus": 2, "gpu_models": "A100", "cpus": 8}
    no = question(ada, **spec)
    assert (no["fits"], no["never"], no["earliest_start"]) == (False, False, timestamp("5:00"))
    assert no["smaller"] == {"gpus": 1, "cpus": 4, "memory": "32G", "disk": "10G"}
    assert no["machines"]["new"] == "has 1 GPU and 4 CPUs free"
    assert "1 GPU, 4 CPUs and 32G of memory would fit now" in no["detail"]
    assert question(ada, **spec, start=no["earliest_start"], duration="2h")["fits"]
    assert "16 CPUs at once" in question(ada, cpus=20, start="tomorrow", duration="2h")["detail"]
    never = question(ada, gpus=3)
    assert (never["never"], never["earliest_start"], never["smaller"]["gpus"]) == (True, None, 2)
    assert stage.dump() == before
    assert create(ada, "less", **spec | no["smaller"])["machine"] == "new"


def test_a_stopped_environment_starts_at_the_smaller_size_that_a_refusal_names(
    stage, agent, ada, bob
):
    create(ada, "job", cpus=4)
    stage.settle()
    refused(ada.post("/environments/job/start", json={"cpus": 2}), "still_running")
    ada.post("/environments/job/stop")
    stage.settle()
    create(bob, "his", cpus=1)
    smaller = refused(ada.post("/environments/job/start"), "no_room")["smaller"]
    assert ok(ada.post("/environments/job/start", json={"cpus": smaller["cpus"]}))["cpus"] == 3


def test_a_suggested_spec_without_a_gpu_is_accepted_despite_gpu_requirements(stage, ada, bob):
    stage.machine(cards=[gpu("GPU-a")])
    create(bob, "his", gpus=1)
    spec = {"gpus": 1, "gpu_memory": "20G"}
    smaller = refused(ask(ada, "x", **spec), "no_room")["smaller"]
    assert create(ada, "x", **spec | smaller)["gpus"] == 0
