"""A web app with a WebSocket. It needs only Python, so it also runs inside an environment.

Arguments: ADDRESS PORT.
"""

import base64
import hashlib
import json
import struct
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PIECE = b"x" * 65536
_PAGE = b"""<!doctype html><title>Sample</title><link rel="icon" href="data:,"><h1>Sample</h1>
<p id="heard"></p><script>
const socket = new WebSocket(location.origin.replace("http", "ws") + "/echo");
socket.onopen = () => socket.send("hello");
socket.onmessage = ({ data }) => (heard.textContent = data);
socket.onclose = () => (heard.textContent = "closed");
</script>"""


class SampleApp(ThreadingHTTPServer):
    def __init__(self, address, port):
        super().__init__((address, port), _Handler)
        self.requests, self.poured, self.hung_up = [], 0, 0
        self.clients = set()

    def server_bind(self):
        """Bind without looking up the server's own name."""
        self.socket.bind(self.server_address)
        self.port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        self.server.clients.add(self.client_address)
        url = urlsplit(self.path)
        if "Upgrade" in self.headers and url.path == "/echo":
            with suppress(OSError, ValueError):
                self._echo()
            self.server.hung_up += 1
            self.close_connection = True
        elif url.path == "/endless":
            self._pour()
        elif url.path == "/raw":
            self.wfile.write(dict(parse_qsl(url.query))["answer"].encode())
            self.close_connection = True
        elif url.path == "/":
            self._answer(_PAGE, [("Content-Type", "text/html")])
        else:
            said = {"path": self.path, "cookie": self.headers["Cookie"]}
            self._answer(json.dumps(said).encode(), parse_qsl(url.query))

    def do_POST(self):
        self.server.requests.append((self.path, self.headers))
        digest = hashlib.sha256(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            digest.update(self.rfile.read(size + 2)[:-2])
            if not size:
                break
        self._answer(digest.hexdigest().encode(), [])

    def log_message(self, *_):
        pass

    def _answer(self, body, headers):
        self.send_response(200)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _pour(self):
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            while True:
                self.server.poured += self.wfile.write(PIECE)
        self.server.hung_up += 1
        self.close_connection = True

    def _echo(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        digest = hashlib.sha1(key.encode()).digest()
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        if offered := self.headers["Sec-WebSocket-Protocol"]:
            self.send_header("Sec-WebSocket-Protocol", offered.split(",")[-1].strip())
        self.end_headers()
        while (frame := self._read_frame())[0] != 8:
            opcode, data = frame
            if data == b"close":
                self._write_frame(0x88, struct.pack("!H", 4001) + b"as asked")
            else:
                # In two parts, cut at any byte.
                self._write_frame(opcode, data[:1])
                self._write_frame(0x80, data[1:])

    def _read_frame(self):
        first, second = self.rfile.read(2)
        size = second & 127
        if size > 125:
            size = int.from_bytes(self.rfile.read(2 if size == 126 else 8))
        mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
        data = int.from_bytes(self.rfile.read(size)) ^ int.from_bytes(mask)
        return first & 15, data.to_bytes(size)

    def _write_frame(self, first, data):
        size = len(data)
        forms = [(126, "!B"), (2**16, "!BH", 126), (2**63, "!BQ", 127)]
        _, form, *mark = next(form for form in forms if size < form[0])
        self.wfile.write(bytes([first]) + struct.pack(form, *mark, size) + data)


if __name__ == "__main__":
    app = SampleApp(sys.argv[1], int(sys.argv[2]))
    print("It listens.", flush=True)
    app.serve_forever()
