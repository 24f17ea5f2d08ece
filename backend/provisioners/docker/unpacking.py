"""Turns an image that Docker has, or an archive, into a plain folder."""

import logging
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import docker

from backend.provisioners.atomic import read_if_exists, remove_folder
from backend.provisioners.bases import must_fit
from backend.provisioners.docker.isolated import link_layers
from backend.provisioners.interface import ProvisionError
from backend.provisioners.isolated import kernel
from backend.provisioners.isolation import run_isolated
from backend.provisioners.programs import last_lines
from backend.settings import MachineSettings

log = logging.getLogger(__name__)

KEEP_ATTRIBUTES = (
    *("--numeric-owner", "--xattrs", "--xattrs-include=security.capability"),
    # Unlike --acls, this keeps IDs as numbers. Other attributes would affect the overlay on top.
    *("--xattrs-include=system.posix_acl_*", "--xattrs-include=user.*"),
)
"""The options of each tar that packs or unpacks an image."""

_LABEL = "labyard.unpacking"
_SECONDS_TO_LINK = 3600
# With this on, a layer's file may hold only the owner and the mode of one below it.
_METACOPY = Path("/sys/module/overlay/parameters/metacopy")


def from_docker(api: docker.APIClient, image: str, root: Path, settings: MachineSettings) -> None:
    """Link the image's files into `root` if that is possible. Otherwise, copy them."""
    labels = {_LABEL: str(root.parents[1])}
    container = api.create_container(
        image, entrypoint=["never"], network_disabled=True, labels=labels
    )
    try:
        if not _link(api, container["Id"], root, settings):
            extract(api.export(container), root, settings)
    finally:
        api.remove_container(container, v=True)


def clean_up(api: docker.APIClient, bases_folder: Path) -> None:
    for container in api.containers(all=True, filters={"label": f"{_LABEL}={bases_folder}"}):
        api.remove_container(container["Id"], v=True)


def extract(blocks: Iterable[bytes], root: Path, settings: MachineSettings) -> None:
    root.mkdir()
    tar: Sequence[str] = (
        *("tar", "--extract", "--same-permissions", *KEEP_ATTRIBUTES),
        *("--anchored", "--exclude=.dockerenv", "--ignore-zeros"),
    )
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(tar, cwd=root, stdin=subprocess.PIPE, stderr=errors)
        # A broken pipe means that tar gave up, and its error output says why.
        with suppress(BrokenPipeError), process:
            assert process.stdin
            process.stdin.writelines(_within_limits(blocks, root, settings))
        if process.wait():
            errors.seek(0)
            raise ProvisionError(f"The image could not be unpacked: {last_lines(errors.read())}")


def _within_limits(
    blocks: Iterable[bytes], root: Path, settings: MachineSettings
) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        must_fit(size := size + len(block), root, settings)
        yield block


def _link(api: docker.APIClient, container_id: str, root: Path, settings: MachineSettings) -> bool:
    has_other_ids = "name=userns" in (api.info().get("SecurityOptions") or ())
    layers = _layers_of(api, container_id)
    if has_other_ids or not layers or read_if_exists(_METACOPY).startswith("Y"):
        return False
    root.mkdir()
    try:
        size = run_isolated(link_layers.main, _SECONDS_TO_LINK, layers=layers, root=root)
    except ProvisionError as reason:
        log.info("An image is copied, since its files cannot be linked: %s.", reason)
        remove_folder(root)
        return False
    must_fit(size, root, settings)
    return True


def _layers_of(api: docker.APIClient, container_id: str) -> list[str]:
    """Return the folders of a container's overlay from the top, or none if it has no overlay."""
    driver = api.inspect_container(container_id).get("GraphDriver") or {}
    if driver.get("Name") == "overlay2":
        return [driver["Data"]["UpperDir"], *driver["Data"]["LowerDir"].split(":")]
    # The containerd store tells them only through the mount that it makes for an export.
    url = f"{api.base_url}/v{api.api_version}/containers/{container_id}/export"
    with api.get(url, stream=True, timeout=api.timeout):
        mounts = kernel.mounts()
    for mount in mounts:
        options = dict(option.split("=", 1) for option in mount.options if "=" in option)
        if mount.path.endswith(container_id) and {"upperdir", "lowerdir"} <= options.keys():
            # Many layers are named from the folder that has all of them.
            parent = Path(options["upperdir"]).parents[1]
            lower = (str(parent / layer) for layer in options["lowerdir"].split(":"))
            return [options["upperdir"], *lower]
    return []
