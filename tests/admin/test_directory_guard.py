"""A fault of the directory or its settings stops no work. An admin confirms real departures."""

import pytest

from backend.services.accounts import tokens
from backend.services.core.actors import OPERATOR
from tests.support.lab.slapd import BASE, READERS, SECRET
from tests.support.portal.api import create, notifications, ok
from tests.support.portal.clusters import ordered
from tests.support.portal.stage import submit

pytestmark = pytest.mark.portal


NAMES = ["ada", "bob", "cy"]
SECTIONS = {"datasets": {"roots": ["/data"]}}


@pytest.fixture
def stage(directory, portal):
    for name in NAMES:
        directory.add_person(name, employeeType="staff" if name != "ada" else "student")
    directory.add_person("outsider", employeeType="guest")
    directory.add_group("vision", *NAMES)
    stage = portal(sections=SECTIONS)
    stage.sync()
    return stage


@pytest.fixture
def ada(stage):
    return stage.signed_in("ada")


@pytest.fixture
def working(stage, agent):
    """Give each of the three users an environment named after them."""
    for name in NAMES:
        create(stage.signed_in(name), name)
    stage.settle()


def held(stage):
    return [change["name"] for change in ok(stage.sync())["held"]]


def active(stage):
    people = ok(stage.admin.get("/people?limit=1000"))["items"]
    return [x["name"] for x in people if (x["source"], x["state"]) == ("directory", "active")]


def restarted(portal, stage, agent, **settings):
    token = agent.enrolled["credential"]
    stage.close()
    stage = portal(folder=stage.folder, sections=SECTIONS, **settings)
    agent.http = stage.caller(token)
    return stage


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ({"people_filter": "(employeeType=staff)"}, ["ada"]),
        ({"people_filter": "(employeeType=guest)"}, NAMES),
        ({"member_names": ["bob", "cy"]}, ["ada"]),
        ({"refused_groups": ["vision"]}, NAMES),
    ],
)
def test_changed_settings_stop_nobody_until_confirmed(
    portal, stage, agent, working, change, hidden
):
    stage = restarted(portal, stage, agent, **change)
    assert stage.sign_in("ada").status_code == 401
    stage.advance(days=2)
    assert held(stage) == held(stage) == hidden
    assert (ordered(agent), active(stage)) == (NAMES, NAMES)
    [notice] = notifications(stage.admin, "directory-held")
    assert "settings have changed" in notice

    assert stage.client(stage.admin).confirm_departures(hidden).held == []
    assert ordered(agent) == active(stage) == [name for name in NAMES if name not in hidden]


def test_undoing_the_change_releases_the_guard(directory, portal, stage, agent, working):
    stage = restarted(portal, stage, agent, people_filter="(employeeType=staff)")
    assert held(stage) == ["ada"]
    stage = restarted(portal, stage, agent)
    assert (held(stage), ok(stage.admin.get("/directory"))["warning"]) == ([], "")
    directory.remove("cy")
    assert (held(stage), ordered(agent)) == ([], ["ada", "bob"])


@pytest.mark.parametrize(
    "change",
    [
        {"bind_dn": READERS["blind"], "bind_password": SECRET},
        {"base_dn": f"ou=groups,{BASE}"},
        None,
    ],
)
def test_admins_are_told_once_a_day_of_a_directory_that_shows_nothing(
    directory, portal, stage, agent, working, change
):
    if change is None:
        directory.slapd.stop()
    else:
        stage = restarted(portal, stage, agent, **change)
    assert stage.sync().status_code == stage.sync().status_code == 503
    assert (ordered(agent), len(notifications(stage.admin, "directory-down"))) == (NAMES, 1)
    assert "directory cannot be read" in stage.browser("admin").get("/admin").text


def test_mass_departures_wait_for_confirmation_but_a_lock_applies_at_once(
    directory, stage, agent, working
):
    directory.remove("ada")
    directory.remove("bob")
    directory.lock("cy")
    assert (held(stage), ordered(agent)) == (["ada", "bob"], ["ada", "bob"])
    ok(stage.admin.post("/directory/confirm", json={"people": ["cy"]}))
    assert ordered(agent) == ["ada", "bob"]


def test_groups_that_vanish_for_everyone_take_no_dataset_away(directory, stage, agent, working):
    dataset = {"name": "faces", "source": "/data/faces", "readers": ["@vision"]}
    ok(stage.admin.post("/datasets", json=dataset))
    directory.set_members("vision")
    assert held(stage) == NAMES
    stage.signed_in("ada")
    assert [len(start["datasets"]) for start in agent.orders()["starts"]] == [1, 1, 1]
    ok(stage.admin.post("/directory/confirm", json={"people": NAMES}))
    assert [len(start["datasets"]) for start in agent.orders()["starts"]] == [0, 0, 0]


def test_a_large_lab_loses_at_most_twenty_people_unconfirmed(directory, stage):
    names = [f"p{number:02}" for number in range(60)]
    for name in names:
        directory.add_person(name)
        tokens.create_for(stage.lab, OPERATOR, name, tokens.NewToken())
    for name in names[:15]:
        directory.remove(name)
    assert (held(stage), active(stage)) == ([], names[15:])
    stage.advance(minutes=1)
    for name in names[15:25]:
        directory.remove(name)
    assert held(stage) == names[15:25]
    stage.advance(hours=1)
    assert (held(stage), active(stage)) == (names[15:25], names[15:])


def test_the_command_shows_the_changes_and_asks_before_it_confirms(directory, stage, run):
    for name in NAMES:
        stage.signed_in(name)
    directory.remove("ada")
    directory.remove("bob")
    said = run("admin sync", caller=stage.admin)
    assert 'User "ada" is no longer in the directory.' in said
    assert "labyard admin sync --confirm" in said
    assert "Add --yes" in run("admin sync --confirm", caller=stage.admin, status=1)
    assert active(stage) == NAMES
    assert "Changes confirmed: 2" in run("admin sync --confirm --yes", caller=stage.admin)
    assert active(stage) == ["cy"]


def test_the_page_confirms_the_people_that_it_shows(directory, stage, agent, working):
    directory.remove("ada")
    directory.remove("bob")
    stage.sync()
    browser = stage.browser("admin")
    assert 'name="people" value="ada bob"' in browser.get("/admin/people").text
    assert submit(browser, "/admin/sync/confirm", people="ada bob").status_code == 303
    assert ordered(agent) == ["cy"]
