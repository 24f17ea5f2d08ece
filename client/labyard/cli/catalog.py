"""Commands for images and datasets."""

from typing import Annotated

import typer

from labyard.cli.base import App, connect, examples
from labyard.cli.options import DatasetName, EnvironmentName, Fields, ImageName
from labyard.cli.output import exit_if_json, report, say, show_list
from labyard.cli.shared_flags import JSON, NO_WAIT, flags
from labyard.errors import LabyardError
from labyard.models import Dataset
from labyard.sizes import size

app = App("Images and datasets")
images = app.group("images", "List, save and add images.")

datasets = app.group("datasets", "List and manage the shared folders in /datasets.")

Readers = Annotated[
    str | None,
    typer.Option(
        help="Who can read it: people and groups, such as ada,@vision. Use '*' for all members of "
        "the lab."
    ),
]
Writers = Annotated[
    str | None, typer.Option(help="Who can write to it: people and groups, such as ada,@vision.")
]
Group = Annotated[
    str | None,
    typer.Option(help="The managers of this group can change who reads and writes the dataset."),
]
Description = Annotated[str | None, typer.Option(help="What the dataset contains.")]


@images.command("list")
def list_images() -> None:
    """List the images that you can use with --image."""
    show_list(
        connect().images(),
        "There is only the default image.",
        "name kind source state detail",
        source=lambda image: image.reference or f"yours, {size(image.size_bytes or 0)}",
        detail=lambda image: image.detail or image.description,
    )


@images.command(epilog=examples("images save train my-tools"), shared=(NO_WAIT, JSON))
def save(
    environment: EnvironmentName,
    name: Annotated[str, typer.Argument(help="A name for the new image.")],
) -> None:
    """Save an environment as an image that only you can use.

    The image does not include /scratch, /tmp, or mounted folders such as datasets.
    """
    image = connect().save(environment, name, wait=not flags.no_wait)
    if image.state == "failed":
        raise LabyardError(f'Image "{image.name}" was not saved. {image.detail}')
    line = (
        f'Image "{image.name}" is {image.state}. Use it with: labyard create NAME --image '
        f"{image.name}"
    )
    report(image, line)


@images.command("add", epilog=examples("images add torch pytorch/pytorch:latest"))
def add_image(
    name: Annotated[str, typer.Argument(help="The name that people give to --image.")],
    reference: Annotated[
        str,
        typer.Argument(
            help="The name of a Docker image, such as ubuntu:24.04. For VMs, the URL or path of a "
            "cloud image."
        ),
    ],
    description: Annotated[str, typer.Option(help="What the image is for.")] = "",
    checksum: Annotated[
        str | None, typer.Option(help="The SHA-256 or SHA-512 checksum of the cloud image's file.")
    ] = None,
) -> None:
    """Add an image to the lab's catalogue. Only admins can do this."""
    image = connect().add_image(name, reference, description, checksum)
    report(image, f'Image "{image.name}" is in the catalogue.')


@images.command("remove", shared=())
def remove_image(name: ImageName) -> None:
    """Remove an image. Environments that were made from it keep working."""
    connect().remove_image(name)
    say("The image is removed.")


@datasets.command("list")
def list_datasets() -> None:
    """List the datasets that you may read or manage."""
    if_none = "There are no datasets that you may read."
    columns = "path you_may machines description"
    show_list(connect().datasets(), if_none, columns, you_may=_permission, machines=_served)


@datasets.command("add", epilog=examples("datasets add coco /data/coco --writers @vision"))
def add_dataset(
    name: Annotated[str, typer.Argument(help="The dataset's name. It appears as /datasets/NAME.")],
    source: Annotated[
        str,
        typer.Argument(
            help="Where the files are: a folder on the lab's machines, or an NFS export written "
            "as server:/export."
        ),
    ],
    readers: Readers = None,
    writers: Writers = None,
    group: Group = None,
    description: Description = None,
    nfs_version: Annotated[str | None, typer.Option(help="The NFS version, such as 4.2.")] = None,
    nfs_options: Annotated[
        str | None, typer.Option(help="NFS mount options, such as sec=krb5,nconnect=4.")
    ] = None,
) -> None:
    """Add a dataset, which is a shared folder in /datasets. Only admins can do this.

    By default, all members of the lab can read it, and nobody can write to it.
    """
    fields = _given(readers, writers, group, description)
    added = connect().add_dataset(
        name, source, **fields, nfs_version=nfs_version, nfs_options=nfs_options
    )
    _report_dataset(added)


@datasets.command()
def change(
    name: DatasetName,
    readers: Readers = None,
    writers: Writers = None,
    group: Group = None,
    description: Description = None,
) -> None:
    """Change who can read or write a dataset.

    If someone loses access, their programs that are using the dataset are ended.
    """
    _report_dataset(connect().change_dataset(name, **_given(readers, writers, group, description)))


@datasets.command("remove", shared=())
def remove_dataset(name: DatasetName) -> None:
    """Remove a dataset from all environments.

    Programs that are using it are ended. Its files are not deleted.
    """
    connect().remove_dataset(name)
    say("The dataset is removed, and programs that still use it are ended. Its files stay.")


def _given(
    readers: str | None, writers: str | None, group: str | None, description: str | None
) -> Fields:
    fields: Fields = {"group": group, "description": description}
    fields["writers"] = None if writers is None else writers.split(",")
    given = {name: value for name, value in fields.items() if value is not None}
    if readers is not None:
        given["readers"] = None if readers.strip() == "*" else readers.split(",")
    return given


def _report_dataset(dataset: Dataset) -> None:
    exit_if_json(dataset)
    readers = "all members" if dataset.readers is None else ", ".join(dataset.readers) or "none"
    writers = ", ".join(dataset.writers or ()) or "none"
    say(f"{dataset.path}. Readers: {readers}. Writers: {writers}.")
    for machine, state in dataset.machines.items():
        say(f"  {machine}: {state}")


def _permission(dataset: Dataset) -> str:
    return "write" if dataset.writable else "read" if dataset.readable else "manage"


def _served(dataset: Dataset) -> str:
    return f"{list(dataset.machines.values()).count('ok')} of {len(dataset.machines)}"
