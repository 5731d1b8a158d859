"""The files that a converter reads: paths, folders and globs on any store, in a fixed order."""

import glob
import io
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tarlake.errors import InputError, MissingFileError, listing
from tarlake.storage.failures import explained
from tarlake.storage.store import Store
from tarlake.writers.inputs import pointers

Location: TypeAlias = str | os.PathLike[str]
Locations: TypeAlias = Location | Iterable[Location]

_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_STAMPS = ("ETag", "etag", "blob_id", "generation", "LastModified", "Last-Modified", "mtime", "created")
_BUFFER = 64 << 10
_LARGE_BUFFER = 8 << 20
_SHARD_NUMBER = re.compile(r"(?<=\w)(-\d+(-of-\d+)?|\.\d+)$")  # as in train.jsonl-00000-of-00008
_PAPERS = re.compile(
    r"(licen[cs]e|copying|readme)([-_.].*)?|notice|authors|citation|change(log|s)|requirements"
    r"|(md5|sha\d*|check)sums?"
)


@dataclass(frozen=True)
class Source:
    """One file, whose URL is that of `store`.

    It is `named` unless a folder or a glob led to it, and `in_folder` if only its suffix picked it.
    """

    store: Store
    size: int
    named: bool
    listed_stamp: str = field(default="", compare=False)
    in_folder: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return os.fsencode(str(self.store)).decode(errors="replace")  # a file's name need not be UTF-8

    @property
    def name(self) -> str:
        return posixpath.basename(str(self).partition("::")[0])

    @property
    def suffix(self) -> str:
        """In lower case, without a compression or a shard's number: `.jsonl` for `A.JSONL-007.gz`."""
        stem, suffix = posixpath.splitext(_SHARD_NUMBER.sub("", self.name.lower()))
        if suffix in _COMPRESSED:
            suffix = posixpath.splitext(_SHARD_NUMBER.sub("", stem))[1]
        return suffix

    @property
    def is_named_compressed(self) -> bool:
        return _SHARD_NUMBER.sub("", self.name.lower()).endswith(_COMPRESSED)

    def stamp(self) -> str:
        """Text that changes when the file does. Empty if the store does not tell."""
        if self.store.is_local:
            with explained("read", self.store.url):
                return str(os.stat(self.store.url).st_mtime_ns)
        return self.listed_stamp or _stamp(
            self.store.request("read", "", lambda files, name: files.info(name))
        )

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """The stored bytes in this range, or up to the end. A pointer in the file's place is an error."""
        stop = self.size if stop is None else min(stop, self.size)
        if self.size <= pointers.LONGEST:
            whole = self._read(0, self.size)
            pointers.refuse(self, whole)
            return whole[start:stop]
        return self._read(start, stop)

    def open(
        self,
        on_read: Callable[[int], None] = lambda size: None,
        span: range | None = None,
        ahead: bool = True,
    ) -> io.BufferedReader:
        """The file as stored, seekable.

        Args:
            on_read: It is told the size of each read from the store.
            span: The bytes that are to pass for the whole file.
            ahead: Whether to fetch a remote file in large ranges, for reading much of it.
        """
        ranges = _Ranges(self, on_read, range(self.size) if span is None else span)
        return io.BufferedReader(ranges, _LARGE_BUFFER if ahead and not self.store.is_local else _BUFFER)

    def _read(self, start: int, stop: int) -> bytes:
        data = self.store.read_range("", start, stop)
        if len(data) < stop - start:
            raise InputError(f"{self} became shorter while it was read. Write again once it is whole.")
        return data


