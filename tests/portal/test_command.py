"""The `labyard` command's part in time and rules, against the real portal."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from labyard import LabyardError
from labyard.cli import app
from tests.portal.asking import card


@pytest.fixture
def run(stage, ada, tmp_path):
    def run(line, caller=ada, status=0):
        token = caller.headers["Authorization"].removeprefix("Bearer ")
        variables = {"LABYARD_URL": stage.url, "LABYARD_TOKEN": token, "HOME": str(tmp_path)}
        done = CliRunner().invoke(app, shlex.split(line), env=variables, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return " ".join(done.output.split())

    stage.machine(cpus=8, cards=[card("GPU-a")])
    return run


def test_a_member_books_waits_and_extends(stage, run):
    assert run("time-zone tokyo") == "Asia/Tokyo"
    booked = run("reserve class --start 'tomorrow 9:00' --end 11am --weeks 2 --gpu-models a100")
    assert "Wed 2 Jan 2030, 09:00 to 11:00 JST, on m1" in booked
    assert "1 GPU, 3 CPUs" in run("reservations change class --cpus 3")
    assert "ada class booked Wed 2 Jan" in run("reservations list")
    assert run("reservations feed").endswith(".ics")

    assert "train gets 1 GPU" in run("create train --gpus 1 --duration 90m --no-wait")
    assert "guaranteed until Tue 1 Jan 2030, 18:00 JST" in run("extend train --until 18:00")
    assert "m1 guarantee Tue 1 Jan" in run("calendar")
    assert "earliest start is Tue 1 Jan 2030, 18:00" in run("availability --gpus 1", status=1)
    with pytest.raises(LabyardError, match=r"It can wait in the queue\. Add --queue"):
        run("create next --gpus 1")
    assert "number 1 in the queue" in run("create next --gpus 1 --queue --no-wait")
    run("priority next -5")
    assert "1 ada/next -5" in run("queue")
    assert "next waiting" in run("list")
    assert "number 1 in the queue" in run("show next")
    run("stop train --no-wait")
    stage.settle()
    assert ("next is running" in run("notices"), run("notices")) == (True, "There is nothing new.")
    assert "train: waiting" in run("start train --queue --no-wait --cpus 1")
    run("reservations cancel class")
    assert json.loads(run("reservations list --json")) == []


def test_an_admin_lays_down_the_rules(stage, run):
    def admin(line):
        return run(f"admin {line}", stage.admin)

    assert "shares of its cards. Its labels: a, b" in admin(
        "set-machine m1 --labels b,a --share-cards"
    )
    assert "Its labels: none" in admin("set-machine m1 --labels ''")
    admin("set-preset half --gpu-share 50% --description 'For lessons'")
    assert "half 0.5 GPU" in run("presets")
    assert "shared by trust" in run("create x --preset half --duration 1h --no-wait")
    admin("remove-preset half")

    assert "For ada: GPUs at once 1, longest lease 7d" in admin(
        "set-quota --person ada --gpus 1 --longest 1w"
    )
    assert "GPUs at once 0.5 of 1" in run("quota")
    admin(f"remove-quota {json.loads(admin('quotas --json'))[0]['id']}")
    assert run("quota") == "No quota limits you."

    run("reserve class --start 9:00 --duration 1h")
    assert "ada/class: It cannot be kept" in admin("drain m1 --reason fans")
    assert "online, drained" in run("machines")
    admin("resume m1")
    assert "m1 is closed Wed 2 Jan" in admin("plan-maintenance m1 --start tomorrow --duration 2h")
    admin(f"cancel-maintenance {json.loads(admin('maintenance --json'))[0]['id']}")
    assert (admin("maintenance"), admin("outbox")) == ("None is planned.", "All have gone out.")
