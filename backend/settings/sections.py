"""The sections of the settings, with their defaults."""

import functools
import ipaddress
import re
import socket
from datetime import timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyAddress,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from backend.protocol import amounts, times
from backend.protocol.names import ImageName, Label, any_case
from backend.protocol.quantities import GIB, quoted
from backend.protocol.vms import Accelerator
from backend.settings.directory import KerberosSettings, LdapSettings
from backend.settings.environments import (
    DatasetSettings,
    EnvironmentSettings,
    FirewallSettings,
    ImageSettings,
    LeaseSettings,
    QueueSettings,
    RunSettings,
)
from backend.settings.network import NetworkSettings
from backend.settings.notifications import MailSettings, WebhookSettings
from backend.settings.oidc import OidcSettings
from backend.settings.server import DatabaseSettings, LimitSettings, LogSettings, MetricsSettings
from backend.settings.snapshots import SnapshotSettings
from backend.settings.values import (
    CpuMillis,
    Duration,
    Port,
    Section,
    Several,
    Size,
    at_least,
    is_loopback,
)


def _percentage(value: object) -> float:
    text = str(value).strip()
    if text.endswith("%"):
        try:
            percent = float(text[:-1].replace(",", "."))
        except ValueError:
            pass
        else:
            if 0 <= percent < 100:
                return percent / 100
    raise ValueError(f'must be a percentage from "0%" to "99%", not {quoted(value)}')


