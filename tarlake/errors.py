"""The errors that tarlake raises. Each message says what went wrong, where, and what to do."""

import operator
from collections.abc import Iterable
from typing import Any


class TarlakeError(Exception):
    """The base of all of tarlake's errors."""


class InputError(TarlakeError, ValueError):
    """An argument, a record or a source file cannot be used."""


class DamageError(TarlakeError):
    """A stored file is missing, cut or altered."""


class UndecodableError(DamageError, InputError):
    """A picture, a sound or a video does not decode. It may have been cut before it was stored."""


class StorageError(TarlakeError):
    """The disk or the object store failed, or refused a request."""


class CommitUnknownError(StorageError):
    """The store failed during a commit, and could not be asked whether the commit took effect."""


class WorkerError(TarlakeError):
    """A worker process or a Ray task died, or could not run."""


class MissingFileError(StorageError):
    """A file does not exist. The caller knows whether that is damage or a wrong path."""


class MissingExtraError(InputError, ImportError):
    """A feature needs a package that one of tarlake's extras installs."""


class MissingKeyError(InputError, KeyError):
    """No record, or no asset, has this name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class OutOfRangeError(InputError, IndexError):
    """An example's number is past the end of the dataset."""


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return the argument `name` as an int, or raise if it is not a whole number within the bounds."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < least or (most is not None and number > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return number


def listing(names: Iterable[object], most: int = 20) -> str:
    """Names for a message: `'a', 'b' and 3 more`."""
    items = list(names)
    shown = ", ".join(repr(item) for item in items[:most]) or "none"
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
