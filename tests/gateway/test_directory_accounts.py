"""Directory users at the gateway and inside environments, with Kerberos passwords and tickets."""

import json

import pytest

from tests.support.lab.directory import PASSWORD
from tests.support.lab.kdc import OTHER_REALM
from tests.support.lab.members import Shell, new_key, run
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)

NO_KEY = ("-oPubkeyAuthentication=no", "-oGSSAPIAuthentication=yes")


@pytest.fixture
def ada(new_member):
    return new_member("ada", in_directory=True)


@pytest.fixture
def bob(new_member):
    return new_member("bob", in_directory=True)


def with_password(lab, user, password, *flags):
    """Stock ssh asks a program for the password, as it would ask a person."""
    asker = lab.sandbox.folder / "askpass"
    asker.write_text('#!/bin/sh\nprintf "%s\\n" "$TYPED"\n')
    asker.chmod(0o700)
    variables = {"SSH_ASKPASS": str(asker), "SSH_ASKPASS_REQUIRE": "force", "TYPED": password}
    flags = ("-oBatchMode=no", "-oPubkeyAuthentication=no", *flags, *lab.ssh_options)
    return run("ssh", *flags, "-l", user, "127.0.0.1", "whoami", **variables)


def test_at_a_lab_terminal_ssh_lab_and_curl_and_the_command_need_no_password(lab, ada):
    ticket = lab.directory_host.ticket(ada.name)
    curl = ["curl", "--silent", "--negotiate", "--user", ":", "--json", '{"name": "work"}']
    made = json.loads(run(*curl, f"{lab.hub.url}/api/v1/environments", **ticket).stdout)
    assert made["owner"] == ada.name
    ada.until_state("work", "running")

    config = ada.home / "config"
    config.write_text(f"Host lab\nHostName 127.0.0.1\nUser {ada.name}\nGSSAPIAuthentication yes\n")
    ssh = ["ssh", *lab.ssh_options, "-F", config, "-oPubkeyAuthentication=no", "lab", "id -u"]
    assert run(*ssh, **ticket).stdout == f"{ada.uid}\n"
    assert "Permission denied" in run(*ssh, **lab.directory_host.at_a_terminal).stderr

    login = ada.labyard("login", lab.hub.url, signed_in=False, **ticket)
    assert f'as "{ada.name}".' in login.stderr
    inside = ada.labyard("ssh", "work", "whoami", signed_in=False, **ticket)
    assert inside.stdout == f"{ada.name}\n"
    entries = [(entry.way, entry.detail) for entry in lab.admin.audit("sign-in", actor=ada.name)]
    assert entries[0] == ("ssh", "By Kerberos ticket.")


def test_without_a_ticket_the_command_falls_back_to_the_password(lab, ada):
    arguments = {"signed_in": False, **lab.directory_host.at_a_terminal}
    refused = ada.labyard("login", lab.hub.url, **arguments)
    assert "There is no Kerberos ticket" in refused.stderr
    assert "Give --name" in refused.stderr
    typed = ("--name", f" {ada.name.upper()}@LAB.TEST")
    assert ada.labyard("login", lab.hub.url, *typed, stdin=PASSWORD, **arguments).returncode == 0


def test_a_ticket_opens_only_its_own_name_and_only_from_our_realm(lab, ada, bob):
    ada.create("work")
    lab.directory_host.kdc.add(f"{ada.name}@{OTHER_REALM}")
    for principal, words in (
        (bob.name, "another user name"),
        (f"{ada.name}@{OTHER_REALM}", "realm"),
    ):
        done = run(*ada.ssh_line("work", *NO_KEY), "true", **lab.directory_host.ticket(principal))
        assert (done.returncode, words in done.stderr) == (255, True), done.stderr


