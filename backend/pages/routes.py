from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from backend.pages import (
    account,
    environments,
    events,
    images,
    keys,
    notices,
    reservations,
    resizing,
    shares,
    sign_in,
    terminal,
)
from backend.pages.apps import routes as apps
from backend.pages.rendering import FRONTEND


def add_to(app: FastAPI) -> None:
    for part in (
        sign_in,
        environments,
        resizing,
        terminal,
        apps,
        reservations,
        notices,
        shares,
        images,
        keys,
        account,
        events,
    ):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=FRONTEND / "static"))