def _origin(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
        raise ValueError(f"must be like https://lab.example.org, with no path, not {quoted(url)}")
    return f"{parts.scheme}://{parts.netloc}"


def _wildcard(domain: str) -> str:
    name = domain.strip().lower().removeprefix("*.").rstrip(".")
    if len(name) > 189 or not re.fullmatch(r"([a-z0-9-]{1,63}\.)+[a-z][a-z0-9-]{1,62}", name):
        raise ValueError(f"must be a domain such as apps.example.org, not {quoted(domain)}")
    return name


def _networks(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        try:
            ipaddress.ip_network(text)
        except ValueError:
            raise ValueError(f"must hold addresses or networks, not {quoted(text)}") from None
    return texts


def _slash_24(network: ipaddress.IPv4Network) -> ipaddress.IPv4Network:
    if network.prefixlen != 24:
        raise ValueError(f"must be a /24 such as 192.168.240.0/24, not {quoted(str(network))}")
    return network


def _for_containers(network: ipaddress.IPv4Network) -> ipaddress.IPv4Network:
    if not 8 <= network.prefixlen <= 24:
        raise ValueError(
            f"must be a /24 or a larger network such as 10.213.0.0/22, not {quoted(str(network))}"
        )
    if network.is_loopback or network.is_multicast or network.is_link_local or network.is_reserved:
        raise ValueError(f"cannot be {network}, since those addresses have a special use")
    return network


@functools.cache
def _hosts_zone() -> str:
    try:
        return times.zone_named(str(Path("/etc/localtime").readlink()).partition("zoneinfo/")[2])
    except (OSError, ValueError):
        return "UTC"


class PortalSettings(Section):
    """The portal serves the pages and the API."""

    listen: str = "127.0.0.1"
    """The address on which the portal listens."""
    port: Port = 8000
    """The port on which the portal listens."""
    public_url: Annotated[str, AfterValidator(_origin)] | None = None
    """The address that people use, without a path. With `https`, cookies are `Secure`. Default:
    made from `listen` and `port`."""
    apps_domain: Annotated[str, AfterValidator(_wildcard)] | None = None
    """The wildcard domain for web apps, which needs an `https` public URL. Without it, only a
    browser on the portal's host can open apps, under `localhost`. See docs/browser.md."""
    offline_after: Annotated[Duration, at_least(5)] = timedelta(seconds=45)
    """How long a machine can be silent before it counts as offline. An agent reports five times in
    this period. A large lab uses at least 5 seconds for every 20 machines, as counted when each
    agent started."""
    first_local_uid: int = Field(default=90000, ge=1000, lt=2**31)
    """The first UID for local accounts."""
    longest_sign_in: Annotated[amounts.Duration, at_least(60)] = timedelta(days=14)
    """After this time a browser must sign in again, even if it is in use."""
    proxies: Annotated[Several, AfterValidator(_networks)] = ("127.0.0.1", "::1")
    """The addresses or networks of proxies whose `X-Forwarded-For` header is trusted."""
    time_zone: Annotated[str, AfterValidator(times.zone_named)] | None = None
    """The time zone of people who have not chosen one. Default: the host's."""

    @field_validator("apps_domain")
    @classmethod
    def _is_under_tls(cls, domain: object, info: ValidationInfo) -> object:
        if domain and not (info.data.get("public_url") or "").startswith("https:"):
            raise ValueError("needs a public_url with https, or any app could set others' cookies")
        return domain

    @property
    def zone(self) -> str:
        """The time zone of people who have not chosen one."""
        return self.time_zone or _hosts_zone()

    @property
    def local_url(self) -> str:
        """How a process on the portal's own host reaches it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.listen, self.listen)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def url(self) -> str:
        return self.public_url or self.local_url

    @property
    def is_behind_a_proxy(self) -> bool:
        """Whether `public_url` is an address that the portal cannot serve by itself."""
        url = urlsplit(self.url)
        is_own_address = is_loopback(url.hostname) and url.port == self.port
        return url.scheme == "https" or (is_loopback(self.listen) and not is_own_address)


class GatewaySettings(Section):
    """The gateway is the lab's one SSH address."""

    listen: str = "127.0.0.1"
    """The address on which the gateway listens."""
    port: Port = 2222
    """The port on which the gateway listens."""
    public_host: str | None = None
    """The host name in the `ssh` lines that people copy. Default: that of `portal.public_url`."""
    public_port: Port | None = None
    """The port in the `ssh` lines that people copy. Default: `port`."""
    passwords: bool = True
    """Whether people can sign in to SSH with a password."""


class MachineSettings(Section):
    """What one machine offers, and how its agent works. Each agent reads its own file."""

    name: Label | None = None
    """The machine's name, used only at the first `labyard-server up`. Default: the host name."""
    address: IPvAnyAddress | None = None
    """The address at which the gateway reaches this machine. Default: the one from which the
    machine reaches the portal."""
    portals: Annotated[Several, AfterValidator(lambda urls: tuple(map(_origin, urls)))] = ()
    """More addresses of the lab's portals. See docs/postgresql.md."""
    ca_file: Path | None = None
    """The only CAs that are trusted for a portal's certificate. Default: the machine's CAs."""
    cpus: CpuMillis | None = None
    """The exact number of CPUs to offer, whatever else runs here. If the machine has fewer,
    environments share cores. Default: all, less `hold_back`."""
    memory: Size | None = None
    """The exact amount of memory to offer. Default: all, less `hold_back`."""
    disk: Size | None = None
    """The exact amount of disk space to offer. Default: what the agent finds, less `hold_back`."""
    hold_back: Annotated[float, BeforeValidator(_percentage)] = 0.1
    """The share of CPUs, memory and disk space that is kept for the host. The host keeps the cores
    with the lowest numbers."""
    disk_overcommit: float = Field(default=2, ge=1, le=1000)
    """The sizes of all disks can add up to this many times the drive, because a stopped disk takes
    only the space of its files. A running disk needs its full size. See docs/disks.md."""
    pids: int = Field(default=4096, ge=64, le=2**22)
    """The most processes and threads in one container."""
    stop_grace: Duration = timedelta(seconds=30)
    """The time from SIGTERM to SIGKILL, or from pressing a VM's power button to turning it off. A
    VM then gets up to 10 more seconds to write out its files."""
    base_image: ImageName = "debian:stable-slim"
    """The image on which the default image is built, if a registry can be reached."""
    mount_timeout: Annotated[Duration, at_least(1)] = timedelta(seconds=10)
    """How long a home or a dataset can take to answer. The agent checks their sources at intervals
    of three times this."""
    tickets_folder: Path = Path("/tmp")
    """The folder in which `rpc.gssd` looks for Kerberos tickets."""
    keep_images: Annotated[Duration, at_least(5)] = timedelta(days=7)
    """How long the machine keeps an unpacked image that no environment uses."""
    largest_image: Size = 50 * GIB
    """The largest image that this machine accepts."""
    least_free_disk: Size = GIB
    """The space that environments' disks must leave free on the drive. See docs/disks.md."""
    move_port: Port = 7433
    """The port from which other machines and the portal fetch disks and their files."""
    move_timeout: Annotated[Duration, at_least(1)] = timedelta(minutes=5)
    """How long a start waits for a disk copy that makes no progress."""
    accelerator: Annotated[Accelerator, BeforeValidator(any_case)] | None = None
    """How VMs run: `tcg` emulates them. Default: KVM, if it works. See docs/vms.md."""
    boot_timeout: Annotated[Duration, at_least(1)] | None = None
    """How long a VM has until its sshd must answer. Default: 5 minutes, or 15 if it is emulated."""
    container_network: Annotated[ipaddress.IPv4Network, AfterValidator(_for_containers)] | None = (
        None
    )
    """A /24 or larger network for this machine's containers. Half of it is for lent containers. Set
    it if the default, usually a 172.x.0.0/16, hides a network that people need. A change takes
    effect when no container is running. To move Docker's own `docker0`, set `bip` in
    `daemon.json`."""
    vm_network: Annotated[ipaddress.IPv4Network, AfterValidator(_slash_24)] | None = None
    """A /24 network for this machine's VMs. It must not overlap anything that they need to reach.
    Default: the agent finds one."""
    vm_cards: Several = ()
    """The UUIDs of the GPUs that VMs can use, or `"all"`. See docs/vms.md."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LABYARD_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    portal: PortalSettings = PortalSettings()
    gateway: GatewaySettings = GatewaySettings()
    database: DatabaseSettings | None = None
    environments: EnvironmentSettings = EnvironmentSettings()
    leases: LeaseSettings = LeaseSettings()
    queue: QueueSettings = QueueSettings()
    runs: RunSettings = RunSettings()
    mail: MailSettings | None = None
    webhook: WebhookSettings | None = None
    datasets: DatasetSettings = DatasetSettings()
    walls: FirewallSettings = FirewallSettings()
    network: NetworkSettings = NetworkSettings()
    images: ImageSettings = ImageSettings()
    snapshots: SnapshotSettings = SnapshotSettings()
    limits: LimitSettings = LimitSettings()
    log: LogSettings = LogSettings()
    metrics: MetricsSettings = MetricsSettings()
    machine: MachineSettings = MachineSettings()
    ldap: LdapSettings | None = None
    kerberos: KerberosSettings | None = None
    oidc: OidcSettings | None = None

    @field_validator("kerberos")
    @classmethod
    def _has_a_directory(cls, kerberos: object, info: ValidationInfo) -> object:
        if kerberos and "ldap" in info.data and info.data["ldap"] is None:
            raise ValueError("needs [ldap] too, which says who people are")
        return kerberos

    @property
    def ssh_host(self) -> str:
        """The host name by which people reach the gateway."""
        gateway = self.gateway
        own = socket.gethostname() if gateway.listen in ("0.0.0.0", "::") else gateway.listen
        return gateway.public_host or urlsplit(self.portal.public_url or "").hostname or own

    def with_ports(self, port: int | None, ssh_port: int | None) -> "Settings":
        """Flags win over variables and the file."""
        portal = self.portal.model_copy(update={"port": port or self.portal.port})
        gateway = self.gateway.model_copy(update={"port": ssh_port or self.gateway.port})
        return self.model_copy(update={"portal": portal, "gateway": gateway})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file's values arrive as arguments, and variables win over them.
        return env_settings, init_settings
