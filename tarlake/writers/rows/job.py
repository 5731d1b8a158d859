"""A conversion of one record a row: the survey, the labels that follow from it, and the write."""

import logging
import math
import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any, Self

import numpy as np

from tarlake.errors import InputError, listing
from tarlake.hashing import Words
from tarlake.manifests.schema import ColumnType
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs import cells
from tarlake.writers.inputs.forms import BY_SUFFIX, Form
from tarlake.writers.inputs.sources import Locations
from tarlake.writers.packing.keys import hashes_of
from tarlake.writers.rows import labels
from tarlake.writers.rows.batches import Rows, column_of
from tarlake.writers.rows.converter import Converter, Encode, RowUnit
from tarlake.writers.rows.labels import Labels, Meta
from tarlake.writers.rows.reader import Reader, Span
from tarlake.writers.rows.stretches import Stretch, stretches_of
from tarlake.writers.rows.survey import Findings, Inspect, Survey

log = logging.getLogger("tarlake")

_FEWEST_BYTES = 16 << 10  # of a stretch
_MOST_CARRIED = 4 << 20
_STRETCHES_IN_SHARD = 8
_LARGE_SHARE = 1 / 8
_SURVEY_SHARE = 8  # the write takes about this many times as long


def table_files(job: Conversion, reader: Reader, sources: Locations) -> list[Span]:
    """The files to read, for a converter that takes no plain text: what seems so has a header and rows."""
    suffixes = [suffix for suffix, form in BY_SUFFIX.items() if form is not Form.text]
    files = reader.files(job.find(sources, suffixes), job.skipped)
    return [replace(file, form=Form.csv) if file.form is Form.text else file for file in files]


