"""Templates, and the page that shows a refusal."""

import re
import secrets
from datetime import datetime
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit
from zoneinfo import ZoneInfo

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import iter_route_contexts
from markupsafe import Markup
from starlette.routing import compile_path

from backend.pages import words
from backend.pages.labels import labelled
from backend.protocol.quantities import (
    exact_number,
    exact_size,
    show_cpus,
    show_duration,
    show_size,
)
from backend.protocol.times import next_minute, show_time, typed_time
from backend.services.core import NotSignedIn, Problem
from backend.services.workloads.environments.view import EnvironmentView

FRONTEND = Path(str(files("frontend")))

# Browsers read //host and /\host as another site, and drop tabs and line breaks before they look.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")

_TITLES: dict[int, str] = {
    HTTPStatus.FORBIDDEN: "Not allowed",
    HTTPStatus.CONFLICT: "Not possible now",
    HTTPStatus.UNPROCESSABLE_ENTITY: "Invalid input",
}

_TIME = Markup('<time datetime="{}" title="{}">{}</time>')


@jinja2.pass_context
def _time(context: jinja2.runtime.Context, moment: datetime) -> Markup:
    zone = context["visitor"].actor.zone
    shown = words.near(moment, context["now"], zone)
    return _TIME.format(moment.isoformat(timespec="seconds"), show_time(moment, zone), shown)


@jinja2.pass_context
def _here_with(context: jinja2.runtime.Context, path: str = "", /, **changes: object) -> str:
    """Return this page's address with other values in its query."""
    query = {key: value for key, value in (context["query"] | changes).items() if value}
    return f"{quote(path or context['path'])}?{urlencode(query)}".removesuffix("?")


def path_of(environment: EnvironmentView, *steps: str) -> str:
    is_own = "share" in environment.rights
    owner = "" if is_own else environment.owner
    return address("environments", environment.name, *steps, owner=owner)


def address(*steps: str, **query: object) -> str:
    path = "".join(f"/{quote(step, safe='')}" for step in steps)
    given = urlencode({key: value for key, value in query.items() if value})
    return f"{path}?{given}" if given else path


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FRONTEND / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    size=show_size,
    cpus=lambda cpus: show_cpus(round(cpus * 1000)),
    duration=show_duration,
    time=_time,
    next_minute=next_minute,
    typed_time=lambda moment, zone: typed_time(moment, ZoneInfo(str(zone))),
    exact_size=exact_size,
    exact_number=exact_number,
    path=path_of,
    number=words.number,
    counted=words.counted,
    rough=words.rough,
    rough_size=words.rough_size,
    gpu_name=words.gpu_name,
    capital=words.capital,
    gpu_kind=words.gpu_kind,
    measured=words.measured,
    named=words.named,
    names_marked=words.names_marked,
    labelled=labelled,
    as_id=lambda text: quote(text).replace("/", "-").replace("%", ""),
)
_templates.globals.update(address=address, here_with=_here_with, new_form_key=secrets.token_hex)


def render(template: str, /, **values: object) -> str:
    return _templates.get_template(template).render(**values)


def page(
    request: Request,
    template: str,
    problem: Problem | None = None,
    typed: dict[str, str] | None = None,
    **values: object,
) -> HTMLResponse:
    """With a `problem`, the page shows it beside a form that holds what was `typed`."""
    html = render(
        template,
        visitor=getattr(request.state, "visitor", None),
        now=request.app.state.lab.now(),
        path=request.url.path,
        query=dict(request.query_params),
        sent_form=getattr(request.state, "form_id", "") if request.method == "POST" else None,
        sent_shown=getattr(request.state, "form_shown", ""),
        problem=problem,
        typed=typed or {},
        **{"labels": {}, "confirmation": ""} | values,
    )
    return HTMLResponse(html, problem.status if problem else HTTPStatus.OK)


def local_path(asked: str, default: str = "/") -> str:
    """Return the path to redirect to, which is never on another origin."""
    return asked if _LOCAL_PATH.fullmatch(asked) else default


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def problem_page(request: Request, problem: Problem) -> Response:
    url = request.url
    if isinstance(problem, NotSignedIn):
        if request.headers.get("accept") == "text/event-stream":
            return Response(status_code=problem.status)
        here = f"{url.path}?{url.query}" if url.query else url.path
        then = here if request.method == "GET" else _page_of_form(request)
        return redirect(address("sign-in", then="" if then == "/" else then))
    if problem.status == HTTPStatus.METHOD_NOT_ALLOWED and request.method == "GET":
        return redirect(_page_above(request))
    # This page may have the same address, and a new fragment alone would not load anything.
    back = _page_of_form(request, "again=true") if problem.code == "forged_form" else ""
    title = _TITLES.get(problem.status) or HTTPStatus(problem.status).phrase
    return page(request, "problem.html", problem, title=title, back=back)


def _page_of_form(request: Request, more_query: str = "") -> str:
    """The page from which a form was sent. Its fragment makes drafts.js put the input back."""
    referer = urlsplit(request.headers.get("referer", ""))
    if referer.netloc != request.url.netloc or request.url.path == "/sign-out":
        return ""
    query = "&".join(filter(None, (referer.query, more_query)))
    return local_path(f"{referer.path}?{query}".removesuffix("?") + "#not-sent", "")


def _page_above(request: Request) -> str:
    """A refusal leaves its form's address in the browser, and someone may open that again."""
    routes = iter_route_contexts(request.app.routes)
    pages = [compile_path(r.path)[0] for r in routes if r.path and "GET" in (r.methods or ())]
    steps = request.url.path.strip("/").split("/")[:-1]
    while steps and not any(pattern.match("/" + "/".join(steps)) for pattern in pages):
        steps.pop()
    return address(*steps, owner=request.query_params.get("owner")) if steps else "/"
