"""From `ssh ada@lab` to a shell. What works once inside is in `openssh`."""

import subprocess

import pytest

from tests.support.lab.interactive import OnATerminal, Session, dial
from tests.support.lab.members import run
from tests.support.lab.ports import free_port

pytestmark = pytest.mark.lab(2)


def test_the_first_login_asks_what_is_needed_and_ends_in_a_shell(ada):
    assert "You have no environment yet" in ada.ssh(None, "true").stderr
    with OnATerminal(ada.ssh_line(None)) as terminal:
        assert "no environment yet" in terminal.answer("Name [work]: ", "my box")
        assert "may hold only" in terminal.answer("Name [work]: ", "Onx\x7fe")
        assert "2 GPUs, 8 CPUs and 12G of memory" in terminal.answer("GPUs [0]: ", "")
        terminal.answer("CPUs [1]: ", "many")
        assert "cpus must" in terminal.answer("CPUs [1]: ", "500")
        terminal.answer("Memory [256M]: ", "")
        assert "500 CPUs" in terminal.answer("GPUs [0]: ", "1")
        terminal.answer("CPUs [", "2")
        terminal.answer("Memory [", "300M")
        assert 'It fits now on "large"' in terminal.answer("no [yes]: ", "")
        assert '"one" runs on "large"' in terminal.answer("@one:", "exit 7")
        assert terminal.wait(timeout=60) == 7
    made = ada.client.environment("one")
    assert (made.cpus, made.memory_bytes, made.gpus) == (2, 300 << 20, 1)
    assert ada.output(None, "hostname") == "one"
    assert ada.output("ONE", "hostname") == ada.output(f"{ada.name}+one", "hostname") == "one"


def test_a_stop_ends_sessions_and_only_a_person_at_a_terminal_starts_it_again(ada):
    ada.create("box")
    tunnel = ada.ssh_line("box", "-N", "-R", "7000:127.0.0.1:1")
    with Session(ada.ssh_line("box")) as session, subprocess.Popen(tunnel) as listening:
        try:
            session.ask("until ss -ltn | grep -q :7000; do sleep .1; done; echo")
            ada.settle(ada.client.stop("box"))
            assert session.wait(timeout=60) == listening.wait(timeout=60) == 255
        finally:
            listening.kill()

    for flags in ([], ["-T"], ["-tt"], ["-W", "localhost:22"]):
        done = run(*ada.ssh_line("box", *flags), stdin="y\n\n")
        assert (done.returncode, done.stdout) == (255, ""), flags
        assert "labyard start box" in done.stderr
    assert "is stopped" in run("sftp", *ada.ssh_options, f"{ada.name}@127.0.0.1").stderr
    with OnATerminal([*ada.ssh_line("box"), "true"]) as terminal:
        terminal.shows("labyard start box")
    with OnATerminal(ada.ssh_line(None)) as terminal:
        terminal.answer("no [yes]: ", "maybe")
        assert "Answer yes, other or no" in terminal.answer("no [yes]: ", "n")
        terminal.shows('Environment "box" stays stopped')
        assert terminal.wait(timeout=60) == 255
    assert ada.client.environment("box").state == "stopped"

    forwards = ["-R", "7000:127.0.0.1:1", "-R", "22:127.0.0.1:1"]
    with OnATerminal([*ada.ssh_line("box", "-t", *forwards), "ss -ltn"]) as terminal:
        assert "1 CPU, 256M" in terminal.answer("no [yes]: ", "o")
        terminal.answer("GPUs [0]: ", "")
        terminal.answer("CPUs [1]: ", "")
        terminal.answer("Memory [256M]: ", "400M")
        assert "cannot listen on port 22" in terminal.shows("127.0.0.1:7000")
        assert terminal.wait(timeout=60) == 0
    assert ada.client.environment("box").memory_bytes == 400 << 20


def test_a_new_name_is_made_from_a_preset_and_several_are_chosen_from(lab, ada, request):
    lab.admin.set_preset("cards", gpus=2, cpus=1, memory="256M", description="Both cards")
    request.addfinalizer(lambda: lab.admin.remove_preset("cards"))
    with OnATerminal(ada.ssh_line("new")) as terminal:
        assert "Both cards" in terminal.answer("of your own: ", "9")
        assert "no preset" in terminal.answer("of your own: ", "1")
        terminal.answer("no [yes]: ", "y")
        terminal.answer("$ ", "exit")
        assert terminal.wait(timeout=60) == 0
    assert ada.client.environment("new").gpus == 2

    with Session(ada.ssh_line(None, "-L", f"127.0.0.1:{(port := free_port())}:localhost:22")):
        with OnATerminal(ada.ssh_line("next")) as terminal:
            assert 'named "next", only "new"' in terminal.answer("of your own: ", "cards")
            terminal.answer("no [other]: ", "queue")
            terminal.shows("number 1 in the queue")
            terminal.type("\x03")
            terminal.shows('Environment "next" is still waiting')
        # A connection that was open before the second one stays with the first.
        with dial(port) as forwarded:
            assert forwarded.recv(4) == b"SSH-"

    assert f"{ada.name}+new, {ada.name}+next" in ada.ssh(None, "true").stderr
    with OnATerminal(ada.ssh_line(None)) as terminal:
        assert "waiting" in terminal.answer("Which one [1]: ", "+")
        terminal.answer("Name [work]: ", "new")
        terminal.shows("is taken")
        terminal.type("\x03")
        terminal.shows("Nothing has changed")
    with OnATerminal(ada.ssh_line(None)) as terminal:
        terminal.answer("Which one [1]: ", "2")
        terminal.shows("in the queue")
        ada.client.stop("new")
        assert "@next" in terminal.shows("$ ")
    with OnATerminal(ada.ssh_line("new")) as terminal:
        terminal.answer("no [yes]: ", "")
        assert "queue (wait in the queue)" in terminal.answer("no [other]: ", "no")
        terminal.shows('Environment "new" stays stopped')
    assert [environment.state for environment in ada.client.environments()] == [
        "stopped",
        "running",
    ]
