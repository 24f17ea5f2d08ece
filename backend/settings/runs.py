"""`[runs]`: what is kept of commands that run by themselves."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from backend.protocol import amounts
from backend.protocol.quantities import GIB, KIB, MIB
from backend.settings.values import Section, Size, at_least


def _fit_for_a_log(size: int) -> int:
    if not 64 * KIB <= size <= 1 * GIB:
        raise ValueError("must be from 64K to 1G")
    return size


class RunSettings(Section):
    log_size: Annotated[Size, AfterValidator(_fit_for_a_log)] = 256 * MIB
    """A run's output is kept whole up to this size."""
    input_size: Size = 256 * MIB
    kept_size: Size = 1 * GIB
    """Of one person's logs together, and as much again of their runs' files."""
    forget_after: Annotated[amounts.Duration, at_least(3600)] = timedelta(days=30)
    most_environments_kept: int = Field(default=5, ge=1)
    """An array starts no more tasks while it has left so many behind."""
