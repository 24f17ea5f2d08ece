"""Lending as time passes and the lab changes, with fake agents."""

from functools import partial

import pytest

from backend.services.control import control_loop
from backend.services.fleet import capacity
from tests.support.portal.api import create, get_environment, gpu, ok, reserve, set_quota
from tests.support.portal.lending import POOL, SECRET, fill, lend, lent_on, offer, template
from tests.support.portal.runs import finish, prints
from tests.support.portal.stage import GIB, timestamp

pytestmark = [pytest.mark.portal(postgresql=False), pytest.mark.slow]


def test_borrowers_and_those_beyond_their_quota_come_first(stage, agent, ada, bob):
    set_quota(stage, person="bob", cpus=1)
    create(ada, "brief", cpus=1, duration="1m")
    fill(stage)
    create(bob, "beyond", cpus=2)
    stage.reach("0:30")
    assert {get_environment(ada, "brief")["state"], get_environment(bob, "beyond")["state"]} == {
        "running"
    }
    assert len(lent_on(agent)) == 1


def test_lent_environments_stop_before_a_reservation_or_maintenance(stage, agent, ada):
    fill(stage)
    reserve(ada, "paper", "1:00", "2:00", cpus=3, new_environment="paper")
    ok(
        stage.admin.post(
            "/maintenance", json={"machine": "m1", "start": timestamp("3:00"), "duration": "1h"}
        )
    )
    stage.reach("0:58")
    assert len(lent_on(agent)) == 4
    stage.advance(seconds=61)
    stage.settle()
    assert len(agent.orders()["starts"]) - len(lent_on(agent)) <= 1 == len(lent_on(agent))
    stage.reach("1:00")
    assert get_environment(ada, "paper")["state"] == "running"
    ok(ada.delete("/environments/paper"))
    stage.reach("2:55")
    assert len(lent_on(agent)) == 1
    stage.reach("3:00")
    assert agent.orders()["starts"] == []
    stage.reach("4:00")
    assert len(lent_on(agent)) == 4


def test_clusters_and_queued_requests_reclaim_lent_resources(stage, agent, ada, bob):
    other = stage.machine("m2")
    fill(stage)
    cluster = {"name": "sim", "size": 2, "cpus": 3, "memory": "1G"}
    assert {member["state"] for member in ok(ada.post("/clusters", json=cluster))["members"]} == {
        "starting"
    }
    assert (len(lent_on(agent)), len(lent_on(other))) == (1, 1)
    assert create(bob, "next", cpus=4, queue=True)["state"] == "waiting"
    stage.settle()
    assert (len(lent_on(agent)), len(lent_on(other))) == (1, 1)
    ok(ada.post("/clusters/sim/stop"))
    stage.reach("0:00", "0:05")
    assert get_environment(bob, "next")["state"] == "running"
    assert sorted((len(lent_on(agent)), len(lent_on(other)))) == [0, 4]


def test_a_person_who_asks_for_part_of_a_gpu_has_no_lent_neighbour_on_it(stage, ada):
    agent = stage.machine(cards=[gpu("GPU-a")])
    ok(stage.admin.patch("/machines/m1", json={"shares_cards": True}))
    fill(stage, gpus=1)
    assert len(lent_on(agent)) == 1
    create(ada, "part", gpu_share=0.25)
    assert lent_on(agent) == []


def test_the_space_that_running_lent_disks_hold_counts_as_free(stage, agent):
    fill(stage, most=1, disk="5G")
    stage.settle()
    assert ok(stage.admin.get("/machines/m1"))["free_disk_bytes"] == 95 * GIB


@pytest.mark.parametrize(
    ("change", "left"), [({"drained": True}, 0), ({"held_cpus": 3}, 1), ({"labels": []}, 0)]
)
def test_what_an_admin_takes_off_a_machine_is_taken_back(stage, agent, change, left):
    ok(stage.admin.patch("/machines/m1", json={"labels": ["spare"]}))
    fill(stage, labels=["spare"])
    ok(stage.admin.patch("/machines/m1", json=change))
    stage.reach("0:00", "0:05")
    assert len(agent.orders()["starts"]) == left


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_machine_that_only_lends_is_retired(stage, agent, is_silent):
    fill(stage)
    stage.agents.clear()
    stage.advance(hours=is_silent)
    waiting = ok(stage.admin.post("/machines/m1/retire"))
    assert (waiting["retired"], waiting["running"], waiting["disks"]) == (is_silent, [], [])
    for _ in range(0 if is_silent else 2):
        control_loop.tick(stage.lab)
        agent.obey()
    control_loop.tick(stage.lab)
    assert ok(stage.admin.get("/machines"))["items"] == []
    assert template(stage)["environments"] == 0


def test_a_machine_is_retired_even_if_it_cannot_stop_its_lent_environments(stage, agent):
    fill(stage)
    agent.report(condition="broken", detail="Docker does not answer.")
    assert ok(stage.admin.post("/machines/m1/retire"))["retired"]


def test_a_silent_machine_keeps_what_it_has_and_gets_no_more(stage, agent):
    lend(stage)
    agent.obey()
    agent.is_silent = True
    stage.reach("1:00")
    assert len(lent_on(agent)) == 2


