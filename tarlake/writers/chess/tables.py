"""A Parquet file with a game in each row, as units of whole row groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tarlake.chess.tags import NAMES
from tarlake.errors import InputError, listing
from tarlake.runs import boundaries
from tarlake.writers.chess.units import RECORD_BYTES, Passage
from tarlake.writers.inputs import parquet_files
from tarlake.writers.inputs.sources import Source

_MOVES = "movetext"
_LISTS = ("uci", "san")  # the moves, where there is no PGN
_TAGS = {name.lower(): name for name in NAMES} | {"pgn": _MOVES, "movetext": _MOVES}
_TAGS |= {"whiteplayer": "White", "blackplayer": "Black"} | {name: name for name in _LISTS}
_NAMES = ("Event", "Site", "White", "Black")  # a nested column of such a name is something else
_BATCH_ROWS = 1024


@dataclass(frozen=True)
class TableUnit:
    """The `count` rows of these row groups, numbered from `first`."""

    source: Source
    first: int
    count: int
    work: int
    groups: range

    @property
    def size(self) -> int:
        return self.count * RECORD_BYTES

    def passages(self) -> Iterator[Passage]:
        with parquet_files.opened(self.source) as file:
            columns = _columns(self.source, file.schema_arrow)
            first = self.first
            for batch in file.iter_batches(_BATCH_ROWS, self.groups, [*columns.values()], use_threads=False):
                values = {tag: _as_bytes(batch.column(name)) for tag, name in columns.items()}
                rows = values.pop(_MOVES)
                lengths = np.fromiter(map(len, rows), np.int64, len(rows))
                yield Passage(first, b"".join(rows), boundaries(lengths), values)
                first += len(rows)


def is_table(source: Source) -> bool:
    return source.read(0, 4) == b"PAR1"


def check(source: Source) -> None:
    """Refuse a file that is cut or lacks the columns."""
    with parquet_files.opened(source) as file:
        _columns(source, file.schema_arrow)


def units(source: Source, first: int, most: int) -> Iterator[TableUnit]:
    """Units of up to `most` rows, or of one row group that has more."""
    with parquet_files.opened(source) as file:
        rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    start, count, share = 0, 0, source.size / max(sum(rows), 1)
    for group, size in enumerate(rows, 1):
        count += size
        if group == len(rows) or count + rows[group] > most:
            yield TableUnit(source, first, count, int(count * share), range(start, group))
            start, first, count = group, first + count, 0


def _columns(source: Source, schema: Any) -> dict[str, str]:
    """The column of each tag that the file has. `WhiteElo` and `white_elo` are the same."""
    fields = {_TAGS.get(field.name.lower().replace("_", "")): field for field in reversed(list(schema))}
    lists = [fields.pop(name) for name in _LISTS if name in fields]
    if _MOVES not in fields and lists:
        fields[_MOVES] = lists[0]
    if _MOVES not in fields or "Result" not in fields:
        raise InputError(
            f"{source} needs the column 'result' and one of 'pgn', 'movetext', 'uci' and 'san', but has "
            f"{listing(schema.names)}. Rename its columns."
        )
    columns = {}
    for tag, field in fields.items():
        kind = field.type
        if tag is None or (tag in _NAMES and pa.types.is_nested(kind)):
            continue
        if field in lists and _is_list(kind):
            kind = kind.value_type
        is_text = parquet_files.is_text(kind, also=("binary", "null"))
        if not is_text and (tag in (_MOVES, "Result") or pa.types.is_nested(kind)):
            raise InputError(
                f"{source} has {field.type} in {field.name!r}. Make it text as in PGN, such as '1. e4 e5' "
                "for moves and '1-0' for a result."
            )
        columns[tag] = field.name
    return columns


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _as_bytes(column: Any) -> list[bytes]:
    """As PGN would have them. A null is empty."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        column = column.cast(pa.date32())
    if _is_list(column.type):
        rows = column.cast(pa.large_list(pa.large_binary())).to_pylist()
        return [b" ".join(filter(None, moves or ())) for moves in rows]
    if "binary" not in str(column.type):
        column = column.cast(pa.large_string())
    return [value or b"" for value in column.cast(pa.large_binary()).to_pylist()]
