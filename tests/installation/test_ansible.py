"""The playbook against a fresh system, which is portal, gateway, database, machine and terminal."""

import subprocess

import pytest

from tests.support.guests.fresh_guest import FreshGuest
from tests.support.lab.build_cache import CHECKOUT
from tests.support.lab.hosts import clean_variables
from tests.support.lab.machine import PROGRAMS
from tests.support.lab.sandbox import Sandbox

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(3 * 3600)]

IN_SQLITE = ["portals", "gateways", "machines", "terminals"]
GROUPS = ["database", *IN_SQLITE]
VARIABLES = {
    "labyard_host": "lab.test",
    "labyard_vms": True,
    "labyard_confine_logins": True,
    "labyard_login_cpus": 2,
    "labyard_machine": {"hold_back": "40%", "accelerator": "tcg"},
    "labyard_settings": {
        "portal": {"offline_after": "10m"},
        "environments": {"default_memory": "256M", "default_disk": "1G"},
        "log": {"format": "json"},
    },
}
LABYARD = "LABYARD_URL=https://lab.test LABYARD_TOKEN=$(cat token) labyard"


def test_ansible_lint_is_clean(tmp_path):
    done = subprocess.run(
        [PROGRAMS / "ansible-lint", "--offline", "--profile=production", "--strict"],
        cwd=CHECKOUT / "ansible",
        env=clean_variables(PATH=f"{PROGRAMS}:/usr/bin", HOME=str(tmp_path), LC_ALL="C.UTF-8"),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_playbook_installs_migrates_to_postgresql_is_idempotent_and_upgrades(repository):
    with Sandbox() as sandbox:
        guest = FreshGuest(sandbox)
        assert guest.play(repository, IN_SQLITE, **VARIABLES) > 0
        get_a_shell(guest)
        move_to_postgresql(guest, repository)
        assert guest.play(repository, GROUPS, **VARIABLES) == 0
        upgrade_under_a_shell(guest, repository)


def get_a_shell(guest):
    guest.run("sudo labyard-server token admin >token")
    guest.run("ssh-keygen -qt ed25519 -N '' -f .ssh/id_ed25519")
    guest.until(f"{LABYARD} machines | grep online", 1800)
    guest.run(f"{LABYARD} keys add")
    # Emulated, the installation has kept the CPUs so busy that none is free for some minutes.
    guest.run(f"{LABYARD} create first --cpus 0.5 --queue --timeout 20m", timeout=1500)
    assert guest.run("ssh -oBatchMode=yes admin@lab 'whoami; hostname'").stdout == "admin\nfirst\n"

    owners = guest.run("ps -eo user,args | grep -E '[l]abyard-server (portal|gateway)'").stdout
    assert [line.split()[0] for line in owners.splitlines()] == ["labyard"] * 2
    assert "FAIL" not in guest.run("sudo labyard-agent doctor").stdout
    assert guest.run("cat /sys/fs/cgroup/user.slice/memory.max").stdout.strip().isdigit()


def move_to_postgresql(guest, repository):
    guest.run("sudo test -e /var/lib/labyard/labyard.db")
    guest.run("ssh admin@lab 'echo kept >file'")
    assert guest.play(repository, GROUPS, **VARIABLES) > 0
    guest.run("sudo test ! -e /var/lib/labyard/labyard.db")
    guest.until("ssh -oBatchMode=yes admin@lab cat file | grep -x kept")
    guest.run("systemctl is-active labyard-backup.timer && sudo systemctl start labyard-backup")
    assert "ok    backup" in guest.run("sudo labyard-server doctor").stdout


def upgrade_under_a_shell(guest, repository):
    version = repository / "client/labyard/version.py"
    version.write_text('__version__ = "99.0.0"\n')
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run([*git, "commit", "--no-gpg-sign", "-qam", "Newer"], cwd=repository, check=True)
    waiting = "touch here; until [ -e done ]; do sleep 1; done; echo it has lasted"
    shell = guest.host.spawn("shell", *guest.ssh, f"ssh admin@lab '{waiting}'")
    guest.until("ssh admin@lab ls here")

    assert guest.play(repository, GROUPS, **VARIABLES) > 0
    assert guest.run("labyard --version").stdout.strip() == "99.0.0"
    # The old gateway stays for the shell. The portal, another gateway and the agent are new.
    services = "ps -eo args | grep -E '/[l]abyard-(server|agent) '"
    releases = f"{services} | grep -oE '^/opt/labyard/releases/[^/]+' | sort | uniq -c"
    assert sorted(int(n) for n in guest.run(releases).stdout.split()[::2]) == [1, 3]
    guest.until("ssh admin@lab touch done")
    assert (shell.wait(), shell.output) == (0, "it has lasted\n")
    guest.until("test $(pgrep -fc '[l]abyard-server gateway') = 1")
