"""A person is told why their session ended, even if the agent acts before the gateway has woken."""

import asyncio
import json
import subprocess
import threading
from contextlib import asynccontextmanager

import pytest

from backend.gateway.server import listen
from backend.store.changes import Changes
from tests.support.lab.members import new_key
from tests.support.lab.ports import free_port
from tests.support.portal.app_browser import Visitor, share
from tests.support.portal.fake_environment import FakeEnvironment
from tests.support.portal.stage import Stage

pytestmark = pytest.mark.portal

# Who is inside, what happens, and what they must read.
CAUSES = {
    "block": ("ada", "POST", "/people/ada/block", 'An admin has blocked the account "ada".'),
    "unshare": ("bob", "DELETE", "/environments/train/shares/bob?owner=ada", "no longer shared"),
    "stop": ("ada", "POST", "/environments/train/stop?owner=ada", 'User "admin" has stopped it.'),
    "delete": (
        "ada",
        "DELETE",
        "/environments/train?owner=ada",
        'Environment "train" was deleted.',
    ),
}


class EndingEnvironment(FakeEnvironment):
    """Its programs run until `end` is called. The command `quiet` closes its output first."""

    def __init__(self, *arguments):
        self.has_program, self._may_end = threading.Event(), threading.Event()
        self._how = "status"
        super().__init__(*arguments)
        self.callback(self._may_end.set)

    def end(self, how):
        self._how = how
        self._may_end.set()

    async def _run(self, process):
        process.stdout.write(b"ready\n")
        if process.command == "quiet":
            process.stdout.write_eof()
        self.has_program.set()
        await asyncio.to_thread(self._may_end.wait)
        if self._how == "power cut":
            process.channel.get_connection().abort()
            return
        process.stdout.write_eof()  # As OpenSSH does, before it reports the exit.
        if self._how == "signal":
            process.exit_with_signal("HUP")
        else:
            process.exit(7)


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """A lab in which no session is woken when someone's access ends."""
    wake = Changes._wake

    def wake_except_for_access(changes, topic):
        if not topic.startswith("access:"):
            wake(changes, topic)

    monkeypatch.setattr(Changes, "_wake", wake_except_for_access)
    monkeypatch.setattr("backend.services.workloads.apps.connections._SECONDS_TO_FIRST_CHECK", 60)
    with Stage(tmp_path, gateway={"port": free_port()}) as stage:
        yield stage


@pytest.fixture
def train(stage, agent, ada, bob, tmp_path):
    ada.post("/environments", json={"name": "train"}).raise_for_status()
    share(ada, "bob")
    for name, person in (("ada", ada), ("bob", bob)):
        person.post("/ssh-keys", json={"key": new_key(tmp_path / name)}).raise_for_status()
    return EndingEnvironment(stage, agent, agent.start_of("train"))


@asynccontextmanager
async def ssh(stage, key, *arguments):
    options = ["-F", "/dev/null", "-i", key, "-oIdentitiesOnly=yes", "-oLogLevel=ERROR"]
    options += ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    async with await listen(stage.lab) as gateway:
        options += [f"-p{gateway.get_port()}", f"{key.name}+ada+train@127.0.0.1"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        client = await asyncio.create_subprocess_exec("ssh", *options, *arguments, **pipes)
        try:
            yield client
        finally:
            if client.returncode is None:
                client.kill()
            await client.wait()


def end_a_session(stage, train, key, arguments, cause, how):
    """Return the exit status and the standard error of `ssh`."""

    async def run():
        async with asyncio.timeout(60), ssh(stage, key, *arguments) as client:
            assert b"ready" in await client.stdout.readline()
            if "quiet" in arguments:
                assert await client.stdout.read() == b""
            if cause:
                stage.admin.request(*CAUSES[cause][1:3]).raise_for_status()
            train.end(how)
            errors = await client.stderr.read()
            return await client.wait(), errors.decode()

    return asyncio.run(run())


@pytest.mark.parametrize("how", ["signal", "status", "power cut"])
@pytest.mark.parametrize("cause", CAUSES)
def test_ssh_prints_the_reason_however_the_shell_ends(stage, train, tmp_path, cause, how):
    person, _, _, reason = CAUSES[cause]
    status, errors = end_a_session(stage, train, tmp_path / person, ["-tt"], cause, how)
    assert reason in errors
    # A program that handles a stop keeps its own exit status.
    assert status == (7 if how == "status" and cause in ("stop", "delete") else 255)


@pytest.mark.parametrize("stdin", [[], ["-n"]], ids=["open input", "closed input"])
@pytest.mark.parametrize("cause", ["block", "stop"])
def test_ssh_prints_the_reason_after_a_command_has_closed_its_output(
    stage, train, tmp_path, cause, stdin
):
    arguments = [*stdin, "quiet"]
    status, errors = end_a_session(stage, train, tmp_path / "ada", arguments, cause, "signal")
    assert status == 255
    assert CAUSES[cause][3] in errors


@pytest.mark.parametrize("arguments", [["-n", "work"], ["-n", "quiet"]], ids=["work", "quiet"])
def test_command_that_ends_by_itself_gets_no_message(stage, train, tmp_path, arguments):
    assert end_a_session(stage, train, tmp_path / "ada", arguments, None, "status") == (7, "")


@pytest.mark.parametrize("how", ["signal", "status", "power cut"])
@pytest.mark.parametrize("cause", CAUSES)
def test_browser_terminal_shows_the_reason_however_the_shell_ends(stage, train, cause, how):
    person, method, path, reason = CAUSES[cause]
    browser = Visitor(stage, person)
    with browser.socket(f"{browser.portal}/environments/train/terminal?owner=ada") as terminal:
        terminal.send(json.dumps({"columns": 80, "rows": 24}))
        assert train.has_program.wait(60)
        stage.admin.request(method, path).raise_for_status()
        train.end(how)
        assert reason in json.loads(list(terminal)[-1])["ended"]
