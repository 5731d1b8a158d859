import math
from types import SimpleNamespace

import pytest

from tarlake.storage import retries
from tarlake.storage.watch import Watch


@pytest.fixture
def clock(monkeypatch):
    """The default budget of retries, on a clock that only their pauses move. `pauses` lists those."""
    clock = SimpleNamespace(now=0.0, pauses=[], monotonic=lambda: clock.now)

    class Skipping(Watch):
        def __init__(self, watch):
            self.count = watch.count

        def sleep(self, seconds):
            clock.pauses.append(seconds)
            clock.now += seconds

    start = retries.Retries.__init__
    monkeypatch.setattr(retries.Retries, "__init__", lambda *given: start(*given[:-1], Skipping(given[-1])))
    monkeypatch.setattr(retries, "time", clock)
    monkeypatch.setattr(retries, "_last_message", -math.inf)
    monkeypatch.setattr(retries, "_servers", type(retries._servers)(retries._Server))
    monkeypatch.delenv("TARLAKE_RETRY_SECONDS")
    return clock
