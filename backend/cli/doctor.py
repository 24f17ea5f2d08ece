"""`labyard-server doctor` checks sign-in, the data folder and the machines, and changes nothing."""

import asyncio
import shutil
import stat
import time
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from backend import restic_version
from backend.doctor_report import Report, check_python
from backend.identity import accounts, public_keys
from backend.identity.directory.entries import Entry
from backend.identity.errors import BadProof, NoAnswer, PasswordExpired
from backend.protocol.quantities import GIB, quoted, show_size
from backend.services.accounts import account_status, campus_sign_in, directory, person_records
from backend.services.admin import alarms
from backend.services.admin.machines import view as machines
from backend.services.admin.snapshot_store import view as snapshot_store
from backend.services.catalog.dataset_access import MOST_NFS_GROUPS
from backend.services.catalog.snapshot_store.store import Store
from backend.services.core import OPERATOR, Lab, backups, data_folder
from backend.settings.values import is_loopback
from backend.store import schema
from backend.store.engines import DamagedDatabase
from backend.store.tables import Person, Source

_DAY = 86400
_OLDEST_BACKUP = 2 * _DAY

if TYPE_CHECKING:
    from backend.identity.directory.reader import Directory, Reader
    from backend.identity.kerberos import Realm


def check_upkeep(report: Report, lab: Lab) -> None:
    folder = lab.folder
    if folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        report.warn("folder", f"Others may open {folder}. Run: chmod 700 {folder}")
    if (free := shutil.disk_usage(folder).free) < GIB:
        report.warn("folder", f"Only {show_size(free)} is free in {folder}. Free some space there.")
    if problem := restic_version.problem(restic_version.installed()):
        report.fail("programs", f"Old snapshots cannot be removed. {problem}")
    portal = lab.settings.portal
    if portal.url.startswith("http:") and not (
        is_loopback(urlsplit(portal.url).hostname) and is_loopback(portal.listen)
    ):
        report.warn(
            "tls",
            "Passwords and keys cross the network in the clear. Put a proxy with TLS in front of "
            "the portal, and set portal.public_url to its address.",
        )
    place = lab.database.place
    try:
        place.check_integrity()
        schema.check_tables(lab.database)
    except DamagedDatabase as error:
        advice = data_folder.how_to_restore(folder, place)
        report.fail("database", f"{place} cannot be used: {error} {advice}")
    _check_backups(report, lab, folder)


def _check_backups(report: Report, lab: Lab, folder: Path) -> None:
    if failure := alarms.last_backup_failure(folder):
        report.fail("backup", failure)
    files = backups.list_files(folder)
    if not files or (age := time.time() - files[-1].stat().st_mtime) >= _OLDEST_BACKUP:
        report.note(
            "backup",
            f"{folder / backups.FOLDER} has no backup from the last two days. Unless you keep them "
            "elsewhere, run this daily: labyard-server backup --keep 14",
        )
        return
    try:
        if backups.verify(files[-1], folder).lab_id != lab.id:
            raise backups.BadBackup(files[-1], "It holds another lab.")
    except backups.BadBackup as error:
        report.fail("backup", f"{error} Make a new one: labyard-server backup")
    except OSError as error:
        report.fail("backup", f"{files[-1]} could not be checked: {error.strerror}.")
    else:
        report.ok(
            "backup",
            f"The newest is {age // 3600:.0f} hours old, and can be restored. Keep a copy "
            "elsewhere.",
        )


async def check_snapshot_store(report: Report, lab: Lab) -> None:
    """This writes nothing, since a folder that root made could be closed to the portal."""
    store = Store(lab.folder, lab.settings.snapshots, lab.keys.snapshots)
    try:
        view = await snapshot_store.check(lab, OPERATOR, store, may_write=False)
    finally:
        await store.close()
    if view.problem:
        report.fail("snapshots", view.problem)
    else:
        count = f"{view.snapshots} snapshot{'s' * (view.snapshots != 1)}"
        report.ok("snapshots", f"{view.location} has {show_size(view.size_bytes)} in {count}.")
    if view.warning:
        report.warn("snapshots", view.warning)
    if error := view.last_error:
        report.note("snapshots", f"The last error, on {error.at:%Y-%m-%d %H:%M} UTC: {error.text}")


