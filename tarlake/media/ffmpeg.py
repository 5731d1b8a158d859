"""Opens a sound or video source with PyAV, so that FFmpeg reads nothing else and its errors name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.media.files import File

_OPTIONS = {
    "protocol_whitelist": "none",  # a playlist would have FFmpeg open whatever files and URLs it names
    "ignore_length": "1",  # a WAV's may be a placeholder, so `containers` says where its samples end
}


class Purpose(NamedTuple):
    """For errors: what the file should be, the extra that reads it, and the remedy besides a new copy."""

    kind: str
    extra: str
    otherwise: str = "leave it out"

    def damaged(self, source: File, reason: str) -> InputError:
        return InputError(
            f"{source} is cut, damaged or no {self.kind} ({reason}). Copy it again, or {self.otherwise}."
        )


@contextmanager
def opened(source: File, purpose: Purpose, span: range | None = None) -> Iterator[Any]:
    """A container of the file, or of the bytes `span` of it."""
    av = require("av", purpose.extra, f"Reading a {purpose.kind}")
    options = dict(_OPTIONS)
    if source.suffix == ".wav":  # searching its samples for DTS would take longer than decoding them
        options["max_probe_packets"] = "1"
    try:
        with (
            source.open(span=span) as file,
            av.open(file, container_options=options, metadata_errors="replace") as container,
        ):
            yield container
    except (av.FFmpegError, OSError) as error:
        raise purpose.damaged(source, error.strerror or str(error)) from None
