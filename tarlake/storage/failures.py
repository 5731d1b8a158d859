"""What a store's exceptions mean: which are worth another try and when, and what to tell the user."""

import errno
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from tarlake.errors import MissingFileError, StorageError, TarlakeError

CONNECT_SECONDS = 5
SILENCE_SECONDS = 10  # a request that gets no byte for this long is sent again
_SLOWEST_BYTES_A_SECOND = 10_000  # and so is one that only trickles
ATTEMPTS = 6  # for any failure that may pass. An outage gets more
_FIRST_PAUSE_SECONDS = 0.2
_MOST_DOUBLINGS = 6
# S3 sends these with a 400, or within a 200.
_BUSY_CODES = {"RequestTimeout", "SlowDown", "InternalError", "Throttling", "ThrottlingException"}
_SPOILT_BODY_CODES = {"IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"}
_CREDENTIAL_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"}
# The bases of those of Python, aiohttp, botocore, urllib3 and httpx.
_NETWORK_ERRORS = {"ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"}
_NETWORK_ERRORS |= {"HTTPClientError", "ProtocolError", "SSLError", "TransportError"}
_PERMANENT_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST}


class StatusError(OSError):
    """An answer that is not the one asked for."""

    def __init__(self, status: int, reason: str | None, headers: Mapping[str, str]) -> None:
        super().__init__(f"the server answered {status} {reason}")
        self.status = status
        self.headers = headers


def without_secrets(text: str) -> str:
    """Text with the passwords and query strings of its URLs removed."""
    return re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", re.sub(r"://[^/\s@]*:[^/\s@]*@", "://", text))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _answer(error: BaseException) -> tuple[int | None, Mapping[str, str], str | None]:
    """The status, the headers and S3's error code, as botocore, httpx or aiohttp keeps them."""
    for cause in _causes(error):
        response: Any = getattr(cause, "response", None)
        if isinstance(response, dict):
            facts = response.get("ResponseMetadata", {})
            code = response.get("Error", {}).get("Code")
            return facts.get("HTTPStatusCode"), facts.get("HTTPHeaders", {}), code
        if hasattr(response, "status_code"):
            return response.status_code, response.headers, None
        if isinstance(status := getattr(cause, "status", None), int):
            return status, getattr(cause, "headers", None) or {}, None
    return None, {}, None


def http_status(error: BaseException) -> int | None:
    """The status that the server answered with, if the error came from an answer."""
    return _answer(error)[0]


def header(error: BaseException, name: str) -> str | None:
    """A header of the answer that the error came from. `name` is in lower case."""
    return _answer(error)[1].get(name)


def retry_after(error: BaseException) -> float:
    """The seconds that the server asked us to stay away, or 0."""
    import urllib3

    try:
        return urllib3.Retry().parse_retry_after(header(error, "retry-after") or "0")
    except urllib3.exceptions.InvalidHeader:
        return 0


def _named(error: BaseException, names: set[str]) -> bool:
    # By name, because importing botocore and aiohttp takes longer than a local `info` may.
    return any(kind.__name__ in names for cause in _causes(error) for kind in type(cause).__mro__)


def _is_disguised(error: BaseException) -> bool:
    """fsspec calls an HTTP file missing whenever asking for its size fails, for whatever reason."""
    if not isinstance(error, FileNotFoundError):
        return False
    if (status := http_status(error)) is not None:
        return status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
    return _named(error, _NETWORK_ERRORS)


def seconds_for(size: int) -> float:
    """How long an answer of this many bytes may take."""
    return 6 * SILENCE_SECONDS + size / _SLOWEST_BYTES_A_SECOND


def is_outage(error: BaseException) -> bool:
    """Whether the server is busy or out of reach, which may take minutes to pass."""
    status, _, code = _answer(error)
    if status is None:
        return _named(error, _NETWORK_ERRORS)
    if status >= 500:
        return status not in (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.INSUFFICIENT_STORAGE)
    return status in (408, 409, 429) or code in _BUSY_CODES


def is_transient(error: BaseException) -> bool:
    """Whether the same request could succeed if sent again."""
    status, _, code = _answer(error)
    if isinstance(error, TarlakeError):
        return False
    if status is not None and status >= 400:
        return is_outage(error) or code in _SPOILT_BODY_CODES
    if _is_disguised(error):
        return True
    final = (FileNotFoundError, PermissionError, ValueError, TypeError, ImportError, NotImplementedError)
    return not (
        isinstance(error, final)
        or getattr(error, "errno", None) in _PERMANENT_ERRNOS
        or _named(error, _CREDENTIAL_ERRORS | {"ParamValidationError"})
    )


def reason_of(error: BaseException) -> str:
    shown = error.__cause__ if _is_disguised(error) else error
    reason = getattr(shown, "strerror", None) or str(shown) or type(shown).__name__
    return reason.strip().rstrip(".")


def explain(error: Exception, action: str, url: str) -> StorageError:
    """The error to raise for a failure to `action` (read, write, list) `url`."""
    reason = reason_of(error)
    remote = "://" in url
    kind = StorageError
    if "bucket does not exist" in reason:
        remedy = "Check the bucket's name and the endpoint (AWS_ENDPOINT_URL), or create the bucket."
    elif _named(error, {"ParamValidationError"}):
        remedy = "Check the bucket's name."
    elif isinstance(error, FileNotFoundError) and not _is_disguised(error):
        kind = MissingFileError
        reason = "it does not exist"
        remedy = "Check the path."
    elif url.startswith("http") and http_status(error) == HTTPStatus.FORBIDDEN:
        remedy = "Check the URL, as a bucket may answer so for a missing file, and that the file is public."
    elif _named(error, _CREDENTIAL_ERRORS) or http_status(error) in (401, 403):
        remedy = (
            "Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the storage options) "
            "and what they may access."
        )
    elif isinstance(error, PermissionError):
        remedy = "Check the credentials." if remote else "Check the permissions of the file and its folder."
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        remedy = "The disk is full: free some space and try again."
    elif isinstance(error, ImportError):
        remedy = "Install the package that fsspec needs for this kind of URL."
    elif http_status(error) is not None and is_outage(error):
        remedy = "The store stayed busy. Try again later, or raise the storage option retry_seconds."
    elif remote:
        remedy = "Check the URL, the endpoint (AWS_ENDPOINT_URL) and the network, then try again."
    else:
        remedy = "Check the path and the disk."
    return kind(without_secrets(f"Cannot {action} {url}: {reason}. {remedy}"))


@contextmanager
def explained(action: str, url: str) -> Iterator[None]:
    """Turn whatever a store raises in this block into a `StorageError`."""
    try:
        yield
    except TarlakeError:
        raise
    except Exception as error:
        raise explain(error, action, url) from error


def pause(attempt: int) -> float:
    """Seconds to wait after this failed attempt: exponential, with jitter so that nodes fall out of step."""
    longest = _FIRST_PAUSE_SECONDS * 2.0 ** min(attempt, _MOST_DOUBLINGS)
    # Not the global generator, which the user may have seeded for a repeatable run.
    return longest * random.SystemRandom().uniform(0.5, 1.0)
