"""How the portal handles `kind: vm`. Real guests are in tests/provisioners."""

import pytest

from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    get_reservation,
    gpu,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.stage import GIB, submit

pytestmark = pytest.mark.portal

KVM = {"accelerator": "kvm", "reason": ""}
SUM = "ab" * 32


@pytest.fixture
def hypervisor(stage):
    return stage.machine("host", vms=KVM)


def add_image(stage, reference, **more):
    return stage.admin.post("/images", json={"name": "noble", "reference": reference, **more})


@pytest.mark.heavy
def test_the_refusal_says_why_each_machine_cannot_run_vms(stage, ada):
    stage.machine("plain", vms={})
    stage.machine("nested", vms={"reason": "KVM does not work there"})
    problem = refused(ask(ada, "x", kind="vm"), "never_fits")
    assert (problem["status"], problem["field"]) == (422, "kind")
    assert problem["detail"] == (
        'kind cannot be "vm": machine "nested" runs no VMs, since KVM does not work there; '
        'machine "plain" runs no VMs, since it has no libvirt.'
    )


def test_a_vm_goes_where_vms_run_and_its_lease_holds_the_overhead(stage, hypervisor, ada):
    stage.machine("snug", cpus=2, memory=5 * GIB)
    made = create(ada, "x", kind=" VM ", cpus=1.5, memory="4G")
    assert (made["machine"], made["cpus"], made["memory_bytes"]) == ("host", 2, 4 * GIB)
    assert made["overhead_bytes"] == 272 << 20
    [machine, _] = ok(ada.get("/machines"))["items"]
    assert (machine["vms"], machine["free_memory_bytes"]) == ("kvm", 4 * GIB - (272 << 20))


def test_the_smaller_vm_that_a_refusal_suggests_really_fits(stage, hypervisor, ada):
    stage.machine("vast", memory=99 * GIB)
    problem = refused(ask(ada, "x", kind="vm", memory="8G"), "never_fits")
    assert "8.28G needed with the VM's overhead, 8G at most" in problem["detail"]
    create(ada, "other", memory="5G", cpus=2.5, machine="host")
    problem = refused(ask(ada, "x", kind="vm", memory="3G", cpus=2), "no_room")
    assert "with the VM's overhead of 268M" in problem["detail"]
    assert (problem["smaller"]["cpus"], problem["smaller"]["memory"]) == (1, "2.5G")
    create(ada, "x", kind="vm", **problem["smaller"])


def test_a_quota_counts_the_overhead_before_and_after_the_start(stage, hypervisor, ada):
    set_quota(stage, memory="2G")
    assert create(ada, "large", kind="vm", memory="2G")["borrowed"]
    assert not create(ada, "small", kind="vm", memory="1G")["borrowed"]


def test_a_reservation_for_a_vm_has_capacity_for_it(stage, hypervisor, ada):
    reserve(ada, "r", "9:00", "12:00", kind="vm", memory="7G", cpus=4, new_environment="x")
    stage.reach("9:00")
    assert (get_environment(ada, "x")["state"], get_environment(ada, "x")["reservation"]) == (
        "running",
        "r",
    )
    ok(ada.patch("/reservations/r", json={"duration": "4h"}))
    assert (get_reservation(ada, "r")["kind"], get_environment(ada, "x")["state"]) == (
        "vm",
        "running",
    )


def test_while_libvirt_is_away_only_vms_wait(stage, hypervisor, ada):
    hypervisor.vms = KVM | {"problem": "libvirt does not answer on the machine."}
    hypervisor.report()
    assert "cannot start VMs just now" in refused(ask(ada, "x", kind="vm"), "no_room")["detail"]
    assert "No VM can start: libvirt" in ok(stage.admin.get("/machines"))["items"][0]["warnings"][0]
    create(ada, "container")
    assert create(ada, "x", kind="vm", queue=True)["state"] == "waiting"
    hypervisor.vms = KVM
    hypervisor.report()
    hypervisor.vms = None  # A new agent has yet to look.
    stage.settle()
    assert get_environment(ada, "x")["state"] == "running"


