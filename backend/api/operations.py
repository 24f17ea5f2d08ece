"""For load balancers and Prometheus. These routes are outside /api/v1."""

import re

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from backend.api.callers import Bearer
from backend.api.description import PROBLEMS
from backend.services.admin import metrics
from backend.services.core import health
from backend.services.core.errors import Unavailable
from backend.settings.values import is_loopback
from backend.web.dependencies import TheLab, TheOrigin
from backend.web.problems import json_response

router = APIRouter(tags=["operations"])

_PROXY_HEADER = re.compile(r"forwarded|^via$|-ip$|^x-original-")


@router.get("/healthz")
async def show_health() -> dict[str, str]:
    """Replies with 200 whenever the portal is running."""
    return {"status": "ok"}


@router.get("/readyz", responses=PROBLEMS, response_model=dict[str, str])
async def show_readiness(request: Request) -> dict[str, str] | Response:
    """Replies with 503 if the database cannot be written to, or a newer portal has upgraded it."""
    readiness: health.Readiness = request.app.state.readiness
    try:
        await readiness.check()
    except Unavailable as problem:
        # The usual handler needs a thread, and all may be waiting for a locked database.
        return json_response(problem)
    return {"status": "ready"}


@router.get("/metrics", include_in_schema=False)
def show_metrics(request: Request, lab: TheLab, origin: TheOrigin, bearer: Bearer) -> Response:
    # A proxy on this host connects from loopback too, and one that only relays TCP leaves no trace.
    is_local = not lab.settings.portal.is_behind_a_proxy and _is_direct_on_loopback(request)
    metrics.must_be_let_in(lab, bearer.credentials if bearer else "", origin, is_local)
    text = generate_latest(request.app.state.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _is_direct_on_loopback(request: Request) -> bool:
    """An environment that the firewall redirects to loopback keeps its own source address."""
    return (
        is_loopback(request.client.host if request.client else None)
        and not any(_PROXY_HEADER.search(name) for name in request.headers)
        # By default nginx adds no header and replaces Host, but it speaks HTTP/1.0.
        and request.scope["http_version"] != "1.0"
        and request.headers.get("host", "").lower() in _own_hosts(request.scope["server"])
    )


def _own_hosts(server: tuple[str, int]) -> set[str]:
    address, port = server
    names = ("localhost", f"[{address}]" if ":" in address else address)
    return {f"{name}:{port}" for name in names} | set(names if port == 80 else ())


PATHS = ("/healthz", "/readyz", "/metrics")
