import re
import shutil
import sys

import pytest

from tests.installation.steps import KEEP_COMPILED, PIP, Admin, install
from tests.support.lab import image_cache
from tests.support.lab.dockerd import Dockerd

pytestmark = pytest.mark.own_hosts

PACKAGES = {
    "ssh": "openssh-client",
    "git": "git",
    "dockerd": "docker.io",
    "mkfs.ext4": "e2fsprogs",
    "nft": "nftables",
    "ip": "iproute2",
    "restic": "restic",
    "lxcfs": "lxcfs",
    "mmdebstrap": "mmdebstrap",
}


def install_from(source, host, repository):
    if source == "git":
        return install(host, f"git+file://{repository}")
    host.run(sys.executable, "-m", "build", "--outdir", host.folder, repository, **PIP)
    [wheel] = host.folder.glob("*.whl")
    return install(host, wheel)


def hide(host, *programs):
    for program in programs:
        host.run("mount", "--bind", "/dev/null", shutil.which(program))


def doctor_without_a_lab(host, programs):
    """Return what `labyard doctor` says, and the packages that it says to install."""
    done = host.run(programs / "labyard", "doctor", check=False, HOME=str(host.folder))
    assert (done.returncode, done.stdout) == (4, ""), done.stderr
    return done.stderr, re.findall(r"sudo apt install (\S+)", done.stderr)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_up_does_the_main_job_outside_the_checkout(host, repository, source):
    programs = install_from(source, host, repository)
    # The sources must not supply a file that the installation lacks.
    host.run("mount", "-t", "tmpfs", "tmpfs", repository)
    where = host.run(programs / "python", "-P", "-c", "import agent; print(agent.__file__)").stdout
    assert where.startswith(str(programs.parent))
    image_cache.supply_docker(host)
    Dockerd(host)
    data = host.folder / "data, of: the lab"
    # The wheel's agent unpacks the image and makes the kit itself. Git installs the same code.
    if source == "git":
        image_cache.supply_agent(data / "agent")
    up = host.spawn("up", programs / "labyard-server", "up", "--data-dir", data, **KEEP_COMPILED)
    (admin := Admin(host, programs, data, up)).does_the_main_job()
    assert admin.labyard("doctor").splitlines()[1].split()[:2] == ["bench", "online"]
    assert "Warning" not in up.output


@pytest.mark.slow
def test_the_doctor_names_what_a_machine_lacks_before_there_is_a_lab(host, repository):
    programs = install_from("wheel", host, repository)
    said, packages = doctor_without_a_lab(host, programs)
    assert ("This computer has the software that it needs" in said, packages) == (True, [])

    hide(host, *PACKAGES)
    host.run("mount", "-t", "tmpfs", "tmpfs", "/proc/driver")
    host.run("install", "-D", "/dev/null", "/proc/driver/nvidia/version")
    said, packages = doctor_without_a_lab(host, programs)
    assert sorted(packages) == sorted([*PACKAGES.values(), "nvidia-container-toolkit"]), said

    agent = programs / "labyard-agent", "doctor", f"--state-dir={host.folder}"
    said = " ".join(host.run(*agent, check=False).stdout.split())
    assert "FAIL programs nft is missing. Run: sudo apt install nftables" in said
    assert "WARN lxcfs lxcfs is missing" in said


def test_the_client_installs_alone_without_a_compiler(host, repository):
    programs = install(host, f"git+file://{repository}#subdirectory=client", CC="false")
    packages = next(programs.parent.glob("lib/*/site-packages"))
    [record] = packages.glob("labyard*.dist-info/RECORD")
    added = {line.split(",")[0].split("/")[0] for line in record.read_text().splitlines()}
    assert added == {"labyard", record.parent.name, ".."}
    assert [path.name for path in programs.glob("labyard*")] == ["labyard"]
    assert "Tag: py3-none-any" in record.with_name("WHEEL").read_text()
    assert "create" in host.run(programs / "labyard", "--help").stdout
    # A laptop is not told to install what only machines need.
    hide(host, "ssh", "nft")
    assert doctor_without_a_lab(host, programs)[1] == ["openssh-client"]
