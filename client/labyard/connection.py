"""Calls to a portal, and its answers as values or errors."""

import ipaddress
import ssl
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

import httpx

from labyard import kerberos
from labyard.errors import LabyardError, Refused, Unreachable


def portal_url(typed: str) -> str:
    """From an address as people type it, or copy it from any of the portal's pages."""
    typed = typed.strip()
    try:
        url = httpx.URL(typed if "://" in typed else f"https://{typed}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise LabyardError(
            f"The lab's address must be like https://lab.example.org, not {typed!r}."
        )
    scheme = "http" if "://" not in typed and _is_loopback(url.host) else url.scheme
    return f"{scheme}://{url.netloc.decode()}"


def segment(name: str) -> str:
    """A name as one part of a path, so that it can reach no other route."""
    if not name.strip(". ") or "/" in name:
        raise LabyardError(f"{name!r} is not a name: names have letters, digits and hyphens.")
    return quote(name, safe="", errors="replace")


class Connection:
    def __init__(self, url: str, token: str, timeout: float) -> None:
        if not (token.isascii() and token.isprintable()):
            raise LabyardError("The token has characters that no token has. Copy it again.")
        self._url = url
        host = httpx.URL(url).host
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=timeout,
            verify=_authorities(),
            # A proxy for the internet must not get what is meant for this computer.
            trust_env=not _is_loopback(host),
        )

    def call(
        self, method: str, path: str, body: dict[str, Any] | None = None, **query: object
    ) -> Any:
        """Values of None are left out."""
        return self._read(
            self._send(method, path, json=body and _given(body), params=_given(query))
        )

    def patch(self, path: str, body: dict[str, Any]) -> Any:
        """Here None is a value."""
        return self._read(self._send("PATCH", path, json=body))

    def takes_tickets(self) -> bool:
        ways = self._send("GET", "/me", headers={"Authorization": ""}).headers
        return "negotiate" in ways.get("www-authenticate", "").lower()

    def post_with_ticket(self, path: str, body: dict[str, Any]) -> Any:
        headers = {"Authorization": kerberos.negotiate(httpx.URL(self._url).host)}
        return self._read(self._send("POST", path, json=_given(body), headers=headers))

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, path: str, **parts: Any) -> httpx.Response:
        try:
            return self._http.request(method, path, **parts)
        except httpx.HTTPError as error:
            raise Unreachable(f"The portal at {self._url} does not answer: {error}") from error
        except UnicodeError:
            raise LabyardError("A value is not valid Unicode text.") from None

    def _read(self, response: httpx.Response) -> Any:
        if response.status_code == httpx.codes.NO_CONTENT:
            return None
        try:
            if response.is_success:
                return response.json()
            raise Refused(response.json())
        except (ValueError, KeyError, TypeError):
            moved = response.headers.get("location")
            what = f"points to {moved}" if moved else f"answered {response.status_code}"
            raise Unreachable(f"{self._url} {what}, and not as a Labyard portal does.") from None


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in values.items() if value is not None}


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.0f}s"
    return value.isoformat() if isinstance(value, datetime) else value


def _authorities() -> ssl.SSLContext:
    """The public ones, and this computer's own, which may hold the lab's."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