def check_directory(report: Report, servers: "Directory") -> str | None:
    """Return the first server that passes the checks."""
    healthy: list[str] = []
    for url in servers.settings.url:
        try:
            servers.ask_server(url, partial(_check_server, report))
            if not healthy:
                servers.ask_server(url, partial(_check_groups, report))
            healthy.append(url)
        except NoAnswer as error:
            report.fail("server", str(error))
    return next(iter(healthy), None)


def check_realm(report: Report, realm: "Realm") -> None:
    try:
        own = realm.own_principal()
    except NoAnswer as error:
        report.fail("keytab", str(error))
        return
    use = f"Passwords are verified with {own}." if realm.settings.passwords else ""
    report.ok("keytab", f"{realm.settings.keytab} can be read. {use}")
    for principal, users, setting in (
        (realm.web_principal, "browsers and the API", "portal.public_url"),
        (realm.ssh_principal, "ssh", "kerberos.host"),
    ):
        if realm.has_key(principal):
            report.ok("keytab", f"It has {principal}, for {users}.")
        else:
            report.fail("keytab", f"It lacks {principal}, for {users}. Add it, or set {setting}.")


def check_provider(report: Report, lab: Lab) -> None:
    settings, provider = lab.settings.oidc, campus_sign_in.provider_of(lab)
    assert settings
    try:
        keys, answer = provider.count_keys(), provider.answer_to_a_wrong_code()
    except (NoAnswer, BadProof) as error:
        report.fail("oidc", str(error))
        return
    report.ok("oidc", f"{settings.issuer} answers, and has {keys} signing key{'s' * (keys != 1)}.")
    if answer in ("invalid_client", "unauthorized_client"):
        report.fail("oidc", "It refuses the client. Check client_id and client_secret.")
    elif answer in ("invalid_grant", "invalid_code"):
        report.ok("oidc", "It does not refuse client_id and client_secret.")
    else:
        report.note("oidc", f"It answers {quoted(answer)} to a trial code. Sign in to test it.")
    uri = campus_sign_in.redirect_uri(lab)
    report.note("oidc", f"The client's redirect URI at the provider must be {uri}")


def _check_server(report: Report, reading: "Reader") -> None:
    reading.must_show_people()
    reading.must_show_locks()
    url, layout, settings = reading.connection.url, reading.layout, reading.settings
    tls = "with TLS" if url.startswith("ldaps:") or settings.starts_tls(url) else "on this host"
    report.ok(
        "server",
        f"{url} answers {tls}, to {settings.bind_dn or 'a search without bind_dn'}. It is read as "
        f"{layout.kind}, with people under {layout.people_dn}.",
    )


def _check_groups(report: Report, reading: "Reader") -> None:
    settings = reading.settings
    manager_groups = chain(settings.managers, *settings.managers.values())
    named = chain(
        settings.admin_groups, settings.member_groups, settings.refused_groups, manager_groups
    )
    for name in dict.fromkeys(named):
        if reading.groups.called(name):
            report.ok("group", f"{name} exists.")
        else:
            show = report.fail if settings.identities == "directory" else report.note
            show("group", f'The settings name "{name}", and {reading.layout.groups_dn} shows none.')
    if not reading.groups.show_members():
        report.note("group", "No group shows its members. They may be hidden without bind_dn.")
    if not settings.member_groups and not settings.member_names:
        report.note("group", "Everyone in the directory may sign in. member_groups narrows that.")


def check_machines(report: Report, lab: Lab) -> None:
    """Check the machines by their agents' last reports."""
    for machine in machines.listing(lab, OPERATOR):
        if machine.state == "online":
            report.ok("machine", f'Machine "{machine.name}" is online, and its firewall is active.')
            (report.ok if machine.vms == "kvm" else report.note)("vms", machine.on_vms)
        else:
            show = report.fail if machine.state == "broken" else report.note
            advice = "" if machine.state == "preparing" else "On it, run: sudo labyard-agent doctor"
            show(
                "machine", f'Machine "{machine.name}" is {machine.state}. {machine.detail} {advice}'
            )
        if versions := str(machine.versions):
            report.note("versions", f'Machine "{machine.name}" has {versions}.')
        if machine.self_test and machine.self_test.state == "passed":
            report.ok("self-test", f'Machine "{machine.name}" has passed.')
        for warning in machine.warnings:
            report.warn("machine", f"{machine.name}: {warning}")


