"""The `labyard` command, against the real portal."""

import re
import socket

import asyncssh
import pytest

from tests.support.portal.api import create, gpu, ok

pytestmark = pytest.mark.portal


def test_ending_a_share_says_that_the_guests_programs_end(run, ada, bob):
    create(ada, "train")
    run("share train bob --yes")
    assert "programs there end within a minute" in run("unshare train bob")


@pytest.mark.heavy
def test_a_member_books_waits_and_extends(stage, run):
    assert run("time-zone tokyo") == "Asia/Tokyo"
    booked = run("reserve class --start 'tomorrow 9:00' --end 11am --weeks 2 --gpu-models a100")
    assert "Wed 2 Jan 2030, 09:00 to 11:00 JST, on m1" in booked
    assert "1 GPU, 3 CPUs" in run("reservations change class --cpus 3")
    assert "ada class booked Wed 2 Jan" in run("reservations list")
    assert run("reservations feed").endswith(".ics")

    assert '"train" gets 1 GPU' in run("create train --gpus 1 --duration 90m --no-wait")
    assert "guaranteed until Tue 1 Jan 2030, 18:00 JST" in run("extend train --until 18:00")
    assert "m1 guarantee Tue 1 Jan" in run("calendar")
    assert "earliest start is Tue 1 Jan 2030, 18:00" in run("availability --gpus 1", status=1)
    assert "You can wait for it in the queue. Add --queue" in run("create next --gpus 1", status=3)
    assert "number 1 in the queue" in run("create next --gpus 1 --queue --no-wait")
    run("priority next -5")
    assert "1 ada/next -5" in run("queue")
    assert "next waiting" in run("list")
    assert "number 1 in the queue" in run("show next")
    run("stop train --no-wait")
    stage.settle()
    assert ('Environment "next" is running' in run("notices"), run("notices")) == (
        True,
        "There is nothing new.",
    )
    assert "train: waiting" in run("start train --queue --no-wait --cpus 1")
    run("reservations cancel class")
    assert run("reservations list --json") == []


@pytest.mark.heavy
def test_an_admin_sets_the_labs_rules_with_the_command(stage, run):
    def admin(line):
        return run(f"admin {line}", stage.admin)

    assert 'Labels of machine "m1": a, b. It gives out fractions of its GPUs' in admin(
        "set-machine m1 --labels b,a --share-cards"
    )
    assert 'Labels of machine "m1": none' in admin("set-machine m1 --labels ''")
    admin("set-preset half --gpu-share 50% --description 'For lessons'")
    assert "half 0.5 GPU" in run("presets")
    assert "shared, with no enforced limit" in run("create x --preset half --duration 1h --no-wait")
    admin("remove-preset half")

    assert "For ada: GPUs at once 1, longest lease 7d" in admin(
        "set-quota --person ada --gpus 1 --longest 1w"
    )
    assert "GPUs at once 0.5 of 1" in run("quota")
    admin(f"remove-quota {admin('quotas --json')[0]['id']}")
    assert run("quota") == "No quota limits you now."

    run("reserve class --start 9:00 --duration 1h")
    assert "ada/class: The reservation is at risk" in admin("drain m1 --reason fans")
    assert "online, drained" in run("machines")
    admin("resume m1")
    assert 'Machine "m1" is closed Wed 2 Jan' in admin(
        "plan-maintenance m1 --start tomorrow --duration 2h"
    )
    admin(f"cancel-maintenance {admin('maintenance --json')[0]['id']}")
    assert admin("maintenance") == "No maintenance is planned."
    assert admin("outbox") == "All notifications have been sent."


def test_free_and_top_show_the_labs_resources_and_their_use(stage, ada, run):
    assert "m1 8 8G 90G 1 of 1: NVIDIA A100-SXM4-40GB 40G" in run("free")
    create(ada, "calm", duration="1h")
    create(ada, "busy", gpus=1, cpus=2, memory="2G")
    [agent] = stage.agents
    agent.cards = [gpu("GPU-a", use_percent=93, used_memory_bytes=3 * 1024**3)]
    agent.insides["busy"] = {"usage": {"cpu_millis": 1500, "memory_bytes": 1024**3}}
    stage.reach("0:01", "2:00")
    assert run("top").endswith(
        "busy m1 1.5 of 2 1G of 2G 0B of 10G 93% 3G of 40G calm m1 ? of 1 ? of 1G ? of 10G"
    )
    assert "ada/busy" in run("top --everyone", stage.admin)
    assert "0 of 1: NVIDIA A100-SXM4-40GB 40G 1 CPU, 1G" in run("free")
    assert 'It fits now on "m1"' in run("free --cpus 2")
    assert run("free --gpus 1 --json", status=1)["smaller"]["gpus"] == 0


