"""A portal in this process, with a clock that the test sets and agents that say what it wants."""

import functools
import itertools
import re
import socket
import sqlite3
import ssl
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from backend.cli.portal import PortalServer
from backend.services import browsers, tokens
from backend.services.actors import OPERATOR
from backend.services.errors import Conflict
from backend.services.lab import DATABASE_NAME, Lab
from backend.services.people import local
from backend.settings import Settings
from backend.store import schema
from backend.store.database import Database
from tests.lab.directory import PASSWORD
from tests.lab.waiting import until

GIB = 1024**3
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"

# Else every client loads the public authorities, which takes longer than most tests.
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@functools.cache
def _empty_database():
    """Migrating takes longer than most tests."""
    with tempfile.NamedTemporaryFile() as file:
        with closing(Database(Path(file.name))) as database:
            schema.upgrade(database)
        return file.read()


class Stage(ExitStack):
    def __init__(self, folder, **settings):
        super().__init__()
        self.folder = folder
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        if not (folder / DATABASE_NAME).exists():
            (folder / DATABASE_NAME).write_bytes(_empty_database())
        self.lab = Lab.open(folder, Settings(**settings), lambda: self.now)
        self.callback(self.lab.database.close)
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = PortalServer(self.lab)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)
        until(lambda: server.started)
        self.nobody = self.caller()
        with suppress(Conflict):  # In a folder that has been a stage before.
            local.add(self.lab, OPERATOR, local.NewPerson(name="admin", role="admin"))
        self.admin = self._with_a_token("admin")

    def advance(self, **length):
        self.now += timedelta(**length)

    def caller(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self._http(f"{self.url}/api/v1", headers)

    def person(self, name, **account):
        local.add(self.lab, OPERATOR, local.NewPerson(name=name, **account))
        return self._with_a_token(name)

    def _with_a_token(self, name):
        return self.caller(tokens.create_for(self.lab, OPERATOR, name, tokens.NewToken()).token)

    def sign_in(self, name, password=PASSWORD, address=None):
        """The portal takes the address from a header, since loopback is a trusted proxy."""
        headers = {"X-Forwarded-For": address} if address else {}
        body = {"username": name, "password": password}
        return self.nobody.post("/tokens", json=body, headers=headers)

    def signed_in(self, name):
        return self.caller(self.sign_in(name).raise_for_status().json()["token"])

    def sync(self):
        return self.admin.post("/directory/sync")

    def people(self):
        return {one["name"]: one for one in self.admin.get("/people").json()["items"]}

    def audit(self, **query):
        return self.admin.get("/audit", params=query).raise_for_status().json()["items"]

    def browser(self, name=None):
        browser = self._http(self.url, {})
        if name:
            browser.get(self.link(name))
        return browser

    def link(self, name):
        return httpx.URL(browsers.make_link(self.lab, OPERATOR, name)).raw_path.decode()

    def machine(self, name="m1", cpus=4, memory=8 * GIB):
        token = self.admin.post("/enrolments", json={"machine": name}).json()["token"]
        enrolled = self.nobody.post("/agent/enrol", json={"token": token}).json()
        return PlayedAgent(self.caller(enrolled["credential"]), enrolled, cpus, memory)

    def dump(self):
        with closing(sqlite3.connect(self.folder / DATABASE_NAME)) as database:
            return "\n".join(database.iterdump())

    def _http(self, url, headers):
        client = httpx.Client(
            base_url=url, headers=headers, trust_env=False, timeout=60, verify=_NO_TLS
        )
        return self.enter_context(client)


class PlayedAgent:
    def __init__(self, http, enrolled, cpus, memory):
        self.http = http
        self.enrolled = enrolled
        self.inventory = {
            **{"architecture": "x86_64", "cpu_vendor": "amd", "cpu_model": "x", "cpu_flags": []},
            **{"found_cpus": cpus, "found_memory_bytes": memory, "kinds": ["container"]},
            **{"cpu_millis": cpus * 1000, "memory_bytes": memory, "disk_bytes": 100 * GIB},
        }
        self.greeting = {"lab_id": enrolled["lab_id"], "inventory": self.inventory}
        self.sequence = itertools.count(1)
        self.hello()
        self.report()

    def hello(self):
        self.epoch = self.http.post("/agent/hello", json=self.greeting).json()["epoch"]

    def orders(self):
        return self.http.get("/agent/orders").json()

    def start_of(self, name):
        [start] = [start for start in self.orders()["starts"] if start["name"] == name]
        return start

    def heartbeat(self):
        order = {"epoch": self.epoch, "sequence": next(self.sequence)}
        return order | {"condition": "ready", "free_disk_bytes": 90 * GIB}

    def report(self, **said):
        return self.http.post("/agent/report", json=self.heartbeat() | said)

    def saw(self, start, observed, detail="", **said):
        endpoint = {"address": "127.0.0.1", "port": 9} if observed == "running" else None
        seen = {"id": start["id"], "observed": observed, "detail": detail, "endpoint": endpoint}
        return self.report(**{"starts": [seen], "disks": [start["disk_id"]]} | said)


def form_token(browser):
    return re.search(r'name="form_token" value="(\w+)"', browser.get("/keys").text)[1]


def submit(browser, path, headers=None, **fields):
    return browser.post(path, data={"form_token": form_token(browser), **fields}, headers=headers)
