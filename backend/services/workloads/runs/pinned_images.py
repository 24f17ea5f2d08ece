"""What a machine is told about the pinned images of runs."""

from sqlalchemy import String, bindparam
from sqlmodel import Session, col, or_, select

from backend.protocol.images import Origin
from backend.protocol.messages import DesiredStart, DesiredState
from backend.protocol.moves import BaseTransferOrder, Peer
from backend.protocol.pins import PinRequest
from backend.services.catalog.image_records import for_machine
from backend.services.core import Lab
from backend.services.workloads.runs import pinning, records
from backend.store.tables import ImagePin, Machine, Run

_HERE = bindparam("machine", type_=String)
_READY = select(ImagePin.submission_id, col(ImagePin.version)).where(
    col(ImagePin.machine_id) == _HERE, col(ImagePin.version).is_not(None)
)
_PENDING = (
    select(ImagePin, Run)
    .join(Run)
    .where(or_(col(ImagePin.machine_id) == _HERE, col(ImagePin.source_id) == _HERE))
    .where(*pinning.IS_PENDING)
    .order_by(ImagePin.id)
)


def with_pins(lab: Lab, session: Session, machine: Machine, desired: DesiredState) -> DesiredState:
    here = {"machine": machine.id}
    ready = session.exec(_READY, params=here)
    bases = {run_id: version.base for run_id, version in ready if version}
    pins, transfers = [], []
    for pin, run in session.exec(_PENDING, params=here).all():
        if pin.source_id == machine.id and pin.secret and pin.wanted:
            transfers.append(BaseTransferOrder(secret=pin.secret, base=pin.wanted.base))
        elif request := _request_of(lab, session, pin, run):
            pins.append(request)
    has_commands = any(start.command for start in desired.starts)
    withheld = pinning.starts_to_withhold(session, machine) if has_commands else ()
    starts = [start for start in desired.starts if start.id not in withheld]
    ids = [start.environment_id for start in starts if start.command]
    runs = records.run_ids(session, ids) if bases else {}
    starts = [_on_base(start, bases.get(runs.get(start.environment_id))) for start in starts]
    return desired.model_copy(
        update={
            "starts": tuple(starts),
            "pins": tuple(pins),
            "pinned_bases": tuple(sorted(set(bases.values()))),
            "base_shipments": tuple(transfers),
        }
    )


def _request_of(lab: Lab, session: Session, pin: ImagePin, run: Run) -> PinRequest | None:
    """Return None until the machine that will send the image has opened its port."""
    peer, spec = None, for_machine(lab, session, run.spec, run.owner_id)
    if pin.source_id and pin.secret:
        source = session.get_one(Machine, pin.source_id)
        if not (endpoint := source.surroundings and source.surroundings.dock):
            return None
        peer = Peer(secret=pin.secret, source=source.name, dock=endpoint)
    return PinRequest(
        id=pin.id,
        reference=(spec.origin and spec.origin.reference) or spec.image,
        wanted=pin.wanted,
        may_pull=pin.may_pull,
        public_image_only=spec.public_image_only,
        accepts_own_default=not spec.image and not run.array,
        peer=peer,
    )


def _on_base(start: DesiredStart, base: str | None) -> DesiredStart:
    if not base:
        return start
    spec = start.spec.model_copy(update={"origin": Origin(base=base)})
    return start.model_copy(update={"spec": spec})