def test_a_password_opens_the_gateway_and_guesses_are_limited_with_the_portals(lab, ada):
    ada.create("work")
    for user, way in (
        (f"{ada.name.upper()}@LAB.TEST+work", "password"),
        (ada.name, "keyboard-interactive"),
    ):
        done = with_password(lab, user, PASSWORD, f"-oPreferredAuthentications={way}")
        assert done.stdout == f"{ada.name}\n", done.stderr
    for _ in range(3):
        assert with_password(lab, ada.name, "guess").stderr.count("password is wrong") == 3
    assert "Too many wrong passwords" in with_password(lab, ada.name, "guess").stderr
    assert with_password(lab, ada.name, PASSWORD).returncode == 255
    refused = ada.labyard("login", lab.hub.url, "--name", ada.name, stdin=PASSWORD)
    assert "Too many wrong passwords" in refused.stderr
    assert ada.output("work", "echo key") == "key"
    logs = "".join(log.read_text() for log in lab.hub.host.folder.glob("*.log"))
    assert PASSWORD not in logs + str(lab.admin.audit(limit=1000))


def test_a_key_in_the_directory_is_enough_for_someone_who_has_never_been_here(lab, ada):
    lab.directory_host.add_person("newcomer", key=new_key(ada.home / "new"))
    ssh = ["ssh", *lab.ssh_options, "-i", ada.key]
    assert "Permission denied" in run(*ssh, "newcomer@127.0.0.1").stderr
    assert "newcomer" not in [person.name for person in lab.admin.people()]
    assert "no environment yet" in run(*ssh, "-i", ada.home / "new", "newcomer@127.0.0.1").stderr
    assert lab.admin.audit("By the key", actor="newcomer")


def test_users_have_their_directory_ids_groups_home_and_shell_inside(lab, new_member):
    directory = lab.directory_host.directory
    primary = directory.add_group("staff")
    account = {"uidNumber": 1553201121, "gidNumber": primary, "loginShell": "/bin/dash"}
    ada = new_member("0ada.l", in_directory=True, homeDirectory="/nfs/o'home/a $(b)", **account)
    odd = directory.add_group("R&D: a, b", ada.name)
    lab.admin.sync()
    ada.create("work")
    assert ada.output("work", "id; pwd; echo $SHELL; touch notes; sudo id -u").split("\n") == [
        f"uid=1553201121({ada.name}) gid={primary}(staff) groups={primary}(staff),{odd}(R&D_ a_ b)",
        *["/nfs/o'home/a $(b)", "/bin/dash", "0"],
    ]

    directory.set_members("R&D: a, b")
    directory.change(ada.name, uidNumber=7000, loginShell="/bin/absent")
    lab.admin.sync()
    assert ada.output("work", "id -u") == "1553201121"
    ada.settle(ada.client.stop("work"))
    ada.settle(ada.client.start("work"))
    seen = ada.output("work", "id -u; id -G; echo $SHELL; stat -c %u notes")
    assert seen.split() == ["7000", str(primary), "/bin/bash", "7000"]


@pytest.mark.parametrize("how", ["blocked", "removed"])
def test_someone_who_is_blocked_loses_their_shells_and_their_disk_is_handed_over(
    lab, ada, bob, how
):
    machine = lab.machines[ada.create("thesis").machine]
    ada.output("thesis", "echo results > notes; chmod 600 notes; nohup sleep 999 &>/dev/null &")
    home, ticket = ada.output("thesis", "pwd"), lab.directory_host.ticket(ada.name)
    ada.client.share("thesis", bob.name, understood=True)
    with (
        ada.shell("thesis") as by_key,
        Shell(ada.ssh_line("thesis", "-tt", *NO_KEY), **ticket) as by_ticket,
        bob.shell(f"{ada.name}+thesis") as colleague,
    ):
        if how == "blocked":
            lab.admin.block(ada.name)
        else:
            lab.directory_host.directory.remove(ada.name)
        words = "has blocked" if how == "blocked" else "no longer in the directory"
        assert words in by_key.last_words()
        assert words in by_ticket.last_words()
        assert "no longer shared" in colleague.last_words()
    assert "Permission denied" in ada.ssh("thesis", "true").stderr
    assert run(*ada.ssh_line("thesis", *NO_KEY), "true", **ticket).returncode == 255
    until(lambda: lab.admin.environment("thesis", owner=ada.name).state == "stopped")
    assert "sleep 999" not in machine.host.run("ps", "-eo", "args").stdout

    lab.admin.hand_over("thesis", bob.name, owner=ada.name)
    bob.settle(bob.client.start("thesis"))
    seen = bob.output("thesis", f"whoami; cat {home}/notes; id {ada.name} || echo gone")
    assert seen.split() == [bob.name, "results", "gone"]


