"""What the types of a manifest cannot say. Only another program can write one that has these faults."""

import math
import re

from tarlake.manifests.model import Manifest, Shard, Statistics
from tarlake.manifests.schema import COMPRESSED, Field

_MOST = 1 << 60  # sums of counts and sizes must fit in an int64
_MOST_VALUES = 1 << 33  # of one record's array, which is under 8 GB
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64|128)|complex(64|128|256)|'.+'|\[.+\]")
_ARRAYS = ("npy", "frames", *COMPRESSED)
_COUNTS = ("count", "nan", "inf")


def fault(manifest: Manifest) -> str | None:
    """Why no reader can use it, if that shows without its other files."""
    if max(manifest.records, manifest.rows, manifest.size, manifest.written) > _MOST:
        return "its counts are too large"
    deleted = sum(deletion.records for deletion in manifest.deletions)
    if min(manifest.records, manifest.rows) < 0 or manifest.records + deleted != manifest.written:
        return "its deletions contradict its counts"
    for shard in manifest.shards:
        if not _is_possible(shard):
            return f"the counts of {shard.path} contradict each other"
    for name, field in manifest.fields.items():
        if field.codec in _ARRAYS and not _is_array(field):
            return f"the field {name!r} has no dtype and shape of an array"
        if field.codec in COMPRESSED and not _is_compressible(field):
            return f"the field {name!r} has no dtype and shape that {field.codec} can hold"
    for name, statistics in manifest.stats.items():
        if not _is_whole(statistics):
            return f"the statistics of {name!r} do not fit their shape"
    return None


def _is_possible(shard: Shard) -> bool:
    has_records = max(shard.head_records, shard.sequences) <= shard.records <= shard.size
    return has_records and shard.head_rows <= shard.rows and shard.index.footer_size <= shard.index.size


def _is_array(field: Field) -> bool:
    if field.shape is None or not _DTYPE.fullmatch(field.dtype or ""):
        return False
    sizes = [size for size in field.shape if size is not None]
    return min(sizes, default=0) >= 0 and math.prod(max(size, 1) for size in sizes) <= _MOST_VALUES


def _is_compressible(field: Field) -> bool:
    row_shape = (field.shape or ())[1:]
    if not field.timed or not field.shape or not all(row_shape):
        return False
    if field.codec == "flac":
        return field.dtype == "float32" and len(row_shape) <= 1
    return field.dtype == "uint8" and len(row_shape) >= 2 and row_shape[2:] in ((), (1,), (3,))


def _is_whole(statistics: Statistics) -> bool:
    if min(statistics.shape, default=0) < 0:
        return False
    for name, values in statistics.values.items():
        if len(values) != math.prod(statistics.shape):
            return False
        if name in _COUNTS and not all(value is not None and 0 <= value <= _MOST for value in values):
            return False
    return True
