"""`write images`: each picture file as a record with the one field `image`, whatever its format."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Unpack

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import MetaValue
from tarlake.shards import picture_files, tar
from tarlake.workers import each
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.images import classes
from tarlake.writers.images.preparing import Prepared, prepared
from tarlake.writers.inputs import sidecars as sidecar_files
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.stems import key_of, relative_paths
from tarlake.writers.units import Output

log = logging.getLogger("tarlake")

LABEL = "image" + picture_files.ANY

_UNIT_BYTES = 8 << 20  # a unit's files are fetched together
_LONGEST_EXTENSION = 32
_SCALED_BYTES_A_PIXEL = 0.5  # of the square that a scaled picture fits in
# Pillow does not read the last three. They are taken so that they are named, and not passed over.
_SUFFIXES = sorted(f".{suffix}" for suffix in {*picture_files.SUFFIXES, "heic", "heif", "jxl"})


class _Picture(NamedTuple):
    source: Source
    key: str
    metadata: dict[str, MetaValue]
    sidecars: sidecar_files.Sidecars


@dataclass(frozen=True)
class _Pictures:
    pictures: list[_Picture]
    size: int
    work: int


def write_images(
    sources: Locations,
    url: Location,
    *,
    label_from_folder: bool = False,
    max_side: int | None = None,
    skip_undecodable: bool = False,
    sidecars: bool = False,
    **settings: Unpack[Settings],
) -> int:
    """Store each picture file as `image`, with the metadata `source`, `width` and `height`.

    Args:
        sources: Folders, files or globs.
        url: The dataset.
        label_from_folder: Add the metadata `class`, the name of a picture's folder, and `label`, its number.
        max_side: Scale down a picture whose longer side is above this. The others keep their bytes.
        skip_undecodable: Leave out and count a file that does not decode. Otherwise it is an error.
        sidecars: Store captions and labels, such as `cat.txt` or `cat.json` beside `cat.jpg`, as fields.

    Returns:
        The new version.
    """
    if max_side is not None:
        max_side = whole_number("max_side", max_side, 1)
    picture_files.pillow()
    job = Conversion(url, **settings)
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    _check_same_field(job)
    found = job.find(given, _SUFFIXES, with_empty=True)
    files = list({file.store.url: file for file in found}.values())  # sources may overlap
    paths = relative_paths(files + job.passed_over, given)
    keys = _keys(paths)
    paths = paths[: len(files)]
    beside: list[sidecar_files.Sidecars] = [()] * len(files)
    if sidecars:
        beside = sidecar_files.for_conversion(files, job.skipped)
    pictures = [
        _Picture(file, key, {"source": path}, own) for file, key, path, own in zip(files, keys, paths, beside)
    ]
    classes.check_append(job, label_from_folder)
    assets: dict[str, bytes] = {}
    if label_from_folder:
        columns, assets = classes.from_folders(job, files, paths)
        for picture, own in zip(pictures, columns):
            picture.metadata.update(own)
    options = {
        "label_from_folder": label_from_folder or None,
        "max_side": max_side,
        "skip_undecodable": skip_undecodable or None,
        "sidecars": sidecars or None,
    }
    units = _units(pictures, max_side, min(job.shard_size // 8, _UNIT_BYTES))
    convert = partial(_convert, max_side, skip_undecodable)
    stamp = sidecar_files.stamp(beside)
    return job.run("images", options, units, convert, assets=lambda _: assets, depends_on=lambda _: stamp)


def _check_same_field(job: Conversion) -> None:
    """Refuse an append that would leave some pictures in `image`, and others in a field such as `jpg`."""
    fields = job.base.fields if job.base else {}
    others = [name for name in fields if name.lower().removeprefix("image.") in picture_files.SUFFIXES]
    if others and "image" not in fields:
        raise InputError(
            f"{job.store} has its pictures in {listing(others)}, and `write images` stores them in 'image'. "
            "Append with `tarlake write files`, or write all again with --mode overwrite."
        )


def _keys(paths: list[str]) -> list[str]:
    """Each path less its suffix. Those that would then clash, or be no safe key, end in a hash."""
    stems = [path.rpartition(".")[0] or path for path in paths]
    uses = Counter(stems)
    return [key_of(stem if uses[stem] == 1 else path, _LONGEST_EXTENSION) for stem, path in zip(stems, paths)]


def _units(pictures: list[_Picture], max_side: int | None, most: int) -> Iterator[_Pictures]:
    run: list[_Picture] = []
    size = 0
    work = 0
    for picture in pictures:
        own = picture.source.size
        if run and work + own > most:
            yield _Pictures(run, size, work)
            run = []
            size = 0
            work = 0
        run.append(picture)
        work += own
        if max_side is not None:
            own = min(own, int(max_side**2 * _SCALED_BYTES_A_PIXEL))
        size += tar.BLOCK + own + -own % tar.BLOCK
        size += sum(2 * tar.BLOCK + sidecar.size for sidecar in picture.sidecars)
    if run:
        yield _Pictures(run, size, work)


def _convert(max_side: int | None, skip_undecodable: bool, unit: _Pictures, output: Output) -> None:
    files = [picture.source for picture in unit.pictures]
    requests = max(file.store.threads for file in files)
    contents = each(Source.read, files, requests)
    captions = each(sidecar_files.fields, [picture.sidecars for picture in unit.pictures], requests)

    def prepare(file: bytes) -> Prepared | InputError:
        try:
            return prepared(file, max_side)
        except (picture_files.Undecodable, picture_files.Unfit) as error:
            return error

    for picture, fields, result in zip(unit.pictures, captions, each(prepare, contents, output.threads)):
        if isinstance(result, Prepared):
            _write(picture, result, fields, output)
            continue
        reason = str(result).rstrip(".")
        if not skip_undecodable:
            raise InputError(
                f"Cannot decode {picture.source}: {reason}. Replace that file, or pass "
                "--skip-undecodable, which leaves such files out and counts them."
            )
        log.warning("Left out %s: %s.", picture.source, reason)
        if isinstance(result, picture_files.Unfit):
            output.skip("too_many_pixels")
        else:
            output.skip("undecodable")


def _write(picture: _Picture, stored: Prepared, fields: dict[str, bytes], output: Output) -> None:
    metadata = {**picture.metadata, "width": stored.width, "height": stored.height}
    try:
        output.write(picture.key, {LABEL: stored.file, **fields}, metadata)
    except InputError as error:
        files = [picture.source, *(sidecar.file for sidecar in picture.sidecars)]
        raise InputError(f"Cannot store {', '.join(map(str, files))}. {error}") from None
