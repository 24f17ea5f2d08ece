"""What members and admins ask for, one request after another."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import httpx

_SECONDS_BETWEEN_REQUESTS = 0.05
_names = (f"new{number}" for number in itertools.count())


@dataclass(frozen=True)
class Visitor:
    http: httpx.Client
    """With a token and a cookie."""
    number: int
    """The person pN has the environment eN."""


Request = Callable[[Visitor], httpx.Response]


def _gets(*paths: str) -> dict[str, Request]:
    def get(path: str) -> Request:
        return lambda one: one.http.get(path.replace("NAME", f"e{one.number}"))

    return {f"GET {path}": get(path) for path in paths}


def _create(visitor: Visitor) -> httpx.Response:
    return visitor.http.post("/api/v1/environments", json={"name": next(_names)})


def _ask(**spec: object) -> Request:
    return lambda one: one.http.post("/api/v1/availability", json=spec)


OF_MEMBERS = {
    "POST /api/v1/environments": _create,
    "POST /api/v1/availability, which fits": _ask(cpus=2),
    "POST /api/v1/availability, which does not": _ask(gpus=2),
    **_gets("/api/v1/environments", "/api/v1/environments/NAME", "/api/v1/machines?limit=50"),
    **_gets("/", "/ask", "/environments/NAME", "/machines", "/calendar", "/usage?duration=365d"),
}
OF_ADMINS = {
    **_gets("/api/v1/environments?everyone=true&limit=50", "/environments", "/environments?q=e77"),
    **_gets("/admin", "/admin/machines", "/admin/machines/m1", "/admin/people", "/admin/disks"),
    **_gets("/admin/audit", "/usage?duration=365d&by=person"),
}


def timed(visitors: list[Visitor], requests: dict[str, Request]) -> Iterator[tuple[str, float]]:
    """Each of them makes each request. Gives its name and its milliseconds."""
    for visitor, (name, request) in itertools.product(visitors, requests.items()):
        time.sleep(_SECONDS_BETWEEN_REQUESTS)
        began = time.perf_counter()
        answer = request(visitor).raise_for_status()
        yield name, 1000 * (time.perf_counter() - began)
        if request is _create:
            visitor.http.delete(
                f"/api/v1/environments/{answer.json()['name']}?purge=true"
            ).raise_for_status()
