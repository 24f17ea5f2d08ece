"""Gives a start its owner's secrets, which stay encrypted until they are handed over."""

from sqlmodel import Session, col, select

from backend.protocol.masking import Mask
from backend.protocol.quantities import first_few, quoted
from backend.protocol.spec import Spec
from backend.protocol.startup import Startup
from backend.services.core import Actor, Invalid, Lab
from backend.store.tables import Environment, Secret, Start


def must_exist(session: Session, actor: Actor, spec: Spec) -> None:
    """Work that an environment asks for can get only the secrets that it has itself."""
    if not spec.secrets:
        return
    scope = actor.environment
    if scope and (more := {*spec.secrets} - {*scope.spec.secrets}):
        raise scope.refusal(f'cannot use the secret {min(more)}, since "{scope.name}" lacks it')
    if missing := {*spec.secrets} - {*sealed_values(session, actor.id, spec)}:
        raise Invalid(
            f"You have no secret named {first_few(sorted(map(quoted, missing)), 5)}. Set it on "
            f"the Secrets page, or with: labyard secrets set {min(missing)}",
            field="secrets",
        )


def sealed_values(session: Session, owner_id: str, spec: Spec) -> dict[str, str]:
    named = select(Secret.name, Secret.sealed).where(col(Secret.name).in_(spec.secrets))
    return (
        dict(session.exec(named.where(Secret.person_id == owner_id)).all()) if spec.secrets else {}
    )


def startup_for(session: Session, environment: Environment) -> Startup | None:
    """Return what a start that begins now gets, with its secrets encrypted."""
    spec = environment.spec
    if not (spec.variables or spec.secrets or spec.on_start):
        return None
    secrets = sealed_values(session, environment.owner_id, spec)
    return Startup(variables=dict(spec.variables), secrets=secrets, on_start=spec.on_start)


def unsealed_startup(lab: Lab, start: Start) -> Startup:
    if not (startup := start.startup or Startup()).secrets:
        return startup
    secrets = {name: lab.keys.seal.decrypt(text).decode() for name, text in startup.secrets.items()}
    return startup.model_copy(update={"secrets": secrets})


def mask_for(lab: Lab, start: Start) -> Mask:
    return Mask(unsealed_startup(lab, start).secrets.values())
