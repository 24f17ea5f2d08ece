"""Dask says how many workers it could use. They come and go as whole jobs."""

import math
from collections.abc import Mapping
from typing import Any

from distributed.deploy.adaptive import Adaptive

from labyard.dask.pool import Pool
from labyard.dask.shape import Shape
from labyard.errors import LabyardError

Amounts = Mapping[str, Any]
"""What `Shape.in_jobs` takes."""


def bounds(shape: Shape, least: Amounts, most: Amounts) -> tuple[int, float]:
    """In jobs."""
    low = math.ceil(max(shape.in_jobs(**least), default=0))
    high = min(shape.in_jobs(**most), default=math.inf)
    if 0 < high < 1:
        raise LabyardError(
            f"The maximum is less than one job, which has {shape.processes} processes and "
            f"{shape.cores:g} cores. Raise it, or make jobs smaller."
        )
    if max(shape.in_jobs(**least), default=0) > high:
        raise LabyardError("The minimum is more than the maximum.")
    return low, max(low, math.floor(high)) if high < math.inf else high


class AdaptingJobs(Adaptive):
    def __init__(
        self, cluster: Any, pool: Pool, least: Amounts, most: Amounts, **more: Any
    ) -> None:
        self._pool, self.limits, self._rounds_with_too_many = pool, (least, most), 0
        super().__init__(cluster, minimum=0, maximum=math.inf, **more)

    async def adapt(self) -> None:
        workers = await self.target()
        (shape, wanted), current = self._pool.aim, self._pool.current
        low, high = bounds(shape, *self.limits)
        # Dask counts idle workers, which may share their jobs with busy ones.
        needed = max(math.ceil(workers / shape.processes), sum(job.is_busy for job in current))
        jobs = int(min(max(needed, low), high))
        self._rounds_with_too_many = self._rounds_with_too_many + 1 if jobs < wanted else 0
        if self.state == "running" and (
            jobs > wanted or self._rounds_with_too_many >= self.wait_count
        ):
            self._pool.aim, self._rounds_with_too_many = (shape, jobs), 0
