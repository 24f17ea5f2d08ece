"""Docker's containerd store, which keeps images on another drive than Docker's own folder."""

import io
import json
import random
import shutil
import sys
import tarfile
from contextlib import closing

import pytest

from backend.protocol.quantities import MIB
from backend.provisioners.docker.engine import is_present, pull
from backend.provisioners.interface import ProvisionError
from tests.support.lab.dockerd import Dockerd
from tests.support.lab.hosts import Host
from tests.support.lab.sandbox import Sandbox

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow]

STORE = "/var/lib/containerd"
IMAGE, IMAGE_BYTES = "127.0.0.1:5000/image:1", 40 * MIB
# This runs on the test host, so it sees the drives as an agent does.
PROVIDE = """
import sys
from pathlib import Path
from backend.protocol.images import Origin
from backend.provisioners.docker.bases import Bases
from backend.provisioners.docker.engine import Engine
from backend.settings import MachineSettings

folder, image, least_free = sys.argv[1:]
bases = Bases(Engine(), Path(folder), MachineSettings(least_free_disk=least_free))
base = bases.provide(image, Origin(), lambda _: None)
print((base.root / "data").stat().st_size, *bases.digests_of(base))
"""


@pytest.fixture
def host():
    with Sandbox() as sandbox:
        host = Host(sandbox, "machine")
        host.run("mount", "-t", "tmpfs", "-o", "size=300M", "tmpfs", STORE)
        yield host


@pytest.fixture
def api(host):
    with closing(Dockerd(host, with_default_image=False, kind="containerd").api()) as api:
        yield api


@pytest.fixture
def registry(host, api):
    """A registry with the image, which Docker does not have."""
    storage = {"filesystem": {"rootdirectory": str(host.folder / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:5000"}}
    (file := host.folder / "registry.yml").write_text(json.dumps(settings))
    registry = host.spawn("registry", "docker-registry", "serve", file)
    registry.until(lambda: "listening on" in registry.output)
    archive, member = io.BytesIO(), tarfile.TarInfo("data")
    member.size = IMAGE_BYTES
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(member, io.BytesIO(random.Random(0).randbytes(IMAGE_BYTES)))
    api.import_image_from_data(archive.getvalue(), *IMAGE.rsplit(":", 1))
    assert "error" not in api.push(IMAGE)
    api.remove_image(IMAGE)
    return registry


def provide(host, least_free="4M"):
    arguments = host.folder / "bases", IMAGE, least_free
    return host.run(sys.executable, "-c", PROVIDE, *arguments, check=False)


def used_bytes(host):
    return shutil.disk_usage(host.path(STORE)).used


@pytest.mark.usefixtures("registry")
def test_a_pull_stops_when_containerds_drive_is_nearly_full_and_leaves_nothing(host, api):
    # Twice this is kept free. That leaves space for the download, but not for unpacking it.
    refused = provide(host, least_free="120M")
    assert "does not have enough disk space for the image" in refused.stderr
    assert api.images() == []
    assert used_bytes(host) < 5 * MIB


@pytest.mark.usefixtures("registry")
def test_a_pull_that_is_refused_at_its_last_moment_leaves_no_image(api):
    def refuse_once_docker_has_it(_):
        if is_present(api, IMAGE):
            raise ProvisionError("Too large.")

    with pytest.raises(ProvisionError, match="Too large"):
        pull(api, IMAGE, lambda _: None, refuse_once_docker_has_it)
    assert api.images() == []


def test_dockers_copy_is_dropped_and_the_image_is_not_fetched_again(host, api, registry):
    size, digest = (first := provide(host).stdout).split()
    assert (int(size), digest.partition("@")[0]) == (IMAGE_BYTES, "127.0.0.1:5000/image")
    assert api.images() == []
    assert used_bytes(host) < 5 * MIB
    registry.end()
    assert provide(host).stdout == first


@pytest.mark.usefixtures("registry")
def test_an_image_that_an_admin_pulled_stays(host, api):
    api.pull(IMAGE)
    assert provide(host).returncode == 0
    assert [image["RepoTags"] for image in api.images()] == [[IMAGE]]
