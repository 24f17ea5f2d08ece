"""Stores the folders that people upload for their runs, and gives them to machines.

An upload is a tar archive that the client has cut into pieces. The portal keeps each piece once, so
a later upload needs only those that have changed. It never looks into the archive: that is unpacked
inside the run's container, by its owner.
"""

import hashlib
import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field
from sqlmodel import Session, col, delete, select

from backend.protocol.commands import UploadOrder
from backend.protocol.quantities import KIB, MIB, show_size
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Agent, Conflict, Invalid, Lab, NotFound, Request
from backend.services.core.errors import TooLarge
from backend.services.fleet import attached_commands
from backend.store.expressions import json_text
from backend.store.tables import Run, Start, Upload, UploadPiece

LARGEST_PIECE, LARGEST_REQUEST = 512 * KIB, 8 * MIB
_MOST_PIECES = 12_000
# One person's uploads may take this many times the size of the largest one.
_UPLOADS_KEPT = 8
_MOST_UNUSED = 100
_KEPT_UNUSED = timedelta(days=14)
_BYTES_FOR_A_MACHINE, _DIGESTS_IN_A_QUERY = 4 * MIB, 5000

_UPLOAD_OF_RUN = json_text(Run.order, "upload", "id")
_IS_IN_USE = col(Upload.id).in_(
    select(_UPLOAD_OF_RUN).where(col(Run.ended_at).is_(None), _UPLOAD_OF_RUN.is_not(None))
)


def _check_name(name: str) -> str:
    if "/" in name or name.startswith(".") or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("must be a folder's name of up to 200 bytes, with no dot first")
    return name


Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class NewUpload(Request):
    name: Annotated[str, Field(min_length=1), AfterValidator(_check_name)]
    """The run finds the files in /workspaces/NAME."""
    pieces: list[tuple[Digest, Annotated[int, Field(ge=1, le=LARGEST_PIECE)]]] = Field(
        min_length=1, max_length=_MOST_PIECES
    )
    """The SHA-256 and the size of each piece of a tar archive, in order."""


class RunUploadView(BaseModel):
    id: str
    missing: list[str]
    """The digests of the pieces that are still to be sent."""


class LimitsView(BaseModel):
    largest_bytes: int


def limits(lab: Lab, _: Actor) -> LimitsView:
    return LimitsView(largest_bytes=lab.settings.runs.upload_size)


def begin(lab: Lab, actor: Actor, request: NewUpload) -> RunUploadView:
    digests, sizes = (list(column) for column in zip(*request.pieces, strict=True))
    if sum(sizes) > (largest := lab.settings.runs.upload_size):
        raise TooLarge(f"An upload can be up to {show_size(largest)}, not {show_size(sum(sizes))}.")
    with write_transaction(lab, actor) as session:
        same = select(Upload).where(Upload.owner_id == actor.id, Upload.name == request.name)
        upload = session.exec(same.order_by(col(Upload.created_at).desc()).limit(1)).first()
        if not upload or (upload.pieces, upload.sizes) != (digests, sizes):
            upload = Upload(
                owner_id=actor.id,
                name=request.name,
                pieces=digests,
                sizes=sizes,
                created_at=lab.now(),
            )
            session.add(upload)
        upload.created_at = lab.now()
        session.flush()
        if missing := _missing(session, upload):
            _make_space(lab, session, upload)
        return RunUploadView(id=upload.id, missing=missing)


def add_pieces(lab: Lab, actor: Actor, upload_id: str, body: bytes) -> None:
    found, total = [], 0
    for piece in _split(body):
        digest, size = _digest_and_size(piece)
        found.append((digest, size, piece))
        if (total := total + size) > LARGEST_REQUEST or len(found) > _MOST_PIECES:
            raise TooLarge(f"One request can have {show_size(LARGEST_REQUEST)} of pieces.")
    with write_transaction(lab, actor) as session:
        upload = _find(session, actor, upload_id)
        expected = set(zip(upload.pieces, upload.sizes, strict=True))
        stored = _stored(session, actor.id, [digest for digest, _, _ in found]).keys()
        rows = {}
        for digest, size, data in found:
            if (digest, size) not in expected:
                raise Invalid("A piece is not one of this upload's.")
            rows[digest] = UploadPiece(owner_id=actor.id, digest=digest, size_bytes=size, data=data)
        session.add_all(row for digest, row in rows.items() if digest not in stored)


def order_of(session: Session, actor: Actor, upload_id: str, folder: str) -> UploadOrder:
    try:
        upload = _find(session, actor, upload_id)
    except NotFound as error:
        raise Invalid(error.detail, field="upload") from None
    if missing := _missing(session, upload):
        raise Invalid(f"The upload lacks {len(missing)} of its pieces.", field="upload")
    return UploadOrder(id=upload.id, name=upload.name, size_bytes=sum(upload.sizes), folder=folder)


