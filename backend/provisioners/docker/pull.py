"""Fetches an image from its registry."""

import docker
from docker.errors import APIError, ImageNotFound

from backend.protocol.quantities import show_size
from backend.provisioners.interface import Progress, ProvisionError


def pull(api: docker.APIClient, image: str, progress: Progress) -> None:
    """Does nothing if Docker has an image of that name."""
    try:
        api.inspect_image(image)
    except ImageNotFound:
        pass
    else:
        return
    progress(f"Fetching the image {image}")
    layers: dict[str, int] = {}
    try:
        for event in api.pull(image, stream=True, decode=True):
            if "error" in event:
                raise ProvisionError(f"The image {image} could not be fetched: {event['error']}")
            if event.get("status") == "Downloading":
                layers[event["id"]] = event["progressDetail"].get("current", 0)
                progress(f"Fetching the image {image}: {show_size(sum(layers.values()))} so far")
    except APIError as error:
        raise ProvisionError(
            f"The image {image} could not be fetched: {error.explanation}"
        ) from error
