"""What tests/data/format1 holds. Every release must read that dataset, so it is never written again.

Version 1 has the first five records, in two shards. Version 2 appends the other two, and continues the
sequence "run". The fields `action` and `camera` are timed, and `action` has statistics.
"""

from pathlib import Path

import numpy as np

from tarlake import Writer

FOLDER = Path(__file__).parents[1] / "data" / "format1"
ASSETS = {"vocab.json": b'["a", "b"]'}
RECORDS_IN_VERSION = {1: 5, 2: 7}
SEQUENCE_ROWS = {1: [9, 1, 2], 2: [9, 1, 5, 4]}
LABELS = {
    "action": "action.npy",
    "camera": "camera.png",
    "Pose.start": "Pose.start.npy",
    "txt": "txt",
    "cls": "cls",
    "json": "json",
    "mp": "mp",
    "note": "note.txt.gz",
    "bin": "bin",
}


def _record(number, key, rows, sequence, begins, meta, **extra):
    fields = {
        "action": np.arange(rows * 2, dtype=np.float32).reshape(rows, 2) + 100 * number,
        "camera": np.arange(rows * 12, dtype=np.uint8).reshape(rows, 2, 2, 3) + 10 * number,
        "Pose.start": np.array([number, -number], np.int16),
        "txt": f"record é {number}",
    }
    return {"key": key, "fields": fields | extra, "meta": meta, "sequence": sequence, "begins": begins}


_WALK, _RUN = {"split": "train", "score": 1.0, "episode": 0}, {"split": "test", "score": 0.5, "episode": 2}
RECORDS = [
    _record(0, "walk-0", 4, "walk", True, _WALK),
    _record(1, "walk-1", 3, "walk", False, _WALK),
    _record(2, "walk-2", 2, "walk", False, _WALK),
    _record(3, "alone/ключ", 1, None, True, {"episode": 1}, cls=-3),
    _record(4, "run-0", 2, "run", True, _RUN),
    _record(5, "run-1", 3, "run", False, _RUN),
    _record(
        6, "last", 4, "7", True, {"episode": 3, "ok": True}, json={"a": 1}, mp=[1], note="zip", bin=b"\xff"
    ),
]


def write(url):
    """Write the same records with this release."""
    options = {"shard_size": 15 << 10, "timed": ["action", "camera"], "stats": ["action"]}
    for records in (RECORDS[:5], RECORDS[5:]):
        with Writer(url, "append", continue_sequence=True, provenance={"by": "format1"}, **options) as writer:
            for record in records:
                fields = {LABELS[name]: value for name, value in record["fields"].items()}
                writer.write(record["key"], fields, record["meta"], record["sequence"])
            for name, data in ASSETS.items():
                writer.add_asset(name, data)
            writer.skip("short")
