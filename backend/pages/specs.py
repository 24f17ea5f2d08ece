"""What the forms for an environment, a reservation and a preset share."""

from backend.services.actors import Actor
from backend.services.datasets import view as datasets
from backend.services.images import records as images
from backend.services.lab import Lab
from backend.services.machines import summary
from backend.services.specs import presets
from backend.services.specs.fields import NO_DATASETS


def spec_fields(form: dict[str, str]) -> dict[str, object]:
    return {**form, "datasets": names_in(form.get("datasets", ""))}


def names_in(typed: str) -> list[str] | None:
    if typed.strip() == NO_DATASETS:
        return []
    return typed.replace(",", " ").split() or None


def choices(lab: Lab, actor: Actor) -> dict[str, object]:
    machines = summary.briefs(lab)
    return {
        "hardware": {
            "names": [one.name for one in machines],
            "has_gpus": any(one.gpus for one in machines),
            "shares_cards": any(one.shares_cards for one in machines),
            "accelerators": {one.vms for one in machines if one.vms},
            "card_models": list(dict.fromkeys(x for one in machines for x in one.card_models)),
            "labels": list(dict.fromkeys(x for one in machines for x in one.labels)),
        },
        "defaults": lab.settings.environments,
        "presets": presets.listing(lab, actor),
        "images": [image for image in images.listing(lab, actor) if image.state == "ready"],
        "may_name_others": images.may_name_others(lab, actor),
        "datasets": [dataset for dataset in datasets.listing(lab, actor) if dataset.readable],
    }
