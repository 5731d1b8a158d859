"""When a failed request is sent again, and when it is given up."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from tarlake.storage import failures
from tarlake.storage.watch import Watch

Result = TypeVar("Result")

log = logging.getLogger("tarlake")

DEFAULT_SECONDS = 300
_QUIET_SECONDS = 5  # a shorter wait is not worth a message
_SECONDS_BETWEEN_MESSAGES = 30
_SECONDS_OF_GIVING_UP = 60


@dataclass
class _Server:
    """What this process knows of a server. Until it has answered, its address may be a typing error."""

    has_answered: bool = False
    given_up: dict[float, float] = field(
        default_factory=dict
    )  # when a budget of so many seconds last ran out


_servers: defaultdict[Hashable, _Server] = defaultdict(_Server)
_last_message = -math.inf


class Retries:
    """The tries of one request to `server`: a few, and for up to `seconds` while that is busy or away."""

    def __init__(self, server: Hashable, url: str, seconds: float, watch: Watch) -> None:
        self._server = _servers[server]
        self._url = url
        self._seconds = seconds
        self._watch = watch
        self._start = time.monotonic()
        self._failed = 0

    def run(self, request: Callable[[], Result]) -> Result:
        """The result of `request`, or its last error."""
        while True:
            try:
                result = request()
            except Exception as error:
                if not self.wait(error):
                    raise
            else:
                self._server.has_answered = True
                self._server.given_up.clear()
                return result

    def wait(self, error: BaseException) -> bool:
        """Pause after a failure, and say whether to try again."""
        self._server.has_answered |= failures.http_status(error) is not None
        if not failures.is_transient(error):
            return False
        self._failed += 1
        now = time.monotonic()
        is_outage = self._server.has_answered and failures.is_outage(error)
        left = self._start + self._seconds - now
        # Once one request is given up, those that clean up after it must not each wait as long again.
        given_up = self._server.given_up.get(self._seconds, -math.inf)
        if not is_outage or now < given_up + _SECONDS_OF_GIVING_UP:
            left = 0
        if left <= 0 and self._failed >= failures.ATTEMPTS:
            if is_outage:
                self._server.given_up[self._seconds] = now
            return False
        pause = failures.pause(self._failed - 1) + max(min(failures.retry_after(error), left), 0)
        if left > 0 and now + pause > self._start + _QUIET_SECONDS:
            self._tell(error, now, left)
        try:
            self._watch.sleep(pause)
        except (KeyboardInterrupt, SystemExit):
            self._server.given_up[self._seconds] = time.monotonic()
            raise
        self._watch.count("retries")
        return True

    def _tell(self, error: BaseException, now: float, left: float) -> None:
        """One message stands for all the threads of a process."""
        global _last_message
        if now >= _last_message + _SECONDS_BETWEEN_MESSAGES:
            _last_message = now
            cause = failures.without_secrets(f"{self._url}: {failures.reason_of(error)}")
            log.warning("Waiting for %s. Trying again for up to %.0f s.", cause, left)
