"""Creating, listing, starting, stopping and deleting environments."""

from fastapi import APIRouter, Response

from backend.pages import charts, spec_forms
from backend.pages.apps.routes import site_of
from backend.pages.paging import NumberedPage
from backend.pages.rendering import address, local_path, path_of, redirect
from backend.pages.visitors import REFUSALS, Form, SignedIn, Visitor
from backend.services.accounts import ssh_keys
from backend.services.admin.usage import series
from backend.services.core import Invalid, Problem
from backend.services.scheduler.admission import NewStart
from backend.services.workloads import secrets
from backend.services.workloads.apps import ports
from backend.services.workloads.clusters.create import create as create_cluster
from backend.services.workloads.clusters.request import NewCluster
from backend.services.workloads.environments import events, image_correction, view
from backend.services.workloads.environments.guarantees import Extension, extend
from backend.services.workloads.environments.lifecycle import start, stop
from backend.services.workloads.environments.records import Why
from backend.services.workloads.projects import setups
from backend.services.workloads.projects import view as projects
from backend.services.workloads.projects.request import EnvironmentRequest
from backend.services.workloads.reservations import view as reservations
from backend.services.workloads.reservations.manage import NewReservation, reserve
from backend.services.workloads.snapshots import view as snapshots
from backend.services.workloads.trash.delete import delete

router = APIRouter()


@router.get("/ask")
def show_request_form(visitor: SignedIn) -> Response:
    return _request_form(visitor.with_input(dict(visitor.request.query_params)))


@router.post("/ask")
def create_workload(visitor: SignedIn, form: Form) -> Response:
    fields = spec_forms.spec_fields(spec_forms.with_offer(form))
    try:
        if form.get("project", "").strip() and (form.get("size", "").strip() or "start" in fields):
            detail = (
                "A project can be set up only in a single environment, and not in a reservation."
            )
            raise Invalid(f"{detail} Leave the project out, or wait in the queue.", field="project")
        if str(fields.get("size", "")).strip():
            cluster = visitor.call(create_cluster, NewCluster.typed(fields))
            return redirect(address("clusters", cluster.name))
        fields.pop("layout", None)
        if "start" not in fields:
            return redirect(path_of(visitor.call(setups.create, EnvironmentRequest.typed(fields))))
        fields["new_environment"] = fields.get("name")
        reservation = visitor.call(reserve, NewReservation.typed(fields))
        return redirect(address("reservations", reservation.name))
    except Problem as problem:
        return _request_form(visitor.refused(problem, form))


@router.get("/environments")
def list_environments(visitor: SignedIn, paging: NumberedPage) -> Response:
    page = visitor.call(view.listing, everyone=True, request=paging)
    return visitor.page("environments.html", page=page)


@router.get("/environments/{name}")
def show(
    visitor: SignedIn, name: str, owner: str = "", span: series.ChartSpan = "hour"
) -> Response:
    figures = visitor.call(series.of_environment, name, span, owner)
    environment = visitor.call(view.show, name, owner)
    has_failed = environment.state == "failed" and environment.image
    return visitor.page(
        "environment.html",
        environment=environment,
        offers=_offers_to_start(visitor, environment),
        may_correct_image=has_failed and visitor.call(image_correction.is_possible, name, owner),
        span=span,
        charts=charts.of_environment(figures, visitor.actor.zone),
        events=visitor.call(events.listing, name, owner),
        backups=visitor.call(snapshots.backups, name, owner),
        ports=visitor.call(ports.of_environment, name, owner),
        setup=visitor.call(projects.for_the_page, name, owner),
        needs_key=visitor.call(ssh_keys.needs_one),
        serves_apps=site_of(visitor) is not None,
    )


@router.get("/environments/{name}/boot-log")
def show_boot_log(visitor: SignedIn, name: str, owner: str = "") -> Response:
    log = visitor.call(events.show_boot_log, name, owner).text
    return visitor.page("boot_log.html", environment=visitor.call(view.show, name, owner), log=log)


@router.post("/environments/{name}/stop")
def stop_environment(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    then = form.pop("then", "")
    stopped = visitor.call(stop, name, owner, Why.typed(form).reason)
    return redirect(local_path(then, path_of(stopped)))


@router.post("/environments/{name}/start")
def start_environment(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    then, form = form.pop("then", ""), spec_forms.with_offer(form)
    try:
        started = visitor.call(start, name, NewStart.typed(form), owner)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), name, owner)
    return redirect(local_path(then, path_of(started)))


@router.post("/environments/{name}/extend")
def extend_environment(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    then = form.pop("then", "")
    try:
        extended = visitor.call(extend, name, Extension.typed(form), owner)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), name, owner)
    text = f'Environment "{extended.name}" was extended. {extended.guarantee}'
    return visitor.confirm(text, local_path(then, path_of(extended)))


@router.post("/environments/{name}/setup")
def set_up_again(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    try:
        visitor.call(setups.again, name, setups.Again.typed(form), owner)
    except REFUSALS as problem:
        return show(visitor.refused(problem), name, owner)
    return redirect(address("environments", name, owner=owner))


@router.get("/environments/{name}/delete")
def confirm_deletion(visitor: SignedIn, name: str, owner: str = "") -> Response:
    return visitor.page(
        "delete.html",
        environment=visitor.call(view.show, name, owner, in_order_to="delete"),
        reservations=visitor.call(reservations.starting, name, owner),
        retention=visitor.lab.settings.environments.trash_retention,
    )


@router.post("/environments/{name}/delete")
def delete_environment(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    purge, cancel = bool(form.pop("purge", "")), bool(form.pop("cancel_reservations", ""))
    deleted = visitor.call(delete, name, owner, Why.typed(form).reason, purge, cancel)
    return redirect("/" if deleted.owner == visitor.actor.name else "/environments")


def _offers_to_start(visitor: Visitor, environment: view.EnvironmentView) -> list[spec_forms.Offer]:
    """After a refused start, return a button for each alternative that the refusal names."""
    if not (visitor.problem and visitor.request.url.path.endswith("/start")):
        return []
    facts, offers = visitor.problem.facts, []
    if "resize" in environment.rights:
        offers += spec_forms.offers_after(visitor.problem, "Start now", environment)
    if length := facts.get("shorter"):
        offers.append(spec_forms.Offer(f"Start now for {length}", "", {"duration": length}))
    return [*offers, spec_forms.QUEUE] if facts.get("can_queue") else offers


def _request_form(visitor: Visitor) -> Response:
    fit = visitor.call(spec_forms.fit_of, visitor.typed or {}, is_ahead=False)
    own = visitor.call(secrets.listing)
    return visitor.page("ask.html", fit=fit, secrets=own, **visitor.call(spec_forms.choices))
