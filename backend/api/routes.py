from fastapi import APIRouter

from backend.api import (
    account,
    agents,
    audit,
    datasets,
    environments,
    images,
    machines,
    notices,
    people,
    quotas,
    reservations,
    room,
)
from backend.web.problems import ProblemView

PREFIX = "/api/v1"

_PROBLEM = {"application/problem+json": {"schema": ProblemView.model_json_schema()}}

router = APIRouter(
    prefix=PREFIX, responses={"4XX": {"description": "A refusal", "content": _PROBLEM}}
)
for part in (
    *(account, environments, reservations, room, quotas, notices),
    *(datasets, images, machines, people, audit, agents),
):
    router.include_router(part.router)
