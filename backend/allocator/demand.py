"""What people have lately asked for, which is all that the scoring knows of what is to come."""

from collections import Counter, deque
from collections.abc import Iterable

from backend.protocol.spec import Spec

REMEMBERED = 1000


class Demand:
    def __init__(self, specs: Iterable[Spec] = ()) -> None:
        """The oldest first."""
        self._recent: deque[Spec] = deque()
        self.counts: Counter[Spec] = Counter()
        for spec in specs:
            self.learn(spec)

    def learn(self, spec: Spec) -> None:
        shape = spec.model_copy(
            update={"disk_bytes": 0, "image": None, "origin": None, "datasets": None}
        )
        self._recent.append(shape)
        self.counts[shape] += 1
        if len(self._recent) > REMEMBERED:
            self.counts -= Counter([self._recent.popleft()])
