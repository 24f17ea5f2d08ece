"""For load balancers and Prometheus. These routes are outside /api/v1."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from backend.api.callers import Bearer
from backend.api.description import PROBLEMS
from backend.services import health, metrics
from backend.services.errors import Unavailable
from backend.web.dependencies import TheLab
from backend.web.problems import json_response

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def show_health() -> dict[str, str]:
    """It answers for as long as the portal runs."""
    return {"status": "ok"}


@router.get("/readyz", responses=PROBLEMS, response_model=dict[str, str])
async def show_readiness(request: Request) -> dict[str, str] | Response:
    """503 while its database cannot be written, or has been migrated by a newer portal."""
    readiness: health.Readiness = request.app.state.readiness
    try:
        await readiness.check()
    except Unavailable as problem:
        # The usual handler needs a thread, and all may be waiting for a locked database.
        return json_response(problem)
    return {"status": "ready"}


@router.get("/metrics", include_in_schema=False)
def show_metrics(request: Request, lab: TheLab, bearer: Bearer) -> Response:
    metrics.must_be_let_in(lab, bearer.credentials if bearer else "")
    text = generate_latest(request.app.state.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


PATHS = ("/healthz", "/readyz", "/metrics")
