"""What `write video` and `write audio` share: each file, or each slice of an array, is one clip."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tarlake.errors import InputError, listing
from tarlake.writers.array import slicing
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs import array_files, sidecars
from tarlake.writers.inputs.array_files import StoredArray
from tarlake.writers.inputs.sidecars import Sidecars
from tarlake.writers.inputs.sources import Locations, Source
from tarlake.writers.units import Output

RECORD_BYTES = 64 << 20  # a longer clip is a sequence of several records
RAW = "raw"


@dataclass(frozen=True)
class Clip:
    """One media file as a unit. `name` is its path below the folder that holds all sources."""

    source: Source
    name: str
    number: int
    size: int
    sidecars: Sidecars

    @property
    def work(self) -> int:
        return self.source.size

    def write(self, output: Output, pieces: Iterable[dict[str, Any]], meta: Mapping[str, Any]) -> None:
        """The fields of each piece, and all sidecars, as a record of one sequence."""
        key = f"{self.number:09d}"
        beside = sidecars.fields(self.sidecars)
        for at, piece in enumerate(pieces):
            try:
                fields = piece | beside
                output.write(f"{key}-{at:06d}" if at else key, fields, {"source": self.name, **meta}, key)
            except InputError as error:
                files = " with ".join(map(str, [self.source, *(one.file for one in self.sidecars)]))
                raise InputError(f"{files} does not fit the dataset. {error}") from None


def find(job: Conversion, sources: Locations, suffixes: Collection[str]) -> bool:
    """Find the job's sources, and say whether they are arrays. Otherwise they are media files."""
    kinds = {
        source.suffix in array_files.SUFFIXES: source
        for source in reversed(job.find(sources, [*suffixes, *array_files.SUFFIXES]))
    }
    if len(kinds) > 1:
        raise InputError(
            f"The sources mix arrays ({kinds[True]}) with media files ({kinds[False]}). Write one kind at a "
            "time, with a glob such as 'folder/*.npy'."
        )
    return True in kinds


def refuse(source: Source, reason: str, **options: Any) -> None:
    """Raises if one of these options is set, since it would have no effect."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {source}: {reason}. Drop it.")


def chosen_codec(job: Conversion, field: str, given: str | None, compressed: str) -> str | None:
    """`RAW` or `compressed`. An append keeps the dataset's. It is None if nothing has decided."""
    if given not in (None, RAW, compressed):
        raise InputError(f"There is no codec {given!r} here. Use {RAW!r} or {compressed!r}.")
    if job.base is None or field not in job.base.fields:
        return given
    stored = compressed if job.base.fields[field].codec == compressed else RAW
    if given not in (None, stored):
        raise InputError(
            f"{job.store} has its {field} as {stored}, and an append must too. Drop --codec {given}, or "
            "write all again with --mode overwrite."
        )
    return stored


def stamp(units: Iterable[Clip]) -> str:
    """Text that changes when one of their sidecars does."""
    return sidecars.stamp(unit.sidecars for unit in units)


def of_files(job: Conversion, sizes: Iterable[float], with_sidecars: bool) -> list[Clip]:
    """The job's sources, given about how many bytes each will store."""
    found = sidecars.for_conversion(job.sources, job.skipped) if with_sidecars else [()] * len(job.sources)
    paths = [str(source).partition("::")[0].split("/") for source in job.sources + job.passed_over]
    shared = len(posixpath.commonprefix([path[:-1] for path in paths]))
    first = job.base.written if job.base else 0
    clips = []
    for number, (source, path, size, own) in enumerate(zip(job.sources, paths, sizes, found), first):
        members = sum(slicing.MEMBER_BYTES + one for one in (int(size), *(beside.size for beside in own)))
        clips.append(Clip(source, "/".join(path[shared:]), number, members, own))
    return clips


def write_arrays(
    job: Conversion,
    converter: str,
    field: str,
    sample_axis: int | None,
    check: Callable[[StoredArray, tuple[int, ...]], None],
    usual_rows: int,
    stored: slicing.Stored = slicing.as_npy,
    options: Mapping[str, Any] = {},
    assets: Mapping[str, bytes] = {},
) -> int:
    """Each slice as a record with the timed `field`. `check` sees each array, with the shape of its slices.

    Without a `sample_axis`, a file whose slices are longer than `usual_rows` and than their own number is
    refused, as time may come first in it.
    """
    axis = slicing.checked_axis(sample_axis)
    files = slicing.survey(job, axis, partial(_choose, field, axis, check))
    if sample_axis is None:
        slicing.check_first_axis(job, files, lambda shape: shape[0] > usual_rows)
    units = slicing.units(files, job.shard_size)
    convert = partial(slicing.convert, stored=stored)
    options = {"sample_axis": axis, **options}
    return job.run(converter, options, units, convert, timed=[field], assets=lambda results: assets)


def _choose(
    field: str,
    axis: int,
    check: Callable[[StoredArray, tuple[int, ...]], None],
    source: Source,
    arrays: Mapping[str, StoredArray],
) -> dict[str, str]:
    name = next(iter(arrays)) if len(arrays) == 1 else field
    if name not in arrays:
        raise InputError(
            f"{source} holds {listing(arrays)}, but no array named {field!r}. Rename one, or pick it with "
            "`tarlake write array --timed --field NAME`."
        )
    check(arrays[name], slicing.slice_shape(arrays[name], axis))
    return {field: name}
