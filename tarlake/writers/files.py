"""Loose files as records: those with the same stem are one record, as in a WebDataset tar."""

import io
import os
import posixpath
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, Unpack

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import MetaValue
from tarlake.shards import bombs, codecs, names, tar
from tarlake.shards.checksums import file_hash
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers import lifting
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import decoding
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.units import Output

MAX_FIELDS = 256

_UNIT_BYTES = 8 << 20  # a unit's files are fetched together
_DERIVED_KEY_CHARACTERS = 100


@dataclass(frozen=True)
class _Records:
    """For each stem, its files by extension."""

    stems: list[tuple[str, dict[str, Source]]]
    size: int
    work: int


def write_files(
    sources: Locations,
    url: Location,
    *,
    meta: Iterable[str] = (),
    raw: Iterable[str] = (),
    last_dot: bool = False,
    **settings: Unpack[Settings],
) -> int:
    """Store files as they are, one record a stem, and give the new version.

    Args:
        sources: Folders, files or globs. A stem is a path from their common folder, less the extension.
        meta: `[NAME=]FIELD[.KEY]` for each value to lift into the metadata, beside `stem`.
        raw: Extensions to keep as bytes, whatever they would be decoded as.
        last_dot: Whether an extension starts at a name's last dot, and not at its first.
    """
    job, wanted = Conversion(url, **settings), lifting.Lifting.of(meta)
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    stems = _by_stem(job.find(given, None), given, last_dot, job.skipped)
    extensions = sorted({extension for files in stems.values() for extension in files})
    if len(extensions) > MAX_FIELDS:
        raise InputError(
            f"The files have more than {MAX_FIELDS} extensions, such as {listing(extensions, 3)}. If their "
            "names have dots before the extension, pass --last-dot."
        )
    kept = sorted({extension.lower().lstrip(".") for extension in ([raw] if isinstance(raw, str) else raw)})
    convert = partial(_convert, _labels(extensions, kept), wanted)

    def check(used: list[list[str]]) -> dict[str, bytes]:
        wanted.check_used({request for requests in used for request in requests})
        return {}

    options = {"meta": list(wanted.requests) or None, "raw": kept or None, "last_dot": last_dot or None}
    return job.run(
        "files", options, _units(stems, min(job.shard_size // 8, _UNIT_BYTES)), convert, assets=check
    )


def _by_stem(
    files: list[Source], given: list[Location], last_dot: bool, skipped: Counter[str]
) -> dict[str, dict[str, Source]]:
    def parts(store: Store) -> list[str]:
        return names.printable(str(store).partition("::")[0]).split("/")

    paths = [parts(file.store) for file in files]
    folders = {*(tuple(path[:-1]) for path in paths), *(tuple(parts(Store.at(one))) for one in given)}
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders))))
    stems: dict[str, dict[str, Source]] = {}
    for file, path in zip(files, paths):
        stem, extension = names.split_member(name := "/".join(path[depth:]))
        if last_dot and "." in extension:
            stem, extension = posixpath.splitext(name)[0], extension.rpartition(".")[2]
        if not extension:
            skipped["no_extension"] += 1
        elif file.size > tar.MAX_MEMBER_BYTES:
            raise InputError(f"{file} is 8 GB or more, which is too large for one field. Split it.")
        elif (other := stems.setdefault(stem, {}).setdefault(extension, file)).store != file.store:
            raise InputError(f"{other} and {file} would be the same field of one record. Rename one of them.")
    return stems


def _labels(extensions: list[str], raw: list[str]) -> dict[str, str]:
    """For each extension, a label that `Writer` takes and that gives its field the name `adopt` would."""
    labels = {}
    for extension, name in names.field_names(extensions, {}).items():
        suffix = names.codec_suffix(extension) + ".gz" * extension.endswith(".gz")
        name = re.sub(r"[^\w+=@#.-]|^_(?=_)|^\.|\.(?=\.|$)", "-", name)
        label = extension if name == names.short_name(extension) else f"{name}.{suffix}"
        labels[extension] = label if extension not in raw and _is_label(label) else f"{name}.bin"
    return labels


def _is_label(label: str) -> bool:
    try:
        names.split_field(label)
    except InputError:
        return False
    return True


def _units(stems: Mapping[str, dict[str, Source]], most: int) -> Iterator[_Records]:
    run: list[tuple[str, dict[str, Source]]] = []
    size = work = 0
    for stem, files in stems.items():
        own = sum(tar.BLOCK + file.size + -file.size % tar.BLOCK for file in files.values())
        if run and size + own > most:
            yield _Records(run, size, work)
            run, size, work = [], 0, 0
        run.append((stem, files))
        size, work = size + own, work + sum(file.size for file in files.values())
    if run:
        yield _Records(run, size, work)


def _convert(labels: dict[str, str], wanted: lifting.Lifting, unit: _Records, output: Output) -> list[str]:
    """Gives the requests for metadata that found a value."""
    files = [file for _, own in unit.stems for file in own.values()]
    contents = iter(each(lambda file: file.store.read(""), files, max(file.store.threads for file in files)))
    lifts = {extension: wanted.lifts(extension) for extension in labels}
    longest, used = max(len(label.encode()) for label in labels.values()), set()
    for stem, own in unit.stems:
        fields: dict[str, Any] = {}
        metadata: dict[str, MetaValue] = {"stem": stem}
        try:
            for extension, file in own.items():
                label = labels[extension]
                fields[label] = content = _content(file, label, next(contents))
                if lifts[extension]:
                    value = codecs.codec_of(label, False).decode(content)
                    used |= {lift.request for lift in lifts[extension] if lifting.put(metadata, lift, value)}
            output.write(_key(stem, longest), fields, metadata)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Cannot store {', '.join(map(str, own.values()))}. {str(error).rstrip('.')}. "
                "To keep the files of an extension as bytes, pass --raw EXTENSION."
            ) from None
    return sorted(used)


def _content(file: Source, label: str, data: bytes) -> bytes:
    """What `Writer` takes for a file: its content before compression, and text as plain UTF-8."""
    if label.endswith(".gz"):
        try:
            data = b"".join(bombs.gunzipped(io.BytesIO(data), len(data)))
        except bombs.Bomb as bomb:
            raise InputError(f"{file.name} {bomb}") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{file.name} has bad gzip data ({error})") from None
    if codecs.codec_of(label, False).is_text:
        return data.decode(decoding.encoding_of(data, None)).removeprefix("\ufeff").encode()
    return data


def _key(stem: str, longest_extension: int) -> str:
    """The stem, or if that is no safe key, its safe characters and a hash of it."""
    try:
        names.check_key(f"{stem}-00000000", longest_extension)  # with room for an append's tag
        names.check_key(stem, longest_extension)
    except InputError:
        plain = re.sub(r"[^A-Za-z0-9-]+", "_", stem)[-_DERIVED_KEY_CHARACTERS:].strip("_-")
        return f"{plain}-{file_hash(stem.encode())[:16]}".removeprefix("-")
    return stem
