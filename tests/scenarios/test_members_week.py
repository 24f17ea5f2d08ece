import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.lab.chromium import new_page, sign_in
from tests.support.lab.members import run
from tests.support.lab.page_walk import Walk

pytestmark = pytest.mark.lab(2)


def test_a_members_week(lab, ada, bob, browser_name):
    ada.client.remove_ssh_key(ada.client.ssh_keys()[0].id)
    with new_page(lab.hub.url, browser_name, timezone_id="Asia/Tokyo") as page:
        sign_in(page, lab, ada)
        walk = Walk(page)
        from_a_key_to_a_first_environment(walk, lab, ada)
        everyday_buttons(walk, ada)
        asking_for_more_than_is_free(walk, ada, bob)
        booking_by_dragging(walk, ada)
        booking_weekly_from_the_keyboard(walk)
        sharing_resizing_and_saving(walk, ada, bob)
        a_token_and_tidying_up(walk, lab, ada)


def from_a_key_to_a_first_environment(walk, lab, ada):
    page = walk.page
    walk.arrives("You have none yet")
    walk.follow("Add a key")
    walk.fill({"Public key": ada.public_key})
    walk.press("Add key")
    walk.arrives(run("ssh-keygen", "-lf", ada.key).stdout.split()[1])

    walk.follow("Ask for an environment")
    walk.fill({"Name": "train", "Memory": "lots"})
    walk.sees("Check the form")
    walk.press("Create")
    expect(page.get_by_role("alert")).to_contain_text("“Memory” must be a size")
    expect(page.get_by_label("Name")).to_have_value("train")
    walk.fill({"Memory": "1.5 gb"})
    walk.arrives("Fits now on small")

    # With the agent away, the page has to show the start before it is over, and then follow it.
    lab.machines["small"].agent.end()
    try:
        page.keyboard.press("Enter")
        walk.state_is("starting")
        page.evaluate("window.sameDocument = true")
    finally:
        lab.machines["small"].start_agent()
    walk.state_is("running")
    assert page.evaluate("window.sameDocument")
    walk.arrives("1 CPU, 1.5G of memory", "It was placed on small", "It began to run")


