"""What a cluster has to say. Warnings reach standard error unless logging is set up otherwise."""

import logging
from collections import deque

log = logging.getLogger("labyard.dask")


class Journal:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=1000)
        self._told: dict[str, str] = {}

    def note(self, words: str) -> None:
        self.lines.append(words)
        log.info("%s", words)

    def tell(self, words: str) -> None:
        self.lines.append(words)
        log.warning("%s", words)

    def tell_while(self, topic: str, words: str) -> None:
        """Once, as a trouble begins. Empty words say that it is over."""
        if words and not self._told.get(topic):
            self.tell(words)
        self._told[topic] = words

    @property
    def troubles(self) -> str:
        return " ".join(filter(None, self._told.values()))
