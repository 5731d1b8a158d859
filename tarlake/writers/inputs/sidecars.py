"""Captions, transcripts and labels that lie beside a media file under its name, as `clip.txt` does."""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from tarlake.errors import InputError, MissingFileError
from tarlake.shards.checksums import file_hash
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.inputs import decoding
from tarlake.writers.inputs.sources import Source

log = logging.getLogger("tarlake")

SUFFIXES = ("txt", "json", "cls", "caption", "lab", "srt", "vtt")
MOST_BYTES = 64 << 20

_CODEC_SUFFIXES = ("txt", "json", "cls")  # the others are stored as text
_KIND = re.compile(r"([a-z][\w-]*\.)?\w+")  # as in clip.txt, clip.info.json and clip.en-us.vtt
_TRANSCRIPTS = ".trans.txt"  # LibriSpeech's: a line for each file of the folder, which starts with its stem

Entries: TypeAlias = dict[str, Mapping[str, Any]]  # a folder's files by name, as fsspec describes them


@dataclass(frozen=True)
class Sidecar:
    """One field of a media file's record. It is the whole `file`, unless `line` is its text from there."""

    label: str  # as `Writer.write` takes it
    file: Source
    line: str | None = None

    @property
    def size(self) -> int:
        return self.file.size if self.line is None else len(self.line)


Sidecars: TypeAlias = tuple[Sidecar, ...]


def find(sources: Sequence[Source]) -> list[Sidecars]:
    """Those of each source. Each folder is listed once."""
    folders: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        folders[_beside(source, "").url].append(source)
    threads = max((source.store.threads for source in sources), default=1)
    found: dict[str, Sidecars] = {}
    for own in each(_in_folder, list(folders.values()), threads):
        found |= own
    return [found[source.store.url] for source in sources]


def for_conversion(sources: Sequence[Source], skipped: Counter[str]) -> list[Sidecars]:
    """Those of each source. They no longer count as files that were left out. It warns if some have none."""
    found = find(sources)
    in_folders = [own for source, own in zip(sources, found) if source.in_folder]
    skipped["other_file"] = max(skipped["other_file"] - _file_count(in_folders), 0)
    if bare := [source for source, own in zip(sources, found) if not own]:
        log.warning("%d of %d files have no sidecar, such as %s.", len(bare), len(sources), bare[0])
    return found


def fields(own: Sidecars) -> dict[str, bytes]:
    """Their content as UTF-8, by label."""
    return {one.label: _content(one.file) if one.line is None else one.line.encode() for one in own}


def _file_count(found: Iterable[Sidecars]) -> int:
    """How many files these are, which a folder's search has counted among those that it left out."""
    return len({one.file.store.url for own in found for one in own})


def stamp(found: Iterable[Sidecars]) -> str:
    """Text that changes when one of them does, for `depends_on` of a conversion."""
    marks = [(str(one.file), one.file.size, one.file.stamp()) for own in found for one in own]
    return file_hash(repr(marks).encode())


def _in_folder(sources: list[Source]) -> dict[str, Sidecars]:
    """For the URL of each source, all of which are in one folder."""
    entries = _probed(sources) if sources[0].store.protocol == "http" else _listed(sources[0])
    owners: dict[str, list[str]] = defaultdict(list)
    for name in {*entries, *map(_name, sources)}:
        if name.lower().rpartition(".")[2] not in SUFFIXES:
            owners[name].append(name)
            owners[posixpath.splitext(name)[0]].append(name)
    by_name = {_name(source): source for source in sources}
    found: dict[str, dict[str, Sidecar]] = defaultdict(dict)
    for name, entry in sorted(entries.items()):
        if name.startswith(".") or name.lower().rpartition(".")[2] not in SUFFIXES:
            continue
        for owner, label, line in _claims(name, entry, owners, sources[0]):
            if owner in by_name:
                new = Sidecar(label, _file(by_name[owner], name, entry), line)
                old = found[owner].setdefault(label, new)
                if old != new:
                    raise InputError(
                        f"{old.file} and {new.file} would be the same field of {by_name[owner]}. "
                        "Remove or rename one of them."
                    )
    return {source.store.url: tuple(found[_name(source)].values()) for source in sources}


def _claims(
    name: str, entry: Mapping[str, Any], owners: Mapping[str, list[str]], neighbour: Source
) -> Iterator[tuple[str, str, str | None]]:
    """The name of each file that this one tells of, with a label and perhaps its own line."""
    # The longest stem wins, so that a.b.txt belongs to a.b.mp4 and not to a.mp4.
    stem = name
    while "." in stem:
        stem = stem.rpartition(".")[0]
        if stem in owners:
            kind = name[len(stem) + 1 :].lower()
            if _KIND.fullmatch(kind):
                label = kind if kind.rpartition(".")[2] in _CODEC_SUFFIXES else f"{kind}.txt"
                yield from ((owner, label, None) for owner in owners[stem])
            return
    if name.lower().endswith(_TRANSCRIPTS):
        for line in re.split(r"\r\n|\r|\n", _content(_file(neighbour, name, entry)).decode()):
            if words := line.split(maxsplit=1):
                yield from ((owner, "txt", "".join(words[1:])) for owner in owners.get(words[0], ()))


def _listed(neighbour: Source) -> Entries:
    listing = _beside(neighbour, "").request("list", "", lambda files, name: files.ls(name, detail=True))
    return {posixpath.basename(entry["name"]): entry for entry in listing if entry["type"] != "directory"}


def _probed(sources: list[Source]) -> Entries:
    """A web server lists no folder, so it is asked for the plainest names."""
    names = [f"{posixpath.splitext(_name(one))[0]}.{suffix}" for one in sources for suffix in SUFFIXES]
    entries: Entries = {}

    def probe(name: str) -> None:
        with suppress(MissingFileError):
            store = _beside(sources[0], name)
            entries[name] = store.request("read", "", lambda files, path: files.info(path))

    each(probe, names, sources[0].store.threads)
    return entries


def _name(source: Source) -> str:
    """As the store spells it, which need not be UTF-8."""
    return posixpath.basename(source.store.url.partition("::")[0])


def _beside(source: Source, name: str) -> Store:
    """The file of this name in the source's folder, or with no name the folder."""
    url, link, outer = source.store.url.partition("::")
    return Store.at(f"{url.rpartition('/')[0]}/{name}{link}{outer}", source.store.options)


def _file(neighbour: Source, name: str, entry: Mapping[str, Any]) -> Source:
    store = _beside(neighbour, name)
    size = store.size("") if entry.get("islink") or entry.get("size") is None else int(entry["size"])
    if size > MOST_BYTES:
        raise InputError(f"{store} is too large for a sidecar, which has up to 64 MB. Move it away.")
    return Source(store, size, named=False, listed_stamp=str(entry.get("ETag", "")))


def _content(file: Source) -> bytes:
    try:
        return decoding.as_utf8(file.read())
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text, from byte {error.start:,}. Save it as UTF-8.") from None