def test_templates_take_turns_on_the_machines_that_they_name(stage, agent):
    other = stage.machine("m2")
    ok(offer(stage, "a", machines=["M1"], disk="1G", open=["a.example.org:1-2"]))
    ok(offer(stage, "b", machines=["m1"], disk="1G"))
    stage.settle()
    assert sorted(start["name"][0] for start in lent_on(agent)) == list("aabb")
    opened = {start["name"][0]: start["loan"]["walls"]["openings"] for start in lent_on(agent)}
    assert opened == {"a": [{"host": "a.example.org", "first_port": 1, "last_port": 2}], "b": []}
    assert (agent.orders()["walls"]["openings"], other.orders()["starts"]) == ([], [])


def test_a_failing_command_backs_off_until_one_lasts(stage, agent):
    lend(stage, secrets={"KEY": SECRET})
    for pause in (15, 30, 60):
        for start in lent_on(agent):
            prints(agent, start["name"], f"refused {SECRET} and {SECRET[:9]}".encode())
            finish(agent, start["name"], 3)
        stage.settle()
        stage.advance(seconds=pause - 1)
        stage.settle()
        assert lent_on(agent) == []
        stage.advance(seconds=1)
        stage.settle()
        assert len(lent_on(agent)) == 1
    shown, log = template(stage), ok(stage.admin.get("/lending/templates/idle/log"))
    assert (shown["state"], shown["setbacks"][0]["failures"]) == ("failing", 3)
    assert shown["detail"] == 'It keeps failing on "m1". It ended with status 3.'
    assert log["text"] == "refused [secret] and [secret]"
    stage.reach("0:04")
    assert (template(stage)["state"], len(lent_on(agent))) == ("lending", 4)


def test_a_secret_is_in_no_view_and_nothing_is_left_of_a_removed_template(stage, agent):
    fill(stage, secrets={"KEY": SECRET}, variables={"MODE": "fast"})
    assert lent_on(agent)[0]["command"]["variables"]["KEY"] == SECRET
    assert (template(stage)["variables"], template(stage)["secrets"]) == ({"MODE": "fast"}, ["KEY"])
    assert SECRET not in str([template(stage), stage.audit()])
    ok(stage.admin.delete("/lending/templates/idle"))
    stage.reach("0:00", "0:01")
    assert SECRET not in stage.dump()
    stage.reach("8 0:00")
    for table in ("environment", "start", "lease", "disk", "command", "loan", "pause", "notice"):
        assert f'INSERT INTO "{table}"' not in stage.dump()


def test_reports_list_lent_usage_separately_and_scoring_ignores_it(stage, agent, ada, monkeypatch):
    create(ada, "mine", cpus=1)
    fill(stage, cpus=1.5)
    stage.reach("1:00")
    overview = ok(stage.admin.get("/overview"))
    assert (overview["leased"]["cpus"], overview["lent"]["cpus"]) == (1, 3)
    assert overview["machines"][0]["lent"] == {"cpus": 3, "memory_bytes": 2 * GIB, "gpus": 0}
    assert [person["name"] for person in overview["people"]] == ["ada"]
    hours = ok(stage.admin.get("/usage?by=machine"))["total"]["cpu_hours"]
    assert (hours["leased"], hours["lent"]) == (1, 3)
    assert [row["name"] for row in ok(stage.admin.get("/usage"))["rows"]] == ["ada"]
    monkeypatch.setattr(capacity.demand, "Demand", list)
    with stage.lab.database.read() as session:
        assert [spec.cpu_millis for spec in capacity.fleet(stage.lab, session, "all").demand] == [
            1000
        ]


def test_an_admin_lends_to_a_pool_pauses_and_ends_that(stage, run, tmp_path):
    run = partial(run, caller=stage.admin)
    [agent], file = stage.agents, tmp_path / "token"
    file.write_text(f"{POOL['token']}\r\n", "utf-16")
    assert "Nothing is lent" in run("admin lending list")
    flags = f"--token-file {file} --image condor:23 --cpus 2 --most 1 --submit-host 10.0.0.5:9000"
    said = run(f"admin lending htcondor cm.example.org {flags}")
    assert "They may reach cm.example.org:9618, 10.0.0.5:9000." in said
    stage.settle()
    [node] = lent_on(agent)
    assert (node["command"]["variables"]["LABYARD_CPUS"], node["loan"]["grace_seconds"]) == ("2", 8)
    assert node["command"]["variables"]["POOL_TOKEN"] == POOL["token"]
    shown = [said, run("admin lending list --json"), run("admin lending show htcondor")]
    assert POOL["token"] not in str([shown, stage.audit()])
    assert "htcondor lending 1 of 1" in run("admin lending list")
    assert "LENT ON" in run("admin overview")
    assert "Its limit is 0" in run("admin lending limit htcondor 0")
    stage.settle()
    assert f"{node['name']} m1 recalled" in run("admin lending show htcondor")
    assert "has written nothing" in run("admin lending log htcondor")
    assert "sesame" not in run("admin lending set x --secret KEY=sesame -- w", status=2)
    run("admin lending remove htcondor")
    assert "no template named" in run("admin lending show htcondor", status=1)
