import grp
import pwd

import pytest
import tomli_w
from typer.testing import CliRunner

from backend.cli.main import app
from tests.support.lab.directory import PASSWORD
from tests.support.lab.ports import free_port
from tests.support.lab.slapd import BASE, READERS, SECRET
from tests.support.portal import databases
from tests.support.portal.stage import KEY

pytestmark = pytest.mark.portal


@pytest.fixture
def doctor(directory, tmp_path):
    """Return a function that runs the doctor, and returns its output with single spaces."""
    directory.add_person("ada", key=[KEY, "junk"], uidNumber=5000, gidNumber=5000)
    directory.add_group("lab", "ada", gidNumber=600)

    def run(*arguments, typed=None, kerberos=None, folder=tmp_path, **keys):
        settings = {"ldap": {"url": directory.slapd.url, "base_dn": BASE} | keys}
        settings |= {"kerberos": {k: str(v) for k, v in kerberos.items()}} if kerberos else {}
        settings |= {} if folder == tmp_path else databases.under_test.settings_for(folder)
        (folder / "labyard.toml").write_text(tomli_w.dumps(settings))
        done = CliRunner().invoke(app, ["doctor", f"--data-dir={folder}", *arguments], typed)
        assert done.exit_code == ("FAIL" in done.output), done.exception
        assert SECRET not in done.output
        return "\n".join(" ".join(line.split()) for line in done.output.splitlines())

    return run


def test_the_doctor_shows_what_the_directory_says_of_someone(doctor):
    said = doctor("--person", " Ada", "--password", typed=PASSWORD, admin_groups=["lab"])
    for line in (
        "It is read as rfc2307bis",
        f"ok entry uid=ada,ou=people,{BASE}",
        "ok identity name ada, UID 5000, GID 5000, home /nfs/",
        "ok groups lab (600)",
        "ok key SHA256:",
        "note key Key 2 is left out. It is not an SSH public key",
        'ok access User "ada" has the role admin.',
        "ok password The directory accepts it.",
    ):
        assert line in said
    assert "FAIL" not in said


def test_the_doctor_names_the_step_that_fails(doctor, directory, portal):
    def failure(*arguments, **keys):
        [line] = [line for line in doctor(*arguments, **keys).splitlines() if "FAIL" in line]
        return line

    gone, ada = f"ldap://127.0.0.1:{free_port()}", ("--person", "ada")
    directory.add_group("others")
    assert f"server {gone} does not answer" in failure(*ada, url=[gone, directory.slapd.url])
    assert "its certificate" in failure(url=directory.slapd.secure_url)
    assert "ca_file /absent is not a readable" in failure(start_tls=True, ca_file="/absent")
    assert "refuses bind_dn" in failure(bind_dn=READERS["reader"], bind_password="old")
    assert "shows no person" in failure(bind_dn=READERS["blind"], bind_password=SECRET)
    assert 'group The settings name "admnis"' in failure(admin_groups=["admnis"])
    assert "(uid=zed)" in failure("--person", "zed")
    assert 'access The account "ada" is in no group' in failure(*ada, member_groups=["others"])
    assert "password The directory refuses" in failure(*ada, "--password", typed="wrong")
    stage = portal()
    stage.admin.post("/people/ada/block", json={"reason": "Lost laptop"})
    before = stage.dump()
    assert "block An admin has blocked them: Lost laptop" in failure(*ada, folder=stage.folder)
    assert stage.dump() == before
    directory.lock("ada")
    assert "is locked, by pwdAccountLockedTime" in failure(*ada)


def test_the_doctor_checks_the_keytab_and_the_kdc(doctor, kdc):
    kdc.add("ada")
    asking = ("--person", "ada", "--password")
    assert "ok password The KDC accepts it" in doctor(
        *asking, typed=PASSWORD, kerberos=kdc.settings
    )
    assert "FAIL keytab It lacks host/lab@" in doctor(kerberos=kdc.settings | {"host": "lab"})
    assert "FAIL keytab The keytab cannot" in doctor(kerberos=kdc.settings | {"keytab": "/absent"})
    kdc.process.end()
    assert "Cannot contact any KDC" in doctor(*asking, typed=PASSWORD, kerberos=kdc.settings)


def test_identities_from_nss_are_never_the_hosts_local_accounts(doctor, directory, monkeypatch):
    """The name service is faked here. test_active_directory.py has a real SSSD."""
    people = {"ada@ad": ("ada@ad", "*", 1553201121, 1553200513, "", "/home/ad/ada", "/bin/zsh")}
    groups = {1553200513: "domain users@ad", 1553201200: "lab@ad", 27: "sudo"}
    monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.struct_passwd(people[name]))
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group((groups[gid], "", gid, [])))
    monkeypatch.setattr("os.getgrouplist", lambda *_: list(groups))
    said = doctor("--person", "ada", identities="nss", nss_name="{name}@ad")
    assert "UID 1553201121, GID 1553200513, home /home/ad/ada, shell /bin/zsh" in said
    assert "ok groups domain users (1553200513), lab (1553201200)\n" in said
    assert "FAIL person This host does not know ada" in doctor("--person", "ada", identities="nss")
    directory.add_person("www-data")
    assert "/etc/passwd" in doctor("--person", "www-data", identities="nss", least_uid=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_piped_password_is_read_however_it_was_saved(doctor, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    asking = ("--person", "ada", "--password")
    assert "FAIL" not in doctor(*asking, typed=f"{mark}{PASSWORD}\r\n".encode(encoding))
    assert "The directory refuses" in doctor(*asking, typed=f"{mark}wrong\r\n".encode(encoding))


def test_a_piped_password_in_an_unknown_encoding_is_not_guessed(tmp_path):
    (tmp_path / "labyard.toml").touch()
    arguments = ["doctor", f"--data-dir={tmp_path}", "--person", "ada", "--password"]
    done = CliRunner().invoke(app, arguments, "längst genug\n".encode("latin-1"))
    assert "not UTF-8" in str(done.exception)
