"""The base of what people send to a use case, from the API or from a form."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from backend.services.errors import Invalid


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @classmethod
    def typed(cls, fields: Mapping[str, object]) -> Self:
        """From a form or a command line, where a blank field is one that was left out."""
        given = {name: value for name, value in fields.items() if str(value or "").strip()}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise Invalid.of(error.errors()) from None
