"""Makes the default image: on top of a registry's Debian, or else from the host's apt mirror."""

import hashlib
import io
import logging
import platform
import shlex
import tempfile
from pathlib import Path

import docker
from docker.errors import ImageNotFound

from backend.provisioners.docker.pull import pull
from backend.provisioners.interface import Progress, ProvisionError
from backend.provisioners.programs import last_lines, run

log = logging.getLogger(__name__)

_FOR_PEOPLE = (
    "ca-certificates curl git iproute2 less nano openssh-client procps python-is-python3 python3 "
    "python3-pip python3-venv rsync sudo tmux"
)
_FOR_THE_KIT = "busybox-static openssh-server patchelf"
PACKAGES = f"{_FOR_PEOPLE} {_FOR_THE_KIT}".split()

# Keys that every environment would share, and logs that grow with the size of a UID.
_CLEAN_UP = "rm -f /etc/ssh/ssh_host_* /var/log/lastlog /var/log/faillog"

NAME = "labyard-default:" + hashlib.sha256(f"{PACKAGES}{_CLEAN_UP}".encode()).hexdigest()[:12]


def ensure(api: docker.APIClient, base_image: str, progress: Progress) -> None:
    try:
        api.inspect_image(NAME)
    except ImageNotFound:
        pass
    else:
        return
    try:
        _build_on(api, base_image, progress)
    except ProvisionError as error:
        log.info("Using the host's apt mirror for the default image. %s", error)
        progress(
            "Building the default image from this machine's apt mirror, once (a minute or two)"
        )
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            archive = Path(folder, "image.tar")
            bootstrap(archive)
            import_archive(api, archive)


def bootstrap(archive: Path) -> None:
    """Write the image as a tar file, of the host's own distribution and release."""
    release = platform.freedesktop_os_release()
    suite = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", "")
    listing = "$(ORIGIN)|$(REPO_URI)|$(RELEASE)|$(COMPONENT)"
    targets = run("apt-get", "indextargets", "--format", listing, "Identifier: Packages")
    run(
        "mmdebstrap",
        "--variant=minbase",
        f"--include={','.join(PACKAGES)}",
        f'--customize-hook=chroot "$1" sh -c {shlex.quote(_CLEAN_UP)}',
        suite,
        archive,
        *apt_sources(targets, suite),
        timeout=3600,
        variables=_apt_proxies(),
    )


def import_archive(api: docker.APIClient, archive: Path) -> None:
    repository, tag = NAME.split(":")
    api.import_image(src=str(archive), repository=repository, tag=tag)


def apt_sources(targets: str, suite: str) -> list[str]:
    """The distribution's own sources among the host's, without those of third parties."""
    components: dict[tuple[str, str], dict[str, None]] = {}
    for line in targets.splitlines():
        origin, uri, release, component = line.split("|")
        if origin in ("Debian", "Ubuntu") and not release.endswith(("-backports", "-proposed")):
            components.setdefault((_resolved(uri), release), {})[component] = None
    if not components:
        raise ProvisionError(
            f"No registry answers, and apt knows no mirror of {suite or 'this system'} to build "
            "the default image from. Run apt-get update on the machine."
        )
    return [
        f"deb {uri} {release} {' '.join(found)}" for (uri, release), found in components.items()
    ]


def _resolved(uri: str) -> str:
    """Debian's cloud images name a file that lists mirrors, and the image will not have it."""
    if not uri.startswith("mirror+file:"):
        return uri
    lines = Path(uri.removeprefix("mirror+file:").rstrip("/")).read_text().splitlines()
    return next(line.split()[0] for line in lines if line.strip() and not line.startswith("#"))


def _apt_proxies() -> dict[str, str]:
    settings = ("http_proxy", "Acquire::http::Proxy", "https_proxy", "Acquire::https::Proxy")
    assignments = shlex.split(run("apt-config", "shell", *settings))
    return dict(pair.split("=", 1) for pair in assignments if "://" in pair)


def _build_on(api: docker.APIClient, base_image: str, progress: Progress) -> None:
    pull(api, base_image, progress)
    progress(f"Building the default image on {base_image}, once (a minute or two)")
    recipe = (
        f"FROM {base_image}\n"
        "RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes "
        f"--no-install-recommends {' '.join(PACKAGES)} && apt-get clean && {_CLEAN_UP}\n"
    )
    output = ""
    for event in api.build(
        fileobj=io.BytesIO(recipe.encode()), tag=NAME, forcerm=True, rm=True, decode=True,
        network_mode="host",
    ):  # fmt: skip
        output += event.get("stream", "")
        if "error" in event:
            raise ProvisionError(f"The build on {base_image} failed: {last_lines(output)}")
