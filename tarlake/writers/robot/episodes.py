"""One LeRobot episode as the records of one sequence, or of one for each of its takes."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarlake.errors import InputError, MissingFileError
from tarlake.storage.store import Store
from tarlake.writers.inputs import parquet_files
from tarlake.writers.inputs.parquet_files import is_text
from tarlake.writers.inputs.sources import Source
from tarlake.writers.media import clips, video_codec
from tarlake.writers.robot import cameras
from tarlake.writers.robot.cameras import Clip, Look
from tarlake.writers.robot.lerobot import EPISODE, Run
from tarlake.writers.units import Output

TASK = "task"
SUBTASK = "subtask"
SUBTASK_INDEX = "subtask_index"

_ORDER_COLUMNS = ("frame_index", "index")
_USUAL_FPS = 30


class Episode(NamedTuple):
    """`listed_task` is the first that `meta/` lists for it, for rows that name no known one."""

    number: int
    runs: tuple[Run, ...]
    clips: dict[str, Clip]
    listed_task: str
    size: int
    work: int


@dataclass(frozen=True)
class Features:
    """The columns to keep, by kind. `names` has each one's field, and each camera's."""

    numbers: Mapping[str, np.dtype[Any]]
    texts: tuple[str, ...]
    pictures: tuple[str, ...]
    names: Mapping[str, str]


class _RowGroups:
    """Keeps the last row group, which in v3.0 holds many episodes. A copy starts with none."""

    def __init__(self) -> None:
        self._held: tuple[Source, int, pa.Table] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowGroups, ()

    def read(self, run: Run, columns: list[str]) -> Iterator[pa.Table]:
        row = run.start
        while row < run.stop:
            file, first, table = self._held or (None, 0, pa.table({}))
            if file != run.file or not first <= row < first + len(table):
                self._held = table = None
                _, first, table = self._held = self._load(run.file, row, columns)
            yield table.slice(row - first, run.stop - row)
            row = first + len(table)

    def _load(self, source: Source, row: int, columns: list[str]) -> tuple[Source, int, pa.Table]:
        with parquet_files.opened(source) as file:
            first, present = 0, [name for name in file.schema_arrow.names if name in columns]
            for group in range(file.num_row_groups):
                if row < first + (count := file.metadata.row_group(group).num_rows):
                    return source, first, file.read_row_group(group, present, use_threads=False)
                first += count
        raise InputError(f"{source} became shorter while it was read. Write again once it is whole.")


@dataclass(frozen=True)
class EpisodeConverter:
    """A record ends at about `record_size` bytes, and wherever a text changes, as text is not timed.

    Frames of h264 wait as pixels, so it also ends once a camera has as many of those as a record of video.
    """

    root: Store
    features: Features
    tasks: Mapping[int, str]
    fps: float | None
    look: Look
    record_size: int
    subtasks: Mapping[int, str]  # empty unless they are to be stored
    _groups: _RowGroups = field(default_factory=_RowGroups, compare=False)

    def __call__(self, episode: Episode, output: Output) -> None:
        table, names = self._table(episode), self.features.names
        numbers = {
            f"{names[name]}.npy": _numbers(table, name, episode, dtype)
            for name, dtype in self.features.numbers.items()
            if name in table.column_names
        }
        texts = {
            f"{names[name]}.txt": [text or "" for text in table[name].to_pylist()]
            for name in self.features.texts
            if name in table.column_names
        }
        texts[f"{TASK}.txt"] = tasks = self._tasks(table, episode)
        if self.subtasks:
            texts[f"{SUBTASK}.txt"] = self._subtasks(table, episode, output)
        meta = {EPISODE: episode.number, TASK: tasks[0]}
        numbers = {label: array for label, array in numbers.items() if array.size}  # or its lists are empty
        row_size = sum(array[0].nbytes for array in numbers.values())
        changes = {
            row for column in texts.values() for row in range(1, len(table)) if column[row] != column[row - 1]
        }
        takes = _takes(table, episode)
        changes |= set(takes)
        with ExitStack() as stack:
            feeds = [stack.enter_context(closing(feed)) for feed in self._cameras(table, episode, output)]
            frames: dict[str, list[Any]] = {}
            start = size = 0
            for stop in range(1, len(table) + 1):
                size += row_size
                is_full = False
                for feed in feeds:
                    label, frame = next(feed)
                    frames.setdefault(label, []).append(frame)
                    if isinstance(frame, bytes):
                        size += len(frame)
                    else:
                        is_full |= stop - start >= video_codec.record_frames(
                            clips.RECORD_BYTES // frame.nbytes
                        )
                if is_full or size >= self.record_size or stop in changes or stop == len(table):
                    fields: dict[str, Any] = {label: array[start:stop] for label, array in numbers.items()}
                    fields |= {label: self._footage(label, own, episode) for label, own in frames.items()}
                    fields |= {label: column[start] for label, column in texts.items()}
                    take = bisect_right(takes, start)
                    sequence = f"{episode.number}.{take}" if take else episode.number
                    output.write(f"{episode.number:06d}-{start:06d}", fields, meta, sequence)
                    output.advance(episode.work * (stop - start) // len(table))
                    frames, start, size = {}, stop, 0

    def _footage(self, label: str, frames: list[Any], episode: Episode) -> Any:
        """One camera's value in a record."""
        if isinstance(frames[0], bytes):
            return frames
        if len(shapes := sorted({frame.shape for frame in frames})) > 1:
            raise InputError(
                f"The camera {label.rpartition('.')[0]!r} of {_name(episode)} has frames of "
                f"{list(shapes[0])} and {list(shapes[1])}. Scale them with --size, or {cameras.WITHOUT}."
            )
        return np.stack(frames), self.fps or _USUAL_FPS, self.look.quality

    def _table(self, episode: Episode) -> pa.Table:
        """Its rows, in the order of time."""
        columns = [*self.features.names, EPISODE, TASK]
        pieces = [piece for run in episode.runs for piece in self._groups.read(run, columns)]
        try:
            table = pa.concat_tables(pieces, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {_name(episode)} disagree ({error}). Repair them.") from None
        table = table.drop_columns([one.name for one in table.schema if is_untyped(one.type)])
        for name in filter(table.column_names.__contains__, _ORDER_COLUMNS):
            if len(order := _numbers(table, name, episode).ravel()) == len(table):
                if len(np.unique(order)) == len(order):
                    return table if (order[1:] > order[:-1]).all() else table.take(order.argsort())
                if len(episode.runs) > 1:
                    raise InputError(
                        f"The rows of {_name(episode)} come again in {episode.runs[-1].file}, from row "
                        f"{episode.runs[-1].start:,}, with the same {name}. Remove one copy, or renumber it."
                    )
        return table

    def _tasks(self, table: pa.Table, episode: Episode) -> list[str]:
        if TASK in table.column_names and is_text(table[TASK].type):
            return [text or "" for text in table[TASK].to_pylist()]
        if "task_index" not in table.column_names:
            return [episode.listed_task] * len(table)
        indices = _numbers(table, "task_index", episode).reshape(len(table), -1)[:, 0].tolist()
        if not episode.listed_task and (unknown := set(indices) - self.tasks.keys()):
            raise InputError(
                f"The rows of {_name(episode)} have the task_index {min(unknown)}, but meta/ has no text for "
                "it. Add it to meta/tasks.jsonl or meta/tasks.parquet, or use --drop task_index."
            )
        return [self.tasks.get(index, episode.listed_task) for index in indices]

    def _subtasks(self, table: pa.Table, episode: Episode, output: Output) -> list[str]:
        """A row that is not labelled has the index -1, or none, and gets no text."""
        if SUBTASK_INDEX not in table.column_names:
            return [""] * len(table)
        indices = _numbers(table, SUBTASK_INDEX, episode).reshape(len(table), -1)[:, 0].tolist()
        if unknown := sum(index >= 0 and index not in self.subtasks for index in indices):
            output.skip("subtask_without_text", unknown)
        return [self.subtasks.get(index, "") for index in indices]

    def _cameras(self, table: pa.Table, episode: Episode, output: Output) -> Iterator[Any]:
        """For each camera, a generator of each row's label and file."""
        for camera, clip in episode.clips.items():
            yield self._filmed(camera, clip, self._times(table, episode), output)
        for camera in self.features.pictures:
            if camera in table.column_names:
                yield self._pictured(camera, table[camera], episode)

    def _times(self, table: pa.Table, episode: Episode) -> NDArray[np.float64]:
        if "timestamp" not in table.column_names:
            return np.arange(len(table)) / (self.fps or _USUAL_FPS)
        return _numbers(table, "timestamp", episode, np.dtype(np.float64)).reshape(len(table), -1)[:, 0]

    def _filmed(self, camera: str, clip: Clip, times: Any, output: Output) -> Iterator[tuple[str, Any]]:
        on_unused = partial(output.skip, "frame_without_row")
        with closing(cameras.frames(clip, times, output.threads, on_unused)) as frames:
            for frame in frames:
                file, suffix = self.look.of_array(frame)
                yield f"{self.features.names[camera]}.{suffix}", file

    def _pictured(self, camera: str, column: Any, episode: Episode) -> Iterator[tuple[str, Any]]:
        for row, cell in enumerate(column):
            try:
                file, suffix = self.look.of_file(self._picture(cell.as_py()))
            except InputError as error:
                raise InputError(
                    f"The camera {camera!r} in row {row:,} of {_name(episode)} {error}. Copy the dataset "
                    f"again, or {cameras.WITHOUT}."
                ) from None
            yield f"{self.features.names[camera]}.{suffix}", file

    def _picture(self, cell: Any) -> bytes:
        """The file that a cell holds, or names inside the dataset."""
        if not isinstance(cell, dict):
            cell = {"bytes" if isinstance(cell, bytes) else "path": cell}
        if file := cell.get("bytes"):
            return bytes(file)
        path = cell.get("path") or ""
        # A path from the machine that recorded it still ends in the folder that LeRobot keeps pictures in.
        inner = "images/" + path.rpartition("/images/")[2] if path.startswith("/") else path
        if path and ".." not in inner.split("/") and ":" not in inner and "//" not in inner:
            try:
                return self.root.read(inner)
            except MissingFileError:
                pass
        raise InputError(f"names {path!r}, which is not in the dataset" if path else "is empty")


def _takes(table: pa.Table, episode: Episode) -> list[int]:
    """The rows at which another recording begins: there the count of frames, or the clock, starts again."""
    restarts = np.zeros(len(table) - 1, bool)
    for name in ("frame_index", "timestamp"):
        if name in table.column_names and dtype_of(table[name].type) is not None:
            values = _numbers(table, name, episode, np.dtype(np.float64)).reshape(len(table), -1)[:, 0]
            steps = np.diff(values)
            if name == "frame_index":
                restarts |= steps < 0
            else:  # a clock that only jitters stays nearer to where it was than to its start
                restarts |= (steps < 0) & (values[1:] - np.fmin.reduce(values) <= -steps)
    return list((np.flatnonzero(restarts) + 1).tolist())


def is_untyped(kind: pa.DataType) -> bool:
    """Whether a column has only nulls or empty lists, for which Arrow can infer no type."""
    return is_untyped(kind.value_type) if _is_list(kind) else bool(pa.types.is_null(kind))


def dtype_of(kind: pa.DataType) -> np.dtype[Any] | None:
    """Of a column of numbers or of nested lists of them, and else None."""
    kind = getattr(kind, "storage_type", kind)
    if _is_list(kind):
        return dtype_of(kind.value_type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return pa.array([], kind).to_numpy(zero_copy_only=False).dtype if is_number else None


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _numbers(table: pa.Table, name: str, episode: Episode, dtype: Any = None) -> NDArray[Any]:
    """A column as `[rows, ...]`. A null float is NaN, which the statistics count."""
    values, shape = table[name].combine_chunks(), [len(table)]
    fault = None if dtype_of(values.type) is not None else "is not numbers"
    while not fault and _is_list((values := getattr(values, "storage", values)).type):
        lengths = values.value_lengths().unique().to_pylist() or [0]
        if len(lengths) > 1 or None in lengths:
            fault = (
                "is null in some rows"
                if None in lengths
                else f"has lists of {min(lengths)} to {max(lengths)} values"
            )
        values, shape = values.flatten(), [*shape, lengths[0]]
    if not fault and values.null_count and not pa.types.is_floating(values.type):
        fault = "is null in some rows"
    if fault:
        raise InputError(
            f"The feature {name!r} of {_name(episode)} {fault}, so it is no array. Repair it, or leave it "
            f"out with --drop {name}."
        )
    return np.asarray(values.to_numpy(zero_copy_only=False), dtype).reshape(shape)


def _name(episode: Episode) -> str:
    return f"episode {episode.number} in {episode.runs[0].file}"
