"""Random changes between resumes, judged by a model in plain lists."""

import json
import os
import random
from itertools import islice

import pytest

import tarlake
from tests.support.changing import Judge, Lake
from tests.support.reading import saved

SEEDS = range(int(os.environ.get("TARLAKE_FOLLOW_ROUNDS", 1)))


def rows_of(batch):
    """The tokens of each valid example, without padding."""
    return [[token for token in row if token] for row in batch["tokens"][batch["__valid__"]].tolist()]


class Source:
    """A changing dataset, read as one kind of example."""

    def __init__(self, url, kind, rng, first=1):
        self.kind = kind
        self.lake = Lake(url, rng, kind not in ("records", "fit"), first)
        self.lake.append(rng.randint(30, 60))
        self.judge = Judge()
        self.is_split = rng.random() < 0.3
        self.options = {
            "seed": rng.randrange(9),
            "shuffle": rng.random() < 0.8,
            "lanes": rng.choice([1, 6, 96]),
        }
        if kind in ("records", "sequences") and rng.random() < 0.5:
            self.options["bucket_by"] = "tokens"

    def change(self):
        self.lake.change(may_bring_back=self.kind not in ("fit", "cut"))

    def open(self):
        data = tarlake.open(self.lake.url).where("good = 1")
        keys = self.lake.good
        if self.is_split:
            data = data.split([0.8, 0.2], by="key")[0]
            keys &= set(data.index().collect()["key"])
        runs = self.lake.runs(keys)
        self.alive = {token for run in runs for token in run}
        self.judge.due = set(self.examples(self.cut(runs)))
        if self.kind in ("windows", "padded"):
            self.data = data.windows([-1, 0, 1], pad=self.kind == "padded")
        elif self.kind in ("fit", "cut"):
            self.data = data.pack(12, self.kind)
        else:
            self.data = data.sequences() if self.kind == "sequences" else data

    def cut(self, runs):
        if self.kind == "padded":
            runs = [[run[0], *run, run[-1]] for run in runs]
        if self.kind in ("windows", "padded"):
            return [run[at : at + 3] for run in runs for at in range(len(run) - 2)]
        return runs

    def examples(self, rows):
        """What must come once in an epoch."""
        if self.kind in ("fit", "cut"):
            return [token for row in rows for token in row]
        if self.kind in ("padded", "sequences"):  # a neighbour's deletion changes their other rows
            return [row[self.kind == "padded"] for row in rows]
        return list(map(tuple, rows))

    def stream(self, size, rank, ranks):
        return self.data.stream(size, rank=rank, world_size=ranks, format="numpy", **self.options)

    def judge_step(self, batches):
        tokens = {token for batch in batches for token in batch["tokens"].ravel().tolist()}
        assert tokens - {0} <= self.alive, "a filler has rows that are gone"
        rows = [row for batch in batches for row in rows_of(batch)]
        self.judge.step(self.examples(rows))
        if self.kind == "sequences":  # no sequence may start with a row that has come inside another
            self.judge.seen |= {token for row in rows for token in row[1:]}


def resumed(make, ranks, state, rng):
    """A feed for each rank. Half of them get the state that following gave, and not `follow`."""
    feeds = [make(rank) for rank in range(ranks)]
    if state is not None:
        feeds[0].load_state_dict(state, follow=True)
        if rng.random() < 0.5:
            state = saved(feeds[0])
            feeds[0] = make(0)
            for feed in feeds:
                feed.load_state_dict(state)
        else:
            for feed in feeds[1:]:
                feed.load_state_dict(state, follow=True)
    return feeds


def common_state(feeds):
    (text,) = {json.dumps(feed.state_dict()) for feed in feeds}
    return json.loads(text)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["records", "windows", "padded", "sequences", "fit", "cut"])
def test_a_stream_serves_each_example_once_whatever_changes_between_resumes(tmp_path, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    source = Source(tmp_path / "data", kind, rng)
    state = None
    for is_last in [False] * 6 + [True]:
        source.open()
        ranks = rng.randint(1, 3)
        size = rng.randint(1, len(source.data) // 8 + 1)
        feeds = resumed(lambda rank: source.stream(size, rank, ranks), ranks, state, rng)  # noqa: B023
        left = feeds[0].steps_left
        epoch = feeds[0].epoch
        steps = list(islice(zip(*feeds, strict=True), None if is_last else rng.randint(0, left // 2 + 1)))
        for batches in steps:
            source.judge_step(batches)
        assert not source.judge.passes
        if feeds[0].epoch > epoch:
            assert len(steps) == left
            source.judge.end_pass()
            source.judge.passes = 0
        state = common_state(feeds)
        for _ in range(rng.randint(1, 2)):
            source.change()
    assert "changes" not in state


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_with_a_stride_serve_no_row_twice_and_lose_only_rows_beside_a_gap(tmp_path, seed):
    rng = random.Random(seed)
    lake = Lake(tmp_path / "data", rng, joined=True)
    lake.append(60)
    state = None
    served = []
    for is_last in [False] * 4 + [True]:
        stream = tarlake.open(lake.url).windows(3, stride=3).stream(2, format="numpy", lanes=4)
        if state is not None:
            stream.load_state_dict(state, follow=True)
        runs = lake.runs(lake.good)
        for batch in islice(stream, None if is_last else rng.randint(0, 9)):
            assert set(batch["tokens"].ravel()) <= {token for run in runs for token in run}
            served += [token for row in rows_of(batch) for token in row]
        state = saved(stream)
        for _ in range(2):
            lake.change(may_bring_back=False)
    assert len(served) == len(set(served))
    assert {token for run in runs for token in run[2:-2]} <= set(served)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["records", "windows", "fit"])
@pytest.mark.parametrize("alternate", [False, True])
def test_each_source_of_a_mix_goes_on_where_it_stood(tmp_path, kind, alternate, seed):
    rng = random.Random(f"{kind} {alternate} {seed}")
    sources = [Source(tmp_path / str(at), kind, rng, at * 10**6 + 1) for at in range(rng.randint(2, 3))]
    state = None
    received = 0

    def weights():
        return [rng.choice([0, 1, 1, 3, 10]) for _ in sources[1:]] + [rng.random() + 0.1]

    for _ in range(7):
        for source in sources:
            source.open()
        ranks = rng.randint(1, 3)
        size = 6 // ranks if alternate else rng.randint(1, 9)
        plan = rng.choice([None, weights(), {0: weights(), received + rng.randint(1, 30): weights()}])
        examples = rng.choice([None, 50, 50, 333])

        def make(rank):
            streams = [source.stream(size, rank, ranks) for source in sources]  # noqa: B023
            return tarlake.mix(streams, plan, examples, alternate=alternate)  # noqa: B023

        feeds = resumed(make, ranks, state, rng)
        wanted = rng.randint(0, 20)
        while wanted:
            for batches in islice(zip(*feeds, strict=True), wanted):
                wanted -= 1
                received += ranks * size
                for at, source in enumerate(sources):
                    own = [(batch, batch["__source__"] == at) for batch in batches]
                    source.judge_step(
                        [{name: batch[name][rows] for name in ("tokens", "__valid__")} for batch, rows in own]
                    )
        state = common_state(feeds)
        for at, source in enumerate(sources):
            # Whether the next change is in time for this pass, if it has nothing but fillers left.
            if feeds[0].metrics()[f"source_{at}_epochs"] >= source.judge.passes + 1:
                source.judge.end_pass()
            assert int(feeds[0].metrics()[f"source_{at}_epochs"]) == source.judge.passes
            if rng.random() < 0.7:
                source.change()
