"""`[mail]` and `[webhook]`: where notifications are sent, besides the portal's inbox."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr, model_validator

from backend.protocol.quantities import quoted
from backend.settings.values import Port, Section, Text, is_loopback


def _address(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+@[\w.-]+", text, re.ASCII):
        raise ValueError(f"must be an address such as labyard@example.org, not {quoted(text)}")
    return text


def _url(url: SecretStr) -> SecretStr:
    """A chat service's URL is itself the secret, so errors never repeat it."""
    parts = urlsplit(text := url.get_secret_value().strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must begin with https:// or http://, and name a host")
    return SecretStr(text)


def _token_url(text: str) -> str:
    parts = urlsplit(text)
    is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
    if not parts.hostname or not is_private:
        raise ValueError(f"must begin with https:// and name a host, not {quoted(text)}")
    return text


class MailOauth(Section):
    """OAuth 2.0 client credentials in place of `mail.password`, as Microsoft 365 requires."""

    token_url: Annotated[Text, AfterValidator(_token_url)]
    """For Microsoft 365, `https://login.microsoftonline.com/TENANT/oauth2/v2.0/token`."""
    client_id: Text
    """The application's client ID."""
    client_secret: SecretStr
    """The application's secret."""
    scope: Text = "https://outlook.office365.com/.default"
    """The scope to ask for."""


class MailSettings(Section):
    """Send notifications by mail. See docs/rules.md."""

    host: Text
    """The SMTP server."""
    port: Port | None = None
    """Default: 587 for `starttls`, 465 for `tls`, and 25 for `none`."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """How the connection is encrypted. The server's certificate is always checked."""
    username: Text | None = None
    """The SMTP user. With `[mail.oauth]`, this is the mailbox."""
    password: SecretStr | None = None
    """The SMTP user's password."""
    oauth: MailOauth | None = None
    sender: Annotated[Text, AfterValidator(_address)]
    """The address from which notifications come."""
    domain: Text | None = None
    """People who have no address in the directory get mail at their user name in this domain."""

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.oauth and (self.password or not self.username):
            raise ValueError("needs username, and no password, beside [mail.oauth]")
        if not self.oauth and bool(self.username) != bool(self.password):
            raise ValueError("needs both username and password, or neither")
        if self.username and self.security == "none" and not is_loopback(self.host):
            raise ValueError('would send its password in the clear: set security to "starttls"')
        return self


class WebhookSettings(Section):
    """Send notifications to a URL. See docs/rules.md."""

    url: Annotated[SecretStr, AfterValidator(_url)]
    """The URL to which each notification is posted."""
    secret: SecretStr | None = None
    """The key with which each request's body is signed."""
