"""Looks people up in the lab's directory, which can have several equivalent servers."""

import logging
import threading
import unicodedata
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import product
from pathlib import PurePosixPath
from typing import TypeVar

from backend.identity import accounts
from backend.identity.directory import groups, locks, nss
from backend.identity.directory.connection import Connection, Row, equals
from backend.identity.directory.entries import Entry, Identity
from backend.identity.directory.layouts import layout_of
from backend.identity.errors import IncompleteAnswer, NoAnswer, PasswordExpired
from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.settings.directory import LdapSettings

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_SECONDS_TO_WAIT_FOR_A_PROBE = 0.5


class _Unusable(Exception):
    pass


class Reader:
    def __init__(self, connection: Connection, settings: LdapSettings, now: datetime) -> None:
        self.connection = connection
        self.layout = layout_of(connection, settings)
        self.groups = groups.Groups(connection, self.layout)
        self.settings = settings
        self._now = now
        if self.layout.kind == "freeipa" and not settings.bind_dn:
            raise NoAnswer(
                f"{connection.url} is FreeIPA, which shows that an account is disabled only after "
                "a bind. Set bind_dn and bind_password."
            )
        self._must_show_member_groups()

    def named(self, name: str) -> Entry | None:
        found = self._search(equals(self.layout.name, name))
        if len(found) > 1:
            places = " and ".join(row.dn for row in found[:3])
            raise IncompleteAnswer(
                f"Several entries have the name {name}: {places}. Set people_dn."
            )
        entry = self._entry(found[0]) if found else None
        if not entry or not entry.identity:
            self.must_show_people()
        return entry

    def having(self, attribute: str, value: str) -> list[tuple[Entry, list[str]]]:
        """Also return each entry's own values, since a server matches more than equal texts."""
        found = self._search(equals(attribute, value), attribute)
        if not found:
            self.must_show_people()
        return [(self._entry(row), row.texts(attribute)) for row in found]

    def with_id(self, entry_id: str) -> Entry | None:
        filters = "".join(equals(name, bytes.fromhex(entry_id)) for name in self.layout.ids)
        found = self._search(f"(|{filters})")
        return self._entry(found[0]) if found else None

    def takes_password(self, entry: Entry, password: str) -> bool:
        """Raise PasswordExpired if it is right but must be changed. No search may follow."""
        is_right = self.connection.takes_password(entry.dn, password)
        if is_right and entry.has_expired_password:
            raise PasswordExpired
        return is_right

    def filter_for(self, name: str) -> str:
        return self._condition(equals(self.layout.name, name))

    def has_account(self, name: str) -> bool:
        """The server ignores letter case."""
        return self._has_anywhere(self.layout.is_person, equals(self.layout.name, name))

    def has_group(self, name: str) -> bool:
        return self._has_anywhere(self.layout.is_group, equals(self.layout.group_name, name))

    def holder_of_number(self, number: int) -> str:
        """A local account has one number as its UID and its GID, so both must be free."""
        layout = self.layout
        if self.settings.identities == "nss" and (holder := nss.holder_of(number)):
            return holder
        uses = (
            ("the account", layout.is_person, layout.uid, layout.name),
            ("the group", layout.is_group, "gidNumber", layout.group_name),
            ("the primary group of", layout.is_person, layout.gid, layout.name),
        )
        for (words, kind, attribute, name), base in product(uses, self._all_bases()):
            if row := self.connection.first(base, f"(&{kind}{equals(attribute, number)})", [name]):
                return f'{words} "{row.own_name(name) or row.dn}"'
        return ""

    def must_show_people(self) -> None:
        """A server that has lost its data, or hides it, would answer that nobody exists."""
        layout = self.layout
        numbered = f"({layout.uid}=*)" if self.settings.identities == "directory" else ""
        if not self._shows_person(f"({layout.name}=*){numbered}"):
            who = f"person with a {layout.uid}" if numbered else "person"
            raise NoAnswer(
                f"{self.connection.url} shows no {who} under {layout.people_dn}. Check base_dn, "
                "people_filter, identities, and what "
                f"{self.settings.bind_dn or 'a search without bind_dn'} may read."
            )

    def must_show_locks(self) -> None:
        if self.layout.kind == "ad" and not self._shows_person("(userAccountControl=*)"):
            raise NoAnswer(
                f"{self.connection.url} does not show which accounts are disabled. Let "
                f"{self.settings.bind_dn or 'a bind_dn'} read userAccountControl."
            )

    def _must_show_member_groups(self) -> None:
        """Otherwise a wrong setting, or hidden groups, would disable everyone."""
        settings, layout, allowed = self.settings, self.layout, self.settings.member_groups
        in_nss = (nss.has_group(name, settings.nss_name) for name in allowed)
        if not allowed or (settings.identities == "nss" and any(in_nss)):
            return
        found = [group for name in allowed for group in self.groups.called(name)]
        as_primary = "".join(equals(layout.gid, group.gid or -1) for group in found)
        if not found or not (self.groups.show_members() or self._shows_person(f"(|{as_primary})")):
            what = "no members" if found else "none"
            raise NoAnswer(
                f"{self.connection.url} shows {what} of member_groups: {', '.join(allowed)}. "
                "Check those names, groups_dn, kind, and what may be read."
            )

    def _has_anywhere(self, kind: str, match: str) -> bool:
        return any(self.connection.has_any(base, f"(&{kind}{match})") for base in self._all_bases())

    def _all_bases(self) -> list[str]:
        """People who may not use the lab still own files, so no setting narrows these searches."""
        base, own = self.settings.base_dn, (self.layout.people_dn, self.layout.groups_dn)
        return [base, *(dn for dn in own if not dn.lower().endswith(base.lower()))]

    def _shows_person(self, condition: str) -> bool:
        return self.connection.has_any(self.layout.people_dn, self._condition(condition))

    def _condition(self, condition: str) -> str:
        return f"(&{self.layout.is_person}{self.settings.people_filter or ''}{condition})"

    def _search(self, condition: str, *more: str) -> list[Row]:
        layout = self.layout
        wanted = [layout.name, layout.uid, layout.gid, layout.home, layout.shell, layout.mail]
        wanted += [layout.ssh_key, *layout.ids, *locks.ATTRIBUTES, *groups.ATTRIBUTES, *more]
        return self.connection.search(layout.people_dn, self._condition(condition), wanted)

    def _entry(self, found: Row) -> Entry:
        layout = self.layout
        spelling = found.own_name(layout.name)
        name = folded(unicodedata.normalize("NFKC", spelling))
        # Every account has this attribute, so the server is hiding it.
        if layout.kind == "ad" and not found.raw("userAccountControl"):
            raise IncompleteAnswer(
                f"{self.connection.url} does not show whether {found.dn} is disabled. Let "
                f"{self.settings.bind_dn or 'a bind_dn'} read userAccountControl."
            )
        try:
            identity = self._identity(found, name, spelling)
            obstacle = locks.lock_on(found, identity.shell, self._now)
        except _Unusable as flaw:
            identity, obstacle = None, str(flaw)
        except IncompleteAnswer:
            # A lock counts even if the rest of the answer is incomplete.
            identity, obstacle = None, locks.lock_on(found, found.text(layout.shell), self._now)
            if not obstacle:
                raise
        ids = (value.hex() for attribute in layout.ids for value in found.raw(attribute))
        return Entry(
            dn=found.dn,
            id=next(ids, None),
            name=name,
            principal_name=None if layout.kind == "ad" else spelling,
            mail=found.text(layout.mail),
            keys=tuple(found.texts(layout.ssh_key)),
            identity=identity,
            obstacle=obstacle,
            has_expired_password=locks.has_expired_password(found, self._now),
        )

    def _identity(self, found: Row, name: str, spelling: str) -> Identity:
        settings = self.settings
        if not accounts.can_be_a_name(name) or name in accounts.SYSTEM_NAMES:
            raise _Unusable(f"has the name {quoted(name)}, which no person's account can have")
        if settings.identities == "directory":
            identity = self._stated_identity(found, spelling)
        elif nss.is_the_hosts_own(name, settings.nss_name):
            raise _Unusable("has the name of an account in the /etc/passwd of the portal's host")
        else:
            listed = self.groups.of(found, spelling, found.number(self.layout.gid))
            identity = nss.identity_of(name, settings.nss_name, listed)
        if not groups.usable_id(identity.uid):
            raise _Unusable(f"has the UID {identity.uid}, which no person can have")
        if identity.uid < settings.least_uid:
            raise _Unusable(f"has the UID {identity.uid}, and least_uid is {settings.least_uid}")
        if not 0 < identity.gid < 2**32 - 1:
            raise _Unusable(f"has the GID {identity.gid}, which no person can have")
        return replace(
            identity,
            home=_path(identity.home),
            shell=_path(identity.shell),
            groups=tuple(sorted(identity.groups, key=lambda group: (group.name.lower(), group.dn))),
        )

    def _stated_identity(self, found: Row, spelling: str) -> Identity:
        layout = self.layout
        uid, gid = found.number(layout.uid), found.number(layout.gid)
        if uid is None or gid is None:
            raise _Unusable(f"has no {layout.uid if uid is None else layout.gid}")
        listed = tuple(self.groups.of(found, spelling, gid))
        return Identity(uid, gid, found.text(layout.home), found.text(layout.shell), listed)


