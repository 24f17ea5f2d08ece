"""Quotas, exceptions and presets."""

from functools import partial

from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page, redirect, submitted
from backend.pages.specs import choices, spec_fields
from backend.pages.visitors import Form, SignedIn
from backend.services.actors import Actor
from backend.services.errors import Problem
from backend.services.lab import Lab
from backend.services.people import groups
from backend.services.people import view as people
from backend.services.quotas import manage, view
from backend.services.specs import presets
from backend.web.dependencies import TheLab

router = APIRouter()


@router.get("/quotas")
def list_quotas(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    return _quotas_page(request, lab, visitor.actor, dict(request.query_params))


@router.post("/quotas")
def set_quota(request: Request, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    return submitted(
        lambda: manage.put(lab, visitor.actor, manage.NewQuota.typed(form)),
        "/admin/quotas",
        partial(_quotas_page, request, lab, visitor.actor, form),
    )


@router.post("/quotas/{quota_id}/remove")
def remove_quota(quota_id: str, _: Form, visitor: SignedIn, lab: TheLab) -> Response:
    manage.remove(lab, visitor.actor, quota_id)
    return redirect("/admin/quotas")


@router.get("/presets")
def list_presets(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    return _presets_page(request, lab, visitor.actor, {})


@router.post("/presets")
def set_preset(request: Request, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    return submitted(
        lambda: presets.put(lab, visitor.actor, presets.NewPreset.typed(spec_fields(form))),
        "/admin/presets",
        partial(_presets_page, request, lab, visitor.actor, form),
    )


@router.post("/presets/{preset}/remove")
def remove_preset(preset: str, _: Form, visitor: SignedIn, lab: TheLab) -> Response:
    presets.remove(lab, visitor.actor, preset)
    return redirect("/admin/presets")


def _quotas_page(
    request: Request, lab: Lab, actor: Actor, typed: dict[str, str], problem: Problem | None = None
) -> Response:
    return page(
        request,
        "admin/quotas.html",
        problem,
        typed,
        quotas=view.listing(lab, actor),
        people=[one.name for one in people.everyone(lab, actor)],
        groups=[one.name for one in groups.listing(lab, actor)],
    )


def _presets_page(
    request: Request, lab: Lab, actor: Actor, typed: dict[str, str], problem: Problem | None = None
) -> Response:
    return page(request, "admin/presets.html", problem, typed, **choices(lab, actor))
