"""What a store's exceptions mean: which are worth another try, and what to tell the user."""

import errno
import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tarlake.errors import MissingFileError, StorageError, TarlakeError
from tarlake.storage.watch import Watch

Result = TypeVar("Result")

CONNECT_SECONDS = 5
SILENCE_SECONDS = 10  # a request that gets no byte for this long is sent again
_SLOWEST_BYTES_A_SECOND = 10_000  # and so is one that only trickles
ATTEMPTS = 6
_FIRST_PAUSE_SECONDS = 0.2
_CREDENTIAL_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"}
_NETWORK_ERRORS = {"ClientConnectionError", "ClientPayloadError", "ConnectionError", "TimeoutError"}
_PERMANENT_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST}


def without_secrets(text: str) -> str:
    """Text with the passwords and query strings of its URLs removed."""
    return re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", re.sub(r"://[^/\s@]*:[^/\s@]*@", "://", text))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def http_status(error: BaseException) -> int | None:
    """The status that the server answered with, if the error came from an answer."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(cause, "status", None)
        if isinstance(status, int):
            return status
    return None


def _named(error: BaseException, names: set[str]) -> bool:
    # By name, because importing botocore and aiohttp takes longer than a local `info` may.
    return any(type(cause).__name__ in names for cause in _causes(error))


def _is_disguised(error: FileNotFoundError) -> bool:
    """fsspec calls an HTTP file missing whenever asking for its size fails, for whatever reason."""
    if (status := http_status(error)) is not None:
        return status not in (404, 410)
    kinds = (kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__)
    return not _NETWORK_ERRORS.isdisjoint(kinds)


def seconds_for(size: int) -> float:
    """How long an answer of this many bytes may take."""
    return 6 * SILENCE_SECONDS + size / _SLOWEST_BYTES_A_SECOND


def is_transient_status(status: int) -> bool:
    return status >= 500 or status in (408, 409, 429)


def is_transient(error: BaseException) -> bool:
    """Whether the same request could succeed if sent again."""
    status = http_status(error)
    if status is not None and status >= 400:
        return is_transient_status(status)
    if isinstance(error, FileNotFoundError) and _is_disguised(error):
        return True
    final = (TarlakeError, FileNotFoundError, PermissionError, ValueError, TypeError, ImportError)
    return not (
        isinstance(error, final)
        or getattr(error, "errno", None) in _PERMANENT_ERRNOS
        or _named(error, _CREDENTIAL_ERRORS | {"ParamValidationError"})
    )


def explain(error: Exception, action: str, url: str) -> StorageError:
    """The error to raise for a failure to `action` (read, write, list) `url`."""
    shown = error.__cause__ if isinstance(error, FileNotFoundError) and _is_disguised(error) else error
    reason = getattr(shown, "strerror", None) or str(shown) or type(shown).__name__
    remote = "://" in url
    kind = StorageError
    if "bucket does not exist" in reason:
        remedy = "Check the bucket's name and the endpoint (AWS_ENDPOINT_URL), or create the bucket."
    elif _named(error, {"ParamValidationError"}):
        remedy = "Check the bucket's name."
    elif isinstance(error, FileNotFoundError) and not _is_disguised(error):
        kind, reason, remedy = MissingFileError, "it does not exist", "Check the path."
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
    elif remote:
        remedy = "Check the URL, the endpoint (AWS_ENDPOINT_URL) and the network, then try again."
    else:
        remedy = "Check the path and the disk."
    return kind(without_secrets(f"Cannot {action} {url}: {reason.strip().rstrip('.')}. {remedy}"))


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
    # Not the global generator, which the user may have seeded for a repeatable run.
    return _FIRST_PAUSE_SECONDS * 2.0**attempt * random.SystemRandom().uniform(0.5, 1.0)


def retrying(request: Callable[[], Result], watch: Watch) -> Result:
    """The result of `request`, which is sent again after transient failures."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return request()
        except Exception as error:
            if not is_transient(error):
                raise
        watch.sleep(pause(attempt))
        watch.count("retries")
    return request()
