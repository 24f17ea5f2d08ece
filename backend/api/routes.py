from fastapi import APIRouter, FastAPI

from backend.api import (
    account,
    agents,
    audit,
    clusters,
    datasets,
    description,
    environments,
    events,
    images,
    jupyter,
    lending,
    machines,
    notices,
    operations,
    people,
    quotas,
    reservations,
    resizing,
    restoring,
    room,
    runs,
    trash,
    usage,
)

PREFIX = "/api/v1"

router = APIRouter(
    prefix=PREFIX,
    responses=description.PROBLEMS,
    # Generated clients name their methods by it.
    generate_unique_id_function=lambda route: route.name,
)
# Routes are tried in this order, and most requests are agents'.
for part in (
    agents,
    *(account, environments, resizing, jupyter, events, reservations, room, quotas, notices),
    *(clusters, runs, datasets, images, machines, people, audit, usage, lending, restoring),
    trash,
):
    router.include_router(part.router)


def add_to(app: FastAPI) -> None:
    app.include_router(router)
    app.include_router(description.router)
    app.include_router(operations.router)
    description.describe(app)


def is_for_programs(path: str) -> bool:
    return path.startswith("/api/") or path in operations.PATHS
