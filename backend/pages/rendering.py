"""Templates, and the page that shows a refusal."""

import re
from datetime import datetime
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from backend.protocol.quantities import show_cpus, show_duration, show_size
from backend.protocol.times import show_time
from backend.services.environments.view import EnvironmentView
from backend.services.errors import NotSignedIn, Problem

FRONTEND = Path(str(files("frontend")))

# Browsers read //host and /\host as another site, and drop tabs and line breaks before they look.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@jinja2.pass_context
def _time(context: jinja2.runtime.Context, moment: datetime) -> Markup:
    shown = show_time(moment, context["visitor"].actor.zone)
    return Markup('<time datetime="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"), shown
    )


def path_of(environment: EnvironmentView, *steps: str) -> str:
    path = "/".join(["/environments", environment.name, *(quote(s, safe="") for s in steps)])
    is_own = "share" in environment.rights
    return path if is_own else f"{path}?{urlencode({'owner': environment.owner})}"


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
    path=path_of,
)


def render(template: str, **values: object) -> str:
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
        path=request.url.path,
        problem=problem,
        typed=typed or {},
        **values,
    )
    return HTMLResponse(html, problem.status if problem else HTTPStatus.OK)


def local_path(asked: str) -> str:
    """Where to go on to, but never to another origin."""
    return asked if _LOCAL_PATH.fullmatch(asked) else "/"


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def problem_page(request: Request, problem: Problem) -> Response:
    if isinstance(problem, NotSignedIn):
        url = request.url
        if request.method != "GET" or url.path == "/":
            return redirect("/sign-in")
        then = f"{url.path}?{url.query}" if url.query else url.path
        return redirect(f"/sign-in?{urlencode({'then': then})}")
    return page(request, "problem.html", problem, title=HTTPStatus(problem.status).phrase)
