"""What all messages between portal and agent share.

Unknown fields are ignored and new ones have defaults, so that the two sides can be upgraded one at
a time.
"""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
"""Ids become file names and labels on machines, so their form is checked on arrival."""

Count = Annotated[int, Field(ge=0, lt=2**63)]
Text = Annotated[str, AfterValidator(lambda text: text[:2000].encode(errors="replace").decode())]
"""A file's or a program's name need not be valid Unicode, and JSON must be."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)
