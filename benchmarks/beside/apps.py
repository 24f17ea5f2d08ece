"""JupyterLab through the portal, beside a direct connection from the machine on which it runs."""

import re
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx

from benchmarks.beside import ssh
from benchmarks.beside.bench import URL, Bench, bench, in_the_network_of
from benchmarks.turns import compare, seconds
from tests.support.lab.waiting import until
from tests.support.portal.app_browser import onward

_PORT, _MEBIBYTES, _REQUESTS = 8888, 200, 200
_AS_A_BROWSER_DOES = 6
_JUPYTER = (
    f"head -c {_MEBIBYTES}M /dev/urandom >large.bin; setsid jupyter-lab --no-browser --ip=0.0.0.0 "
    f"--port={_PORT} --IdentityProvider.token= --ServerApp.disable_check_xsrf=1 >/dev/null 2>&1 &"
)

Fetch = Callable[[Sequence[str]], None]
"""Fetches the paths over one connection."""


def visit(rounds: int = 7) -> None:
    with bench() as lab:
        line = lab.people[0].start("notes", cpus=2, memory="2G")
        ssh.run(line, _JUPYTER)
        address = subprocess.check_output([*line, "hostname -i"], input="", text=True).strip()
        until(lambda: not subprocess.run([*line, f"ss -lnt | grep -q :{_PORT}"]).returncode)
        ways: dict[str, Fetch] = {
            "Labyard": partial(_fetch, lab.lab.hub.host.pid, "127.0.0.1:8000", _sign_in(lab)),
            "direct": partial(_fetch, lab.machine.host.pid, f"{address}:{_PORT}", {}),
        }
        files = _files_of_the_page(line)
        work: dict[str, Callable[[Fetch], object]] = {
            f"The page's {len(files)} files, {_AS_A_BROWSER_DOES} at once": partial(_load, files),
            f"{_REQUESTS} folder listings": lambda fetch: fetch(["/api/contents"] * _REQUESTS),
            f"A download of {_MEBIBYTES} MiB": lambda fetch: fetch(["/files/large.bin"]),
        }
        for title, job in work.items():
            sides = {name: partial(seconds, partial(job, fetch)) for name, fetch in ways.items()}
            compare(title, "s", rounds, sides)


def _sign_in(lab: Bench) -> dict[str, str]:
    """Take a browser's steps to the app. Return the headers of its further requests."""
    with closing(lab.browser(lab.people[0])) as portal:
        app = urlsplit(onward(portal.get(f"/environments/notes/app?port={_PORT}")))

        def at_the_app(url: str, cookie: str) -> tuple[str, str]:
            path, headers = httpx.URL(url).raw_path.decode(), {"Host": app.netloc, "Cookie": cookie}
            reply = httpx.get(URL + path, headers=headers, trust_env=False)
            return onward(reply), reply.headers["Set-Cookie"].partition(";")[0]

        to_the_portal, asking = at_the_app(app.geturl(), "none=")
        back = onward(portal.get(httpx.URL(to_the_portal).raw_path.decode()))
        return {"Host": app.netloc, "Cookie": at_the_app(back, asking)[1]}


def _files_of_the_page(line: list[str]) -> list[str]:
    find = "find /.labyard/ -path '*/jupyter/lab/static/*.js' 2>/dev/null || :"
    found = subprocess.check_output([*line, find], input="", text=True)
    return ["/lab", *(f"/static/lab/{name}" for name in re.findall(r"([^/\n]+)\n", found))]


def _load(paths: Sequence[str], fetch: Fetch) -> None:
    with ThreadPoolExecutor(_AS_A_BROWSER_DOES) as pool:
        list(pool.map(fetch, (paths[n::_AS_A_BROWSER_DOES] for n in range(_AS_A_BROWSER_DOES))))


def _fetch(host_pid: int, server: str, headers: dict[str, str], paths: Sequence[str]) -> None:
    with in_the_network_of(host_pid), closing(HTTPConnection(server)) as connection:
        for path in paths:
            connection.request("GET", path, headers=headers)
            first = (reply := connection.getresponse()).read(1 << 20)
            if reply.status != 200:
                raise RuntimeError(f"{path} gave {reply.status}: {first[:500]!r}")
            while reply.read(1 << 20):
                pass