def run_checks(lab: Lab, person: str | None, password: str | None) -> bool:
    report, server = Report(), None
    report.ok("settings", "They are valid, and the database opens.")
    check_python(report)
    if lab.directory:
        server = check_directory(report, lab.directory)
    else:
        report.note("server", "[ldap] is not set, so all accounts are local.")
    if lab.realm:
        check_realm(report, lab.realm)
    if lab.settings.oidc:
        check_provider(report, lab)
    if person is not None:
        check_person(report, lab, server, person, password)
    else:
        check_upkeep(report, lab)
        asyncio.run(check_snapshot_store(report, lab))
        check_machines(report, lab)
    return not report.has_failed


def check_person(
    report: Report, lab: Lab, server: str | None, typed: str, password: str | None
) -> None:
    name = person_records.name_from(lab, typed)
    with lab.database.read() as session:
        person = person_records.named(session, name)
    if person and person.source is Source.LOCAL:
        report.ok("person", f'User "{name}" is a local account, so the directory is not asked.')
        if lab.settings.oidc:
            report.note("person", f"Its campus ID is {person.campus_id or 'not set'}.")
        if person.clash:
            report.fail("person", account_status.describe_clash(person))
        _check_block(report, person)
    elif not accounts.can_be_a_name(name):
        report.fail(
            "person", f"{quoted(typed)} is not a valid account name in this lab or its realm."
        )
    elif not lab.directory or not server:
        report.fail(
            "person", f'User "{name}" is not a local account, and no directory is available.'
        )
    else:
        try:
            lab.directory.ask_server(server, partial(_check_entry, report, lab, name, password))
        except NoAnswer as error:
            report.fail("person", str(error))


def _check_entry(
    report: Report, lab: Lab, name: str, password: str | None, reading: "Reader"
) -> None:
    entry = reading.named(name)
    if entry is None:
        where = f"under {reading.layout.people_dn}"
        report.fail("entry", f"Nothing {where} matches {reading.filter_for(name)}.")
        return
    report.ok("entry", entry.dn)
    _show(report, entry)
    with lab.database.read() as session:
        obstacle = directory.obstacle(lab, session, entry)
        person = directory.known_as(session, entry)
    if obstacle:
        report.fail("access", f'The account "{entry.name}" {obstacle}.')
    elif entry.identity and lab.settings.ldap:
        role, manages = account_status.role_from(lab.settings.ldap, entry.identity.groups)
        managing = f", and manages {', '.join(manages)}" if manages else ""
        report.ok("access", f'User "{entry.name}" has the role {role}{managing}.')
    if person:
        _check_block(report, person)
    if password is not None:
        _check_password(report, lab, reading, entry, password)


def _show(report: Report, entry: Entry) -> None:
    if identity := entry.identity:
        report.ok(
            "identity",
            f"name {entry.name}, UID {identity.uid}, GID {identity.gid}, home "
            f"{identity.home or 'none'}, shell {identity.shell or 'none'}, "
            f"mail {entry.mail or 'none'}",
        )
        groups = (f"{group.name} ({group.gid or 'no GID'})" for group in identity.groups)
        report.ok("groups", ", ".join(groups) or "none")
        count = len({identity.gid, *(group.gid for group in identity.groups if group.gid)})
        if count > MOST_NFS_GROUPS:
            report.note(
                "groups",
                f"They have {count} GIDs, and NFS with sec=sys sends only {MOST_NFS_GROUPS}. Their "
                "environments send those of their datasets. For folders of other groups, let the "
                "NFS server look groups up itself, as with rpc.mountd --manage-gids.",
            )
    for number, text in enumerate(entry.keys, 1):
        try:
            report.ok("key", public_keys.parse(text).fingerprint)
        except ValueError as error:
            report.note("key", f"Key {number} is left out. It {error}.")


def _check_block(report: Report, person: Person) -> None:
    if person.blocked is not None:
        report.fail(
            "block",
            f"An admin has blocked them: {person.blocked or 'no reason given'}. To lift that: "
            f"labyard admin unblock {person.name}",
        )


def _check_password(
    report: Report, lab: Lab, reading: "Reader", entry: Entry, password: str
) -> None:
    realm = lab.realm if lab.realm and lab.realm.settings.passwords else None
    checker = "The KDC" if realm else "The directory"
    try:
        if realm:
            is_right = realm.takes_password(entry.principal_name or entry.name, password)
        else:
            is_right = reading.takes_password(entry, password)
    except PasswordExpired:
        report.fail("password", f"{checker} says that it has expired.")
    except NoAnswer as error:
        report.fail("password", str(error))
    else:
        show = report.ok if is_right else report.fail
        show("password", f"{checker} {'accepts' if is_right else 'refuses'} it.")
