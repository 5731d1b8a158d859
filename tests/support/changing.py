"""A dataset that keeps changing, a model of it in plain lists, and a judge of what a run has served of it."""

from collections import Counter
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

import tarlake


class Record(NamedTuple):
    key: str
    sequence: int
    tokens: tuple[int, ...]  # no token is in two records


class Lake:
    """With `joined`, several records make a sequence, which an append may go on with."""

    def __init__(self, url, random, joined=False, first=1):
        self.url = url
        self.random = random
        self.joined = joined
        self.written = []
        self.deleted = set()
        self.bad = set()
        self.undo = None  # the version before the last delete, and what was deleted then
        self.is_open = False  # whether an append may go on with the last sequence
        self._tokens = count(first)

    def append(self, records):
        mode = "append" if self.written else "create"
        goes_on = self.joined and self.is_open and self.random.random() < 0.5
        with tarlake.Writer(self.url, mode=mode, timed=["tokens"], continue_sequence=goes_on) as writer:
            for _ in range(records):
                sequence = self.written[-1].sequence if goes_on else len(self.written)
                tokens = tuple(next(self._tokens) for _ in range(self.random.randint(1, 9)))
                record = Record(f"k{tokens[0]}", sequence, tokens)
                name = f"s{sequence}" if self.joined else None
                writer.write(record.key, {"tokens.npy": np.array(tokens)}, {"good": 1}, sequence=name)
                self.written.append(record)
                goes_on = self.joined and self.random.random() < 0.6
        self.undo = None
        self.is_open = True

    def delete(self, records):
        live = [record.key for record in self.written if record.key not in self.deleted]
        keys = self.random.sample(live, min(records, len(live) // 4))
        self.undo = tarlake.open(self.url).version, set(self.deleted), set(self.bad)
        tarlake.delete(self.url, keys=keys)
        self.deleted |= set(keys)
        self.is_open = False

    def annotate(self):
        live = [record for record in self.written if record.key not in self.deleted]
        sequences = {record.sequence for record in live if self.random.random() < 0.2}
        self.bad = {record.key for record in live if record.sequence in sequences}
        keys = [record.key for record in live]
        tarlake.annotate(self.url, {"key": keys, "good": [int(key not in self.bad) for key in keys]})
        self.is_open = False

    def change(self, may_bring_back):
        kind = self.random.choice(
            ["append", "delete", "compact"] * 2 + ["annotate", "restore"] * may_bring_back
        )
        if kind == "append":
            self.append(self.random.randint(1, 15))
        elif kind == "delete":
            self.delete(self.random.randint(1, 8))
        elif kind == "compact":
            tarlake.compact(self.url)
        elif kind == "annotate":
            self.annotate()
        elif self.undo:
            version, self.deleted, self.bad = self.undo
            tarlake.restore(self.url, version)
            self.undo = version, set(self.deleted), set(self.bad)

    def runs(self, keys):
        """The tokens of each sequence, as far as it is among these keys without a gap."""
        groups = groupby(self.written, lambda record: record.key in keys and (record.sequence,))
        return [[token for record in own for token in record.tokens] for kept, own in groups if kept]

    @property
    def good(self):
        return {record.key for record in self.written} - self.deleted - self.bad


class Judge:
    """Of one source: each of its examples must come once before any comes again."""

    def __init__(self):
        self.seen = set()
        self.due = set()
        self.passes = 0

    def step(self, examples):
        assert set(examples) <= self.due, "an example that is gone was served"
        waiting = Counter(examples)
        while True:
            new = set(waiting) - self.seen
            self.seen |= new
            waiting -= Counter(new)
            if not waiting:
                return
            self.end_pass()

    def end_pass(self):
        assert self.due <= self.seen, "an example was lost, or another came twice"
        self.seen = set()
        self.passes += 1
