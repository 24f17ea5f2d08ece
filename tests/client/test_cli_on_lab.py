"""The `labyard` command, as a person types it."""

import json
import stat

import pytest

from tests.support.lab.members import PASSWORD, run

pytestmark = pytest.mark.lab(1)


def test_from_login_to_a_command_and_back_to_nothing(lab, ada):
    def labyard(*arguments, stdin=""):
        done = ada.labyard(*arguments, stdin=stdin, signed_in=False)
        assert done.returncode == 0, done.stderr
        return done

    assert "labyard login" in ada.labyard("list", signed_in=False).stderr
    labyard("login", f"{lab.hub.url}/keys", "--name", ada.name.upper(), stdin=f"{PASSWORD}\r\n")
    saved = ada.home / ".config/labyard/login.json"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert labyard("whoami").stdout.startswith(f"{ada.name} (member")

    (ada.home / ".ssh").mkdir()
    key = ada.home / ".ssh/id_ed25519"
    run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key)
    assert run("ssh-keygen", "-lf", key).stdout.split()[1] in labyard("keys", "add").stderr

    created = labyard("create", "Train", "--cpus", "1,5", "--memory", "1.5 GB")
    assert created.stdout == f"ssh -p {lab.hub.ssh_port} {ada.name}+train@127.0.0.1\n"
    assert "1.5 CPUs, 1.5G of memory" in created.stderr
    assert labyard("list").stdout.split()[-5:] == ["train", "running", "small", "1.5", "1.5G"]
    assert "0.5 of 2" in labyard("machines").stdout
    assert "of 1.5G" in labyard("top").stdout.splitlines()[1]

    assert labyard("ssh", "-i", key, "train", "uname", "-n").stdout == "train\n"
    assert ada.labyard("ssh", "-i", key, "train", "--", "exit", "9").returncode == 9

    assert json.loads(labyard("stop", "train", "--json").stdout)["state"] == "stopped"
    labyard("start", "train")
    assert created.stdout in labyard("show", "train").stdout

    unasked = ada.labyard("delete", "train")
    assert (unasked.returncode, "--yes" in unasked.stderr) == (1, True)
    assert ada.client.environment("train").state == "running"
    assert json.loads(labyard("delete", "train", "--yes", "--json").stdout)["state"] == "deleted"
    assert json.loads(labyard("list", "--json").stdout) == []


def test_errors_are_one_sentence_and_a_failing_status(ada):
    for arguments, words in (
        (["create", "x", "--memory", "lots"], "memory must be a size"),
        (
            ["create", "x", "--image", "127.0.0.1:9/none"],
            'Environment "x" did not start. The image',
        ),
        (["stop", "../me"], "is not a name"),
        (["show", "nothing?owner=admin"], "You have no environment named"),
        (["keys", "add", ada.key], "is a private key, and was not sent"),
        (["keys", "add", ada.home], "cannot be read"),
        (["admin", "people"], "Only an admin may"),
    ):
        done = ada.labyard(*arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert done.stderr.splitlines()[-1].startswith("labyard: ")
        assert words in done.stderr.splitlines()[-1]


def test_an_admin_adds_people_and_machines_and_stops_others_environments(lab, ada, new_member):
    boss = new_member("boss", role="admin")
    assert boss.labyard("admin", "add-person", "visitor", stdin="long enough\n").returncode == 0
    assert (
        boss.labyard("admin", "reset-password", "visitor", stdin="longer still\n").returncode == 0
    )
    assert lab.admin.new_token("visitor", "longer still")
    assert "visitor" in boss.labyard("admin", "people").stdout
    line = boss.labyard("admin", "add-machine", "next").stdout
    assert line.startswith(f"labyard-agent enrol --portal {lab.hub.url} --token labyard_enrol_")

    ada.create("hog")
    assert boss.labyard("list", "--everyone").stdout.split()[6:8] == [ada.name, "hog"]
    assert boss.labyard("stop", "hog", "--owner", ada.name).returncode == 0
    assert ada.client.environment("hog").state == "stopped"
