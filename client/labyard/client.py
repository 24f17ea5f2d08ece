"""One method for each call of the API, and waiting."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from labyard import saved
from labyard.calendar_calls import CalendarCalls
from labyard.connection import Connection, portal_url, segment
from labyard.errors import DidNotStart, LabyardError, Refused, Unreachable
from labyard.models import (
    AuditEntry,
    Dataset,
    Enrolment,
    Environment,
    Image,
    Key,
    Machine,
    Person,
    Sync,
    Token,
)

_SECONDS_FOR_A_RESTART = 30


class Client(CalendarCalls):
    """Without arguments it uses LABYARD_URL and LABYARD_TOKEN, or else what `labyard login` saved.

    Methods raise `Refused` or `Unreachable`. An `owner` says whose an environment is.
    """

    def __init__(self, url: str | None = None, token: str | None = None, timeout: float = 30):
        url = url or os.environ.get("LABYARD_URL")
        token = os.environ.get("LABYARD_TOKEN") or None if token is None else token
        login = saved.login() if not url or token is None else None
        if not url and login:
            url = login[0]
        if not url:
            raise LabyardError(
                "No lab is named. Run labyard login URL, or set LABYARD_URL and LABYARD_TOKEN."
            )
        self.url = portal_url(url)
        # A saved token goes to the lab that it came from, and to no other.
        if token is None and login and login[0] == self.url:
            token = login[1]
        if token is None:
            raise LabyardError(f"You are not signed in. Run: labyard login {self.url}")
        self._connection = Connection(self.url, token.strip(), timeout)
        self._call = self._connection.call

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def new_token(self, username: str, password: str, name: str = "") -> str:
        body = {"username": username, "password": password, "name": name}
        return str(self._call("POST", "/tokens", body)["token"])

    def takes_tickets(self) -> bool:
        return self._connection.takes_tickets()

    def new_token_by_ticket(self, name: str = "") -> str:
        """Raises NoTicket if this computer has none for the lab."""
        return str(self._connection.post_with_ticket("/tokens", {"name": name})["token"])

    def create_token(
        self, name: str, *, duration: str | None = None, read_only: bool = False
    ) -> Token:
        body = {"name": name, "duration": duration, "read_only": read_only}
        return Token.of(self._call("POST", "/tokens", body))

    def tokens(self) -> list[Token]:
        return [Token.of(item) for item in self._call("GET", "/tokens")["items"]]

    def revoke_token(self, token_id: str) -> None:
        self._call("DELETE", f"/tokens/{segment(token_id)}")

    def me(self) -> Person:
        return Person.of(self._call("GET", "/me"))

    def ssh_keys(self) -> list[Key]:
        return [Key.of(item) for item in self._call("GET", "/ssh-keys")["items"]]

    def add_ssh_key(self, key: str) -> Key:
        return Key.of(self._call("POST", "/ssh-keys", {"key": key}))

    def remove_ssh_key(self, key_id: str) -> None:
        self._call("DELETE", f"/ssh-keys/{segment(key_id)}")

    def machines(self) -> list[Machine]:
        return [Machine.of(item) for item in self._call("GET", "/machines")["items"]]

    def create(
        self,
        name: str,
        *,
        cpus: float | str | None = None,
        memory: int | str | None = None,
        disk: int | str | None = None,
        gpus: int | None = None,
        gpu_memory: int | str | None = None,
        image: str | None = None,
        datasets: Sequence[str] | None = None,
        duration: str | timedelta | None = None,
        **fields: object,
    ) -> Environment:
        """Returns once it has room, or waits for some. Sizes are bytes, or text such as "1.5G".

        Further fields are the API's: `preset`, `queue`, `gpu_models` and so on.
        """
        body = {**fields, "name": name, "cpus": cpus, "memory": memory, "disk": disk}
        body |= {"gpus": gpus, "gpu_memory": gpu_memory, "image": image, "duration": duration}
        body["datasets"] = None if datasets is None else list(datasets)
        return Environment.of(self._call("POST", "/environments", body))

    def environments(self, *, everyone: bool = False) -> list[Environment]:
        reply = self._call("GET", "/environments", everyone="true" if everyone else None)
        return [Environment.of(item) for item in reply["items"]]

    def environment(self, name: str, *, owner: str | None = None) -> Environment:
        return self._on("GET", name, "", owner)

    def boot_log(self, name: str, *, owner: str | None = None) -> str:
        """The end of what a VM's console has shown."""
        path = f"/environments/{segment(name)}/boot-log"
        return str(self._call("GET", path, owner=owner)["text"])

    def stop(self, name: str, *, owner: str | None = None) -> Environment:
        return self._on("POST", name, "/stop", owner)

    def start(self, name: str, *, owner: str | None = None, **fields: object) -> Environment:
        """The fields may give it another size, a `duration`, or let it `queue`."""
        path = f"/environments/{segment(name)}/start"
        return Environment.of(self._call("POST", path, fields, owner=owner))

    def delete(self, name: str, *, owner: str | None = None) -> Environment:
        return self._on("DELETE", name, "", owner)

    def share(
        self, name: str, person: str, *, duration: str | None = None, understood: bool = False
    ) -> Environment:
        """Without `understood` it is refused as `needs_consent`, with what that would allow."""
        body = {"person": person, "duration": duration, "understood": understood}
        return Environment.of(self._call("POST", f"/environments/{segment(name)}/shares", body))

    def unshare(self, name: str, person: str, *, owner: str | None = None) -> None:
        self._call("DELETE", f"/environments/{segment(name)}/shares/{segment(person)}", owner=owner)

    def hand_over(
        self, name: str, person: str, *, owner: str, new_name: str | None = None
    ) -> Environment:
        path, body = (
            f"/environments/{segment(name)}/hand-over",
            {"person": person, "name": new_name},
        )
        return Environment.of(self._call("POST", path, body, owner=owner))

    def wait(
        self,
        environment: Environment,
        *,
        timeout: float | None = None,
        on_change: Callable[[Environment], None] = lambda _: None,
    ) -> Environment | None:
        """Wait out the start, stop or deletion that `environment` is in. None once it is gone.

        Raises DidNotStart if a start comes to nothing, and TimeoutError after `timeout` seconds.
        """
        began = answered = time.monotonic()
        now: Environment | None = environment
        on_change(environment)
        while now and now.state in ("waiting", "starting", "stopping", "deleting", "unknown"):
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"{now.name} is still {now.state} after {timeout:g} s.")
            time.sleep(min(0.05 + waited / 10, 2))
            try:
                before, now, answered = now, self._again(now), time.monotonic()
            except Unreachable:
                if time.monotonic() - answered > _SECONDS_FOR_A_RESTART:
                    raise
                continue
            if now and now != before:
                on_change(now)
        if environment.state in ("waiting", "starting") and not (now and now.state == "running"):
            reason = (now.detail or "It was stopped.") if now else "It was deleted."
            raise DidNotStart(f"{environment.name} did not start. {reason}")
        return now

    def datasets(self) -> list[Dataset]:
        return [Dataset.of(item) for item in self._call("GET", "/datasets")["items"]]

    def add_dataset(self, name: str, source: str, **fields: object) -> Dataset:
        """The fields are the API's: `readers`, `writers`, `nfs_version` and so on."""
        return Dataset.of(
            self._call("POST", "/datasets", {"name": name, "source": source, **fields})
        )

    def change_dataset(self, name: str, **fields: object) -> Dataset:
        """`readers=None` is every member."""
        return Dataset.of(self._connection.patch(f"/datasets/{segment(name)}", fields))

    def remove_dataset(self, name: str) -> None:
        self._call("DELETE", f"/datasets/{segment(name)}")

    def images(self) -> list[Image]:
        return [Image.of(item) for item in self._call("GET", "/images")["items"]]

    def add_image(
        self, name: str, reference: str, description: str = "", checksum: str | None = None
    ) -> Image:
        """A URL or a path makes it one for VMs."""
        body = {
            "name": name,
            "reference": reference,
            "description": description,
            "checksum": checksum,
        }
        return Image.of(self._call("POST", "/images", body))

    def save(self, environment: str, name: str, *, wait: bool = True) -> Image:
        """The image's `state` is then "ready", or "failed" with the reason in `detail`."""
        path = f"/environments/{segment(environment)}/save"
        image = Image.of(self._call("POST", path, {"name": name}))
        while wait and image.state == "saving":
            time.sleep(0.5)
            image = Image.of(self._call("GET", f"/images/{image.name}"))
        return image

    def remove_image(self, name: str) -> None:
        self._call("DELETE", f"/images/{segment(name)}")

    def people(self) -> list[Person]:
        return [Person.of(item) for item in self._call("GET", "/people")["items"]]

    def add_person(
        self, name: str, password: str, *, role: str = "member", uid: int | None = None
    ) -> Person:
        body = {"name": name, "password": password, "role": role, "uid": uid}
        return Person.of(self._call("POST", "/people", body))

    def reset_password(self, name: str, password: str) -> None:
        self._call("PUT", f"/people/{segment(name)}/password", {"password": password})

    def block(self, name: str, reason: str = "") -> Person:
        return Person.of(self._call("POST", f"/people/{segment(name)}/block", {"reason": reason}))

    def unblock(self, name: str) -> Person:
        return Person.of(self._call("POST", f"/people/{segment(name)}/unblock"))

    def sync(self) -> Sync:
        return Sync.of(self._call("POST", "/directory/sync"))

    def audit(
        self,
        text: str | None = None,
        *,
        actor: str | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[AuditEntry]:
        """The newest first. For the next page, `before` is the last one's id."""
        reply = self._call("GET", "/audit", text=text, actor=actor, before=before, limit=limit)
        return [AuditEntry.of(item) for item in reply["items"]]

    def add_machine(self, name: str) -> Enrolment:
        return Enrolment.of(self._call("POST", "/enrolments", {"machine": name}))

    def _on(self, method: str, name: str, verb: str, owner: str | None) -> Environment:
        path = f"/environments/{segment(name)}{verb}"
        return Environment.of(self._call(method, path, owner=owner))

    def _again(self, environment: Environment) -> Environment | None:
        try:
            return self.environment(environment.name, owner=environment.owner)
        except Refused as refusal:
            if refusal.code == "not_found":
                return None
            raise
