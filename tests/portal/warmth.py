"""What a process's first portal has worked out, for its later ones.

Preparing routes and compiling statements takes longer than most tests do.
"""

import functools
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from sqlmodel import create_engine

from backend.services.lab import DATABASE_NAME, Lab
from backend.store import schema
from backend.store.database import Database

_firsts = {}
_compiled = {}


def open_lab(folder, settings, clock):
    if not (folder / DATABASE_NAME).exists():
        (folder / DATABASE_NAME).write_bytes(_empty_database())
    with patch("backend.store.database.create_engine", _engine):
        return Lab.open(folder, settings, clock)


def share_routes(app):
    """Routes find their lab through the request."""
    app.router.routes = _firsts.setdefault("routes", app.router.routes)


def _engine(*args, **options):
    engine = create_engine(*args, execution_options={"compiled_cache": _compiled}, **options)
    engine.dialect = _firsts.setdefault("dialect", engine.dialect)  # A part of the cache's keys.
    return engine


@functools.cache
def _empty_database():
    with tempfile.NamedTemporaryFile() as file:
        with closing(Database(Path(file.name))) as database:
            schema.upgrade(database)
        return file.read()
