"""The portal: the API and the pages in one application, and the server that runs it."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CollectorRegistry, ProcessCollector
from sqlalchemy.exc import DatabaseError
from starlette.exceptions import HTTPException

from backend.api import routes as api
from backend.connect.ports import Ports
from backend.pages import routes as pages
from backend.pages.apps.front import Apps
from backend.pages.apps.sockets import LARGEST_MESSAGE
from backend.pages.rendering import problem_page
from backend.services.accounts import departure_guard, kerberos_tickets, outbox
from backend.services.admin import alarms, metrics
from backend.services.admin.directory import sync
from backend.services.admin.restoring import access_record
from backend.services.admin.snapshot_store import upkeep
from backend.services.catalog.snapshot_store.store import Store
from backend.services.control import control_loop
from backend.services.core import Lab, NotSignedIn, Problem, health
from backend.store.engines import OUTAGES, is_damage, outage, reason_of
from backend.web import negotiate
from backend.web.deadlines import Deadlines
from backend.web.guards import Guards
from backend.web.head_requests import HeadRequests
from backend.web.problems import as_problem, json_response
from backend.web.tracing import Tracing

log = logging.getLogger(__name__)


def application(lab: Lab, runs_loops: bool = True) -> FastAPI:
    """Without `runs_loops`, the caller runs the control loop, the outbox and the store's upkeep."""
    ports, store = Ports(), Store(lab.folder, lab.settings.snapshots, lab.keys.snapshots)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(departure_guard.remember_first_settings, lab)
        loops = asyncio.gather(
            lab.changes.run(),
            sync.keep_syncing(lab),
            kerberos_tickets.renewal_loop(lab),
            alarms.watch_backups(lab),
            access_record.keep_a_copy(lab),
            *([control_loop.run_forever(lab), outbox.send_loop(lab)] if runs_loops else []),
            *([upkeep.run_forever(lab, store)] if runs_loops else []),
        )
        yield
        await ports.close()
        await loops
        await store.close()

    app = FastAPI(
        title="Labyard",
        version=version("labyard-server"),
        lifespan=lifespan,
        # FastAPI's own documentation pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )
    app.state.lab, app.state.registry = lab, CollectorRegistry()
    app.state.snapshot_store = store
    app.state.readiness = health.Readiness(lab)
    app.state.registry.register(metrics.Collector(lab))
    ProcessCollector(registry=app.state.registry)
    api.add_to(app)
    pages.add_to(app)
    app.add_middleware(HeadRequests)
    app.add_middleware(Guards)
    app.add_middleware(Tracing, registry=app.state.registry, is_logged=lab.settings.log.requests)
    # This wraps Guards, because an app has its own policy and accepts bodies of any size.
    app.add_middleware(Apps, lab=lab, ports=ports)
    for kind in (Problem, RequestValidationError, HTTPException, *OUTAGES, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(DatabaseError, _refuse_if_damaged)
    return app


def _refuse_if_damaged(request: Request, error: Exception) -> Response:
    """Answer as for an outage, because a damaged database is not a bug in the portal."""
    if not (isinstance(error, DatabaseError) and is_damage(error)):
        raise error
    return _refuse(request, outage(reason_of(error)))


def _refuse(request: Request, error: Exception) -> Response:
    problem = as_problem(error)
    if isinstance(error, OUTAGES):
        log.warning("The database does not answer: %s", reason_of(error))
    if not api.is_for_programs(request.url.path):
        return problem_page(request, problem)
    response = json_response(problem, getattr(error, "headers", None))
    if isinstance(problem, NotSignedIn):
        negotiate.invite(response, request.app.state.lab)
    return response


class PortalServer(uvicorn.Server):
    def __init__(self, lab: Lab, runs_loops: bool = True) -> None:
        self._lab, self.app = lab, application(lab, runs_loops)
        super().__init__(
            uvicorn.Config(
                self.app,
                host=lab.settings.portal.listen,
                port=lab.settings.portal.port,
                forwarded_allow_ips=list(lab.settings.portal.proxies),
                log_config=None,
                # Sign-in links carry a secret in their address.
                access_log=False,
                server_header=False,
                # Longer than clients keep an idle connection, so that they close it first.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=5,
                http=partial(Deadlines, lab.settings.limits.request_timeout),  # type: ignore[arg-type]
                ws="websockets-sansio",
                ws_max_size=LARGEST_MESSAGE,
                # The answer to a ping waits behind all that a slow reader has not taken yet.
                ws_ping_timeout=120,
                ws_per_message_deflate=False,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            listen, port = self.servers[0].sockets[0].getsockname()[:2]
            bound = self._lab.settings.portal.model_copy(update={"listen": listen, "port": port})
            self.app.state.snapshot_store.portal_url = bound.local_url

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._lab.changes.close()
        await super().shutdown(sockets)
