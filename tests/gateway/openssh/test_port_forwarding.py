import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.gateway.openssh.echo_service import PORT, SOCKET
from tests.support.lab.interactive import Session, dial, exchange
from tests.support.lab.members import run
from tests.support.lab.ports import free_port
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)


@contextmanager
def answering():
    """Start a server on the user's own computer, and provide its port."""

    def serve():
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                with connection, connection.makefile("rb") as request:
                    connection.sendall(b"the laptop heard " + request.read())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_local_forwards_reach_ports_and_sockets_inside(ada, tmp_path):
    port, path = free_port(), tmp_path / "socket"
    flags = ["-L", f"127.0.0.1:{port}:localhost:{PORT}", "-L", f"{path}:{SOCKET}"]
    with Session(ada.ssh_line("box", *flags)):
        large = bytes(range(256)) * 20_000
        assert exchange(dial(port), large) == b"box heard " + large
        assert exchange(dial(path), b"this") == b"box heard this"
        at_once = [dial(port) for _ in range(20)]
        assert {exchange(attempt, b"me") for attempt in at_once} == {b"box heard me"}


def test_socks_looks_names_up_and_dials_inside(ada):
    port = free_port()
    with Session(ada.ssh_line("box", "-D", f"127.0.0.1:{port}")), dial(port) as connection:
        connection.sendall(b"\x05\x01\x00")
        assert connection.recv(2, socket.MSG_WAITALL) == b"\x05\x00"
        connection.sendall(b"\x05\x01\x00\x03\x09localhost" + PORT.to_bytes(2))
        assert exchange(connection, b"socks").endswith(b"box heard socks")


def test_no_forward_reaches_the_gateways_own_host(ada):
    done = run(*ada.ssh_line("box", "-W", "127.0.0.1:8000"), stdin="GET /healthz HTTP/1.0\r\n\r\n")
    assert (done.returncode, done.stdout) == (255, "")
    assert "Connection refused" in done.stderr


def test_remote_forwards_listen_inside_before_the_command_runs(lab, ada):
    with answering() as port:
        places = ["7101", "/tmp/laptop", "7102"]
        flags = [word for place in places for word in ("-R", f"{place}:127.0.0.1:{port}")]
        calls = "; ".join(f"python inside.py call {place}" for place in reversed(places))
        assert ada.ssh("box", calls, *flags).stdout == "the laptop heard from inside\n" * 3
        # The first has left its socket behind.
        with Session(ada.ssh_line("box", *flags[2:4], "-R", f"0:127.0.0.1:{port}")) as session:
            picked = session.stderr.readline().split()[2]
            for place in ("/tmp/laptop", picked):
                assert "laptop heard" in session.ask(f"python inside.py call {place}")
            assert f":{picked} " not in lab.hub.host.run("ss", "-ltn").stdout


def test_a_port_that_is_taken_inside_is_refused(ada):
    flags = ["-N", "-o", "ExitOnForwardFailure=yes", "-R", f"{PORT}:127.0.0.1:1"]
    done = run(*ada.ssh_line("box", *flags))
    assert (done.returncode, done.stdout) == (255, "")
    assert "remote port forwarding failed" in done.stderr


def test_a_control_master_adds_and_cancels_forwards(ada, tmp_path):
    control = ["-S", str(tmp_path / "control")]
    with answering() as port, Session(ada.ssh_line("box", *control, "-M")) as master:
        forward = ["-R", f"7103:127.0.0.1:{port}"]
        for _ in range(2):
            assert run(*ada.ssh_line("box", *control, "-O", "forward", *forward)).returncode == 0
            assert "laptop heard" in master.ask("python inside.py call 7103")
            assert run(*ada.ssh_line("box", *control, "-O", "cancel", *forward)).returncode == 0
            until(lambda: master.ask("ss -ltn | grep -c :7103") == "0")


@pytest.mark.parametrize("ending", ["unshare", "block"])
def test_forwards_end_with_the_right_to_enter(lab, ada, bob, tmp_path, ending):
    def listeners():
        return ada.output("box", "ss -ltnH sport = :7104")

    ada.client.share("box", bob.name, understood=True)
    path = tmp_path / "socket"
    flags = ["-N", "-L", f"{path}:localhost:{PORT}", "-R", "7104:127.0.0.1:1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(bob.ssh_line(f"{ada.name}+box", *flags), **pipes) as tunnel:
        try:
            until(listeners)
            with dial(path) as held:
                assert exchange(dial(path), b"bob") == b"box heard bob"
                if ending == "unshare":
                    ada.client.unshare("box", bob.name)
                else:
                    lab.admin.block(bob.name)
                assert held.recv(1) == b""
            output, reason = tunnel.communicate(timeout=60)
        finally:
            tunnel.kill()
    assert (tunnel.returncode, output) == (255, "")
    assert "labyard: " in reason
    until(lambda: not listeners())


def test_a_stranger_gets_no_forward_either_way(ada, bob):
    theirs = f"{ada.name}+box"
    done = run(*bob.ssh_line(theirs, "-W", f"localhost:{PORT}"), stdin="bob")
    assert (done.returncode, done.stdout) == (255, "")
    assert "that you can see" in done.stderr
    flags = ["-N", "-o", "ExitOnForwardFailure=yes", "-R", "0:127.0.0.1:1"]
    assert "remote port forwarding failed" in run(*bob.ssh_line(theirs, *flags)).stderr