def test_a_colleague_acts_as_the_owner_until_the_share_is_revoked_or_expires(lab, ada, bob):
    ada.create("work")
    theirs = f"{ada.name}+work"
    warned = ada.labyard("share", "work", bob.name)
    assert (warned.returncode, "will act as you" in warned.stderr) == (1, True)
    assert "that you can see" in bob.ssh(theirs, "true").stderr

    assert ada.labyard("share", "work", bob.name, "--yes").returncode == 0
    entered = bob.labyard("ssh", "-i", bob.key, "--owner", ada.name, "work", "whoami")
    assert entered.stdout == f"{ada.name}\n"
    assert lab.admin.audit("environment.enter", actor=bob.name)[0].subject == f"{ada.name}/work"
    with ada.shell("work") as own:
        with bob.shell(theirs) as shell:
            ada.labyard("unshare", "work", bob.name)
            assert "no longer shared" in shell.last_words()
        ada.client.share("work", bob.name, understood=True)
        with bob.shell(theirs) as shell:
            ada.client.share("work", bob.name, duration="2s", understood=True)
            assert "no longer shared" in shell.last_words()
        assert own.answers()
    assert bob.ssh(theirs, "true").returncode == 255


def test_while_the_directory_is_down_shells_keys_and_tickets_continue(lab, ada):
    ada.create("work")
    ticket = lab.directory_host.ticket(ada.name)
    with ada.shell("work") as shell:
        lab.directory_host.slapd.stop()
        try:
            assert "directory is down" in with_password(lab, ada.name, PASSWORD).stderr
            assert ada.output("work", "echo key") == "key"
            assert run(*ada.ssh_line("work", *NO_KEY), "true", **ticket).returncode == 0
        finally:
            lab.directory_host.slapd.start()
        assert shell.answers()


def test_an_admin_from_the_directory_works_with_the_command(lab, ada, bob):
    lab.directory_host.directory.set_members("admins", "grace", bob.name)
    lab.admin.sync()
    ada.create("work")
    assert "People checked" in bob.labyard("admin", "sync").stderr
    assert bob.labyard("admin", "block", ada.name, "--reason", "Left in May").returncode == 0
    assert "Left in May" in bob.labyard("admin", "people").stdout
    assert "Left in May" in bob.labyard("admin", "audit", "--actor", bob.name).stdout
    until(lambda: lab.admin.environment("work", owner=ada.name).state == "stopped")
    bob.labyard("admin", "hand-over", "work", "--owner", ada.name, "--to", "grace")
    assert lab.admin.environment("work", owner="grace").state == "stopped"
    assert "is not blocked" in bob.labyard("admin", "unblock", ada.name).stderr

    made = json.loads(bob.labyard("tokens", "create", "monitor", "--read-only", "--json").stdout)
    assert "monitor" in bob.labyard("tokens", "list").stdout
    bob.labyard("tokens", "revoke", made["id"])
    assert "monitor" not in bob.labyard("tokens", "list").stdout


def test_a_locked_account_of_the_same_name_in_the_image_does_not_keep_the_owner_out(ada):
    ada.create("work")
    ada.output("work", 'sudo sed -i "s/^$USER:[*]/$USER:!/" /etc/shadow')
    ada.settle(ada.client.stop("work"))
    ada.settle(ada.client.start("work"))
    assert ada.output("work", "whoami") == ada.name
