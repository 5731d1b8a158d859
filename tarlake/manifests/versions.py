"""Manifests as files: their bytes, their names, and which is the latest."""

import os
import re
import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeAlias, TypeVar

import msgspec

from tarlake.errors import DamageError, InputError, MissingFileError, StorageError, listing, whole_number
from tarlake.manifests import consistency, segments
from tarlake.manifests.model import FEATURES, FORMAT_VERSION, File, Manifest, Tag
from tarlake.manifests.schema import CODECS
from tarlake.shards.checksums import file_hash
from tarlake.sizes import format_size
from tarlake.storage.failures import explained, http_status
from tarlake.storage.outputs import sync_folder, write_file
from tarlake.storage.store import Store
from tarlake.workers import each

FOLDER = "_manifests"
MAX_MANIFEST_BYTES = 512 << 20

Result = TypeVar("Result")
Known: TypeAlias = dict[
    str, segments.Lists
]  # segments by their hashes, for a caller that reads many versions

_READS_BEFORE_DAMAGE = 3
_NAME = re.compile(r"(\d{8})\.json")
_OPENING = re.compile(rb'\{"format_version":\d+,"checksum":"([0-9a-f]{32})",')


class ExpiredError(InputError):
    """`gc` has replaced the version's manifest by a tombstone."""


class _Envelope(msgspec.Struct):
    """What every format version will have."""

    format_version: int
    expired: Any = False
    requires: Any = ()


def path_of(version: int) -> str:
    return f"{FOLDER}/{version:08d}.json"


def encode(content: Manifest | dict[str, Any]) -> bytes:
    """The file of a manifest or a tombstone. Its checksum covers all that follows it."""
    format_version = 1
    if isinstance(content, Manifest):
        format_version = content.format_version
        content = segments.head_of(content)
    rest = msgspec.json.encode(content)[1:] + b"\n"
    return b'{"format_version":%d,"checksum":"%b",%b' % (format_version, file_hash(rest).encode(), rest)


def latest(store: Store) -> int:
    """The highest version number in use, or 0 where there is no dataset."""
    return max(numbers(store), default=0)


def numbers(store: Store) -> list[int]:
    """The versions that have a file, expired ones included, in ascending order.

    A listing may lag, lack a name or be forbidden, so it only says where to start asking for the files.
    """
    if store.is_local and os.path.isfile(store.url):
        raise InputError(f"{store} is a file, but a dataset is a folder. Check the path.")
    names: Iterable[str] = ()
    if store.protocol != "http":
        try:
            names = store.sizes_in(FOLDER)
        except StorageError as error:
            if http_status(error) != HTTPStatus.FORBIDDEN or not store.exists(path_of(1)):
                raise
    listed = sorted(int(match[1]) for match in map(_NAME.fullmatch, names) if match)
    known = max(listed, default=0)
    return listed + list(range(known + 1, last_after(store, known) + 1))


def last_after(store: Store, known: int) -> int:
    """The latest version, from one that exists or 0. Numbers have no gaps, so search for a free one."""

    def is_free(version: int) -> bool:
        return not store.exists(path_of(version))

    step = 1
    while not is_free(known + step):
        known += step
        step *= 2
        if known >= 10**8:
            raise InputError(f"The server of {store} answers for files that cannot exist. Check the URL.")
    return known + bisect_left(range(known + 1, known + step), True, key=is_free)


def expire(store: Store, version: int) -> None:
    """Replace a manifest by its tombstone, in one step."""
    path, tombstone = path_of(version), encode({"version": version, "expired": True})
    if not store.is_local:
        write_file(store, path, tombstone)
        return
    draft = f"{FOLDER}/.{version:08d}.json.{uuid.uuid4().hex}.tmp"
    write_file(store, draft, tombstone)
    with explained("write", store.url_of(path)):
        os.replace(store.url_of(draft), store.url_of(path))
    sync_folder(store, FOLDER)


def load(store: Store, version: int | str | None = None) -> Manifest:
    """The manifest of a version or a tag, by default the latest."""
    if version is None:
        if (manifest := read_latest(store)) is not None:
            return manifest
    elif isinstance(version, str):
        if newest := latest(store):
            return read_named(store, version, last_readable(store, newest).tags)
    else:
        number = whole_number("version", version, 1)
        try:
            return read(store, number)
        except ExpiredError:
            # It may have been tagged just as a `gc` that had not seen the tag expired it.
            for tag in last_readable(store, latest(store)).tags.values():
                if tag.version == number:
                    return read_tagged(store, tag)
            raise
        except StorageError as error:
            is_missing = isinstance(error, MissingFileError)
            if not is_missing and http_status(error) != HTTPStatus.FORBIDDEN:
                raise
            newest = latest(store)
            if not is_missing and number <= newest:
                raise
            if newest:
                raise InputError(f"{store} has no version {number}. The latest is {newest}.") from None
    if store.protocol == "http":
        with suppress(MissingFileError):
            store.size(path_of(1))  # raises if the dataset may only be closed to us
    store.check_bucket()
    raise InputError(
        f"There is no dataset at {store}: it has no {FOLDER}/. Check the path, or make one with "
        "`tarlake write` or `tarlake.Writer`."
    )


def read_latest(store: Store, least: int = 0) -> Manifest | None:
    """The latest version, which is known to be `least` or later. None where there is no dataset."""
    number = max(latest(store), least)
    while number:
        try:
            return read(store, number)
        except (ExpiredError, MissingFileError):
            # A writer and then `gc` have been here since, or the listing had a wrong name.
            tried = number
            number = max(latest(store), least)
            if number == tried:
                raise
    return None


