"""Connects to the machine's Docker, and pulls images with it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.types import LogConfig
from docker.utils import kwargs_from_env, parse_repository_tag

from backend.protocol.quantities import show_size
from backend.provisioners.interface import Progress, ProvisionError
from backend.provisioners.programs import last_lines

_OLDEST_API = (1, 41)
_SCRIPT_LABEL = "labyard.script"
_SECONDS_FOR_A_SCRIPT = 3600


class Engine:
    """Connects at first use, so that the agent can run and report the problem without Docker."""

    def __init__(self) -> None:
        self._api: docker.APIClient | None = None

    @property
    def api(self) -> docker.APIClient:
        if self._api is None:
            api = docker.APIClient(version="auto", timeout=60, **kwargs_from_env())
            api.trust_env = False  # Otherwise each call searches for proxies and for a .netrc.
            if tuple(map(int, api.api_version.split("."))) < _OLDEST_API:
                raise ProvisionError("The machine's Docker is older than 20.10. Upgrade it.")
            if api.info()["DockerRootDir"].startswith("/var/snap/"):
                raise ProvisionError(
                    "The machine's Docker is a snap, which cannot read Labyard's files. Save what "
                    "you need from it, and remove it with `snap remove docker`."
                )
            self._api = api
        return self._api


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn whatever Docker or the host raises into a ProvisionError."""
    try:
        yield
    except APIError as error:
        raise ProvisionError(f"Docker refused: {error.explanation}") from error
    except (DockerException, OSError) as error:
        # The Docker library's transport errors are OSErrors too, but carry no errno.
        if isinstance(error, OSError) and error.errno:
            raise ProvisionError(f"An operation failed on the machine: {error}") from error
        raise ProvisionError("Docker does not answer on the machine. Is it running?") from error


def run_script(api: docker.APIClient, image: str, script: Sequence[str], **options: Any) -> None:
    """Run a script, with its arguments, in a new container. The first mount takes its results."""
    label = f"{_SCRIPT_LABEL}={options['mounts'][0]['Source']}"
    for left_by_a_killed_agent in api.containers(all=True, filters={"label": label}):
        api.remove_container(left_by_a_killed_agent["Id"], force=True)
    container = api.create_container(
        image,
        entrypoint=["/bin/sh", "-c", *script],
        labels=dict([label.split("=", 1)]),
        host_config=api.create_host_config(
            userns_mode="host", log_config=LogConfig(type="local"), **options
        ),
    )
    try:
        api.start(container)
        if api.wait(container, timeout=_SECONDS_FOR_A_SCRIPT)["StatusCode"]:
            raise ProvisionError(last_lines(api.logs(container).decode(errors="replace")))
    finally:
        api.remove_container(container, force=True)


def error_in(event: dict[str, Any]) -> str:
    """Return the error that an event of a pull, push or build reports, or an empty string."""
    return str((event.get("errorDetail") or {}).get("message") or event.get("error") or "")


def is_present(api: docker.APIClient, image: str) -> bool:
    try:
        found = api.inspect_image(image)
    except ImageNotFound:
        return False
    # Docker accepts the first digits of an id as a name, which would expose other people's images.
    is_an_id = found["Id"].removeprefix("sha256:").startswith(image.removeprefix("sha256:"))
    return not is_an_id or f"{image}:latest" in (found["RepoTags"] or ())


def public_digest(api: docker.APIClient, image: str) -> str:
    """Return the name, with its digest, of what the registry gives to anyone who asks for `image`.

    Pulling that name leaves the machine's own tags as they are.
    """
    # An empty `auth_config` keeps the library from sending root's `docker login`.
    digest = api.inspect_distribution(image, auth_config={})["Descriptor"]["digest"]
    repository = parse_repository_tag(image.partition("@")[0])[0]
    return f"{repository}@{digest}"


def pull(
    api: docker.APIClient,
    image: str,
    progress: Progress,
    check: Callable[[int], None] = lambda _: None,
    anonymously: bool = False,
) -> bool:
    """Pull the image unless Docker has one of that name, and return whether it was pulled.

    `check` gets the bytes so far, and ends the pull by raising.
    """
    if is_present(api, image):
        return False
    progress(f'Fetching the image "{image}"')
    layers: dict[str, int] = {}
    try:
        credentials: dict[str, str] | None = {} if anonymously else None
        with closing(api.pull(image, stream=True, decode=True, auth_config=credentials)) as events:
            for event in events:
                if problem := error_in(event):
                    raise APIError(problem, explanation=problem)
                if event.get("status") == "Downloading":
                    layers[event["id"]] = event["progressDetail"].get("current", 0)
                    progress(
                        f'Fetching the image "{image}": {show_size(sum(layers.values()))} so far'
                    )
                check(sum(layers.values()))
    except ProvisionError:
        # Docker may have finished the refused pull. The image would count as the machine's own.
        with suppress(APIError):
            api.remove_image(image)
        raise
    except APIError as error:
        raise ProvisionError(
            f'The image "{image}" could not be fetched: {error.explanation}'
        ) from error
    return True
