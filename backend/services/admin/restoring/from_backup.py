"""Puts a backup into a data folder, with every machine on hold."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sqlmodel import col, delete

from backend import settings
from backend.connect.keys import LabKeys
from backend.services.admin.restoring import access_record, access_recovery
from backend.services.admin.snapshot_store import after_restore
from backend.services.core import OPERATOR, backups, data_folder, restore_hold
from backend.settings import FILE_NAME, SettingsError
from backend.store import database_copy, schema
from backend.store.database import Database
from backend.store.sqlite import Sqlite
from backend.store.tables import AuditEntry, KeyValue, StoredTicket


@dataclass(frozen=True)
class Restored:
    backed_up_at: datetime
    put_aside: Path | None
    """The folder to which the previous database and keys were moved."""
    has_access_record: bool
    """Without one, people can sign in only after an admin has accepted the restore."""
    has_settings_of_the_backup: bool


def restore(folder: Path, file: Path, replace: bool, sign_out: bool) -> Restored:
    """Nothing else may be using the folder. Its own settings stay, if it has any.

    `sign_out` also discards the Kerberos tickets that are held for people's running work.
    """
    if data_folder.has_sqlite_file(folder) and not replace:
        raise SettingsError(
            f"{folder} already contains a lab. Add --replace to move that lab to another folder "
            "first."
        )
    with tempfile.TemporaryDirectory(dir=folder, prefix=".unfinished-") as name:
        draft = Path(name)
        contents = backups.unpack(file, draft)
        data_folder.record_id(draft, contents.lab_id)
        parts = ["keys", data_folder.ID_FILE]
        if (draft / FILE_NAME).exists() and not (folder / FILE_NAME).exists():
            parts.append(FILE_NAME)
        read = settings.load((draft if FILE_NAME in parts else folder) / FILE_NAME)
        with closing(Database(Sqlite(draft / backups.DATABASE))) as source:
            _make_safe(source, contents.made_at, sign_out)
            with source.write() as session:
                seal = LabKeys.load(draft / "keys").seal
                # The folder that the backup came from may still be on this host.
                copies = map(access_record.copy_in, filter(None, (folder, contents.data_folder)))
                merged = [access_recovery.merge(session, seal, copy) for copy in copies]
                if has_record := any(merged):
                    access_recovery.reopen(session)
            if read.database:
                place = data_folder.place_of(folder, read)
                with closing(Database(place)) as target, schema.explained_errors():
                    database_copy.copy(source, target)
            else:
                parts.append(backups.DATABASE)
        put_aside = _put_aside(folder)
        for part in parts:
            (draft / part).rename(folder / part)
    return Restored(contents.made_at, put_aside, has_record, FILE_NAME in parts)


def _make_safe(database: Database, backed_up_at: datetime, sign_out: bool) -> None:
    with database.write() as session:
        restore_hold.begin(session, backed_up_at)
        after_restore.begin(session)
        session.exec(delete(KeyValue).where(col(KeyValue.name) == backups.KEYS_DIGEST))
        access_recovery.close(session)
        if sign_out:
            session.exec(delete(StoredTicket))
        session.add(
            AuditEntry(
                at=datetime.now(UTC),
                actor=OPERATOR.name,
                action="restore",
                subject="",
                detail=f"From a backup of {backed_up_at:%Y-%m-%d %H:%M} UTC.",
                way=OPERATOR.origin.way,
                address="",
            )
        )


def _put_aside(folder: Path) -> Path | None:
    names = [backups.DATABASE + ending for ending in ("", "-wal", "-shm")]
    names += ["keys", data_folder.ID_FILE]
    if not (there := [folder / name for name in names if (folder / name).exists()]):
        return None
    prefix = f"before-restore-{datetime.now(UTC):%Y%m%d}-"
    aside = Path(tempfile.mkdtemp(dir=folder, prefix=prefix))
    for path in there:
        path.rename(aside / path.name)
    return aside
