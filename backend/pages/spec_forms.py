"""What the forms that take a spec share: their choices, and a preview of whether it fits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Response

from backend.pages import words
from backend.pages.visitors import SignedIn
from backend.protocol.quantities import from_seconds, show_duration, show_size
from backend.protocol.times import next_minute
from backend.services.admin.machines import summary
from backend.services.catalog import datasets, image_records, presets
from backend.services.catalog.specs import NO_DATASETS, SpecView
from backend.services.core import Actor, Invalid, Lab, Problem
from backend.services.scheduler.rejections import Smaller
from backend.services.workloads import availability
from backend.services.workloads.availability import Availability, Question

router = APIRouter()


@dataclass(frozen=True)
class Offer:
    """A button that sends the form with other values."""

    label: str
    summary: str
    """A sentence for the preview's headline, or nothing."""
    fields: dict[str, object]

    @property
    def value(self) -> str:
        return urlencode(self.fields)


QUEUE = Offer("Wait in the queue", "", {"queue": "true"})
_NEVER = "No machine has the hardware that you asked for."


@dataclass(frozen=True)
class Fit:
    headline: str
    detail: str = ""
    answer: Availability | None = None
    offers: list[Offer] = field(default_factory=list)
    wrong_field: str | None = None
    warning: str = ""


@router.get("/fit")
def show_fit(visitor: SignedIn) -> Response:
    typed = dict(visitor.request.query_params)
    labels = dict(parse_qsl(typed.pop("form_labels", "")))
    fit = visitor.call(fit_of, typed, "start" in typed)
    return visitor.page("fit.html", fit=fit, labels=labels)


def with_offer(form: dict[str, str]) -> dict[str, str]:
    """Return the form with the values of the offer that was pressed."""
    return {k: v for k, v in form.items() if k != "offer"} | dict(
        parse_qsl(form.get("offer", ""), keep_blank_values=True)
    )


def offers_after(problem: Problem | None, verb: str, asked: SpecView | None = None) -> list[Offer]:
    """A button for the smaller size that a refusal names. It sends what differs from `asked`."""
    if not (problem and (fitting := problem.facts.get("smaller"))):
        return []
    less = Smaller.model_validate(fitting)
    differing = _differences(less, asked)
    if not asked:
        del differing["disk"]
    elif "disk" in differing:
        return []  # An environment's disk cannot shrink.
    fields = less.model_dump(include=set(differing))
    return [Offer(f"{verb} with {words.listed(differing.values())}", "", fields)]


def fit_of(lab: Lab, actor: Actor, typed: dict[str, str], is_ahead: bool) -> Fit:
    fit = _fit_of(lab, actor, typed, is_ahead)
    if fit.wrong_field or not (image := typed.get("image", "").strip()):
        return fit
    return replace(fit, warning=_warning_about(lab, actor, image))


def _warning_about(lab: Lab, actor: Actor, image: str) -> str:
    """The portal does not ask registries, so it can check only the names in the library."""
    library = image_records.listing(lab, actor)
    names = [name for known in library for name in (known.name, known.reference) if name]
    if image in names or image.lower() in names:
        return ""
    nearest = "".join(f' Did you mean "{name}"?' for name in get_close_matches(image, names, 1))
    return (
        f'The image "{image}" is not in the lab\'s library.{nearest} It will be fetched from its '
        "registry at the start. If the name is wrong, the start fails, and you can then correct it."
    )


def _fit_of(lab: Lab, actor: Actor, typed: dict[str, str], is_ahead: bool) -> Fit:
    fields = {k: v for k, v in spec_fields(typed).items() if k in Question.model_fields}
    if is_ahead and not (typed.get("start") and (typed.get("end") or typed.get("duration"))):
        return Fit("Enter a time", "You will then see here whether the resources are free.")
    if typed.get("environment"):
        return Fit(
            "No preview for this request",
            "The result depends on where the environment's disk is. You see it when you reserve.",
        )
    if typed.get("seats", "").strip():
        detail = "Each seat gets this size. Either all seats are reserved, or none is."
        return Fit("Checked when you reserve", detail)
    if typed.get("size", "").strip():
        detail = (
            "You see whether it fits when you create it. Either all members start, or none does."
        )
        return Fit(
            "No preview for a cluster",
            detail,
            offers=[QUEUE] if lab.settings.queue.enabled else [],
        )
    try:
        answer = availability.ask(lab, actor, Question.typed(fields))
        if answer.fits:
            is_at_once = answer.earliest_start and answer.earliest_start <= lab.now()
            when = "at that time" if is_ahead else "now" if is_at_once else "soon"
            headline = f"Fits {when} on " + words.named(answer.machine or "")
            return Fit(headline, answer.detail, answer)
        offers = list((_ahead if is_ahead else _now)(lab, actor, fields, answer))
    except Invalid as problem:
        wrong_field = str(problem.facts.get("field", "")) or None
        return Fit("Check the form", problem.detail, wrong_field=wrong_field)
    sentences = [_what_lacks(answer, is_ahead), *(offer.summary for offer in offers)]
    return Fit(" ".join(filter(None, sentences)), answer.detail, answer, offers, answer.field)


