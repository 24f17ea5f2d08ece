"""What the pages of an environment say about keys, extensions, images, shares and refusals."""

import re

import pytest

from tests.support.portal import clusters
from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.html_forms import error_in, form_with, text_of
from tests.support.portal.stage import GIB, KEY, submit, timestamp

pytestmark = pytest.mark.portal

TYPO = "pytroch:1"


def press(browser, path, label, **typed):
    """Press a button, and return the page that the browser then shows."""
    answer = form_with(browser.get(path), label).press(browser, label, **typed)
    return browser.get(answer.headers["Location"]) if answer.is_redirect else answer


def fail_to_fetch(agent):
    detail = f"The image {TYPO} could not be fetched."
    starts = agent.orders()["starts"]
    ok(
        agent.report(
            starts=[{"id": s["id"], "observed": "failed", "detail": detail} for s in starts]
        )
    )


@pytest.mark.parametrize("path", ["/", "/environments/train"])
def test_extend_says_the_new_end_and_what_limits_it_once(stage, agent, ada, bob, path):
    create(ada, "train", cpus=4, duration="1h")
    reserve(bob, "class", "2:00", "3:00", cpus=4)
    stage.settle()
    browser = stage.browser("ada")
    answer = form_with(browser.get(path), "Extend").press(browser)
    assert answer.headers["Location"] == path
    stage.settle()
    assert "was extended" not in browser.get(path, headers={"HX-Request": "true"}).text
    said = text_of(browser.get(path))
    end = r"Environment train was extended\. It is guaranteed until [^.]*02:00 UTC\. "
    assert re.search(end + "It cannot be longer, since its resources are needed for a res", said)
    assert "was extended" not in browser.get(path).text


def test_extending_a_cluster_says_the_new_end_and_what_limits_it(stage, run, ada, bob):
    clusters.make(ada, 2, cpus=4, duration="1h")
    reserve(bob, "class", "2:00", "3:00", cpus=8)
    stage.settle()
    said = text_of(press(stage.browser("ada"), "/clusters/sim", "Extend"))
    assert re.search(
        r"Cluster sim was extended\. It is guaranteed until .* needed for a reserv", said
    )
    ok(bob.delete("/reservations/class"))
    reserve(bob, "later", "4:00", "5:00", cpus=8)
    assert re.search(r"until [^.]*04:00 .* needed for a reserv", run("cluster extend sim"))


def test_a_confirmation_is_shown_only_to_the_sign_in_that_it_is_for(stage, agent, ada, bob):
    create(ada, "train")
    stage.settle()
    hers, his = stage.browser("ada"), stage.browser("bob")
    submit(hers, "/environments/train/extend")
    [name] = [name for name in hers.cookies if name.endswith("-confirmation")]
    his.cookies.set(name, hers.cookies[name])
    assert "was extended" not in his.get("/").text


def test_the_address_of_a_form_leads_to_its_page(stage):
    browser = stage.browser("admin")
    for path, page in {
        "/environments/x/extend?owner=ada": "/environments/x?owner=ada",
        "/environments/x/snapshots/good/restore": "/environments/x/snapshots",
        "/admin/machines/m1/drain": "/admin/machines/m1",
        "/account/password": "/account",
        "/sign-out": "/",
    }.items():
        assert browser.get(path).headers["Location"] == page


@pytest.mark.system
def test_home_ticks_the_ssh_key_only_if_there_is_one(directory, portal, kdc):
    directory.add_person("ada")
    kdc.add("ada")
    stage = portal(kerberos=kdc.settings)
    ada, browser = stage.signed_in("ada"), stage.browser("ada")

    def step():
        return re.search(r'<li id="key-step".*?</li>', browser.get("/").text, re.S)[0]

    assert ('class="done"' in step(), 'href="/keys">Add a key' in step()) == (False, True)
    ok(ada.post("/ssh-keys", json={"key": KEY}))
    assert ('class="done"' in step(), "You have added an SSH key" in step()) == (True, True)