class _Ranges(io.RawIOBase):
    """Reads through `Store`, which retries each range and explains its failures."""

    def __init__(self, source: Source, on_read: Callable[[int], None], span: range) -> None:
        self._source = source
        self._on_read = on_read
        self._span = span
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._span))[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted = self._span[self._position :][: min(len(buffer), _LARGE_BUFFER)]
        if not wanted:
            return 0
        data = self._source.read(wanted.start, wanted.stop)
        buffer[: len(data)] = data
        self._position += len(data)
        self._on_read(len(data))
        return len(data)


def expand(
    locations: Locations, suffixes: Collection[str] | None, dataset: Store, with_empty: bool = False
) -> tuple[list[Source], Counter[str]]:
    """The files at the locations, and how many others were left out for each reason.

    Locations keep their order, and the files of each are sorted. A folder gives the files below it that have
    one of `suffixes`, but for a licence and the like, or with None all of them, empty ones too. `with_empty`
    gives the empty ones of `suffixes`. Hidden files and the dataset's own are ignored. A source has the
    dataset's storage options unless the dataset is on another kind of store.
    """
    sources: list[Source] = []
    skipped: Counter[str] = Counter()
    given = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
    if not given:
        raise InputError("No source was given. Name a file, a folder or a glob.")
    for location in given:
        store = Store.at(location)
        if not store.is_local and (dataset.is_local or store.protocol == dataset.protocol):
            store = Store.at(location, dataset.options)
        before = len(sources)
        for source, in_folder in _files(store):
            if not source.named and source.store.url.startswith(dataset.url + "/"):
                continue
            if suffixes is None:
                sources.append(source)
            elif in_folder and (source.suffix not in suffixes or _is_paper(source)):
                skipped["other_file"] += 1
            elif source.size or with_empty:
                sources.append(replace(source, in_folder=in_folder))
            elif source.named:
                raise empty(source)
            else:
                skipped["empty_file"] += 1
        if len(sources) == before:
            if suffixes is None:
                raise InputError(f"{store} has no file to read. Check the path.")
            raise InputError(
                f"{store} has no file to read: none that ends in {listing(suffixes)}, is not empty, and is "
                "no licence or read-me. Check the path. Other files can be given by a glob, such as "
                "'folder/part-*'."
            )
    return sources, skipped


def file_at(store: Store) -> Source:
    """The one file there. Its path is no pattern."""
    try:
        entry = store.request("read", "", lambda filesystem, name: filesystem.info(name))
    except MissingFileError:
        raise InputError(f"{store} does not exist.") from None
    if _is_folder(store, entry):
        raise InputError(f"{store} is a folder.")
    return _source(store, entry, named=True)


def empty(source: Source) -> InputError:
    return InputError(f"{source} is empty. Check the file, or leave it out.")


def _files(store: Store) -> list[tuple[Source, bool]]:
    """Each file, and whether it was found in a folder."""
    try:
        entry = store.request("read", "", lambda filesystem, name: filesystem.info(name))
    except MissingFileError:
        return _matches(store)
    if store.protocol == "http" and entry.get("mimetype") == "text/html":
        raise InputError(f"{store} is a web page or a folder's listing. Give the URL of each file itself.")
    if _is_folder(store, entry):
        return [(source, True) for source in _below(store)]
    return [(_source(store, entry, named=True), False)]


def _matches(store: Store) -> list[tuple[Source, bool]]:
    spelled = store.resolve("")[1].split("/")
    fixed = 0 if store.protocol == "http" else _fixed_names(store, spelled)
    if store.protocol == "http" or fixed == len(spelled):
        store.check_bucket()
        raise InputError(f"The source {store} does not exist. Check the path.")
    pattern = "/".join([*map(glob.escape, spelled[:fixed]), *spelled[fixed:]])
    entries = store.request("list", "", lambda filesystem, _: filesystem.glob(pattern, detail=True))
    wants_hidden = any(name.startswith(".") for name in spelled[fixed:])
    found: dict[str, tuple[Source, bool]] = {}
    for name, entry in entries.items():
        if wants_hidden or not any(map(_is_hidden, name.split("/")[fixed:])):
            match = _sibling(store, name)
            if not _is_folder(match, entry):
                found[match.url] = _source(match, entry, named=False), False
            elif spelled[-1] != "**":  # which matches the folder's files too
                found |= {source.store.url: (source, True) for source in _below(match)}
    if not found:
        raise InputError(f"No file matches {store}. Check the pattern.")
    return [found[url] for url in sorted(found)]


def _fixed_names(store: Store, spelled: list[str]) -> int:
    """How many of a path's first names are no patterns. That of a folder is none, though it has brackets."""

    def is_folder(count: int) -> bool:
        path = "/".join(spelled[:count])
        return bool(store.request("list", "", lambda filesystem, _: filesystem.isdir(path)))

    for at, name in enumerate(spelled):
        if glob.has_magic(name) and not (name.strip("*?") and is_folder(at + 1)):
            return at
    return len(spelled)


def _below(folder: Store) -> list[Source]:
    if folder.is_local:
        with explained("list", folder.url):
            entries = _walk(folder.url, frozenset())
    else:
        entries = folder.request("list", "", lambda filesystem, name: filesystem.find(name, detail=True))
    root = folder.resolve("")[1]
    return [
        _source(_sibling(folder, name), entry, named=False)
        for name, entry in sorted(entries.items())
        if not name.endswith("/") and not any(map(_is_hidden, name.removeprefix(root).split("/")))
    ]


def _walk(folder: str, above: frozenset[str]) -> dict[str, Mapping[str, Any]]:
    """Unlike fsspec's own, this follows links and raises for a folder that may not be read."""
    entries: dict[str, Mapping[str, Any]] = {}
    if (real := os.path.realpath(folder)) not in above:
        for name in os.listdir(folder):
            if not _is_hidden(name):
                path = os.path.join(folder, name)
                entries |= _walk(path, above | {real}) if os.path.isdir(path) else {path: {}}
    return entries


def _is_paper(source: Source) -> bool:
    """Whether it is one of the texts that come with a dataset, and tell of it."""
    stem, suffix = posixpath.splitext(source.name.lower())
    return suffix in (".txt", ".text") and bool(_PAPERS.fullmatch(stem))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_folder(store: Store, entry: Mapping[str, Any]) -> bool:
    return os.path.isdir(store.url) if store.is_local else bool(entry["type"] == "directory")


def _sibling(store: Store, name: str) -> Store:
    """The file that the store's file system lists as `name`."""
    if store.is_local:
        return Store.at(name)
    url, link, outer = store.url.partition("::")
    protocol, _, rest = url.partition("://")
    # A listed name may lack the URL's host or user. Those are what the URL has before the names they share.
    start = rest.split("/")
    own = list(filter(None, store.resolve("")[1].split("/")))
    while start and own and start[-1] == own[-1]:
        del start[-1], own[-1]
    path = "/".join([*start, *name.lstrip("/").split("/")[len(own) :]])
    return Store.at(f"{protocol}://{path}{link}{outer}", store.options)


def _source(store: Store, entry: Mapping[str, Any], named: bool) -> Source:
    size = entry.get("size")
    if store.is_local:
        with explained("read", store.url):
            size = os.path.getsize(store.url)
    if size is None or (store.is_local and not os.path.isfile(store.url)):
        raise InputError(f"{store} is a pipe, a device or a stream of unknown size. Save it as a file first.")
    return Source(store, int(size), named, _stamp(entry))


def _stamp(entry: Mapping[str, Any]) -> str:
    return " ".join(str(entry[name]) for name in _STAMPS if entry.get(name))