class RowJob:
    """Use it in `with`: `survey`, then `label`, then `run`.

    Attributes:
        found: What the survey found of all the rows.
    """

    def __init__(self, job: Conversion, reader: Reader, files: list[Span], key: str | None) -> None:
        self.found = Findings()
        self._job = job
        self._reader = replace(reader, root=_common_folder(files))
        self._key = key
        self._labels = Labels(key, ())
        volume = max(job.shard_size // _STRETCHES_IN_SHARD, _FEWEST_BYTES)
        self._stretches = list(stretches_of(reader, files, volume))
        self._surveyed: list[Findings] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: Any) -> None:
        self._job.pool.__exit__(*outcome)

    def survey(self, typed: Collection[str], read: Collection[str] | None, inspect: Inspect) -> None:
        """The arguments are those of `Survey`. A key that comes twice is refused."""
        job = self._job
        job.total += job.total // _SURVEY_SHARE
        survey = Survey(self._reader, self._key, typed, read, inspect)
        for stretch, findings in zip(self._stretches, job.pool.map(survey, self._stretches)):
            self.found.add(findings)
            self._surveyed.append(Findings(findings.rows, findings.volume))
            job.advance(stretch.work // _SURVEY_SHARE)
        job.skipped.update(self.found.skipped)
        self._refuse_repeats(self.found.repeated_keys())

    def type_of(self, name: str, path: str, sorts: set[str]) -> ColumnType:
        """An append keeps a column's type, and refuses values that do not fit it."""
        base = self._job.base
        earlier = base.schema.metadata.get(name) if base else None
        if earlier is None or earlier.type == "null":
            kind = cells.type_of(path, sorts)
            if kind == "text" and cells.is_mixed(sorts):
                log.warning("The column %r has values of several types, so all are stored as text.", path)
            return kind
        if earlier.type == "text":
            return "text"
        kind = cells.type_of(path, sorts - {"absent"})
        if kind not in ("null", earlier.type) and (kind, earlier.type) != ("int64", "float64"):
            raise InputError(
                f"The column {path!r} is {kind} in these rows, but {self._job.store} has {name!r} as "
                f"{earlier.type}. Mend the values, or write all again with --mode overwrite."
            )
        return earlier.type

    def requested(self, paths: Mapping[str, str]) -> list[Meta]:
        """The metadata at these surveyed paths, by their names."""
        columns: list[Meta] = []
        for name, path in paths.items():
            column = column_of(path, self.found.names)
            sorts = self.found.sorts.get(path, set())
            if self.found.rows and column not in self.found.names:
                raise InputError(
                    f"No row has {path!r}. The columns are {listing(self.found.names)}. Check --meta."
                )
            if column != path and not sorts - {"null"}:
                raise InputError(f"No row has a value at {path!r}. Check --meta.")
            if name == path:
                name = name[len(column) + 1 :] or name
            name = self.free_name(name, [one.name for one in columns])
            columns.append(Meta(name, path, self.type_of(name, path, sorts)))
        return columns

    def free_name(self, name: str, taken: Iterable[str]) -> str:
        free = labels.free_name(name, taken)
        if free != name:
            log.warning("The name %r is taken, so that column is stored as %r.", name, free)
        return free

    def label(self, columns: list[Meta]) -> None:
        """Give the records this metadata. Keys that had to be changed are kept there too."""
        key = self._key
        base = self._job.base
        if key is not None and key not in [column.path for column in columns]:
            name = labels.free_name(key, [column.name for column in columns])
            if self.found.has_unsafe_keys or (base is not None and name in base.schema.metadata):
                columns = [*columns, Meta(name, key, self.type_of(name, key, {"text"}))]
        if self.found.has_unsafe_keys:
            log.warning(
                "Some values of %r cannot name a record, as one with a dot cannot. Their keys are their safe "
                "characters and a hash, and the metadata %r has the values.",
                key,
                next(column.name for column in columns if column.path == key),
            )
        self._labels = Labels(key, tuple(columns))

    def tell_unused(self, paths: Iterable[str]) -> None:
        """Warn of the columns that neither these paths nor the labels take anything from."""
        used = {column_of(path, self.found.names) for path in [*paths, *self._labels.paths]}
        if unused := [name for name in self.found.names if name not in used]:
            log.warning("These columns are not stored: %s. --meta COLUMN keeps one.", listing(unused))

    def run(
        self,
        converter: str,
        options: Mapping[str, Any],
        read: Collection[str] | None,
        encode: Encode,
        timed: Iterable[str] = (),
        assets: Mapping[str, bytes] | None = None,
        depends_on: str = "",
        part_work: float = math.inf,
        grouped: bool = True,
        most_rows: int | None = None,
    ) -> int:
        """Write a record for each row, and give the new version.

        Args:
            read: The paths that `encode` needs, or None for all.
            depends_on: Text that changes with all that the records do, besides the options and the sources.
            most_rows: In a batch, where a row's record may be far larger than the row.
        """
        paths = None if read is None else [*read, *self._labels.paths]
        convert = Converter(self._reader, paths, self._labels, encode, most_rows)

        def finish(results: list[dict[str, int]]) -> Mapping[str, bytes]:
            for message in dict.fromkeys(message for counts in results for message in counts):
                log.warning("%s: %s.", message, f"{sum(counts.get(message, 0) for counts in results):,}")
            return assets or {}

        return self._job.run(
            converter,
            options,
            self._units(convert),
            convert,
            timed=timed,
            assets=finish,
            grouped=grouped,
            part_work=part_work,
            key_origin=None if self._key is None else self._origin,
            depends_on=lambda number: f"{depends_on} {self._labels}",
        )

    def _units(self, convert: Converter) -> Iterator[RowUnit]:
        if not self.found.rows:
            return
        first = 0
        density = None
        for stretch, findings in zip(self._stretches, self._surveyed):
            if not findings.rows:
                continue
            if density is None:
                density = self._density(stretch, convert)
            unit = RowUnit(stretch.spans, first, int(findings.volume * density), stretch.work)
            if unit.size > self._job.shard_size and findings.volume > _LARGE_SHARE * self.found.volume:
                yield from self._carried(unit, convert, density)  # or one worker would have most of the work
            else:
                yield unit
            first += findings.rows

    def _density(self, first: Stretch, convert: Converter) -> float:
        if convert.most_rows is None and self.found.volume <= self._job.shard_size // _STRETCHES_IN_SHARD:
            return 1.0  # it is one part, whatever it gives
        return convert.density(first)

    def _carried(self, whole: RowUnit, convert: Converter, density: float) -> Iterator[RowUnit]:
        most = min(self._job.shard_size / _STRETCHES_IN_SHARD / density, _MOST_CARRIED)
        reads: list[int] = []
        first = whole.first
        batches: list[tuple[Span, Rows]] = []
        volume = 0

        def unit() -> RowUnit:
            return RowUnit((), first, int(volume * density), sum(reads), pickle.dumps(batches))

        for span, rows in convert.batches(whole, reads.append):
            batches.append((span, rows))
            volume += rows.volume
            if volume >= most:
                yield unit()
                first += sum(len(rows) for _, rows in batches)
                batches.clear()
                reads.clear()
                volume = 0
        if batches:
            yield unit()

    def _keys_with(self, hashes: Words) -> Iterator[tuple[str, Span, int]]:
        """Each key that has one of these hashes, and its row."""
        assert self._key is not None
        for stretch in self._stretches:
            for span in stretch.spans:
                for rows in self._reader.batches(span, [self._key]):
                    given = labels.given_keys(rows, self._key)
                    is_wanted = np.isin(hashes_of(labels.safe_keys(given)), hashes)
                    for row in np.flatnonzero(is_wanted).tolist():
                        yield given[row], span, rows.lines[row]

    def _refuse_repeats(self, hashes: Words) -> None:
        seen: dict[str, tuple[Span, int]] = {}
        for key, span, line in self._keys_with(hashes[:100]) if len(hashes) else ():
            if key in seen:
                raise InputError(
                    f"{self._reader.place(span, line)}, has the key {key!r:.200}, and so has "
                    f"{self._reader.place(*seen[key])}. Give each row its own, or use --meta {self._key} in "
                    "place of --key."
                )
            seen[key] = span, line

    def _origin(self, part: int, key: str) -> str:
        _, span, line = next(self._keys_with(hashes_of([key])))
        return f"{self._reader.place(span, line)},"


def _common_folder(files: list[Span]) -> str:
    folders = [str(file.source).split("/")[:-1] for file in files]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders))
    return "".join(f"{names[0]}/" for names in shared)