def test_a_gpu_serves_a_container_or_a_vm_and_only_allowed_ones_a_vm(stage, ada):
    hypervisor = stage.machine("host", 16, 64 * GIB, [gpu("A"), gpu("B", gib=80)], KVM)
    problem = refused(ask(ada, "x", kind="vm", gpus=1), "never_fits")
    assert (problem["field"], "keeps its GPUs for containers" in problem["detail"]) == (
        "gpus",
        True,
    )
    hypervisor.cards[1]["for_vms"] = True
    hypervisor.report()
    ok(stage.admin.patch("/machines/host", json={"shares_cards": True}))
    create(ada, "sharer", gpu_share=0.1, gpu_memory="80G")
    refused(ask(ada, "x", kind="vm", gpus=1), "no_room")
    ok(ada.post("/environments/sharer/stop"))
    stage.settle()
    assert [gpu["uuid"] for gpu in create(ada, "x", kind="vm", gpus=1)["cards"]] == ["B"]
    refused(ada.post("/environments/sharer/start"), "no_room")


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"memory": "128M"}, "memory", "256M or more for a VM"),
        ({"gpu_share": 0.5}, "gpu_share", "A VM needs whole GPUs"),
        ({"image": "ubuntu:24.04"}, "image", "one of the lab's for VMs: noble"),
        ({"image": "/etc/shadow"}, "image", "An admin adds"),
        ({"image": "https://images.test/x.img"}, "image", "An admin adds"),
        ({"image": "noble", "kind": "container"}, "image", "is for VMs"),
        ({"kind": "kvm"}, "kind", "vm"),
    ],
)
def test_options_that_a_vm_does_not_support_are_refused(
    stage, hypervisor, ada, fields, field, words
):
    ok(add_image(stage, "/images/noble.img"))
    problem = ask(ada, "x", **{"kind": "vm"} | fields).json()
    assert (problem["status"], problem["field"]) == (422, field)
    assert words in problem["detail"]


@pytest.mark.parametrize(
    "typed", [SUM, f" sha256:{SUM.upper()}\n", f"{SUM} *noble.img", f"SHA256 (noble.img) = {SUM}"]
)
def test_an_image_for_vms_gives_a_vm_and_members_never_see_its_address(
    stage, hypervisor, ada, typed
):
    url = "http://user:secret@images.test/noble.img?key=secret"
    ok(add_image(stage, f" {url} ", checksum=typed))
    assert create(ada, "x", image="Noble")["kind"] == "vm"
    origin = hypervisor.start_of("x")["spec"]["origin"]
    assert (origin["disk"], origin["checksum"]) == (url, f"sha256:{SUM}")
    assert ok(ada.get("/images/noble"))["reference"] == "noble.img"
    assert "secret" not in str(stage.audit())


@pytest.mark.parametrize(
    ("reference", "checksum", "field"),
    [
        ("http://images.test/x.img", None, "checksum"),
        ("https://images.test/x.img", "abc", "checksum"),
        ("ubuntu:24.04", SUM, "checksum"),
        ("file:///etc/shadow", None, "reference"),
        ("https://", None, "reference"),
        ("https://images.test:port/x.img", None, "reference"),
        ("/images/a\nb", None, "reference"),
    ],
)
def test_a_bad_source_is_refused(stage, reference, checksum, field):
    problem = add_image(stage, reference, checksum=checksum).json()
    assert (problem["status"], problem["field"]) == (422, field)


def test_the_boot_log_is_text_outlives_the_start_and_goes_with_the_environment(
    stage, hypervisor, ada
):
    create(ada, "x", kind="vm")
    start, browser = hypervisor.start_of("x"), stage.browser("ada")
    hypervisor.saw(start, "running", boot_log="early\n" * 20000 + "<script>\x1b\x00 last words\n")
    hypervisor.saw(start, "starting", "Restarting, as asked from inside")
    assert get_environment(ada, "x")["state"] == "starting"
    hypervisor.saw(start, "stopped")
    text = ok(ada.get("/environments/x/boot-log"))["text"]
    assert (text.endswith("early\n<script> last words\n"), len(text) < 50_000) == (True, True)
    assert "&lt;script&gt; last words" in browser.get("/environments/x/boot-log").text
    ok(ada.delete("/environments/x?purge=true"))
    stage.settle()
    assert "last words" not in stage.dump()


def test_the_form_offers_a_vm_only_where_there_can_be_one(stage, agent, ada):
    browser = stage.browser("ada")
    assert "Virtual machine" not in browser.get("/ask").text
    hypervisor = stage.machine("host", vms=KVM | {"accelerator": "tcg"})
    assert "VMs are emulated" in browser.get("/ask").text
    submit(browser, "/ask", name="x", kind="vm")
    hypervisor.obey()
    page = browser.get("/environments/x").text
    assert ("Boot log" in page, "Save as image" in page) == (True, False)
    refused(ada.post("/environments/x/save", json={"name": "mine"}), "not_a_container")