def fetch(lab: Lab, agent: Agent, start_id: str, offset: int) -> bytes:
    """Return some bytes from `offset` on, which is where a piece begins."""
    with lab.database.read() as session:
        task = attached_commands.on_machine(session, agent.machine_id, session.get(Start, start_id))
        order = task and task.order and task.order.upload
        if not (order and (upload := session.get(Upload, order.id))):
            return b""
        places = zip(upload.pieces, itertools.accumulate(upload.sizes, initial=0), strict=False)
        wanted = [digest for digest, at in places if 0 <= at - offset < _BYTES_FOR_A_MACHINE]
        data = dict(_select(session, upload.owner_id, wanted, UploadPiece.data))
    return b"".join(zlib.decompress(data[digest]) for digest in wanted)


def purge_old(lab: Lab, session: Session) -> None:
    old = select(Upload).where(Upload.created_at < lab.now() - _KEPT_UNUSED, ~_IS_IN_USE)
    if upload := session.exec(old.limit(1)).first():
        _delete(session, [upload], _of_owner(session, upload.owner_id))


def _make_space(lab: Lab, session: Session, newest: Upload) -> None:
    """Delete the person's oldest uploads that no run needs, as far as that is necessary."""
    uploads, most = (
        _of_owner(session, newest.owner_id),
        _UPLOADS_KEPT * lab.settings.runs.upload_size,
    )
    in_use = set(
        session.exec(select(Upload.id).where(Upload.owner_id == newest.owner_id, _IS_IN_USE))
    )
    needed = [upload for upload in uploads if upload.id in in_use or upload is newest]
    sizes = {digest: size for upload in needed for digest, size in _pieces_of(upload)}
    if sum(sizes.values()) > most:
        raise Conflict(
            f"The uploads of your runs that have not ended can take {show_size(most)} together. "
            "Wait for some of those runs, or cancel them.",
            "uploads_full",
        )
    unwanted: list[Upload] = []
    others = (upload for upload in uploads if upload.id not in in_use and upload is not newest)
    for number, upload in enumerate(others):
        if unwanted or number >= _MOST_UNUSED:
            unwanted.append(upload)
            continue
        sizes.update(_pieces_of(upload))
        if sum(sizes.values()) > most:
            unwanted.append(upload)
    _delete(session, unwanted, uploads)


def _delete(session: Session, unwanted: Sequence[Upload], all_of_owner: Sequence[Upload]) -> None:
    if not (ids := {upload.id for upload in unwanted}):
        return
    digests = {digest for upload in unwanted for digest in upload.pieces}
    digests.difference_update(*(upload.pieces for upload in all_of_owner if upload.id not in ids))
    pieces = delete(UploadPiece).where(col(UploadPiece.owner_id) == unwanted[0].owner_id)
    for some in _batches(digests):
        session.exec(pieces.where(col(UploadPiece.digest).in_(some)))
    session.exec(delete(Upload).where(col(Upload.id).in_(ids)))


def _split(body: bytes) -> Iterator[bytes]:
    offset = 0
    while offset < len(body):
        begins = offset + 4
        offset = begins + int.from_bytes(body[offset:begins])
        yield body[begins:offset]


def _digest_and_size(compressed: bytes) -> tuple[str, int]:
    try:
        data = (reader := zlib.decompressobj()).decompress(compressed, LARGEST_PIECE + 1)
    except zlib.error:
        data = b""
    if not (data and reader.eof) or reader.unused_data or len(compressed) > len(data) + KIB:
        detail = f"Each piece must have up to {show_size(LARGEST_PIECE)}, compressed with zlib."
        raise Invalid(detail)
    return hashlib.sha256(data).hexdigest(), len(data)


def _find(session: Session, actor: Actor, upload_id: str) -> Upload:
    upload = session.get(Upload, upload_id) if upload_id.isalnum() else None
    if not upload or upload.owner_id != actor.id:
        raise NotFound("You have no such upload. Upload the files again.")
    return upload


def _of_owner(session: Session, owner_id: str) -> Sequence[Upload]:
    owned = select(Upload).where(Upload.owner_id == owner_id)
    return session.exec(owned.order_by(col(Upload.created_at).desc(), Upload.id)).all()


def _pieces_of(upload: Upload) -> Iterator[tuple[str, int]]:
    return zip(upload.pieces, upload.sizes, strict=True)


def _missing(session: Session, upload: Upload) -> list[str]:
    stored = _stored(session, upload.owner_id, upload.pieces)
    missing = (digest for digest, size in _pieces_of(upload) if stored.get(digest) != size)
    return list(dict.fromkeys(missing))


def _stored(session: Session, owner_id: str, digests: Collection[str]) -> dict[str, int]:
    return dict(_select(session, owner_id, digests, UploadPiece.size_bytes))


def _select(
    session: Session, owner_id: str, digests: Collection[str], column: Any
) -> Iterator[tuple[str, Any]]:
    pieces = select(UploadPiece.digest, column).where(UploadPiece.owner_id == owner_id)
    for some in _batches(digests):
        yield from session.exec(pieces.where(col(UploadPiece.digest).in_(some)))


def _batches(digests: Collection[str]) -> Iterator[list[str]]:
    unique = sorted(set(digests))
    return (unique[n : n + _DIGESTS_IN_A_QUERY] for n in range(0, len(unique), _DIGESTS_IN_A_QUERY))