def test_the_preview_does_not_vouch_for_an_unknown_image(stage, agent, ada):
    ok(stage.admin.post("/images", json={"name": "pytorch", "reference": "pytorch/pytorch:2"}))
    browser = stage.browser("ada")
    said = text_of(browser.get("/fit", params={"image": "pytroch"}))
    assert "Fits now on m1, if the image exists" in said
    assert "Did you mean pytorch?" in said
    assert "if the image exists" not in browser.get("/fit", params={"image": "PyTorch"}).text


def test_a_mistyped_image_is_corrected_on_the_page_until_a_disk_exists(stage, agent, ada):
    create(ada, "train", image=TYPO, cpus=2, entrypoint="serve", variables={"A": "1"})
    fail_to_fetch(agent)
    browser, path = stage.browser("ada"), "/environments/train"
    by_admin = stage.admin.post(f"{path}/start?owner=ada", json={"image": "other"})
    refused(by_admin, "forbidden")
    assert error_in(press(browser, path, "Start with this image", image="/x")).startswith("“Image”")
    press(browser, path, "Start with this image", image="pytorch:1")
    spec = agent.start_of("train")["spec"]
    assert (spec["image"], spec["cpu_millis"], spec["entrypoint"]) == ("pytorch:1", 2000, "serve")
    assert get_environment(ada, "train")["variables"] == {"A": "1"}

    agent.saw(agent.start_of("train"), "failed", "Its program has crashed.")
    assert "Start with this image" not in browser.get(path).text
    problem = refused(ada.post(f"{path}/start", json={"image": "other"}), "image_in_use")
    assert "its disk has already been made" in problem["detail"]
    ok(ada.post(f"{path}/start", json={"image": "pytorch:1"}))


def test_a_mistyped_image_is_corrected_with_the_command(stage, run, ada):
    create(ada, "train", image=TYPO)
    clusters.make(ada, 2, image=TYPO)
    fail_to_fetch(agent := stage.agents[0])
    assert "Start with this image" in stage.browser("ada").get("/clusters/sim").text
    run("start train --image pytorch:1 --no-wait")
    run("cluster start sim --image pytorch:1 --no-wait")
    assert [start["spec"]["image"] for start in agent.orders()["starts"]] == ["pytorch:1"] * 3
    assert clusters.cluster(ada)["spec"]["image"] == "pytorch:1"


def test_the_command_suggests_another_image_only_if_the_image_could_not_be_fetched(stage, run, ada):
    create(ada, "train", image=TYPO)
    fail_to_fetch(agent := stage.agents[0])
    assert "labyard start train --image IMAGE" in run("wait train", status=1)
    create(ada, "other", image="pytorch:1")
    agent.saw(agent.start_of("other"), "failed", "The disk could not be made.")
    assert "--image" not in run("wait other", status=1)


def test_a_refused_start_has_a_button_for_the_size_that_fits(stage, agent, ada, bob):
    create(ada, "train", cpus=3, memory="2G")
    stage.settle()
    ok(ada.post("/environments/train/stop"))
    stage.settle()
    create(bob, "busy", cpus=2)
    browser = stage.browser("ada")
    page = press(browser, "/", "Start")
    assert "2 CPUs and 2G of memory would fit now" in error_in(page)
    form = form_with(page, "Start now with 2 CPUs")
    assert "Wait in the queue" in form.buttons
    assert form.press(browser, "Start now with 2 CPUs").status_code == 303
    started = get_environment(ada, "train")
    assert (started["state"], started["cpus"], started["memory_bytes"]) == ("starting", 2, 2 * GIB)


def test_a_refused_start_has_a_button_for_the_time_that_fits(stage, agent, ada, bob):
    create(ada, "train", cpus=3, duration="10h")
    stage.settle()
    ok(ada.post("/environments/train/stop"))
    stage.settle()
    reserve(bob, "class", "9:00", "12:00", cpus=3)
    browser = stage.browser("ada")
    form = form_with(press(browser, "/", "Start"), "Start now for 9h")
    assert form.press(browser, "Start now for 9h").status_code == 303
    started = get_environment(ada, "train")
    assert (started["cpus"], started["guaranteed_until"]) == (3, timestamp("9:00"))


