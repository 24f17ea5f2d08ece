"""The admin's tutorial, on three fresh hosts with systemd and a real OpenLDAP server."""

import subprocess

import pytest

from tests.docs.tutorial import BASH, Terminal, follow
from tests.support.lab.certificates import Authority
from tests.support.lab.directory import PASSWORD, Directory
from tests.support.lab.fresh_hosts import ADDRESSES, Desk, FreshHost
from tests.support.lab.machine import PROGRAMS
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.slapd import BASE, Slapd

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(3600)]

NAMES = {"lab.example.org": "lab.test", ".example.org": ".lab.test", "dc=example,dc=org": BASE}
# The space comes only once input is hidden. What is typed before that is thrown away.
ANSWERS = {"Password: ": PASSWORD, "passphrase.*:": ""}
# The hosts share this computer's cores, so each would count the others' work as outside use.
STATED_SIZES = "labyard_machine: {cpus: 2, memory: 4G}\n"


def start_directory(desk):
    """Return the certificate of the authority that signed the directory's."""
    authority = Authority(desk.host.folder / "tls")
    certificate = authority.certificate_for("DNS:ldap.lab.test")
    slapd = Slapd(desk.host, "rfc2307bis", certificate, ADDRESSES["ldap.lab.test"], (389, 636))
    directory = Directory(slapd)
    for name in ("ada", "bob", "stranger"):
        directory.add_person(name)
    directory.add_group("lab", "ada", "bob")
    directory.add_group("lab-admins", "ada")
    directory.add_group("vision", "ada")
    return authority.file.read_text()


def open_terminal(desk, home, clone):
    """Return a shell in the clone, on a desk whose ssh knows the three hosts."""
    (home / ".ssh").mkdir(parents=True)
    (home / ".ssh/config").write_text(
        f"User keeper\nIdentityFile {desk.key}\nStrictHostKeyChecking accept-new\n"
    )
    files = {
        "passwd": f"root:x:0:0::{home}:/bin/bash\n",
        "hosts": "".join(f"{address} {name}\n" for name, address in ADDRESSES.items()),
    }
    for name, text in files.items():
        (desk.host.folder / name).write_text(text)
        desk.host.run("mount", "--bind", desk.host.folder / name, f"/etc/{name}")
    command = desk.host.entering(["setsid", "--ctty", "env", "-C", clone, *BASH])
    terminal = Terminal(command, ANSWERS, HOME=str(home), LC_ALL="C.UTF-8")
    terminal.patience = 1800
    return terminal


def test_the_first_lab(repository):
    with Sandbox() as sandbox:
        desk = Desk(sandbox)
        authority = start_directory(desk)
        hosts = [FreshHost(desk, name) for name in ("lab.test", "gpu1.lab.test", "gpu2.lab.test")]
        for host in hosts:
            host.write("/usr/local/share/ca-certificates/campus.crt", authority)
            host.write("/data/flowers/daisy.jpg", "")
        home, clone = desk.host.folder / "home", desk.host.folder / "clone"
        subprocess.run(["git", "clone", "--quiet", repository, clone], check=True)
        (clone / "ansible/group_vars").mkdir()
        (clone / "ansible/group_vars/machines.yml").write_text(STATED_SIZES)

        with open_terminal(desk, home, clone) as terminal:
            follow("first-lab.md", terminal, NAMES)

        # What the page promises besides the output that it shows.
        portal = hosts[0]
        portal.run("systemctl is-active labyard-backup.timer")
        login = f"echo '{PASSWORD}' | labyard login lab.test --name"
        refused = portal.run(f"{login} stranger", check=False)
        assert (refused.returncode, "is in no group" in refused.stderr) == (1, True)
        portal.run(f"{login} bob")
        listing = "labyard run --no-input --disk 1G -- sh -c 'whoami; ls /datasets/flowers'"
        done = portal.run(listing, check=False)
        assert (done.stdout, "No such file" in done.stderr) == ("bob\n", True), done.stderr

        backup = home / "lab-backup.tar.gz"
        assert backup.stat().st_mode & 0o077 == 0
        desk.host.run(PROGRAMS / "labyard-server", "restore", backup, "--data-dir", home / "lab")
