"""Small datasets whose every value tells its record's number."""

import numpy as np

import tarlake


def write(url, numbers, mode="append", **options):
    with tarlake.Writer(url, mode, **options) as writer:
        for number in numbers:
            fields = {"x.npy": np.full(3, number, np.float64), "txt": f"text of <{number}>"}
            writer.write(key(number), fields, {"label": number % 3, "owner": f"owner <{number}>"})
    return writer.version


def key(number):
    return f"{number:06d}"


def numbers(url, version=None):
    examples = list(tarlake.open(url, version))
    for example in examples:
        number = int(example["__key__"])
        assert (example["x"].tolist(), example["txt"]) == ([number] * 3, f"text of <{number}>")
    return [int(example["__key__"]) for example in examples]


def column(url, name):
    return tarlake.open(url).index().collect()[name].to_list()


def before(monkeypatch, module, name, action):
    """Run `action` once, just before the next call of that function. The list gets its result."""
    real = getattr(module, name)
    hits = []

    def interrupted(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        hits.append(action())
        return real(*arguments, **options)

    monkeypatch.setattr(module, name, interrupted)
    return hits
