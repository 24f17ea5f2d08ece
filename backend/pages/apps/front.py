"""Takes every request to an app's origin, so that none of the portal's routes answers there."""

import asyncio
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backend.connect.environment import Unreachable
from backend.connect.ports import Ports
from backend.identity import bearer
from backend.pages.apps import headers, origins
from backend.pages.apps.origins import OUR_PATHS, AppOrigin
from backend.pages.apps.requests import WasClosed, forward_request, is_repeatable
from backend.pages.apps.sockets import forward_socket
from backend.pages.rendering import FRONTEND, local_path, render
from backend.services.core import Forbidden, Lab, NotFound, NotSignedIn, Origin, Problem
from backend.services.core.errors import Unavailable
from backend.services.workloads.apps import app_tokens, connections
from backend.services.workloads.apps.admissions import Admissions
from backend.web.guards import HEADERS

_TIME_TO_SIGN_IN = timedelta(hours=1)


class Apps:
    def __init__(self, app: ASGIApp, lab: Lab, ports: Ports) -> None:
        self._portal, self._lab, self._ports = app, lab, ports
        self._admissions = Admissions(lab)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = None if scope["type"] == "lifespan" else HTTPConnection(scope)
        here = caller and origins.app_at(self._lab, caller.headers.get("host", ""))
        if not caller or not here:
            await self._portal(scope, receive, send)
            return
        has_answered = False

        async def answer(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        try:
            _must_be_from_itself(caller, here)
            own = await self._serve(caller, here, receive, answer)
        except Problem as problem:
            # Once the response has begun, the only way to refuse is to close the connection.
            own = None if has_answered else self._refusal(caller, here, problem)
        if own:
            own.headers.update({**HEADERS, "Cache-Control": "no-store"})
            await own(scope, receive, send)

    async def _serve(
        self, caller: HTTPConnection, here: AppOrigin, receive: Receive, send: Send
    ) -> Response | None:
        """Return None if the app has answered."""
        lab = self._lab
        if caller.scope["path"].startswith(OUR_PATHS):
            return await self._own_path(caller, here)
        origin = Origin.of("page", caller.client.host if caller.client else None)
        token = caller.cookies.get(_cookie_name(here, "pass"), "")
        try:
            browser = await asyncio.to_thread(self._admissions.admit, token, here.app, origin)
        except NotSignedIn:
            if not _is_navigation(caller):
                raise
            return self._to_the_portal(caller, here, headers.target_of(caller.scope))
        connect = partial(connections.connect, lab, browser.actor, browser.target)
        scope, opened = (
            caller.scope,
            partial(self._ports.open, browser.target, here.app.port, connect),
        )

        async def forward(may_reuse: bool) -> None:
            async with opened(may_reuse) as channel:
                if scope["type"] == "http":
                    await forward_request(scope, receive, send, here, channel)
                else:
                    await forward_socket(scope, receive, send, here, channel.stream)

        async def work() -> None:
            try:
                try:
                    await forward(may_reuse=is_repeatable(scope))
                except WasClosed:
                    await forward(may_reuse=False)
            except Unreachable as error:
                raise Unavailable(str(error), "unreachable") from None

        await connections.run_while_allowed(lab, browser, work())
        return None

    async def _own_path(self, caller: HTTPConnection, here: AppOrigin) -> Response:
        query = caller.query_params
        then = local_path(query.get("then", ""))
        match caller.scope.get("method"), caller.scope["path"].removeprefix(OUR_PATHS):
            case "GET", "begin":
                return self._to_the_portal(caller, here, then, query.get("via", ""))
            case "GET", "arrive":
                secret = caller.cookies.get(_cookie_name(here, "asking"), "")
                token, lifetime = await asyncio.to_thread(
                    app_tokens.redeem, self._lab, query.get("code", ""), here.app, secret
                )
                return _redirect(then, here, "pass", token, lifetime)
            case "GET", "labyard.css" | "mark.svg" as name:
                return FileResponse(FRONTEND / "static" / name)
        raise NotFound("There is nothing at this address.")

    def _to_the_portal(
        self, caller: HTTPConnection, here: AppOrigin, then: str, via: str = ""
    ) -> Response:
        # Tabs that are opened together must agree on it.
        secret = caller.cookies.get(_cookie_name(here, "asking")) or app_tokens.new_secret()
        query = urlencode({"asking": bearer.digest(secret), "then": then})
        url = f"{origins.portal_for(self._lab, here.site, via)}/apps/{here.app}?{query}"
        return _redirect(url, here, "asking", secret, _TIME_TO_SIGN_IN)

    def _refusal(self, caller: HTTPConnection, here: AppOrigin, problem: Problem) -> Response:
        is_ours = caller.scope["path"].startswith(OUR_PATHS)
        html = render(
            "app_problem.html",
            app=here.app,
            problem=problem,
            again="/" if is_ours else local_path(headers.target_of(caller.scope)),
            portal=origins.portal_for(self._lab, here.site),
        )
        return HTMLResponse(html, problem.status)


def _must_be_from_itself(caller: HTTPConnection, here: AppOrigin) -> None:
    """Apps are one site to browsers, which therefore send an app's cookie from any other app."""
    origin, site = caller.headers.get("origin"), caller.headers.get("sec-fetch-site")
    if caller.scope["type"] == "websocket":
        is_own = origin == here.url
    elif site is None:
        is_own = origin in (None, here.url)
    else:
        is_own = site in ("same-origin", "none") or _is_navigation(caller)
    if not is_own:
        raise Forbidden("Only this app's own pages may call it.", "other_origin")


def _is_navigation(caller: HTTPConnection) -> bool:
    """Return whether a whole tab is loading this address, as after a click on a link."""
    return (
        caller.scope.get("method") == "GET"
        and caller.headers.get("sec-fetch-mode", "navigate") == "navigate"
        and caller.headers.get("sec-fetch-dest", "document") == "document"
    )


def _cookie_name(here: AppOrigin, kind: str) -> str:
    # No other host of the site can set a cookie with this prefix for us.
    return f"{'__Host-' if here.is_https else ''}{headers.OUR_COOKIES}{kind}"


def _redirect(url: str, here: AppOrigin, kind: str, value: str, lifetime: timedelta) -> Response:
    response = RedirectResponse(url, HTTPStatus.SEE_OTHER)
    response.set_cookie(
        _cookie_name(here, kind),
        value,
        max_age=int(lifetime.total_seconds()),
        secure=here.is_https,
        httponly=True,
        samesite="lax",
    )
    return response
