"""The notice before a converter stores far more than it reads."""

import logging

from tarlake.sizes import format_size
from tarlake.writers.conversion import Conversion

log = logging.getLogger("tarlake")

_MOST_TIMES = 5


def announce(job: Conversion, stored: float, remedy: str) -> None:
    """Warn if about `stored` bytes are over five times those of the job's sources."""
    read = sum(source.size for source in job.sources)
    if stored <= _MOST_TIMES * read:
        return
    if job.base is not None:
        remedy += ". An append keeps the dataset's codec and size, so changing those takes --mode overwrite"
    log.warning(
        "This write will store about %s, which is %.0f times the %s of its sources. %s.",
        format_size(stored),
        stored / read,
        format_size(read),
        remedy,
    )
