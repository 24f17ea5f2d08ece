"""Routes for datasets, images and quotas."""

import time
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from backend.api.callers import Caller
from backend.api.parameters import Items, ThePage, items
from backend.services.catalog import datasets, image_records, quotas
from backend.services.catalog.datasets import DatasetChange, DatasetView, NewDataset
from backend.services.catalog.image_records import ImageView
from backend.services.core import topics
from backend.services.workloads import images

datasets_router = APIRouter(prefix="/datasets", tags=["datasets"])
images_router = APIRouter(tags=["images"])
quotas_router = APIRouter(tags=["quotas"])

Wait = Annotated[
    float,
    Query(
        ge=0,
        le=60,
        description="How many seconds to wait while the machines test whether they can mount it.",
    ),
]


@datasets_router.post("", status_code=201)
async def add_dataset(body: NewDataset, caller: Caller, wait: Wait = 3) -> DatasetView:
    """Adds a dataset, which is a shared folder that appears in /datasets."""
    deadline = time.monotonic() + wait
    with caller.lab.changes.watch(topics.CAPACITY) as watch:
        added = await run_in_threadpool(caller.call, datasets.add, body)
        while (
            datasets.UNCHECKED in added.machines.values()
            and (left := deadline - time.monotonic()) > 0
        ):
            if not await watch.wait(left):
                break
            added = await run_in_threadpool(caller.call, datasets.show, added.name)
    return added


@datasets_router.get("")
def list_datasets(caller: Caller, page: ThePage) -> Items[DatasetView]:
    """Lists the datasets that the caller may read or manage."""
    return items(caller.call(datasets.listing, page))


@datasets_router.get("/{dataset}")
def show_dataset(dataset: str, caller: Caller) -> DatasetView:
    """Returns a dataset."""
    return caller.call(datasets.show, dataset)


@datasets_router.patch("/{dataset}")
def change_dataset(dataset: str, body: DatasetChange, caller: Caller) -> DatasetView:
    """Changes a dataset, such as who can read it or write to it."""
    return caller.call(datasets.amend, dataset, body)


@datasets_router.delete("/{dataset}", status_code=204)
def remove_dataset(dataset: str, caller: Caller) -> None:
    """Removes a dataset from all environments. Its files are not deleted."""
    caller.call(datasets.remove, dataset)


@images_router.get("/images")
def list_images(caller: Caller, page: ThePage) -> Items[ImageView]:
    """Lists the images that the caller can use."""
    return items(caller.call(image_records.listing, page))


@images_router.post("/images", status_code=201)
def add_to_the_catalogue(body: images.NewImage, caller: Caller) -> ImageView:
    """Adds an image to the lab's catalogue."""
    return caller.call(images.add, body)


@images_router.get("/images/{image}")
def show_image(image: str, caller: Caller) -> ImageView:
    """Returns an image."""
    return caller.call(image_records.show, image)


@images_router.delete("/images/{image}", status_code=204)
def remove_image(image: str, caller: Caller) -> None:
    """Removes an image. Environments that were created from it keep working."""
    caller.call(images.remove, image)


@images_router.post("/environments/{name}/save", status_code=202)
def save_as_image(
    name: str, body: images.NewSave, caller: Caller, owner: str | None = None
) -> ImageView:
    """Saves an environment as an image that only its owner can use."""
    return caller.call(images.save, name, body, owner)


@quotas_router.get("/me/quota")
def show_my_quota(caller: Caller, page: ThePage) -> Items[quotas.LimitView]:
    """Returns the caller's quota, which is the most that can be guaranteed to them."""
    return items(caller.call(quotas.mine, page))


@quotas_router.get("/people/{person}/quota")
def show_quota(person: str, caller: Caller, page: ThePage) -> Items[quotas.LimitView]:
    """Returns a person's quota, which is the most that can be guaranteed to them."""
    return items(caller.call(quotas.of_person, person, page))


@quotas_router.get("/quotas")
def list_quotas(caller: Caller, page: ThePage) -> Items[quotas.QuotaView]:
    """Lists the quotas and the temporary exceptions to them."""
    return items(caller.call(quotas.listing, page))


@quotas_router.post("/quotas", status_code=201)
def set_quota(body: quotas.NewQuota, caller: Caller) -> quotas.QuotaView:
    """Sets or replaces a quota, or a temporary exception to a quota."""
    return caller.call(quotas.put, body)


@quotas_router.delete("/quotas/{quota_id}", status_code=204)
def remove_quota(quota_id: str, caller: Caller) -> None:
    """Removes a quota or an exception."""
    caller.call(quotas.remove, quota_id)
