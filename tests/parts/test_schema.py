import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest
from alembic import command

from backend.services.lab import DATABASE_NAME, Lab
from backend.settings import Settings
from backend.store import schema


def opened(folder):
    lab = Lab.open(folder, Settings())
    lab.database.close()
    return lab


def identity(folder):
    lab = opened(folder)
    return lab.id, lab.keys.gateway.public_data, lab.keys.authority.public_data


def test_the_migrations_make_exactly_the_tables(tmp_path):
    with closing(opened(tmp_path).database) as database, database.writer.begin() as connection:
        assert command.check(schema.alembic_config(connection)) is None


def test_processes_that_open_a_new_lab_together_agree_on_its_id_and_keys(tmp_path):
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        assert set(pool.map(identity, [tmp_path] * 4)) == {identity(tmp_path)}


def test_a_newer_database_is_refused(tmp_path):
    opened(tmp_path)
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(schema.UnusableDatabase, match="a newer Labyard wrote it"):
        opened(tmp_path)


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    (tmp_path / DATABASE_NAME).write_text("my notes" * 100)
    with pytest.raises(schema.UnusableDatabase, match="not a database"):
        opened(tmp_path)
    assert (tmp_path / DATABASE_NAME).read_text() == "my notes" * 100
