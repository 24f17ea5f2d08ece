import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.lab.members import PASSWORD, run

expect.set_options(timeout=60_000)

# How Chromium and htmx log a refusal, and a portal that is down. The tests bring both about.
FAILED_REQUESTS = ("Failed to load resource", "htmx:sendError", "htmx:afterRequest")


@pytest.fixture
def page(lab):
    """Fails the test on a script's error, a breach of the CSP, or a request to another site."""
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not on the PATH. Run scripts/setup."
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith(FAILED_REQUESTS):
            faults.append(message.text)

    with sync_playwright() as playwright:
        no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[no_lookups])
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(lab.hub.url) or faults.append(r.url))
        yield page
        browser.close()
    assert faults == []


def sign_in(page, lab, member):
    page.goto(lab.hub.url)
    page.get_by_label("Name").fill(member.name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name="Environments")).to_be_visible()


def test_from_sign_in_to_a_running_environment_and_back(lab, ada, page):
    ada.client.remove_ssh_key(ada.client.ssh_keys()[0].id)
    sign_in(page, lab, ada)

    page.get_by_role("link", name="Add a key").click()
    page.get_by_label("Public key").fill(ada.public_key)
    page.get_by_role("button", name="Add key").click()
    expect(page.get_by_text(run("ssh-keygen", "-lf", ada.key).stdout.split()[1])).to_be_visible()

    page.get_by_role("link", name="Ask for an environment").click()
    page.get_by_label("Name").fill("train")
    page.get_by_role("textbox", name="Memory", exact=True).fill("lots")
    page.get_by_role("button", name="Create").click()
    expect(page.get_by_role("alert")).to_contain_text("memory must be a size")
    expect(page.get_by_label("Name")).to_have_value("train")

    # With the agent away, the page has to show the start before it is over, and then follow it.
    page.get_by_role("textbox", name="Memory", exact=True).fill("1.5 gb")
    lab.machines["small"].agent.end()
    try:
        page.get_by_role("button", name="Create").click()
        expect(page.locator(".state")).to_have_text("starting")
        page.evaluate("window.sameDocument = true")
    finally:
        lab.machines["small"].start_agent()
    expect(page.locator(".state")).to_have_text("running")
    assert page.evaluate("window.sameDocument")
    expect(page.get_by_text("1 CPU, 1.5G of memory")).to_be_visible()

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    ssh, *line = page.evaluate("navigator.clipboard.readText()").split()
    assert run(ssh, *ada.ssh_options, *line, "hostname").stdout == "train\n"

    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".state")).to_have_text("stopped")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".state")).to_have_text("running")

    page.get_by_role("link", name="Delete…").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(page.get_by_text("You have none yet")).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    page.goto(f"{lab.hub.url}/keys")
    expect(page).to_have_url(re.compile("/sign-in"))


def test_an_open_page_follows_changes_from_elsewhere_and_outlives_the_portal(lab, ada, page):
    sign_in(page, lab, ada)
    lab.hub.portal.end()
    try:
        expect(page.get_by_text("The portal does not answer")).to_be_visible()
    finally:
        lab.hub.start_portal()
    expect(page.get_by_text("The portal does not answer")).to_be_hidden()

    lab.until_online()
    ada.create("scripted")
    page.get_by_role("link", name="scripted").click()
    expect(page.get_by_role("heading", name="scripted")).to_be_visible()
    ada.client.delete("scripted")
    expect(page.get_by_text("You have none yet")).to_be_visible()


def test_booking_weekly_changing_and_cancelling(lab, ada, page):
    sign_in(page, lab, ada)
    page.get_by_role("link", name="Reservations").click()
    page.get_by_role("link", name="Book room").click()
    expect(page.get_by_label("Time zone")).not_to_have_value("")
    typed = {"Name": "class", "From": "03/04 9:00", "Until": "11:30", "Weeks running": "3"}
    for label, text in (typed | {"Time zone": "berlin", "GPUs": "2"}).items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Book").click()
    expect(page.get_by_role("alert")).to_contain_text("03/04 can mean 3 April")
    page.get_by_label("From").fill("tomorrow 9:00")
    page.get_by_role("button", name="Book").click()
    expect(page.get_by_text("09:00 to 11:30 CE")).to_have_count(3)

    page.get_by_label("GPUs").fill("3")
    page.get_by_role("button", name="Change").click()
    expect(page.get_by_role("alert")).to_contain_text("2 GPUs, 4 CPUs")
    page.get_by_text("Cancel…").click()
    page.get_by_role("button", name="Cancel class").click()
    expect(page.get_by_text("You have none")).to_be_visible()
