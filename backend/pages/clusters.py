"""A cluster's page and its buttons."""

from collections.abc import Callable
from typing import TypeVar

from fastapi import APIRouter, Response

from backend.pages import spec_forms
from backend.pages.rendering import address, local_path, redirect
from backend.pages.visitors import REFUSALS, Form, SignedIn, Visitor
from backend.services.core import Actor, Lab, Request
from backend.services.workloads.clusters import lifecycle, view
from backend.services.workloads.clusters.lifecycle import extend, grow, start
from backend.services.workloads.clusters.request import ClusterStart, Growth
from backend.services.workloads.environments import image_correction
from backend.services.workloads.environments.guarantees import Extension
from backend.services.workloads.environments.records import Why

router = APIRouter(prefix="/clusters/{name}")

Body = TypeVar("Body", bound=Request)


@router.get("")
def show(visitor: SignedIn, name: str, owner: str = "") -> Response:
    cluster = visitor.call(view.show, name, owner)
    may_correct_image = (
        cluster.state == "failed"
        and cluster.spec.image
        and visitor.call(image_correction.is_possible, cluster.members[0].name, owner)
    )
    return visitor.page("cluster.html", cluster=cluster, may_correct_image=may_correct_image)


@router.post("/stop")
def stop_cluster(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    def stop(lab: Lab, actor: Actor, name: str, why: Why, owner: str) -> object:
        return lifecycle.stop(lab, actor, name, owner, why.reason)

    return _submit(visitor, form, name, owner, stop, Why)


@router.post("/start")
def start_cluster(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    return _submit(visitor, form, name, owner, start, ClusterStart)


@router.post("/extend")
def extend_cluster(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    then = local_path(form.pop("then", ""), address("clusters", name, owner=owner))
    try:
        cluster = visitor.call(extend, name, Extension.typed(form), owner)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), name, owner)
    running = [member for member in cluster.members if member.guarantee]
    first = min(running, key=lambda member: member.guaranteed_until or cluster.created_at)
    return visitor.confirm(f'Cluster "{cluster.name}" was extended. {first.guarantee}', then)


@router.post("/grow")
def grow_cluster(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    return _submit(visitor, spec_forms.with_offer(form), name, owner, grow, Growth)


@router.post("/delete")
def delete_cluster(visitor: SignedIn, form: Form, name: str, owner: str = "") -> Response:
    purge = bool(form.pop("purge", ""))
    deleted = visitor.call(lifecycle.delete, name, owner, Why.typed(form).reason, purge)
    return redirect("/" if deleted.owner == visitor.actor.name else "/environments")


def _submit(
    visitor: Visitor,
    form: dict[str, str],
    name: str,
    owner: str,
    use_case: Callable[[Lab, Actor, str, Body, str], object],
    body: type[Body],
) -> Response:
    then = form.pop("then", "")
    try:
        visitor.call(use_case, name, body.typed(form), owner)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), name, owner)
    return redirect(local_path(then, address("clusters", name, owner=owner)))
