"""What the owner edits survives a stop and a start, also in files that Labyard or Docker writes."""

import subprocess
from pathlib import Path

import pytest

from backend.provisioners import inside

EDITS = {
    "/etc/hosts": "192.0.2.77 licence-server",
    "/etc/resolv.conf": "search example.org",
    "/etc/passwd": "svc:x:700:700::/:/bin/sh",
    "/etc/shadow": "svc:*:::::::",
    "/etc/group": "svc:x:700:",
    "/etc/subuid": "svc:300000:10",
    "/etc/sudoers.d/labyard": "Defaults lecture=never",
    "/etc/profile.d/00-labyard.sh": "export EDITED=1",
    "/etc/profile": "export ALSO_EDITED=1",
    "/etc/motd": "Hello",
    "/etc/containers/storage.conf": "# mine",
    "/etc/containers/containers.conf.d/00-labyard.conf": 'log_driver = "k8s-file"',
    "/tmp/note": "kept",
}
EVERY_FILE = "sudo find /etc /usr/local -type f -exec md5sum {} + | sort"


@pytest.mark.lab(2)
def test_edits_survive_a_restart_and_the_machines_part_follows_it(lab, ada):
    first = ada.create("x")
    address = ada.output("x", "hostname -i")
    script = "".join(f"echo '{line}' >>{file}\n" for file, line in EDITS.items())
    script += f"echo {address} alias >>/etc/hosts; sed -i /ip6-/d /etc/hosts\n"
    script += "echo mine >/etc/hostname; sed -i '1s/::/:Ada L:/' /etc/passwd"
    assert ada.ssh("x", "sudo sh -e", stdin=script).returncode == 0
    before = ada.output("x", EVERY_FILE)
    ada.restart("x")
    assert ada.output("x", EVERY_FILE) == before

    ada.settle(ada.client.stop("x"))
    with lab.machines[first.machine].with_settings(container_network="172.30.0.0/15"):
        ada.settle(ada.client.start("x", queue=True))
    new_address = ada.output("x", "ip -4 -brief address show eth0").split()[2].partition("/")[0]
    assert new_address != address
    found = ada.output("x", "for name in x alias licence-server; do getent hosts $name; done")
    assert found.split()[::2] == [new_address, new_address, "192.0.2.77"]
    assert "ip6-" not in ada.output("x", "cat /etc/hosts")
    for file, line in EDITS.items():
        assert line in ada.output("x", f"sudo cat {file}").splitlines(), file


@pytest.mark.slow
@pytest.mark.lab(2)
def test_a_start_restores_the_files_without_which_the_owner_cannot_work(ada):
    ada.create("x")
    breaking = "rm /etc/hosts /etc/resolv.conf /etc/profile.d/*; echo >/etc/sudoers.d/labyard"
    ada.output("x", f"sudo sh -c '{breaking}'")
    assert ada.ssh("x", "sudo -n true").returncode == 1
    ada.restart("x")
    ada.output("x", "sudo -n true && getent hosts x && grep nameserver /etc/resolv.conf")


@pytest.mark.parametrize(
    ("old", "edited", "new", "expected"),
    [
        ("a\nb", "a\nb", "a\nc", "a\nc"),
        ("a\nb\nc", "mine\nb\nc", "a\nB\nc", "mine\nB\nc"),
        ("a", "a\nmine", "a\nb", "a\nmine\nb"),
        ("a\nb", "a\nb\nc", "a\nc", "a\nc"),
        ("a\nb", "", "a\nc", "c"),
        (
            "nameserver 127.0.0.11\nsearch one",
            "nameserver 192.0.2.53\nsearch one",
            "nameserver 127.0.0.11\nsearch two",
            "nameserver 192.0.2.53\nsearch two",
        ),
        ("10.0.0.2\tx", "10.0.0.2 x db", "10.0.0.3\tx", "10.0.0.3 x db\n10.0.0.3\tx"),
    ],
)
def test_only_the_lines_that_have_changed_are_merged(tmp_path, old, edited, new, expected):
    script = """
        . "$0"; written=$1/written file=$1/file
        follow $file "$2"; printf %s "$3" >$file; follow $file "$4"; follow $file "$4"; cat $file
    """
    functions = Path(inside.__file__).with_name("edits.sh")
    done = subprocess.check_output(["sh", "-c", script, functions, tmp_path, old, edited, new])
    assert done.decode() == f"{expected}\n"