def test_the_request_form_has_a_button_for_the_time_that_fits(stage, agent, ada, bob):
    reserve(bob, "class", "9:00", "12:00", cpus=3)
    browser = stage.browser("ada")
    page = press(browser, "/ask", "Create", name="train", cpus="3", duration="10h")
    assert form_with(page, "Start now for 9h").press(browser, "Start now for 9h").status_code == 303
    created = get_environment(ada, "train")
    assert (created["cpus"], created["guaranteed_until"]) == (3, timestamp("9:00"))


def test_a_refused_resize_or_growth_has_a_button_for_what_fits(stage, agent, ada, bob):
    create(ada, "train", cpus=1)
    clusters.make(bob, 1, cpus=1)
    stage.settle()
    hers, his = stage.browser("ada"), stage.browser("bob")
    page = press(his, "/clusters/sim", "Add", count="3")
    assert "2 would fit" in error_in(page)
    assert form_with(page, "Add 2 members").press(his, "Add 2 members").status_code == 303
    assert clusters.cluster(bob)["size"] == 3
    ok(bob.post("/environments/sim-2/stop"))
    stage.settle()
    page = press(hers, "/environments/train/resize", "Resize", cpus="4")
    label = "Resize with no GPU, 2 CPUs and 1G of memory"
    assert form_with(page, label).press(hers, label).status_code == 303
    assert get_environment(ada, "train")["cpus"] == 2


def test_a_disk_that_does_not_fit_is_named_and_nothing_else_is_blamed(stage, agent, ada):
    create(ada, "first", disk="60G")
    said = text_of(stage.browser("ada").get("/fit", params={"disk": "50G"}))
    assert "Not enough free disk space now." in said
    for reply in (ask(ada, "second", disk="50G"), clusters.ask(ada, 2, disk="20G")):
        detail = refused(reply, "no_room")["detail"]
        assert ("disk space" in detail, "CPU" in detail, "memory" in detail) == (True, False, False)


def test_a_refusal_leaves_out_the_machines_that_were_not_asked_for(stage, ada):
    clusters.two_machines(stage)
    create(ada, "first", cpus=4, machine="m1")
    detail = refused(ask(ada, "second", machine="m1"), "no_room")["detail"]
    assert ('"m1" has 0 CPUs free' in detail, "m2" in detail) == (True, False)


def test_a_colleague_is_told_of_a_share_and_sees_whose_environment_it_is(stage, agent, ada, bob):
    create(ada, "train")
    stage.settle()
    share = {"person": "bob", "understood": True}
    for _ in range(2):
        ok(ada.post("/environments/train/shares", json=share))
    [notice] = notifications(bob, "shared")
    assert 'User "ada" has shared the environment "train" with you until' in notice
    browser = stage.browser("bob")
    page = browser.get(notice[notice.index("/environments/") :])
    assert "belongs to ada, who has shared it with you until today 08:00" in text_of(page)
    assert "Belongs to ada" in text_of(browser.get("/"))
    ok(ada.post("/environments/train/stop"))
    stage.settle()
    assert "Belongs to ada" in text_of(browser.get("/"))


def test_gpus_are_named_with_their_count_and_their_memory_once(stage, ada, bob):
    pair = [gpu(f"GPU-{letter}", "Stand-in 22G", 22) for letter in "ab"]
    stage.machine(cards=[*pair, gpu("GPU-c", "NVIDIA A10G", 24)])
    browser = stage.browser("ada")
    home = text_of(browser.get("/"))
    assert ("GPUs: Stand-in 22G2 of 2" in home, "GPUs: A10G 24G1 of 1" in home) == (True, True)
    for path in ("/ask", "/machines"):
        assert (
            "1 \N{MULTIPLICATION SIGN} A10G 24G, 2 \N{MULTIPLICATION SIGN} Stand-in 22G"
            in text_of(browser.get(path))
        )
    create(bob, "all", gpus=3, cpus=1)
    create(ada, "waits", gpus=2, gpu_memory="20G", cpus=1, memory="1G", queue=True)
    event = "2 GPUs (at least 20G each), 1 CPU and 1G of memory in the queue"
    assert event in text_of(browser.get("/environments/waits"))
