"""Random operations, each also done to plain lists. Every version must then read as its lists do."""

import json
import random
from itertools import groupby

import numpy as np
import polars as pl
import pytest

import tarlake
from tarlake.manifests import segments, versions
from tarlake.manifests.summary import summarize
from tarlake.storage.store import Store
from tests.cli.commands import run
from tests.support import format_reader
from tests.support.writing import problems


class Model:
    """A version is a list of dicts. Neighbours with the same `run` are one sequence."""

    def __init__(self, url, seed):
        self.url = url
        self.rng = random.Random(seed)
        self.versions = {}
        self.tags = {}
        self.done = set()
        self.count = 0
        self.is_open = False  # the last record's sequence may go on
        self.append()

    @property
    def records(self):
        return self.versions[max(self.versions)] if self.versions else []

    def commit(self, version, records):
        assert version == max(self.versions, default=0) + 1
        self.versions[version] = records

    def number(self):
        self.count += 1
        return self.count

    def append(self):
        rng = self.rng
        goes_on = self.is_open and rng.random() < 0.5
        record = self.records[-1] if goes_on else None
        new = []
        options = {"shard_size": rng.choice([5000, 20_000]), "grouped": rng.random() < 0.3}
        with tarlake.Writer(
            self.url, "append", timed=["x"], stats=["x"], continue_sequence=goes_on, **options
        ) as writer:
            for _ in range(rng.randint(1, 9)):
                number = self.number()
                if record is None or (new and rng.random() < 0.4):
                    record = {"run": number, "sequence": f"s{number}", "given": {"label": number % 5}}
                x = np.arange(rng.randint(1, 4) * 2, dtype=np.float32).reshape(-1, 2) + 10 * number
                record = record | {"key": f"k{number}", "x": x, "meta": record["given"]}
                writer.write(
                    record["key"], {"x.npy": x, "txt": record["key"]}, record["given"], record["sequence"]
                )
                new.append(record)
        self.commit(writer.version, self.records + new)
        self.is_open = True

    def delete(self):
        if self.rng.random() < 0.5:
            label = self.rng.choice(self.records)["meta"]["label"]
            doomed = {one["key"] for one in self.records if one["meta"]["label"] == label}
            version = tarlake.delete(self.url, where=f"label = {label}")
        else:
            doomed = {one["key"] for one in self.rng.choices(self.records, k=3)}
            version = tarlake.delete(self.url, keys=doomed)
        self.is_open &= self.records[-1]["key"] not in doomed
        kept = []
        for (is_doomed, _), stretch in groupby(self.records, lambda one: (one["key"] in doomed, one["run"])):
            if not is_doomed:
                run = self.number()
                kept += [one | {"run": run} for one in stretch]
        self.commit(version, kept)

    def annotate(self):
        rng = self.rng
        name, make = rng.choice(
            [
                ("score", rng.random),
                ("label", lambda: rng.randrange(5)),
                ("note", lambda: "é" * rng.randrange(3)),
            ]
        )
        chosen = rng.sample(self.records, rng.choice([1, len(self.records) // 2 + 1, len(self.records)]))
        values = {one["key"]: make() for one in chosen}
        version = tarlake.annotate(self.url, pl.DataFrame({"key": list(values), name: list(values.values())}))
        changed = [
            one | {"meta": one["meta"] | {name: values[one["key"]]}} if one["key"] in values else one
            for one in self.records
        ]
        self.commit(version, changed)

    def compact(self):
        version = tarlake.compact(self.url, self.rng.choice([8000, 40_000, "1MB"]))
        if version != max(self.versions):
            self.commit(version, self.records)
        assert not versions.load(Store.at(self.url)).pending

    def tag(self):
        name = self.rng.choice("ab")
        if name in self.tags:
            del self.tags[name]
            tarlake.untag(self.url, name)
        else:
            self.tags[name] = self.rng.choice(list(self.versions))
            assert tarlake.tag(self.url, name, self.tags[name]) == self.tags[name]
        self.commit(max(self.versions) + 1, self.records)

    def restore(self):
        target = self.rng.choice([*self.versions, *self.tags])
        self.commit(tarlake.restore(self.url, target), self.versions[self.tags.get(target, target)])
        self.is_open = False

    def gc(self):
        keep = self.rng.randint(1, 3)
        expired = json.loads(run("gc", self.url, "--keep", keep, "--yes", "--json").stdout)["versions"]
        assert expired == [one for one in sorted(self.versions)[:-keep] if one not in self.tags.values()]
        for version in expired:
            del self.versions[version]

    def step(self):
        names = ["append", "append", "tag", "restore", "gc", "compact", "compact"]
        name = self.rng.choice(names + ["delete", "delete", "annotate", "annotate"] * bool(self.records))
        before = fingerprints(self.url)
        getattr(self, name)()
        self.done.add(name)
        if name != "restore":
            assert (fingerprints(self.url) == before) == (name not in ("append", "delete"))


def fingerprints(url):
    data = tarlake.open(url)
    views = [data, data[1::2], data.windows(1, pad=True), data[:1].partition(0, 1) if len(data) else data]
    return [view._view.fingerprint for view in views]


def check(url, version, records):
    data = tarlake.open(url, version)
    np.testing.assert_equal(
        list(data), [{"__key__": one["key"], "x": one["x"], "txt": one["key"]} for one in records]
    )
    rows = data.index().collect().to_dicts()
    expected = [{"key": one["key"], "sequence": one["sequence"], **one["meta"]} for one in records]
    assert [{name: value for name, value in row.items() if value is not None} for row in rows] == expected
    for name, column in data.schema.metadata.items():
        values = [one["meta"].get(name) for one in records]
        assert [example.get(name) for example in data.select(name)] == values
        assert column.nullable or None not in values
    sequences = [
        np.concatenate([one["x"] for one in own]) for _, own in groupby(records, lambda one: one["run"])
    ]
    windows = [x[start : start + 2] for x in sequences for start in range(len(x) - 1)]
    if windows:
        np.testing.assert_equal([example["x"] for example in data.windows(2).select("x")], windows)
    summary = summarize(Store.at(url), versions.load(Store.at(url), version))
    assert [summary[name] for name in ("records", "sequences", "rows")] == [
        len(records),
        len(sequences),
        sum(map(len, sequences)),
    ]
    if records and not summary["stats_include_deleted"]:
        x = np.concatenate(sequences).astype(float)
        for name, value in {
            "mean": x.mean(0),
            "std": x.std(0),
            "min": x.min(0),
            "max": x.max(0),
            "count": len(x),
        }.items():
            np.testing.assert_allclose(data.stats["x"][name], value, rtol=1e-9, atol=1e-9)


def check_by_the_page(folder, version, records):
    found = [
        (one["key"], one["fields"]["x"], one["meta"], one["begins"])
        for one in format_reader.read_records(folder, version)
    ]
    begins = [not at or records[at - 1]["run"] != one["run"] for at, one in enumerate(records)]
    np.testing.assert_equal(
        found, [(one["key"], one["x"], one["meta"], first) for one, first in zip(records, begins)]
    )


def play(url, seed, steps, monkeypatch):
    monkeypatch.setattr(segments, "_INLINE_BYTES", 700)
    model = Model(url, seed)
    for _ in range(steps):
        model.step()
        check(url, max(model.versions), model.records)
    for version, records in model.versions.items():
        check(url, version, records)
        assert problems(url, version) == []
    for name, version in model.tags.items():
        check(url, name, model.versions[version])
    return model


@pytest.mark.parametrize("seed", [1, 2])
def test_every_version_reads_as_the_model_does(tmp_path, seed, monkeypatch):
    model = play(tmp_path / "data", seed, 40, monkeypatch)
    assert len(model.done) >= 6
    for version, records in model.versions.items():
        check_by_the_page(model.url, version, records)
    version, records = max(model.versions.items(), key=lambda pair: len(pair[1]))
    tarlake.copy(tarlake.open(model.url, version), tmp_path / "copy", shard_size=9000)
    check(tmp_path / "copy", 1, records)
    check_by_the_page(tmp_path / "copy", 1, records)


def test_every_version_reads_as_the_model_does_on_s3(bucket, monkeypatch):
    assert {"delete", "annotate", "compact"} <= play(f"{bucket}/data", 7, 12, monkeypatch).done
