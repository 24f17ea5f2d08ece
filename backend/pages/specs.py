"""What the forms for an environment, a reservation and a preset share."""

from backend.services.actors import Actor
from backend.services.datasets import view as datasets
from backend.services.images import records as images
from backend.services.lab import Lab
from backend.services.machines import view as machines
from backend.services.specs import presets


def spec_fields(form: dict[str, str]) -> dict[str, object]:
    return {**form, "datasets": names_in(form.get("datasets", ""))}


def names_in(typed: str) -> list[str] | None:
    return typed.replace(",", " ").split() or None


def choices(lab: Lab, actor: Actor) -> dict[str, object]:
    return {
        "machines": machines.listing(lab, actor),
        "defaults": lab.settings.environments,
        "presets": presets.listing(lab, actor),
        "images": [image for image in images.listing(lab, actor) if image.state == "ready"],
        "may_name_others": images.may_name_others(lab, actor),
        "datasets": [dataset for dataset in datasets.listing(lab, actor) if dataset.readable],
    }
