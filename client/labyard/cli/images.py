from typing import Annotated

import typer

from labyard.cli.help import examples
from labyard.cli.options import EnvironmentName, ImageName, NoWait
from labyard.cli.output import Json, say, show_json, show_table, size, tell
from labyard.client import Client
from labyard.errors import LabyardError

app = typer.Typer(help="The lab's catalogue, and your own images.", no_args_is_help=True)


@app.command("list")
def list_them(as_json: Json = False) -> None:
    """List those that you can name in --image."""
    with Client() as client:
        found = client.images()
    if as_json:
        show_json(found)
    elif found:
        rows = (
            (
                one.name,
                one.kind,
                one.reference or f"yours, {size(one.size_bytes or 0)}",
                one.state,
                one.detail or one.description,
            )
            for one in found
        )
        show_table([("NAME", "KIND", "FROM", "STATE", ""), *rows])
    else:
        say("There are none but the default image.")


@app.command(epilog=examples("images save train my-tools"))
def save(
    environment: EnvironmentName, name: str, no_wait: NoWait = False, as_json: Json = False
) -> None:
    """Make a private image of a running environment, without /scratch, /tmp and what is mounted."""
    with Client() as client:
        image = client.save(environment, name, wait=not no_wait)
    if image.state == "failed":
        raise LabyardError(f"{image.name} was not saved. {image.detail}")
    if as_json:
        show_json(image)
    else:
        say(f"{image.name} is {image.state}. Use it with: labyard create NAME --image {image.name}")


@app.command(epilog=examples("images add torch pytorch/pytorch:latest"))
def add(
    name: str,
    reference: Annotated[
        str, typer.Argument(help="Such as ubuntu:24.04. For VMs, a cloud image's URL or path.")
    ],
    description: Annotated[str, typer.Option(help="What it is for.")] = "",
    checksum: Annotated[str | None, typer.Option(help="That file's SHA-256 or SHA-512.")] = None,
    as_json: Json = False,
) -> None:
    """Add an image to the catalogue. For admins."""
    with Client() as client:
        image = client.add_image(name, reference, description, checksum)
    tell(image, as_json, f"{image.name} is in the catalogue.")


@app.command()
def remove(name: ImageName) -> None:
    """Remove one. Environments that were made from it keep working."""
    with Client() as client:
        client.remove_image(name)
    say("The image is removed.")
