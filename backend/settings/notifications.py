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
    token_url: Annotated[Text, AfterValidator(_token_url)]
    client_id: Text
    client_secret: SecretStr
    scope: Text = "https://outlook.office365.com/.default"


class MailSettings(Section):
    host: Text
    port: Port | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: Text | None = None
    password: SecretStr | None = None
    oauth: MailOauth | None = None
    sender: Annotated[Text, AfterValidator(_address)]
    domain: Text | None = None
    """Mail for a person who has no address in the directory goes to NAME@ this domain."""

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
    url: Annotated[SecretStr, AfterValidator(_url)]
    secret: SecretStr | None = None
