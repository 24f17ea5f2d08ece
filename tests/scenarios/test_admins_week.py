import shlex

import pytest
from playwright.sync_api import expect

from labyard import Refused
from tests.support.lab.chromium import new_page, sign_in
from tests.support.lab.hosts import Host
from tests.support.lab.machine import Machine
from tests.support.lab.page_walk import Walk
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)


@pytest.fixture
def spare(lab):
    """A machine that is not in the lab yet."""
    machine = Machine(lab.hub, Host(lab.sandbox, "spare"), 40, 2, "2G")
    yield machine
    machine.host.power_off()


@pytest.mark.slow
def test_an_admins_week(lab, ada, new_member, spare, shared):
    with new_page(lab.hub.url, color_scheme="dark") as page:
        sign_in(page, lab, new_member("grace", role="admin"))
        walk = Walk(page)
        adding_a_machine(walk, spare)
        setting_rules(walk, lab, ada, shared)
        seeing_who_holds_what(walk, ada)
        planning_maintenance(walk, ada)
        stepping_in(walk, ada)
        retiring_the_machine(walk, ada, spare)
        looking_back(walk, ada)


def adding_a_machine(walk, spare):
    walk.follow("Admin", "Machines")
    walk.fill({"Name of a new machine": "spare"})
    walk.press("Add machine")
    walk.arrives("Run this on spare")
    words = shlex.split(walk.page.locator("#enrol").inner_text())
    spare.enrol(words[words.index("--token") + 1])
    spare.start_agent()
    expect(walk.page.locator("#machine-spare .state")).to_have_text("online")

    walk.follow("spare")
    walk.fill({"Labels": "loan, old"})
    walk.press("Save settings")
    expect(walk.page.get_by_label("Labels")).to_have_value("loan, old")
    walk.fill({"CPUs to hold back": "3"})
    walk.press("Hold back")
    walk.arrives("“CPUs to hold back” may be at most 2 CPUs")
    walk.fill({"CPUs to hold back": "0,5"})
    walk.press("Hold back")
    walk.sees("0 of 1.5")


def setting_rules(walk, lab, ada, shared):
    walk.follow("People")
    walk.search(ada.name)  # The shared lab may have more than a page of people.
    walk.follow(ada.name)
    walk.arrives("No quota limits them")
    walk.follow("Set a quota or an exception")
    walk.fill({"Until": "in 1w", "Longest lease": "2h"})
    walk.press("Set quota")
    walk.arrives("Longest lease 2h")
    assert [limit.in_words for limit in ada.client.my_quota()] == ["2h"]

    walk.follow("Presets")
    walk.fill({"Name": "class", "Memory": "512M"})
    walk.page.get_by_text("Specific hardware").click()
    walk.fill({"Labels": "loan"})
    walk.press("Set preset")
    walk.arrives("the label loan")

    walk.follow("Library")
    walk.fill({"Name of the dataset": "slides", "Source": str(shared), "Readers": ada.name})
    walk.press("Add dataset")
    walk.arrives("/datasets/slides")
    assert [dataset.readers for dataset in lab.admin.datasets()] == [[ada.name]]


def seeing_who_holds_what(walk, ada):
    walk.follow("Admin")
    assert ada.create("thesis", preset="class").machine == "spare"
    ada.output("thesis", "echo 42 >chapter")
    expect(walk.page.get_by_role("region", name="Leased by each person")).to_contain_text(ada.name)
    expect(walk.page.locator("#machine-spare")).to_contain_text("/ 1 / 1.5")
    walk.arrives()
    walk.follow("Presets")
    walk.confirm("Remove…", "Remove it")
    walk.follow("Disks")
    walk.arrives("thesis")


def planning_maintenance(walk, ada):
    walk.follow("spare")
    walk.fill({"From": "in 1h", "Until": "in 2h", "Purpose": "A new fan"})
    walk.press("See who is affected")
    walk.arrives(f"{ada.name}/thesis", "Its guarantee is cut short")
    walk.press("Plan it, and break 1 guarantee")
    walk.confirm("Cancel…", "Cancel the maintenance")
    assert any("A new fan" in notice.text for notice in ada.client.notices())


def stepping_in(walk, ada):
    walk.follow("Environments")
    walk.arrives("CPUs used")
    walk.follow("thesis", "Manage…")
    walk.fill({"Guaranteed until": "in 3d", "Reason for the override": "Her deadline"})
    walk.arrives()
    walk.press("Override")
    walk.sees("Guaranteed for 2 days")
    walk.follow("Manage…")
    walk.fill({"Reason for the stop": "The machine goes <b>back</b>"})
    walk.press("Stop thesis")
    walk.state_is("stopped")
    assert "The reason: The machine goes <b>back</b>." in ada.client.notices()[0].text


def retiring_the_machine(walk, ada, spare):
    walk.follow("Admin", "Machines", "medium")
    walk.fill({"Labels": "loan"})
    walk.press("Save settings")
    walk.follow("Machines", "spare")
    walk.press("Drain spare")
    walk.state_is("drained")
    walk.confirm("Retire…", "Retire spare")
    until(lambda: "spare" not in [machine.name for machine in ada.client.machines()])
    assert spare.disks() == []
    assert ada.settle(ada.client.start("thesis")).machine == "medium"
    assert ada.output("thesis", "cat chapter") == "42"


def looking_back(walk, ada):
    walk.page.goto(f"{ada.client.url}/admin/machines/medium")
    walk.fill({"Labels": ""})
    walk.press("Save settings")
    with pytest.raises(Refused, match="GPU"):
        ada.client.create("large", gpus=1, gpu_memory="80G")
    walk.follow("Demand")
    walk.arrives("any GPU of 80G", "no machine has it")
    with walk.page.expect_download() as download:
        walk.follow("demand")
    assert ada.name in download.value.path().read_text("utf-8-sig")
    walk.follow("Usage", "By machine", "Day")
    until(lambda: walk.page.reload() and walk.page.get_by_role("figure").count())
    walk.arrives("CPU-hours")
    walk.follow("Audit log")
    walk.fill({"Text": "goes <b>"})
    walk.press("Search")
    expect(walk.page.locator("tbody tr")).to_have_count(1)
    walk.arrives("environment.stop")