def _what_lacks(answer: Availability, is_ahead: bool) -> str:
    nouns = {"gpus": "GPUs", "cpus": "CPUs", "memory": "memory", "disk": "disk space"}
    differing = _differences(answer.smaller, answer.spec) if answer.smaller else {}
    lacking = words.listed(nouns[name] for name in differing)
    if answer.never:
        return f"No machine has enough {nouns[answer.field]}." if answer.field in nouns else _NEVER
    when = "at that time" if is_ahead else "now"
    return f"Not enough free {lacking} {when}." if lacking else f"This does not fit {when}."


def _now(
    lab: Lab, actor: Actor, fields: dict[str, object], answer: Availability
) -> Iterator[Offer]:
    if answer.earliest_start:
        start = next_minute(answer.earliest_start)
        length = fields.get("duration") or _usual_length(lab, actor, fields.get("preset"))
        booked = {"start": start.isoformat(), "duration": length}
        # A start without a duration accepts less time, but a reservation needs its whole length.
        then = availability.ask(lab, actor, Question.typed(fields | booked))
        if then.fits or then.shorter:
            when = words.near(start, lab.now(), actor.zone)
            booked["duration"] = then.shorter or length
            yield Offer(
                f"Reserve it for {booked['duration']} from {when}",
                f"The earliest start is {when}.",
                booked,
            )
    yield from _less(answer, "Start now")
    if lab.settings.queue.enabled and not answer.never:
        yield QUEUE
    if split := answer.cluster:
        yield Offer(f"Ask for a cluster of {split.size}", "", split.model_dump())


def _ahead(
    lab: Lab, actor: Actor, fields: dict[str, object], answer: Availability
) -> Iterator[Offer]:
    question = Question.typed(fields)
    zone = question.zone(actor.zone)
    if answer.earliest_start:
        asked, end = question.read(zone, lab.now())
        when = words.near(start := next_minute(answer.earliest_start), lab.now(), zone)
        moved = {"start": start.isoformat(), "end": "", "duration": show_duration(end - asked)}
        yield Offer(f"Reserve it from {when}", f"The earliest start is {when}.", dict(moved))
    yield from _less(answer, "Reserve it")


def _less(answer: Availability, verb: str) -> Iterator[Offer]:
    if less := answer.smaller:
        size = words.listed(_differences(less, answer.spec).values())
        yield Offer(f"{verb} with {size}", "", less.model_dump())
    if length := answer.shorter:
        shortened: dict[str, object] = {"duration": length, "end": ""}
        yield Offer(f"{verb} for {length}", "", shortened)


def _differences(less: Smaller, asked: SpecView | None) -> dict[str, str]:
    """Return the amounts that differ from `asked` in words, by field. Without it, return all."""
    amounts = {
        "gpus": words.counted(less.gpus, "GPU") if less.gpus else "no GPU",
        "cpus": words.counted(less.cpus, "CPU"),
        "memory": f"{less.memory} of memory",
        "disk": f"{less.disk} of disk",
    }
    if not asked:
        return amounts
    sizes = {"memory": show_size(asked.memory_bytes), "disk": show_size(asked.disk_bytes)}
    before = {"gpus": asked.gpus, "cpus": asked.cpus, **sizes}
    return {name: text for name, text in amounts.items() if getattr(less, name) != before[name]}


def _usual_length(lab: Lab, actor: Actor, preset: object) -> str:
    lengths = {size.name: size.duration_seconds for size in presets.listing(lab, actor)}
    usual = lab.settings.environments.default_duration
    return show_duration(from_seconds(lengths.get(str(preset))) or usual)


def spec_fields(form: dict[str, str]) -> dict[str, object]:
    return {**form, "datasets": _names_in(form.get("datasets", ""))}


def _names_in(typed: str) -> list[str] | None:
    if typed.strip() == NO_DATASETS:
        return []
    return typed.replace(",", " ").split() or None


def choices(lab: Lab, actor: Actor) -> dict[str, object]:
    return {
        "hardware": summary.Hardware(lab),
        "gpu_kinds": free.gpus if (free := summary.free(lab)) else {},
        "defaults": lab.settings.environments,
        "presets": presets.listing(lab, actor),
        "images": [image for image in image_records.listing(lab, actor) if image.state == "ready"],
        "may_name_others": image_records.may_name_others(lab, actor),
        "datasets": [dataset for dataset in datasets.listing(lab, actor) if dataset.readable],
    }
