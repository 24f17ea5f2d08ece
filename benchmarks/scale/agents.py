"""Agents without machines: python -m benchmarks.scale.agents FILE PORT

Each keeps a long poll open, reports at the pace that the portal sets and when its orders change,
and says that all is as ordered. The program prints a line once all have reported.
"""

import asyncio
import itertools
import json
import random
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvloop

from backend import daemon

_GIB = 1 << 30


class Line:
    """One connection. A whole HTTP client for each would take the cores from the portal."""

    def __init__(self, port: int, credential: str) -> None:
        self._port, self._credential = port, credential
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def call(self, line: str, body: object = None, tag: str = "") -> tuple[str, Any]:
        """Return the answer's ETag and its JSON."""
        if not self._streams or self._streams[0].at_eof():
            self._streams = await asyncio.open_connection("127.0.0.1", self._port)
        (reader, writer), sent = self._streams, "" if body is None else json.dumps(body)
        writer.write(
            f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self._credential}\r\n"
            f"If-None-Match: {tag}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(sent)}\r\n\r\n{sent}".encode()
        )
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        headers = dict(one.lower().split(": ", 1) for one in lines)
        answer = await reader.readexactly(int(headers.get("content-length", 0)))
        if int(status.split()[1]) >= 400:
            raise RuntimeError(f"{line}: {status} {answer!r}")
        return headers.get("etag", ""), answer and json.loads(answer)


class Agent:
    def __init__(self, port: int, credential: str, surroundings: Any) -> None:
        self._polling, self._telling = Line(port, credential), Line(port, credential)
        self._surroundings, self._chance = surroundings, random.Random(credential)
        self._sequence, self._report_due = itertools.count(1), asyncio.Event()

    async def join(self, hello: Any) -> None:
        _, self._welcome = await self._telling.call("POST /api/v1/agent/hello", hello)
        self._tag, self._orders = await self._polling.call("GET /api/v1/agent/orders")
        await self._report()

    async def run(self) -> None:
        await asyncio.gather(self._follow_orders(), self._keep_reporting())

    async def _follow_orders(self) -> None:
        wait = self._chance.uniform(0, self._welcome["poll_seconds"])
        while True:
            line = f"GET /api/v1/agent/orders?wait={wait}"
            self._tag, orders = await self._polling.call(line, tag=self._tag)
            wait = self._welcome["poll_seconds"]
            if orders:
                self._orders = orders
                self._report_due.set()

    async def _keep_reporting(self) -> None:
        pause = self._chance.uniform(0, self._welcome["heartbeat_seconds"])
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._report_due.wait(), pause)
            self._report_due.clear()
            await self._report()
            pause = self._welcome["heartbeat_seconds"]

    async def _report(self) -> None:
        """Its figures are others each time, as a real machine's are."""
        starts, some = self._orders["starts"], self._chance.randrange
        for card in self._surroundings["cards"]["found"]:
            card |= {"use_percent": some(100), "used_memory_bytes": some(40 * _GIB)}
        self._surroundings["outside"]["cpu_millis"] = some(500)
        insides = [
            {
                "start_id": one["id"],
                "home": "lab",
                "usage": {"cpu_millis": some(8000), "memory_bytes": some(_GIB), "disk_bytes": _GIB},
                "activity": {"quiet_seconds": 0, "was_active": True},
            }
            for one in starts
            if one["wanted"] == "running"
        ]
        report = {
            "epoch": self._welcome["epoch"],
            "sequence": next(self._sequence),
            "condition": "ready",
            "free_disk_bytes": 3900 * _GIB + some(_GIB),
            "starts": [{"id": one["id"], "observed": one["wanted"]} for one in starts],
            "disks": [one["disk_id"] for one in starts],
            "deleted_disks": self._orders["disks_to_delete"],
            "surroundings": self._surroundings,
            "insides": insides,
        }
        await self._telling.call("POST /api/v1/agent/report", report)


async def _run(file: Path, port: int) -> None:
    known = json.loads(await asyncio.to_thread(file.read_text))
    agents = [Agent(port, *one) for one in known["agents"].items()]
    for agent in agents:
        await agent.join(known["hello"])
    print("All have reported.", flush=True)
    await asyncio.gather(*(one.run() for one in agents))


if __name__ == "__main__":
    daemon.begin(end_with_stdin=True)
    daemon.allow_many_connections()
    uvloop.run(_run(Path(sys.argv[1]), int(sys.argv[2])))
