"""From a git address or a folder to a working command, in real containers on a campus network."""

import itertools
import subprocess
from contextlib import closing

import pytest

from labyard import SetupFailed
from tests.support.lab.campus import Campus, write_files
from tests.support.lab.campus_server import BEHIND_THE_PROXY, TOKEN
from tests.support.lab.lab import Lab
from tests.support.lab.members import Member, new_key
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.small_image import import_small_image
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(900)]

_numbers = itertools.count(1)

USES_THE_PACKAGE = "import greeting; print('works', greeting.VERSION)"
PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "thesis"
version = "1"
dependencies = ["greeting<2"]
[project.scripts]
check = "thesis:main"
"""
DOCKERFILE = """
FROM small:1
USER 0
ARG WORD=plain
COPY tool.sh /opt/tools/check
RUN chmod +x /opt/tools/check && echo $WORD >/word && cat /proc/sys/kernel/random/uuid >/build-id
ENV FROM_THE_IMAGE=1.0
CMD ["touch", "/tmp/must-not-run"]
"""
DEVCONTAINER = """\ufeff// As an editor on Windows saves it.
{
    "name": "Thesis",
    "build": {"dockerfile": "../Dockerfile", "args": {"WORD": "${localEnv:WORD:works}",},},
    "containerEnv": {"DATA": "${containerWorkspaceFolder}/data"},
    "remoteEnv": {"PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/bin"},
    "hostRequirements": {"cpus": 2, "memory": "600mb"},
    "forwardPorts": [6006],
    "onCreateCommand": ["sh", "-c", "echo created >>order"],
    "postCreateCommand": {"one": "echo post >>order", "two": ["mkdir", "bin"]},
    "postStartCommand": "echo started >>order", /* after each start */
    "runArgs": ["--privileged"], "mounts": ["source=/,target=/host,type=bind"],
}
""".replace("\n", "\r\n")
TOOL = "#!/bin/sh\necho works $FROM_THE_IMAGE\n"
KINDS = {
    "requirements": ({"requirements.txt": "greeting==1.0\r\n"}, ["python", "-c", USES_THE_PACKAGE]),
    "pyproject": (
        {"pyproject.toml": PYPROJECT, "thesis.py": f"def main():\n    {USES_THE_PACKAGE}\n"},
        ["check"],
    ),
    "conda": (
        {"environment.yml": "name: x\nchannels: [conda-forge]\ndependencies: [check]\n"},
        ["check"],
    ),
    "dockerfile": ({"Dockerfile": DOCKERFILE, "tool.sh": TOOL}, ["check"]),
    "devcontainer": (
        {
            ".devcontainer/devcontainer.json": DEVCONTAINER,
            "Dockerfile": DOCKERFILE,
            "tool.sh": TOOL,
        },
        ["check"],
    ),
}


@pytest.fixture(scope="module")
def lab():
    with (
        Sandbox() as sandbox,
        (lab := Lab(sandbox, {"small": (4, "4G"), "medium": (8, "8G")})).admin,
    ):
        lab.campus = campus = Campus(lab)
        campus.add_wheel("greeting", "1.0")
        campus.add_wheel("greeting", "2.0")
        campus.add_conda_package("check", "#!/bin/sh\necho works 1.0\n")
        machine, lab.image = lab.machines["small"], f"{campus.address}:5000/library/small"
        import_small_image(machine, "small:1")
        with closing(machine.dockerd.api()) as api:
            api.tag("small:1", lab.image, "1")
            assert '"error"' not in api.push(lab.image, "1")
        with lab.hub.with_settings(
            network=campus.settings, environments={"default_memory": "512M"}
        ):
            lab.until_online()
            yield lab


@pytest.fixture
def ada(lab):
    ada = Member(lab, f"ada{next(_numbers)}")
    yield ada
    for environment in ada.client.environments():
        ada.settle(ada.client.delete(environment.name, purge=True))
    ada.client.close()
    lab.assert_no_errors_logged()


def published(lab, files, place="git"):
    return lab.campus.add_repository(f"{place}/{next(_numbers)}/thesis.git", files)


def create(member, name, project, *flags, **variables):
    done = member.labyard("create", name, "--project", str(project), *flags, **variables)
    assert done.returncode == 0, done.stderr
    return done.stderr


def execute(member, name, *command):
    """This is what `labyard exec` runs."""
    done = member.labyard("exec", "-i", str(member.key), name, "--", *command)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("way", ["url", "folder"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_project_works_and_its_build_is_reused(lab, ada, kind, way):
    files, command = KINDS[kind]
    project = published(lab, files) if way == "url" else write_files(ada.home / "thesis", files)
    assert "is reused" not in create(ada, "first", project)
    requests = lab.campus.server.output.count(".whl"), lab.campus.server.output.count(".bz2")
    assert "is reused" in create(ada, "second", project, "--machine", "small")
    for name in ("first", "second"):
        assert execute(ada, name, *command) == "works 1.0"
        facts = execute(ada, name, "sh", "-c", "pwd; stat -c %u . ./* | sort -u; ls /tmp")
        assert facts.split()[:2] == ["/workspaces/thesis", str(ada.uid)]
        assert "must-not-run" not in facts
    if "Dockerfile" in files:
        assert ada.output("first", "cat /build-id") == ada.output("second", "cat /build-id")
    elif kind != "pyproject":  # That one fetches setuptools, to install the project itself.
        output = lab.campus.server.output
        assert (output.count(".whl"), output.count(".bz2")) == requests


def test_devcontainer_json_is_honoured_and_cannot_widen_rights(lab, ada):
    said = create(ada, "x", published(lab, KINDS["devcontainer"][0]), "--on-start", "ls >seen")
    assert "are ignored: runArgs, mounts." in said
    assert "labyard open x 6006" in said
    environment = ada.client.environment("x")
    assert (environment.cpus, environment.memory_bytes) == (2, 600 << 20)
    facts = execute(ada, "x", "sh", "-c", "cat order /word; echo $DATA; ls /host || echo none")
    assert facts.split() == [
        "created",
        "post",
        "started",
        "works",
        "/workspaces/thesis/data",
        "none",
    ]
    assert ":/workspaces/thesis/bin:" in ada.output("x", "echo $PATH")
    until(lambda: "order" in ada.ssh("x", "cat /workspaces/thesis/seen").stdout)
    with ada.shell("x") as shell:
        print("echo in $PWD.", file=shell.stdin, flush=True)
        shell.until_notified("in /workspaces/thesis.")
    ada.restart("x")
    until(lambda: execute(ada, "x", "cat", "order").split()[2:] == ["started", "started"])
    done = ada.labyard("run", "--from", "x", "--", "sh", "-c", "echo $PWD $DATA")
    assert done.stdout == "/workspaces/thesis /workspaces/thesis/data\n", done.stderr


def test_a_named_image_replaces_the_default_one_and_a_wrong_name_leaves_the_files(lab, ada):
    url = published(lab, {".devcontainer.json": f'{{"image": "{lab.image}:2"}}'})
    done = ada.labyard("create", "x", "--project", url)
    assert done.returncode
    assert f'The image "{lab.image}:2" could not be fetched' in done.stderr
    ada.until_state("x", "running")
    ada.output("x", "sed -i s/:2/:1/ /workspaces/thesis/.devcontainer.json; echo mine >notes")
    ada.output("x", "sudo touch /usr/local/installed")
    done = ada.labyard("setup", "x", "--again")
    assert done.returncode == 0, done.stderr
    assert ada.output("x", "tool; cat notes").split() == ["found", "mine"]
    assert ada.output("x", "find / -xdev -name installed 2>/dev/null || :") == (
        "/.before-rebuild/1/usr/local/installed"
    )


def test_a_failure_names_its_step_and_the_set_up_goes_on_once_it_is_mended(ada):
    folder = write_files(ada.home / "thesis", {"requirements.txt": "greeting==3\n"})
    done = ada.labyard("create", "x", "--project", str(folder), "--on-start", "touch ran")
    assert done.returncode == 1
    assert 'The step "Installing the packages in requirements.txt" has failed' in done.stderr
    assert "greeting==3" in done.stderr.partition("Its last lines:")[2]
    with ada.shell("x") as shell:
        ada.output("x", "cd /workspaces/thesis; ! ls ran && echo greeting >requirements.txt")
        assert not ada.ssh("x", "labyard setup x --again").returncode
        assert shell.answers()
    assert execute(ada, "x", "python", "-c", USES_THE_PACKAGE) == "works 2.0"
    until(lambda: "ran" in execute(ada, "x", "ls"))


def test_a_build_is_reused_only_while_what_it_reads_is_unchanged(lab, ada, bob_of_the_lab):
    folder = write_files(ada.home / "thesis", KINDS["dockerfile"][0])
    create(ada, "first", folder)
    write_files(folder, {"README": "This is not in the image."})
    assert "is reused" in create(ada, "second", folder)
    assert "is reused" not in create(bob_of_the_lab, "other", folder)
    ada.output("second", "cd /workspaces/thesis; echo 'echo changed' >>tool.sh; echo kept >result")
    done = ada.labyard("setup", "second", "--again")
    assert "Add --restart" in done.stderr
    done = ada.labyard("setup", "second", "--again", "--restart")
    assert done.returncode == 0, done.stderr
    assert execute(ada, "second", "sh", "-c", "check; cat result") == "works 1.0\nchanged\nkept"


@pytest.fixture
def bob_of_the_lab(lab):
    bob = Member(lab, f"bob{next(_numbers)}")
    with bob.client:
        yield bob
        for environment in bob.client.environments():
            bob.settle(bob.client.delete(environment.name, purge=True))


def test_a_folder_arrives_without_what_git_ignores(ada):
    files = {".gitignore": ".env\ndata/\n", ".env": "KEY=1", "data/big": "x", "new ü.py": ""}
    folder = write_files(ada.home / "My Thesis", files)
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    lines = []
    assert ada.client.create_from_project("x", folder, on_output=lines.append).state == "running"
    assert "nothing to install" in "".join(lines)
    assert execute(ada, "x", "ls", "-A").splitlines() == [".git", ".gitignore", "new ü.py"]


def test_a_private_repository_needs_its_token_which_stays_out_of_the_log_and_the_disk(lab, ada):
    shows_it = '{"postCreateCommand": "echo the token is $GIT_TOKEN"}'
    url = published(lab, {".devcontainer.json": shows_it}, "private")
    with pytest.raises(SetupFailed, match="labyard secrets set GIT_TOKEN"):
        ada.client.create_from_project("without", url)
    ada.client.set_secret("GIT_TOKEN", TOKEN)
    said = create(ada, "x", url, "--secret", "GIT_TOKEN")
    assert f"the token is {'*' * len(TOKEN)}" in said
    assert ada.ssh("x", 'grep -rl "$GIT_TOKEN" /workspaces ~ /tmp').stdout == ""


def test_a_repository_over_ssh_takes_a_forwarded_agent_or_a_key(lab, ada):
    host, key = lab.campus.host, ada.home / "git-key"
    path = lab.campus.folder / published(lab, {"paper.tex": "text"}).removeprefix(
        f"{lab.campus.url}/"
    )
    (host.folder / "keys").write_text(new_key(key))
    new_key(host.folder / "host-key")
    host.run("mkdir", "-p", "/run/sshd")
    options = [
        f"AuthorizedKeysFile={host.folder}/keys",
        "StrictModes=no",
        "UsePAM=yes",
        "Port=2200",
    ]
    flags = [f"-h{host.folder}/host-key", *(f"-o{option}" for option in options)]
    sshd = host.spawn("sshd", "/usr/sbin/sshd", "-De", "-f/dev/null", *flags)
    sshd.until(lambda: "listening" in sshd.output)
    url, socket = f"ssh://root@{lab.campus.address}:2200{path}", ada.home / "agent"
    with subprocess.Popen(["ssh-agent", "-Da", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            until(socket.exists)
            subprocess.run(
                ["ssh-add", "-q", ada.key, key], env={"SSH_AUTH_SOCK": socket}, check=True
            )
            create(ada, "by-agent", url, SSH_AUTH_SOCK=str(socket))
        finally:
            agent.terminate()
    assert not ada.labyard("secrets", "set", "GIT_SSH_KEY", stdin=key.read_text()).returncode
    create(ada, "by-key", url, "--secret", "GIT_SSH_KEY")
    assert [execute(ada, name, "cat", "paper.tex") for name in ("by-agent", "by-key")] == [
        "text"
    ] * 2


def test_environments_runs_and_builds_get_the_certificate_the_proxy_and_the_mirror(lab, ada):
    write_files(lab.campus.folder, {"hello": "hello\n"})
    fetch = f"curl -fsS {lab.campus.url}/hello http://{BEHIND_THE_PROXY}/hello"
    fetch += f"; git ls-remote -q {published(lab, {'a': ''})} main >/dev/null && echo hello"
    fetch += f"; sudo curl -fsS {lab.campus.url}/hello"
    fetch += "; pip install -q greeting && labyard --version >/dev/null && labyard list >/dev/null"
    ada.create("plain")
    assert ada.output("plain", fetch).split() == ["hello"] * 4
    done = ada.labyard("run", "--", "sh", "-c", fetch)
    assert (done.returncode, done.stdout.split()) == (0, ["hello"] * 4), done.stderr
    steps = f"RUN wget -O /fetched http://{BEHIND_THE_PROXY}/hello && cp $SSL_CERT_FILE /trusted"
    folder = write_files(ada.home / "thesis", {"Dockerfile": f"FROM small:1\nUSER 0\n{steps}\n"})
    create(ada, "built", folder)
    assert ada.output("built", "cat /fetched") == "hello"
    assert lab.campus.authority.file.read_text().strip() in ada.output("built", "cat /trusted")
    for machine in lab.machines.values():
        for metadata in machine.state_folder.glob("bases/*/base.json"):
            assert lab.campus.url not in metadata.read_text()
            assert ":3128" not in metadata.read_text()
