import json
import signal
import stat
from contextlib import closing

import pytest

from tests.installation.steps import KEEP_COMPILED, PIP, Admin
from tests.support.lab import image_cache
from tests.support.lab.directory import Directory
from tests.support.lab.dockerd import Dockerd
from tests.support.lab.slapd import BASE, Slapd
from tests.support.lab.waiting import until

pytestmark = pytest.mark.own_hosts


def test_a_fresh_clone_starts_docker_and_a_lab_and_finds_both_again(host, repository):
    # Docker is installed and has the default image, which needs a mirror. It is not running.
    image_cache.supply_docker(host)
    dockerd = Dockerd(host)
    dockerd.process.end(signal.SIGTERM)
    clone, data = host.folder / "clone", host.folder / "data"
    host.run("git", "clone", repository, clone)
    data.mkdir()
    (data / "labyard.toml").write_text('[machine]\ncpus = 3\nmemory = "3G"\n')
    command = [clone / "scripts/start", "--data-dir", data, "--port", "8100", "--ssh-port", "2300"]

    def start():
        up = host.spawn("start", *command, **PIP, **KEEP_COMPILED)
        return up, Admin(host, clone / ".venv/bin", data, up, port=8100)

    up, admin = start()
    assert "Starting Docker" in up.output
    with closing(dockerd.api()) as api:
        assert api.info()["LiveRestoreEnabled"]
    assert stat.S_IMODE((data / "admin.token").stat().st_mode) == 0o600
    [machine] = json.loads(admin.labyard("machines", "--json"))
    assert (machine["cpus"], machine["memory_bytes"]) == (3, 3 << 30)
    admin.does_the_main_job()
    assert "is already running on" in host.run(*command, check=False, **PIP).stderr
    sleeper = admin.inside("echo thesis > notes; nohup sleep 999 &>/dev/null & echo $!")

    assert up.press_ctrl_c() == 0
    assert "Traceback" not in up.output
    assert "Building python-ldap" not in up.output

    # A directory in the settings is named as missing its library, which the script then brings.
    directory = Directory(Slapd(host, "rfc2307", None))
    directory.add_person("ada")
    with (data / "labyard.toml").open("a") as settings:
        settings.write(f'[ldap]\nurl = "{directory.slapd.url}"\nbase_dn = "{BASE}"\n')
    doctor = [clone / ".venv/bin/labyard-server", "doctor", "--data-dir", data]
    assert "scripts/setup --run-only ldap" in host.run(*doctor, check=False).stderr
    up, _ = start()
    assert 'User "ada" has the role member' in host.run(*doctor, "--person", "ada").stdout
    assert "Starting Docker" not in up.output
    assert "Installing" not in up.output
    assert admin.inside("cat notes; pgrep -n sleep") == f"thesis\n{sleeper}"

    # Each of its three children is started again if it is killed.
    for child in up.process.children():
        child.kill()
    until(lambda: up.output.count("Starting it again") == 3)
    until(lambda: "running" in admin.labyard("list", check=False))
    until(lambda: admin.inside("pgrep -n sleep", check=False) == sleeper)
    admin.labyard("stop", "first")
    admin.labyard("delete", "first", "--yes")
    assert "first" not in admin.labyard("list")
    assert "first" in admin.labyard("trash")
    admin.labyard("undelete", "first")
    admin.labyard("start", "first")
    assert admin.inside("cat notes") == "thesis\n"
    admin.labyard("stop", "first")

    # None of them outlives it.
    children = up.process.children()
    up.end()
    until(lambda: not any(child.is_running() for child in children))
