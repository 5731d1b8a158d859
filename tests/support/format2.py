"""What tests/data/format2 holds. Every release must read that dataset, so it is never written again.

Its last version uses every feature of format 2. `state.json` beside its folders was saved on version 5, after
two batches of `stream`, with the rows of the batches that followed.
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np

import tarlake
from tarlake.manifests import segments

FOLDER = Path(__file__).parents[1] / "data" / "format2"
LAST_VERSION = 9
# Each record's number, whether it begins a sequence, and its score.
LEFT = {
    5: [
        (0, True, None),
        (2, True, None),
        (3, False, None),
        (4, True, None),
        (5, False, None),
        (6, False, None),
        (7, False, None),
        (8, True, None),
        (9, False, None),
        (10, False, None),
        (11, False, None),
    ],
    LAST_VERSION: [
        (0, True, 0.5),
        (2, True, None),
        (3, False, None),
        (4, True, None),
        (6, True, 1.5),
        (7, False, None),
        (8, True, None),
        (9, False, None),
        (10, False, None),
        (11, False, 2.5),
    ],
}


def rows(number):
    return np.array([10 * number, 10 * number + 1], np.int16)


def records(version):
    return [
        {
            "key": f"r{number}",
            "fields": {"x": rows(number), "txt": f"record {number}"},
            "meta": {"part": number // 4} | ({} if score is None else {"score": score}),
            "sequence": f"s{number // 4}",
            "begins": begins,
        }
        for number, begins, score in LEFT[version]
    ]


def stream(url, version):
    return tarlake.open(url, version).select("x").windows(3).stream(2, seed=5, format="numpy")


def write(url):
    """Write the same versions with this release."""
    with mock.patch.object(segments, "_INLINE_BYTES", 600):
        for part in range(3):
            with tarlake.Writer(url, "append", "7KB", ["x"], stats=["x"], grouped=part == 2) as writer:
                for number in range(4 * part, 4 * part + 4):
                    fields = {"x.npy": rows(number), "txt": f"record {number}"}
                    writer.write(f"r{number}", fields, {"part": part}, f"s{part}")
        tarlake.tag(url, "whole")
        tarlake.delete(url, keys="r1")
        tarlake.annotate(url, {"key": ["r0"], "score": [0.5]})
        tarlake.compact(url, "9KB")
        tarlake.annotate(url, {"key": ["r6", "r11"], "score": [1.5, 2.5]})
        tarlake.delete(url, keys="r5")
    running = stream(url, 5)
    loop = iter(running)
    next(loop)
    next(loop)
    saved = {"state": running.state_dict(), "batches": [batch["x"].tolist() for batch in loop]}
    Path(url, "state.json").write_text(json.dumps(saved) + "\n")
