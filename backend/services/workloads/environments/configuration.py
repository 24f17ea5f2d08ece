"""Changes an environment's variables, secrets and on-start command."""

from collections.abc import Collection

from pydantic import Field

from backend.protocol.quantities import quoted
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import secret_records, variables
from backend.services.core import Actor, Conflict, Invalid, Lab
from backend.services.workloads.environments import records
from backend.services.workloads.environments.view import EnvironmentView, view_of


class Configuration(variables.StartupFields):
    """Variables, secrets and fields that the request leaves out do not change."""

    unset: list[variables.Word] = Field(default_factory=list, max_length=1000)
    """The names of the variables and secrets to remove."""


def between(
    shown: variables.StartupFields, typed: variables.StartupFields, present: Collection[str]
) -> Configuration:
    """Return only what was edited in a form. `present` has the names that are set now."""
    removed = {*shown.variables, *shown.secrets} - {*typed.variables, *typed.secrets}
    return Configuration(
        variables=dict(typed.variables.items() - shown.variables.items()),
        secrets=sorted({*typed.secrets} - {*shown.secrets}),
        on_start=None if typed.on_start == shown.on_start else typed.on_start or "",
        unset=sorted(removed.intersection(present)),
    )


def configure(
    lab: Lab, actor: Actor, name: str, request: Configuration, owner: str | None = None
) -> EnvironmentView:
    """The change takes effect at the environment's next start."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("configure")
        environment, old = record.environment, record.environment.spec
        if environment.delete_asked_at:
            raise Conflict(f'Environment "{record.name}" is being deleted.', "being_deleted")
        if unknown := {*request.unset} - {*dict(old.variables), *old.secrets}:
            detail = (
                f'Environment "{record.name}" has no variable or secret named '
                f"{quoted(min(unknown))}."
            )
            raise Invalid(detail, field="unset")
        added = old.model_copy(update={"secrets": tuple(request.secrets)})
        secret_records.must_exist(session, actor, added)
        if record.shares and (new := {*request.secrets} - record.secrets):
            guests = ", ".join(map(quoted, record.shares))
            raise Conflict(
                f'Environment "{record.name}" is shared with {guests}, who could read the secret '
                f"{quoted(min(new))}. End the share first. You can share it again afterwards.",
                "is_shared",
                field="secrets",
            )
        environment.spec = variables.merged(
            old, request.variables, request.secrets, request.on_start, request.unset
        )
        if environment.spec != old:
            # Admins read the audit log, so it gets neither names nor values.
            parts = {"variables": "variables", "secrets": "secrets", "on_start": "on-start command"}
            changed = (
                text
                for field, text in parts.items()
                if getattr(old, field) != getattr(environment.spec, field)
            )
            record.log_change(lab, session, actor, "configure", f"Its {' and '.join(changed)}.")
        return view_of(lab, actor, record)