def everyday_buttons(walk, ada):
    page = walk.page
    walk.follow("Home")
    walk.arrives("Guaranteed for 23 hours", "of 1.5G")
    walk.press("Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    ssh, *line = page.evaluate("navigator.clipboard.readText()").split()
    assert run(ssh, *ada.ssh_options, *line, "hostname").stdout == "train\n"

    link = page.get_by_role("link", name="VS Code").get_attribute("href")
    remote, home = re.fullmatch(r"vscode://vscode-remote/ssh-remote\+(\w+)(/.*)", link).groups()
    remote = json.loads(bytes.fromhex(remote))
    place = ["-p", str(remote["port"]), "-l", remote["user"], remote["hostName"]]
    assert run("ssh", *ada.ssh_options, *place, "pwd").stdout == f"{home}\n"

    walk.press("Extend")
    walk.sees("Guaranteed for 47 hours", "Environment train was extended")
    walk.press("Stop")
    expect(page.locator(".state")).to_have_text("stopped")
    walk.press("Start")
    expect(page.locator(".state")).to_have_text("running")


def asking_for_more_than_is_free(walk, ada, bob):
    bob.client.reserve("today", start="now", duration="2h", gpus=1, cpus=1, memory="1G")
    spec = {"GPUs": "2", "CPUs": "1", "Memory": "1G", "Guaranteed for": "1h"}
    walk.follow("Ask for an environment")
    walk.fill({"Name": "later", **spec})
    walk.arrives(re.compile(r"Not enough free GPUs now. The earliest start is to\w+ \d\d:\d\d"))
    walk.press("Reserve it for 1h from")
    walk.state_is("booked")
    booked = ada.client.reservation("later")
    assert (booked.gpus, booked.environment) == (2, "later")
    assert booked.start >= bob.client.reservation("today").end
    walk.confirm("Cancel…", "Cancel later")

    walk.follow("Home", "Ask for an environment")
    walk.fill({"Name": "sooner", **spec})
    walk.press("Start now with 1 GPU")
    walk.sees("1 GPU · 1 CPU · 1G · on large")
    ada.client.delete("sooner")
    walk.sees("Free now")


def booking_by_dragging(walk, ada):
    page = walk.page
    walk.follow("Calendar")
    walk.press("Use Asia/Tokyo")
    walk.sees("Times are in Asia/Tokyo")
    walk.follow("Day", "Later", "Later")
    first, second = (page.locator(f"[data-card='{n}']").bounding_box() for n in (1, 2))
    page.mouse.move(first["x"] + first["width"] * 14 / 24, first["y"] + 5)
    page.mouse.down()
    page.mouse.move(first["x"] + first["width"] * 16.5 / 24, second["y"] + 5, steps=3)
    page.mouse.up()
    walk.arrives("Fits at that time on large")
    walk.fill({"Name": "dragged"})
    page.keyboard.press("Enter")
    walk.arrives("14:00 to 16:30 JST")
    assert ada.client.reservation("dragged").gpus == 2

    walk.follow("Calendar")
    page.locator("[data-card='2'] .mine").click()
    walk.confirm("Cancel…", "Cancel dragged")


def booking_weekly_from_the_keyboard(walk):
    page = walk.page
    walk.follow("Reserve")
    for text in ("class", "03/04 9:00", "11:30", "3", "berlin", "2"):
        page.keyboard.type(text)
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("03/04 can mean 3 April")
    walk.arrives()
    walk.fill({"From": "9 May 9:00", "Until": "11:30"})
    page.keyboard.press("Enter")
    expect(page.get_by_text("09:00 to 11:30 CEST")).to_have_count(3)

    walk.fill({"GPUs": "3"})
    walk.press("Change")
    expect(page.get_by_role("alert")).to_contain_text("2 GPUs, 4 CPUs")
    walk.confirm("Cancel…", "Cancel class")
    walk.arrives("You have no reservations")


def sharing_resizing_and_saving(walk, ada, bob):
    walk.follow("Home", "train", "Share…")
    walk.fill({"Colleague": bob.name})
    walk.page.get_by_label("I understand that they will work in my account").check()
    walk.arrives()
    walk.press("Share the environment")
    walk.sees("Shared with")
    assert [environment.name for environment in bob.client.environments(everyone=True)] == ["train"]
    walk.press("Stop sharing")
    walk.sees("ended a share")

    walk.follow("Resize…")
    walk.fill({"Memory": "1G"})
    walk.arrives()
    walk.press("Resize")
    walk.sees("1 CPU · 1G · on small", "resized it")

    walk.follow("Save as image…")
    walk.fill({"Name": "tools"})
    walk.press("Save")
    expect(walk.page.get_by_role("link", name="Use tools")).to_be_visible()
    walk.arrives("Datasets")
    walk.confirm("Remove…", "Remove permanently")
    expect(walk.page.get_by_role("link", name="Use tools")).to_be_hidden()


def a_token_and_tidying_up(walk, lab, ada):
    page = walk.page
    walk.follow(f"Account of {ada.name}", "API tokens")
    walk.press("Make a token")
    walk.arrives("it is shown only once")
    token = page.locator("#token").inner_text().rpartition("=")[2]
    listed = ada.labyard(
        "history", "train", signed_in=False, LABYARD_URL=lab.hub.url, LABYARD_TOKEN=token
    )
    assert 'It was placed on "small"' in listed.stdout

    walk.follow("Home", "train", "Delete…")
    walk.arrives("the home folder", "everything that was installed")
    walk.press("Delete")
    walk.sees("You have none yet")
    walk.press("Sign out")
    walk.arrives("Sign in")
    page.goto(f"{lab.hub.url}/keys")
    expect(page).to_have_url(re.compile("/sign-in"))