def _path(text: str | None) -> str | None:
    """Return None for a path that is unsafe in a passwd file. People may edit their own entry."""
    path = PurePosixPath((text or "").strip())
    is_plain = str(path).isprintable() and ":" not in str(path) and ".." not in path.parts
    is_usable = is_plain and path.root == "/" and path.name and len(str(path)) < 1024
    return str(path) if is_usable else None


class Directory:
    def __init__(self, settings: LdapSettings, now: Callable[[], datetime]) -> None:
        self.settings = settings
        self._now = now
        self._first = settings.url[0]
        self._probe_lock = threading.Lock()
        self.trouble = ""
        """Why no server answered the last time. It is empty if one did."""

    def ask(self, question: Callable[[Reader], Answer]) -> Answer:
        """Try `question` on one server after another, so it may run more than once."""
        # While all servers are down, one caller waits for their timeouts and the others fail at
        # once.
        is_probing = bool(self.trouble) and self._probe_lock.acquire(
            timeout=_SECONDS_TO_WAIT_FOR_A_PROBE
        )
        try:
            if self.trouble and not is_probing:
                raise NoAnswer(self.trouble)
            return self._ask_each(question)
        finally:
            if is_probing:
                self._probe_lock.release()

    def ask_server(self, url: str, question: Callable[[Reader], Answer]) -> Answer:
        with closing(Connection(url, self.settings)) as connection:
            connection.open()
            return question(Reader(connection, self.settings, self._now()))

    def _ask_each(self, question: Callable[[Reader], Answer]) -> Answer:
        def ask_once_reached(reading: Reader) -> Answer:
            self.trouble = ""
            return question(reading)

        reasons = []
        for url in sorted(self.settings.url, key=lambda url: url != self._first):
            try:
                answer = self.ask_server(url, ask_once_reached)
            except IncompleteAnswer:
                raise  # The server works, and its replicas would say the same.
            except NoAnswer as error:
                log.warning("%s", error)
                reasons.append(str(error))
            else:
                self._first = url
                return answer
        self.trouble = " ".join(reasons)
        raise NoAnswer(self.trouble)
