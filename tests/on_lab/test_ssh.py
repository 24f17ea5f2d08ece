"""Stock OpenSSH through the gateway."""

import hashlib
import random
import subprocess

from tests.lab.members import run


def test_a_command_has_its_input_both_outputs_and_its_exit_status(ada):
    ada.create("box")
    done = ada.ssh("box", "tr a-z A-Z; echo trouble >&2; exit 42", stdin="quiet\n")
    assert (done.returncode, done.stdout, done.stderr) == (42, "QUIET\n", "trouble\n")
    assert ada.ssh("box", "kill -KILL $$").returncode == 255
    assert ada.output("box", "echo 'né 漢'") == "né 漢"


def test_a_shell_has_a_terminal(ada):
    ada.create("box")
    done = run(*ada.ssh_line("box", "-tt"), stdin="tty; echo $0 $TERM; exit 3\n", TERM="vt220")
    assert done.returncode == 3
    assert "/dev/pts/0" in done.stdout
    assert "-bash vt220" in done.stdout


def test_large_streams_arrive_whole_both_ways(ada):
    ada.create("box")
    data = random.Random(1).randbytes(40 << 20)
    echoed = ada.ssh("box", "cat", stdin=data)
    assert echoed.returncode == 0
    assert hashlib.sha256(echoed.stdout).digest() == hashlib.sha256(data).digest()


def test_sftp_scp_and_rsync_copy_files(ada, tmp_path):
    ada.create("box")
    there, data = f"{ada.name}+box@127.0.0.1", random.Random(2).randbytes(3 << 20)
    (tmp_path / "sent").write_bytes(data)
    batch = f"put {tmp_path}/sent one\nget one {tmp_path}/by-sftp\n"
    assert run("sftp", *ada.ssh_options, "-b-", there, stdin=batch).returncode == 0
    assert run("scp", *ada.ssh_options, f"{there}:one", tmp_path / "by-scp").returncode == 0
    shell = " ".join(["ssh", *ada.ssh_options])
    assert run("rsync", "-e", shell, f"{there}:one", tmp_path / "by-rsync").returncode == 0
    for name in ("by-sftp", "by-scp", "by-rsync"):
        assert (tmp_path / name).read_bytes() == data
    assert ada.output("box", "stat -c %U one") == ada.name


def test_a_persons_name_alone_leads_to_their_only_environment(ada):
    assert "You have no environment yet" in ada.ssh(None, "true").stderr
    ada.create("one")
    assert ada.output(None, "hostname") == "one"
    assert ada.output("ONE", "hostname") == ada.output(f"{ada.name}+one", "hostname") == "one"
    ada.create("two")
    assert f"{ada.name}+one, {ada.name}+two" in ada.ssh(None, "true").stderr


def test_no_forward_reaches_the_gateways_own_host(ada):
    ada.create("box")
    request = "GET /healthz HTTP/1.0\r\n\r\n"
    done = run(*ada.ssh_line("box", "-W", "127.0.0.1:8000"), stdin=request)
    assert (done.returncode, done.stdout) == (255, "")


def test_a_stop_ends_open_sessions(ada):
    ada.create("box")
    command = [*ada.ssh_line("box"), "echo in; sleep 600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as session:
        assert session.stdout.readline() == b"in\n"
        ada.client.stop("box")
        assert session.wait(timeout=60) == 255