def last_readable(store: Store, number: int) -> Manifest:
    """The latest version, from `number` on. Where that is damaged, the last one before it that is not.

    It is for a dataset's tags, so its lists lack the entries of its segments.
    """
    try:
        return read_head(store, number)
    except ExpiredError:
        if (newest := last_after(store, number)) == number:
            raise
        return last_readable(store, newest)
    except DamageError:
        for earlier in range(number - 1, 0, -1):
            with suppress(DamageError, ExpiredError, MissingFileError):
                return read_head(store, earlier)
        raise


def read(store: Store, version: int, known: Known | None = None) -> Manifest:
    """Like `load`, but raises `MissingFileError` if there is no such version."""
    head = read_head(store, version)
    try:
        return _whole(store, path_of(version), head, {} if known is None else known)
    except DamageError:
        read_head(store, version)  # it may have expired meanwhile, and lost its segments
        raise


def read_head(store: Store, version: int) -> Manifest:
    """A manifest as its own file has it."""
    return patiently(store, lambda: _read(store, path_of(version), version))


def read_named(store: Store, name: str, tags: dict[str, Tag]) -> Manifest:
    if name not in tags:
        hint = " Give a version's number as a whole number, not as text." if name.isdecimal() else ""
        raise InputError(f"{store} has no tag {name!r}. Its tags: {listing(tags)}.{hint}")
    return read_tagged(store, tags[name])


def read_tagged(store: Store, tag: Tag, known: Known | None = None) -> Manifest:
    head = _decode(store, tag.path, tag.version, read_checked(store, tag))
    return _whole(store, tag.path, head, {} if known is None else known)


def patiently(store: Store, read: Callable[[], Result]) -> Result:
    """Damage in a remote file is believed only after several reads: a proxy can send wrong bytes once."""
    for _ in range(0 if store.is_local else _READS_BEFORE_DAMAGE - 1):
        with suppress(DamageError):
            return read()
    return read()


def _read(store: Store, path: str, version: int) -> Manifest:
    if store.size(path) > MAX_MANIFEST_BYTES:
        raise _damaged(store, path, version, _too_large())
    return _decode(store, path, version, store.read(path))


def _decode(store: Store, path: str, version: int, data: bytes) -> Manifest:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.format_version > FORMAT_VERSION:
            raise _too_new(store, path, f"format version {envelope.format_version}")
        opening = _OPENING.match(data)
        intact = opening and opening[1].decode() == file_hash(memoryview(data)[opening.end() :])
        if not intact or envelope.format_version < 1:
            raise _damaged(store, path, version, "its checksum does not match")
        if envelope.expired:
            raise ExpiredError(f"Version {version} of {store} has expired. The latest is {latest(store)}.")
        if unknown := set(msgspec.convert(envelope.requires, list[str])) - FEATURES:
            raise _too_new(store, path, f"the feature {min(unknown)!r}")
        manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _damaged(store, path, version, str(error)) from None
    if manifest.version != version:
        raise _damaged(store, path, version, f"it holds version {manifest.version}")
    for name, field in manifest.fields.items():
        if field.codec not in CODECS:
            raise _too_new(store, path, f"the codec {field.codec!r} for the field {name!r}")
    return manifest


def _whole(store: Store, path: str, head: Manifest, known: Known) -> Manifest:
    if sum(segment.text_size for segment in head.segments) > MAX_MANIFEST_BYTES:
        raise _damaged(store, path, head.version, _too_large())
    new = [segment for segment in head.segments if segment.hash not in known]
    for segment, data in zip(new, each(lambda file: read_checked(store, file), new, store.threads)):
        try:
            known[segment.hash] = segments.decode(data, segment)
        except (ValueError, RecursionError) as error:
            raise _damaged(store, path, head.version, str(error)) from None
    manifest = segments.joined(head, [known[segment.hash] for segment in head.segments])
    if fault := consistency.fault(manifest):
        raise _damaged(store, path, head.version, fault)
    return manifest


def read_checked(store: Store, file: File) -> bytes:
    """The whole of an asset or an index, checked against its hash."""
    return checked(store, file.path, file.hash, lambda: store.read(file.path))


def checked(store: Store, path: str, expected: str, read: Callable[[], bytes]) -> bytes:
    """What `read` gives of the file at `path`, if it has the expected hash."""

    def attempt() -> bytes:
        data = read()
        if file_hash(data) != expected:
            raise altered(store, path)
        return data

    try:
        return patiently(store, attempt)
    except MissingFileError:
        raise missing(store, path) from None


def restore_advice(store: Store) -> str:
    return f"Restore the file from a copy; `tarlake verify {store}` lists all damage."


def missing(store: Store, path: str) -> DamageError:
    return DamageError(f"{store.name_of(path)} is missing. {restore_advice(store)}")


def altered(store: Store, path: str) -> DamageError:
    return DamageError(
        f"{store.name_of(path)} is damaged: its checksum does not match. {restore_advice(store)}"
    )


def _too_large() -> str:
    return f"it is larger than the limit of {format_size(MAX_MANIFEST_BYTES)}"


def _damaged(store: Store, path: str, version: int, reason: str) -> DamageError:
    remedy = "Restore it from a copy"
    if version > 1:
        remedy += f", or open an earlier version (such as {version - 1}), which `tarlake restore` brings back"
    return DamageError(f"The manifest {store.name_of(path)} is damaged: {reason}. {remedy}.")


def _too_new(store: Store, path: str, what: str) -> InputError:
    return InputError(
        f"{store.name_of(path)} uses {what}, which is newer than this release of tarlake. "
        "Please upgrade tarlake."
    )
