"""What a LeRobot folder (v2.0, v2.1 or v3.0) holds. Its files and rows are trusted over `info.json`."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.text.tokenizers import without_half_pairs
from tarlake.workers import each
from tarlake.writers.inputs import decoding, parquet_files
from tarlake.writers.inputs.sources import Source

log = logging.getLogger("tarlake")

INFO, STATS = "meta/info.json", "meta/stats.json"
EPISODE_STATS = "meta/episodes_stats.jsonl"
EPISODE = "episode_index"

_VERSIONS = ("v2", "v3")
_EPISODE_FILE = re.compile(r"(?:^|/)episode[_-](\d+)\.\w+$")


class Run(NamedTuple):
    """Adjacent rows of one episode in one data file."""

    file: Source
    start: int
    stop: int
    work: int  # its share of the file's bytes


class _DataFile(NamedTuple):
    name: str
    schema: pa.Schema
    runs: list[tuple[int | None, Run]]  # each with the episode that its rows name


@dataclass(frozen=True)
class Folder:
    """`files` are all of its files, by their path in it."""

    name: str
    files: Mapping[str, Source]

    def read(self, path: str) -> bytes:
        """A file of JSON, as UTF-8 without a BOM."""
        try:
            return decoding.as_utf8(self.files[path].read())
        except UnicodeDecodeError as error:
            raise InputError(f"{self.files[path]} is not UTF-8 ({error}). Save it as that.") from None

    @cached_property
    def info(self) -> dict[str, Any]:
        if INFO not in self.files:
            inner = [path.removesuffix(f"/{INFO}") for path in self.files if path.endswith(f"/{INFO}")]
            hint = (
                f"one of the datasets in it: {listing(inner, 5)}"
                if inner
                else "the folder with meta/ and data/"
            )
            raise InputError(f"{self.name} is not a LeRobot dataset: it has no {INFO}. Name {hint}.")
        info = _json(self.read(INFO), f"{self.files[INFO]}")
        version = str(info.get("codebase_version", _VERSIONS[0]))
        if not f"v{version.lstrip('v')}".startswith(_VERSIONS):
            raise InputError(
                f"{self.name} is in LeRobot's format {version}, but v2.0, v2.1 and v3.0 can be read. "
                "Convert it with LeRobot's own script."
            )
        return info

    @cached_property
    def fps(self) -> float | None:
        fps = self.info.get("fps")
        return float(fps) if isinstance(fps, int | float) and fps > 0 else None

    def declared(self, dtype: str) -> list[str]:
        """The features that `info.json` gives this dtype."""
        features = self.info.get("features")
        entries = features.items() if isinstance(features, dict) else ()
        return [name for name, entry in entries if isinstance(entry, dict) and entry.get("dtype") == dtype]

    def is_depth(self, camera: str) -> bool:
        """Whether `info.json` calls this declared camera a depth map."""
        entry = self.info["features"][camera]
        notes = [entry[name] for name in ("info", "video_info") if isinstance(entry.get(name), dict)]
        return any(one.get("video.is_depth_map") or one.get("is_depth_map") for one in notes)

    @cached_property
    def tasks(self) -> dict[int, str]:
        return self._texts("task")

    @cached_property
    def subtasks(self) -> dict[int, str]:
        return self._texts("subtask")

    @cached_property
    def listed(self) -> dict[int, dict[str, Any]]:
        """What `meta/` says of each episode."""
        rows = self._rows(r"meta/episodes(\.jsonl|/.*\.parquet)")
        return {row[EPISODE]: row for row in rows if isinstance(row.get(EPISODE), int)}

    @cached_property
    def columns(self) -> dict[str, list[pa.DataType]]:
        """The types that each column has in the data files."""
        types: dict[str, dict[pa.DataType, None]] = defaultdict(dict)
        for file in self._data:
            for column in file.schema:
                types[column.name][column.type] = None
        return {name: list(found) for name, found in types.items() if not name.startswith("__index_level")}

    @cached_property
    def episodes(self) -> dict[int, list[Run]]:
        """The rows of each episode, in the order of the episodes."""
        by_rows: dict[Any, list[Run]] = defaultdict(list)
        by_file: dict[Any, list[Run]] = defaultdict(list)
        for file in self._data:
            for number, run in file.runs:
                by_rows[number].append(run)
                by_file[number_of(file.name)].append(run)
        # Where each episode has its own file, people merge datasets by renaming files and leave the rows.
        is_stale = None in by_rows or any(runs[0].file != runs[-1].file for runs in by_rows.values())
        if is_stale and None not in by_file and all(len(runs) == 1 for runs in by_file.values()):
            log.warning("The rows of %s repeat or lack %s, so the files' names give it.", self.name, EPISODE)
            return dict(sorted(by_file.items()))
        if None in by_rows:
            raise InputError(
                f"{by_rows[None][0].file} has no column {EPISODE!r}. Add it, or remove the file."
            )
        return dict(sorted(by_rows.items()))

    @cached_property
    def _data(self) -> list[_DataFile]:
        paths = sorted((path for path in self.files if re.fullmatch(r"data/.*\.parquet", path)), key=_natural)
        if not paths:
            raise InputError(f"{self.name} has no Parquet file below data/. Download the whole dataset.")
        files = [self.files[path] for path in paths]
        return list(each(_survey, files, files[0].store.threads))

    def _texts(self, kind: str) -> dict[int, str]:
        """Each text by the index that rows have for it."""
        found = {}
        for at, row in enumerate(self._rows(rf"meta/{kind}s\.(jsonl|parquet)")):
            values = [row.get(kind), row.get("__index_level_0__"), *row.values()]
            if texts := [value for value in values if isinstance(value, str)]:
                found[row.get(f"{kind}_index", at)] = without_half_pairs(texts[0])
        return found

    def _rows(self, pattern: str) -> Iterator[dict[str, Any]]:
        """Of the tables whose path matches, without their statistics. Parquet comes last, as it is newer."""
        for path in sorted(filter(re.compile(pattern).fullmatch, self.files)):
            if path.endswith(".jsonl"):
                for number, line in enumerate(self.read(path).splitlines(), 1):
                    if line.strip():
                        yield _json(line, f"Line {number:,} of {self.files[path]}")
            else:
                with parquet_files.opened(self.files[path]) as table:
                    names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
                    yield from table.read(names, use_threads=False).to_pylist()


def _survey(source: Source) -> _DataFile:
    with parquet_files.opened(source) as table:
        schema, rows = table.schema_arrow.remove_metadata(), table.metadata.num_rows
        if EPISODE not in schema.names:
            return _DataFile(source.name, schema, [(None, Run(source, 0, rows, source.size))] * bool(rows))
        column = table.read([EPISODE], use_threads=False)[EPISODE].combine_chunks()
    column = column.flatten() if hasattr(column.type, "value_type") else column
    numbers = column.to_numpy(zero_copy_only=False)
    if len(numbers) != rows or numbers.dtype.kind not in "iuf" or not (numbers % 1 == 0).all():
        raise InputError(f"The {EPISODE!r} of {source} is not a whole number in every row. Repair the file.")
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), rows] if rows else []
    runs: list[tuple[int | None, Run]] = [
        (int(numbers[start]), Run(source, start, stop, source.size * (stop - start) // rows))
        for start, stop in pairwise(edges)
    ]
    return _DataFile(source.name, schema, runs)


def _json(text: bytes, what: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{what} is not JSON ({error}). Copy the file again, or repair it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{what} is not a JSON object. Copy the file again, or repair it.")
    return content


def number_of(name: str) -> int | None:
    match = _EPISODE_FILE.search(name)
    return int(match[1]) if match else None


def _natural(path: str) -> list[Any]:
    """So that file-1000 follows file-999."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path))]
