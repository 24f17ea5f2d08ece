"""The development tools, fetched once by the agent's own code. Test hosts reach no registry."""

import platform
import sys
from contextlib import closing

from backend.provisioners.docker import default_image, dev_tools
from backend.provisioners.docker.bases import release_name
from tests.support.lab.build_cache import cached
from tests.support.lab.dockerd import Dockerd, default_image_archive
from tests.support.lab.hosts import Host
from tests.support.lab.sandbox import Sandbox

# The default image of the tests has this machine's release.
_RELEASE = release_name(platform.freedesktop_os_release())
_FETCH = """
import sys
from pathlib import Path
from backend.provisioners.docker import bases, default_image, dev_tools, engine
from backend.settings import MachineSettings

folder, docker = Path(sys.argv[1]), engine.Engine()
base = bases.Bases(docker, folder / "bases", MachineSettings()).unpack(default_image.NAME, print)
sys.exit(dev_tools.DevTools(docker, base, folder).fetch() or None)
"""
# This Docker is in the machine's own network, which it must leave as it is.
_WITHOUT_NETWORKS = {"bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False}


def dev_tools_folder(release=_RELEASE, archive=None):
    """`archive` is a default image of another `release`."""
    name = dev_tools.folder_name(release)

    def build(draft):
        with Sandbox() as sandbox:
            host = Host(sandbox, "builder", own_network=False)
            dockerd = Dockerd(host, with_default_image=False, **_WITHOUT_NETWORKS)
            with closing(dockerd.api()) as api:
                default_image.import_archive(api, archive or default_image_archive())
            host.run(sys.executable, "-c", _FETCH, host.folder, timeout=3600)
            dockerd.stop()
            host.run("mv", host.folder / name, draft)

    return cached(f"dev-tools-{name}", build)


def supply_dev_tools(state_folder, release=_RELEASE, archive=None):
    (state_folder / "dev-tools").mkdir(parents=True, exist_ok=True)
    link = state_folder / "dev-tools" / dev_tools.folder_name(release)
    link.symlink_to(dev_tools_folder(release, archive).resolve())
