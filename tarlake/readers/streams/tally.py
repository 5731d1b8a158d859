"""What a stream has fetched, waited for and skipped, as its loop sees it."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tarlake.errors import DamageError
from tarlake.storage.watch import Counts
from tarlake.transforms.context import Skip

log = logging.getLogger("tarlake")

_COUNTED = ("bytes_fetched", "requests", "cache_hits", "retries", "skipped")


class Tally:
    """A copy, such as a worker's, starts from nothing."""

    def __init__(self) -> None:
        self.counts = Counts()
        self.waited = 0.0
        self._totals: Counter[str] = Counter()
        self._damage: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tally, ()

    def skip(self, skips: Iterable[Skip]) -> None:
        """Count and log damaged examples. The limit is on distinct ones, however many epochs meet them."""
        for message, limit in skips:
            if message not in self._damage and len(self._damage) >= limit:
                raise DamageError(
                    f"More than max_skipped={limit} examples are damaged, so the stream stops at {message}"
                )
            self._damage.add(message)
            self.counts.add("skipped")
            log.warning("Skipped %s", message)

    def metrics(self) -> dict[str, float]:
        """What transforms count is there from their first batch on."""
        self._totals.update(self.counts.take())
        return {**dict.fromkeys(_COUNTED, 0), **self._totals, "wait_seconds": self.waited}
