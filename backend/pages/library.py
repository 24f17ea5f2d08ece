"""Datasets and images."""

from fastapi import APIRouter, Response

from backend.pages.edits import EditedForm
from backend.pages.rendering import redirect
from backend.pages.visitors import REFUSALS, Form, SignedIn
from backend.services.catalog import datasets, image_records
from backend.services.catalog.datasets import DatasetChange, NewDataset
from backend.services.core import Forbidden
from backend.services.workloads import images
from backend.services.workloads.snapshots import view as snapshots

router = APIRouter()


@router.get("/library")
def show(visitor: SignedIn) -> Response:
    visible, images = visitor.call(datasets.listing), visitor.call(image_records.listing)
    roots = visitor.lab.settings.datasets.roots
    shared = visitor.call(snapshots.available, only_shared=True)
    return visitor.page(
        "library.html", datasets=visible, images=images, roots=roots, shared_snapshots=shared
    )


@router.post("/datasets")
def add_dataset(visitor: SignedIn, form: Form) -> Response:
    try:
        visitor.call(datasets.add, NewDataset.typed(_with_lists(form)))
    except REFUSALS as problem:
        return show(visitor.refused(problem, form))
    return redirect("/library")


@router.get("/datasets/{dataset}")
def show_dataset(visitor: SignedIn, dataset: str) -> Response:
    if not (found := visitor.call(datasets.show, dataset)).source:
        raise Forbidden(f'Only an admin, or a manager of its group, may change "{found.name}".')
    return visitor.page("dataset.html", dataset=found)


@router.post("/datasets/{dataset}")
def change_dataset(visitor: SignedIn, edits: EditedForm, dataset: str) -> Response:
    fields = edits.changed
    if fields.keys() & {"readers", "for_all"}:
        fields |= {name: edits.form.get(name, "") for name in ("readers", "for_all")}
    try:
        if not edits.is_untouched:
            visitor.call(datasets.amend, dataset, DatasetChange.whole(_with_lists(fields)))
    except REFUSALS as problem:
        return show_dataset(visitor.refused(problem, edits.form), dataset)
    return redirect("/library")


@router.post("/datasets/{dataset}/remove")
def remove_dataset(visitor: SignedIn, _: Form, dataset: str) -> Response:
    visitor.call(datasets.remove, dataset)
    return redirect("/library")


@router.post("/images")
def add_image(visitor: SignedIn, form: Form) -> Response:
    try:
        visitor.call(images.add, images.NewImage.typed(form))
    except REFUSALS as problem:
        return show(visitor.refused(problem, form))
    return redirect("/library#images")


@router.post("/images/{image}/remove")
def remove_image(visitor: SignedIn, _: Form, image: str) -> Response:
    visitor.call(images.remove, image)
    return redirect("/library#images")


def _with_lists(form: dict[str, str]) -> dict[str, object]:
    """Split the readers and writers at commas only, since a group's name may have spaces.

    A dataset is opened to all members only if the box is ticked and the readers are blank.
    """
    fields: dict[str, object] = dict(form)
    for name in form.keys() & {"readers", "writers"}:
        fields[name] = [entry for entry in form[name].split(",") if entry.strip()]
    if fields.pop("for_all", None) and not fields.get("readers"):
        fields["readers"] = None
    return fields
