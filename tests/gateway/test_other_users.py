import pytest

from labyard import Refused
from tests.support.lab.members import run

pytestmark = pytest.mark.lab(2)


def test_another_user_can_neither_see_nor_change_an_environment(ada, bob):
    ada.create("secret")
    assert bob.client.environments() == bob.client.environments(everyone=True) == []
    client = bob.client
    for call in (client.environment, client.stop, client.start, client.delete):
        for owner in (None, ada.name):
            sentences = set()
            for name in ("secret", "absent"):
                with pytest.raises(Refused) as refused:
                    call(name, owner=owner)
                assert refused.value.status == 404
                sentences.add(str(refused.value).replace(name, "NAME"))
            assert len(sentences) == 1
    assert ada.output("secret", "echo mine") == "mine"


def test_another_user_cannot_enter_an_environment(ada, bob, new_member):
    ada.create("secret")
    admin = new_member("boss", role="admin")
    for intruder, user, words in (
        (bob, f"{ada.name}+secret", "Permission denied"),
        (bob, ada.name, "Permission denied"),
        (bob, f"{bob.name}+secret", "You have no environment named"),
        (bob, f"{bob.name}+{ada.name}+secret", "that you can see"),
        (admin, f"{admin.name}+{ada.name}+secret", f'Only "{ada.name}" may enter'),
    ):
        done = run("ssh", *intruder.ssh_options, f"{user}@127.0.0.1", "touch intruded")
        assert done.returncode == 255
        assert words in done.stderr
    assert ada.output("secret", "ls") == ""


def test_two_users_can_have_environments_of_the_same_name(ada, bob):
    ada.create("work")
    bob.create("work")
    ada.output("work", "touch adas")
    assert bob.output("work", "whoami; ls") == bob.name


def test_another_environment_on_the_machine_cannot_reach_an_environment(ada, bob):
    assert ada.create("a").machine == bob.create("b").machine
    address = ada.output("a", "hostname -i")
    knock = f"timeout 2 bash -c 'head -c4 </dev/tcp/{address}/22'"
    assert ada.output("a", knock) == "SSH-"
    assert bob.ssh("b", knock).stdout == ""


def test_an_environments_sshd_accepts_only_the_gateways_certificate(lab, ada, bob):
    machine = lab.machines[ada.create("direct").machine]
    # Not even a key that the owner has put in the usual place.
    ada.ssh("direct", "mkdir .ssh && cat > .ssh/authorized_keys", stdin=bob.public_key)
    port = machine.ssh_ports()[ada.output("direct", "hostname -i")]
    done = lab.hub.host.run(
        *["ssh", "-F/dev/null", "-oBatchMode=yes", "-oStrictHostKeyChecking=accept-new"],
        *["-oUserKnownHostsFile=/dev/null", "-i", bob.key, "-p", port],
        *[f"{ada.name}@{machine.address}", "true"],
        check=False,
    )
    assert "Permission denied (publickey)" in done.stderr


def test_a_removed_key_ends_the_connection_that_it_opened(ada):
    ada.create("shared")
    with ada.shell("shared") as shell:
        ada.client.remove_ssh_key(ada.client.ssh_keys()[0].id)
        assert "has been removed" in shell.last_words()
    assert "Permission denied" in ada.ssh("shared", "true").stderr
