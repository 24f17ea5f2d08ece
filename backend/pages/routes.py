from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from backend.pages import (
    account,
    asking,
    calendar,
    clusters,
    environments,
    events,
    fit,
    home,
    keys,
    library,
    notices,
    reservations,
    resizing,
    runs,
    saving,
    shares,
    sign_in,
    stepping_in,
    terminal,
    tokens,
    trash,
    usage,
)
from backend.pages.admin import routes as admin
from backend.pages.apps import routes as apps
from backend.pages.rendering import FRONTEND
from backend.pages.repeated_forms import RepeatedForms


def add_to(app: FastAPI) -> None:
    for part in (
        *(sign_in, home, events, asking, fit, calendar, reservations, notices, library),
        *(environments, resizing, terminal, apps, shares, saving, stepping_in, clusters),
        *(account, keys, tokens, runs, trash, usage, admin),
    ):
        app.include_router(part.router, include_in_schema=False)
    app.add_middleware(RepeatedForms)
    app.mount("/static", StaticFiles(directory=FRONTEND / "static"))