def test_the_exit_status_shows_the_kind_of_failure(stage, ada, run):
    assert "You have no environment named" in run("show x", status=1)
    assert "Did you mean 'list'" in run("lst", status=2)
    assert "such as 10m" in run("create x --timeout soon", status=2)
    assert 'Environment "x" is still starting after 0.1 s' in run(
        "create x --timeout 0.1", status=124
    )
    stage.agents[0].saw(stage.agents[0].start_of("x"), "failed", "No such image.")
    assert 'Environment "x" did not start. No such image.' in run("wait x", status=1)
    assert "You are not signed in" in run("list", None, status=4)
    assert "The token is wrong" in run("list", stage.caller("old"), status=4)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "does not answer" in run("list", url=url, status=5)


def test_logout_revokes_the_token_that_login_made_and_no_other(stage, ada, run):
    grace = stage.person("grace", password="long enough")
    assert run("login --name grace --json", None, stdin="long enough\n")["name"] == "grace"
    assert len(ok(grace.get("/tokens"))["items"]) == 2
    run("logout", None)
    assert len(ok(grace.get("/tokens"))["items"]) == 1

    run("login --with-token", None, status=4, stdin="mistyped\n")
    run("logout", None, status=4)
    run("login --with-token", None, stdin=ada.headers["Authorization"].split()[1])
    assert run("whoami --json", None)["name"] == "ada"
    run("logout", None)
    run("whoami", None, status=4)
    ok(ada.get("/me"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_keys_and_passwords_are_read_however_they_were_saved(
    stage, run, tmp_path, encoding, newline
):
    def saved(line):
        return (("\ufeff" if encoding == "utf-16-be" else "") + line + newline).encode(encoding)

    key = asyncssh.generate_private_key("ssh-ed25519", comment="zoë at home")
    (file := tmp_path / "id.pub").write_bytes(saved(key.export_public_key().decode().strip()))
    added = run(f"keys add {file} --json")
    assert (added["fingerprint"], added["comment"]) == (key.get_fingerprint(), "zoë at home")
    file.write_bytes(saved(key.export_private_key().decode()))
    assert "is a private key, and was not sent" in run(f"keys add {file}", status=1)

    stage.person("grace", password="längst genug")
    assert run("login --name grace --json", None, stdin=saved("längst genug"))["name"] == "grace"


def test_a_password_in_an_unknown_encoding_is_not_guessed(stage, run):
    said = run("admin add-person grace", stage.admin, 1, stdin="längst genug\n".encode("latin-1"))
    assert "not UTF-8" in said


def test_lists_are_printed_as_tables(stage, ada, run):
    run("tokens create monitor --read-only")
    assert re.search(
        r"ID MAY ENDS NAME .*read \d\d \w+ 20\d\d, \S+ \w+ monitor", run("tokens list")
    )
    run("create train --no-wait")
    assert "OWNER NAME STATE MACHINE CPUS MEMORY ada train starting m1 1 1G" in run(
        "list --everyone"
    )
    run("admin set-quota --gpus 2", stage.admin)
    run("images add torch pytorch/pytorch:latest --description Torch", stage.admin)
    for line, row in (
        ("admin people", r"ada member \d+ local active"),
        ("admin audit environment.create", r"DETAIL \d+ \d\d \w+ 2030, .* ada .*train"),
        ("admin disks", r"ada train m1 10G \d\d \w+ 2030"),
        ("admin quotas", r"UNTIL \w+ each person GPUs at once 2"),
        ("images list", r"torch container pytorch/pytorch:latest ready Torch"),
    ):
        assert re.search(row, table := run(line, stage.admin)), table


def test_changes_print_their_result_as_json(stage, ada, run):
    create(ada, "x")
    stage.settle()
    for line, field, value in (
        ("wait x --until running", "state", "running"),
        ("boot-log x", "text", ""),
        ("time-zone", "time_zone", "UTC"),
        ("delete x --yes --no-wait", "state", "deleting"),
    ):
        assert run(f"{line} --json")[field] == value
    for line, field, value in (
        ("drain m1 --reason fans", "drained", "fans"),
        ("resume m1", "drained", None),
        ("set-machine m1 --labels a", "labels", ["a"]),
        ("set-quota --gpus 1", "limits", {"gpus": 1}),
        ("set-preset big --cpus 4", "cpus", 4),
        ("plan-maintenance m1 --start tomorrow --duration 1h", "machine", "m1"),
        ("block ada", "state", "blocked"),
        ("unblock ada", "state", "active"),
    ):
        assert run(f"admin {line} --json", stage.admin)[field] == value


def test_an_expected_start_is_rounded_up_wherever_it_is_shown(stage, run):
    stage.advance(seconds=20)
    run("create train --gpus 1 --duration 90m --no-wait")
    assert ":31" in run("create next --gpus 1 --queue --no-wait")
    assert ":31" in run("queue")
    for path in ("/admin", "/environments"):
        shown = re.findall(r">today (\d\d:3\d)<", stage.browser("admin").get(path).text)
        assert shown == ["01:31"], path
