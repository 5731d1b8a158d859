"""Loose files as records: those with the same stem are one record, as in a WebDataset tar."""

import io
import json
import os
import posixpath
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, Unpack

from tarlake.errors import InputError, listing
from tarlake.manifests.model import Manifest
from tarlake.manifests.schema import LENGTH, MetaValue
from tarlake.shards import bombs, codecs, names, picture_files, tar
from tarlake.workers import each
from tarlake.writers import lifting
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import decoding
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.stems import key_of, relative_paths
from tarlake.writers.units import Output

MAX_FIELDS = 256

_UNIT_BYTES = 8 << 20  # a unit's files are fetched together

Stems: TypeAlias = dict[str, dict[str, Source]]  # for each stem, its files by extension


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
    if stem := min(stems.keys() & _by_stem(job.passed_over, given, last_dot, Counter()), default=None):
        raise InputError(
            f"{job.store} has the record {stem!r}, but not its file {next(iter(stems[stem].values()))}. "
            "A record cannot gain a field: write all again with --mode overwrite."
        )
    stems = _with_one_picture_field(stems, job.base)
    extensions = sorted({extension for files in stems.values() for extension in files})
    if len(extensions) > MAX_FIELDS:
        raise InputError(
            f"The files have more than {MAX_FIELDS} extensions, such as {listing(extensions, 3)}. If their "
            "names have dots before the extension, pass --last-dot."
        )
    kept = sorted({extension.lower().lstrip(".") for extension in ([raw] if isinstance(raw, str) else raw)})
    labels = _labels(extensions, kept, _lengths(job, stems, extensions))
    units = list(_units(stems, min(job.shard_size // 8, _UNIT_BYTES)))
    texts = _text_columns(job, labels, wanted, units)
    convert = partial(_convert, labels, wanted, texts)

    def check(used: list[list[str]]) -> dict[str, bytes]:
        wanted.check_used({request for requests in used for request in requests})
        return {}

    options = {"meta": list(wanted.requests) or None, "raw": kept or None, "last_dot": last_dot or None}
    return job.run("files", options, units, convert, assets=check)


def _by_stem(files: list[Source], given: list[Location], last_dot: bool, skipped: Counter[str]) -> Stems:
    stems: Stems = {}
    for file, name in zip(files, relative_paths(files, given)):
        stem, extension = names.split_member(name)
        if last_dot and "." in extension:
            stem, extension = posixpath.splitext(name)[0], extension.rpartition(".")[2]
        if not extension:
            skipped["no_extension"] += 1
        elif file.size > tar.MAX_MEMBER_BYTES:
            raise InputError(f"{file} is 8 GB or more, which is too large for one field. Split it.")
        elif (other := stems.setdefault(stem, {}).setdefault(extension, file)).store != file.store:
            raise InputError(f"{other} and {file} would be the same field of one record. Rename one of them.")
    return stems


def _lengths(job: Conversion, stems: Mapping[str, dict[str, Source]], extensions: list[str]) -> set[str]:
    """The names that batches need for the lengths of fields: those that are optional, or arrays that vary."""
    taken = {name + LENGTH for name, field in job.base.fields.items() if field.padded} if job.base else set()
    for extension in extensions:
        sizes = {files[extension].size if extension in files else None for files in stems.values()}
        if None in sizes or (len(sizes) > 1 and extension.endswith("npy")):
            taken.add(names.short_name(extension) + LENGTH)
    return taken


def _labels(extensions: list[str], raw: list[str], lengths: set[str]) -> dict[str, str]:
    """For each extension, a label that `Writer` takes and that gives its field the name `adopt` would."""
    labels = {}
    for extension, name in names.field_names(extensions, {}).items():
        if name in lengths:
            name = extension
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


def _text_columns(
    job: Conversion, labels: dict[str, str], wanted: lifting.Lifting, units: list[_Records]
) -> set[str]:
    """The metadata that must be text, as its values are of several types. This reads their files."""
    kinds: dict[str, set[type]] = defaultdict(set)
    for name, column in job.base.metadata.items() if job.base else ():
        if column.type == "text":
            kinds[name].add(str)
    lifted = {extension: label for extension, label in labels.items() if wanted.lifts(extension)}
    for unit in units if lifted else ():
        for _, _, metadata in _records(lifted, wanted, unit):
            for name, value in metadata.items():
                if value is not None:
                    kinds[name].add(type(value))
    return {name for name, found in kinds.items() if len(found) > 1 and found != {int, float}}


def _convert(
    labels: dict[str, str], wanted: lifting.Lifting, texts: set[str], unit: _Records, output: Output
) -> list[str]:
    """Gives the requests for metadata that found a value."""
    longest = max(len(label.encode()) for label in labels.values())
    used: set[str] = set()
    for (stem, own), (fields, requests, metadata) in zip(unit.stems, _records(labels, wanted, unit)):
        used |= requests
        for name in texts:
            if not isinstance(metadata.get(name), str | None):
                metadata[name] = json.dumps(metadata[name])
        with _storing(own):
            output.write(key_of(stem, longest), fields, metadata)
    return sorted(used)


def _records(
    labels: dict[str, str], wanted: lifting.Lifting, unit: _Records
) -> Iterator[tuple[dict[str, bytes], set[str], dict[str, MetaValue]]]:
    """For each stem: its fields among `labels`, the requests that found a value in them, and its metadata."""
    files = [file for _, own in unit.stems for extension, file in own.items() if extension in labels]
    contents = iter(each(Source.read, files, max((file.store.threads for file in files), default=1)))
    lifts = {extension: wanted.lifts(extension) for extension in labels}
    for stem, own in unit.stems:
        fields = {}
        used = set()
        metadata: dict[str, MetaValue] = {"stem": stem}
        with _storing(own):
            for extension in filter(labels.__contains__, own):
                label = labels[extension]
                fields[label] = _content(own[extension], label, next(contents))
                if lifts[extension]:
                    value = codecs.codec_of(label, False).decode(fields[label])
                    used |= {lift.request for lift in lifts[extension] if lifting.put(metadata, lift, value)}
        yield fields, used, metadata


@contextmanager
def _storing(files: Mapping[str, Source]) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot store {', '.join(map(str, files.values()))}. {str(error).rstrip('.')}. "
            "To keep the files of an extension as bytes, pass --raw EXTENSION."
        ) from None


def _content(file: Source, label: str, data: bytes) -> bytes:
    """What `Writer` takes for a file: its content before compression, and text as plain UTF-8."""
    if label.endswith(".gz"):
        try:
            data = b"".join(bombs.gunzipped(io.BytesIO(data), len(data)))
        except bombs.Bomb as bomb:
            raise InputError(f"{file.name} {bomb}") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{file.name} has bad gzip data ({error})") from None
    codec = codecs.codec_of(label, False)
    if codec.is_text or codec is codecs.JSON:
        return decoding.as_utf8(data)
    return data


def _with_one_picture_field(stems: Stems, base: Manifest | None) -> Stems:
    """Pictures that differ only in their format are one field, if no record has two of them."""
    stored = {field.extension for field in base.fields.values()} if base else set()
    extensions = {extension for files in stems.values() for extension in files}
    formats: dict[str, set[str]] = defaultdict(set)
    for extension in extensions:
        name, _, suffix = extension.rpartition(".")
        if suffix in picture_files.SUFFIXES:
            formats[name or "image"].add(extension)
    merged: dict[str, str] = {}
    for name, own in formats.items():
        common = name + picture_files.ANY
        is_wanted = common in stored or (len(own) > 1 and not own & stored)
        if is_wanted and all(len(own.intersection(files)) < 2 for files in stems.values()):
            merged |= dict.fromkeys(own, common)
    return {
        stem: {merged.get(extension, extension): file for extension, file in files.items()}
        for stem, files in stems.items()
    }
