"""When a share ends, so do the programs that the guest started. The owner's keep running."""

import re
import time

import pytest

from tests.support.lab import background
from tests.support.lab.chromium import click_for_tab, new_page, run_in, sign_in
from tests.support.lab.members import Shell
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)

ESCAPES = {
    "nohup": "nohup {} &",
    "setsid": "setsid -f {}",
    "forks": "( ( env -i {} & ) & )",
    "tmux": "tmux new-session -d '{}'",
    "sudo": "sudo env -i setsid -f {}",
    "nested": "env -i setsid -f unshare -Urmpf {}",
    "relogin": "sudo env -i sh -c 'echo 0 >/proc/self/loginuid; setsid -f {}'",
}
STUBBORN = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"


@pytest.fixture
def theirs(ada, bob):
    """The name under which bob enters ada's environment `x`."""
    ada.create("x", memory="512M")
    ada.client.share("x", bob.name, understood=True)
    return f"{ada.name}+x"


def test_a_guests_programs_end_however_they_were_started(lab, ada, bob, new_member, theirs):
    eve = new_member("eve")
    ada.client.share("x", eve.name, understood=True)
    background.start(ada, "x", "owner", launch=ESCAPES["tmux"])
    background.start(eve, theirs, "other-guest", launch=ESCAPES["tmux"])
    for name, launch in ESCAPES.items():
        background.start(bob, theirs, f"by-{name}", launch=launch)
    background.start(bob, theirs, "stubborn", STUBBORN)
    bobs = {f"by-{name}" for name in ESCAPES}
    background.start(ada, "x", "owner-later")

    with ada.shell("x") as shell:
        ada.client.unshare("x", bob.name)
        background.until_only(
            ada, "x", {"owner", "owner-later", "other-guest"}, of={*bobs, "stubborn"}
        )
        shell.until_notified(f'The share with "{bob.name}" has ended.')
        assert shell.answers()
    assert background.saved(ada, "x") == bobs

    lab.admin.block(eve.name)
    background.until_only(ada, "x", {"owner", "owner-later"}, of={"other-guest"})


def test_programs_from_a_guests_browser_terminal_end(lab, ada, bob, theirs):
    with new_page(lab.hub.url) as page:
        sign_in(page, lab, bob)
        page.get_by_role("link", name=re.compile(r"\bx$")).click()
        terminal = click_for_tab(page.get_by_role("link", name="Terminal"))
        command = "cp /bin/sleep /tmp/guest; env -i setsid -f /tmp/guest 999; echo $((6 * 7))go"
        run_in(terminal, command, "42go")
    assert background.running(ada, "x", {"guest"}) == {"guest"}
    ada.client.unshare("x", bob.name)
    background.until_only(ada, "x", (), of={"guest"})


@pytest.mark.slow
def test_a_share_that_expires_while_gateway_and_agent_are_down_ends_too(lab, ada, bob, theirs):
    background.start(bob, theirs, "guest", launch=ESCAPES["sudo"])
    background.start(ada, "x", "owner")
    machine = lab.machines[ada.client.environment("x").machine]
    machine.agent.end()
    lab.hub.gateway.end()
    ada.client.share("x", bob.name, duration="1s", understood=True)
    until(lambda: not ada.client.environment("x").shares)
    machine.start_agent()
    lab.hub.start_gateway()
    background.until_only(ada, "x", {"owner"}, of={"guest"})


def test_the_owner_is_told_if_a_guests_connection_could_not_be_marked(ada, bob, theirs):
    ada.output("x", "sudo mount --bind /dev/null /proc/sys/kernel/random/boot_id")
    background.start(bob, theirs, "guest")
    background.start(ada, "x", "owner")
    ada.client.unshare("x", bob.name)
    assert "were ended: guest." in ada.until_notice("x", "Stop and start the environment")
    assert background.running(ada, "x", {"guest", "owner"}) == {"owner"}


def test_a_share_that_is_extended_ends_nothing(ada, bob, theirs):
    background.start(bob, theirs, "guest")
    ada.client.share("x", bob.name, duration="9h", understood=True)
    time.sleep(5)  # Two ticks of the portal.
    assert background.running(ada, "x", {"guest"}) == {"guest"}


def test_a_guest_leaves_no_key_and_no_listener_that_lets_them_back_in(lab, ada, bob, theirs):
    bob.output(theirs, f"mkdir -p .ssh && echo '{bob.public_key}' >>.ssh/authorized_keys")
    background.start(bob, theirs, "listener", "server = socket.create_server(('', 7001))")
    knock = "bash -c '</dev/tcp/127.0.0.1/{}'"
    with Shell(bob.ssh_line(theirs, "-R", "7002:127.0.0.1:9")):
        until(lambda: ada.ssh("x", knock.format(7002)).returncode == 0)
        # Not even a gateway that hangs keeps the forward open.
        with lab.hub.gateway.frozen():
            ada.client.unshare("x", bob.name)
            ada.until_notice("x", "listener")
    assert [ada.ssh("x", knock.format(port)).returncode for port in (7001, 7002)] == [1, 1]
    with_his_key = "cat >key; chmod 600 key; ssh -i key -o StrictHostKeyChecking=no 127.0.0.1 true"
    assert "Permission denied" in ada.ssh("x", with_his_key, stdin=bob.key.read_text()).stderr


def test_programs_on_other_members_of_a_cluster_end_too(ada, bob):
    ada.client.wait_for_cluster(ada.client.create_cluster("c", 2, cpus=0.5, memory="256M"))
    first, second = (member.name for member in ada.client.cluster("c").members)
    ada.client.share(first, bob.name, understood=True)
    background.start(ada, second, "owner")
    launch = f"ssh {second} 'cp /bin/sleep /tmp/guest; setsid -f /tmp/guest 999 >/dev/null 2>&1'"
    bob.output(f"{ada.name}+{first}", launch)
    assert background.running(ada, second, {"guest"}) == {"guest"}
    ada.client.unshare(first, bob.name)
    background.until_only(ada, second, {"owner"}, of={"guest"})
