import gzip
import io
import json
import re
import shutil
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import tarlake
from tarlake.preview import document
from tarlake.storage.store import Store
from tests.cli.commands import modules_after, run
from tests.preview.pages import Page, examples, noise, one_record, page, picture_file
from tests.support.docs import run_page
from tests.support.foreign import write_tar

MARKUP = "</title></pre>\"'><script>alert(1)</script><img src=x onerror=alert(1)>&amp;[bold]$x$"
CODES, ESCAPED = "\x1b[2J\x07\r\x9b\u202e", r"\x1b[2J\x07\r\x9b\u202e"


def numbered(url, count, **options):
    with tarlake.Writer(url, **options) as writer:
        for number in range(count):
            writer.write(f"clip-{number:04d}", {"cls": number}, {"number": number})
    return url


@pytest.fixture
def fetched(monkeypatch):
    """The bytes that are read, by the file's suffix."""
    sizes = Counter()

    def counting(read):
        def counted(store, path, *bounds):
            content = read(store, path, *bounds)
            sizes[path.rpartition(".")[2]] += len(content)
            return content

        return counted

    for name in ("read", "read_range"):
        monkeypatch.setattr(Store, name, counting(getattr(Store, name)))
    return sizes


def test_records_are_chosen_by_key_number_count_and_version(url):
    numbered(url, 30, shard_size="10KB")
    numbered(url, 2, mode="overwrite")

    def shown(*options):
        found = examples(url, "--version", 1, *options)
        assert all(one["key"] == f"clip-{one['number']:04d}" for one in found)
        return [one["fields"]["cls"]["value"] for one in found]

    assert shown() == [0, 1, 2]
    assert shown("clip-0023") == [23]
    assert shown("clip-0003", "-n", 20) == list(range(3, 23))
    assert shown("--start", -2) == [28, 29]
    assert len(examples(url)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["7"], "has the key '7'. `tarlake query` lists the keys. For the record with that number"),
        (["\udce9"], "has the key '\\udce9'"),
        (["clip-0001", "--start", 0], "Pass one of them"),
        (["--start", 2], "from -2 to 1"),
        (["--count", 0], "from 1 to 200"),
        (["--html", "."], "Cannot write the page"),
    ],
)
def test_bad_input_is_explained(tmp_path, options, message):
    assert message in run("show", numbered(tmp_path / "data", 2), *options, status=2).stderr


@pytest.mark.parametrize("fault", ["altered", "cut", "missing"])
def test_damage_ends_the_command_and_leaves_no_page(tmp_path, fault):
    url = one_record(tmp_path, {"txt": "a caption"})
    (shard,) = url.glob("shards/*")
    content = shard.read_bytes()
    shard.write_bytes(content[:515] if fault == "cut" else content.replace(b"a caption", b"a captain"))
    if fault == "missing":
        shard.unlink()
    assert shard.name in run("show", url, "--html", tmp_path / "page.html", status=1).stderr
    assert not (tmp_path / "page.html").exists()


@pytest.fixture
def hostile(tmp_path):
    """Markup and control codes wherever a dataset holds text."""
    text = MARKUP + CODES
    members = {f"{CODES}<b>.txt": f"{text}\nforged".encode(), f"{CODES}<b>.<u>{CODES}": text.encode()}
    members[f"{CODES}<b>.json"] = json.dumps({text: "\ud800"}).encode()
    write_tar(tmp_path / "0.tar", members)
    run("adopt", tmp_path / "0.tar", tmp_path / "<s>adopted", "--workers", 1)
    channels = {
        name: {"names": [text[40:]]} for name in ("fields", "constant_fields", "scalars", "constant_scalars")
    }
    well = {"dataset_name": text, "grid_type": "", "spatial_dims": [], "stats_from": None, **channels}
    with tarlake.Writer(tmp_path / "<s>written", timed=["fields"]) as writer:
        fields = {"fields.npy": noise(2, 5, 5, 1), "tokens.npy": np.arange(len(text)), "words.npy": [text]}
        writer.write("<s>", fields, {text: text}, sequence=text)
        writer.add_asset("well.json", json.dumps(well).encode())
        writer.add_asset("tokenizer.json", json.dumps({"kind": "char", "characters": text}).encode())
    return [tmp_path / "<s>adopted", tmp_path / "<s>written"]


def test_text_stays_text_in_the_terminal(hostile):
    for url in hostile:
        printed = run("show", url).stdout
        assert f"    {MARKUP}{ESCAPED}\n" in printed
        assert "\nforged" not in printed
        for output in (printed, run("show", url, "--json").stdout):
            assert output.replace("\n", "").isprintable()


def test_text_stays_text_in_the_page_and_the_notebook(hostile, tmp_path):
    for url in hostile:
        whole = page(url, tmp_path)
        assert MARKUP + ESCAPED in whole.text
        assert "default-src 'none'" in whole.all("meta")[1]["content"]
        for drawn in (whole, Page(tarlake.open(url)._repr_html_())):
            assert url.name in drawn.text
            assert not {"script", "s", "u", "a", "link"} & {name for name, _ in drawn.elements}
            assert not [name for _, found in drawn.elements for name in found if name.startswith("on")]
            assert all(one["src"].startswith("data:image/png;base64,") for one in drawn.all("img"))
            assert drawn.markup.replace("\n", "").isprintable()
            assert not re.search(r"https?:|url\(|@import", drawn.markup)


def test_histograms_count_every_record_once(tmp_path):
    rng = np.random.default_rng(0)
    ages, scores = rng.integers(-5, 90, 300).tolist(), rng.normal(size=300).tolist()
    scores[:3] = None, float("nan"), float("inf")
    with tarlake.Writer(tmp_path / "data", shard_size="100KB") as writer:
        for at in range(300):
            late = {"late": True} if at >= 290 else {}
            meta = {"age": ages[at], "score": scores[at], "word": f"w{at * at % 17}", **late}
            writer.write(f"{at}", {"cls": at}, meta)
    drawn = page(tmp_path / "data", tmp_path)
    bins = [one["title"].replace(":", "").split() for one in drawn.all("span") if "style" in one]
    for low, _, high, count in bins[:-24]:
        assert int(count) == sum(int(low) <= age <= int(high) for age in ages)
    assert sum(int(one[-1]) for one in bins[:-24]) == 300
    assert [int(one[-1]) for one in bins[-24:]] == np.histogram(scores[3:], 24)[0].tolist()
    words = sorted(Counter(at * at % 17 for at in range(300)).values())
    for text in ("All 300 records.", "1 null, 2 NaN or infinite", "290 null"):
        assert text in drawn.texts
    assert f"{sum(words[:-5])} with {len(words) - 5} other values" in drawn.texts


def test_a_dataset_of_many_shards_is_sampled_from_end_to_end(tmp_path, fetched):
    url = numbered(tmp_path / "data", 100, shard_size=1)
    indexes = [path.stat().st_size for path in url.glob("_index/*")]
    drawn = page(url, tmp_path, "-n", 1)
    assert "A sample of 32 of the 100 records." in drawn.texts
    assert "99" in drawn.texts
    assert fetched["parquet"] <= 33 * max(indexes)


def test_little_of_a_large_record_is_read(tmp_path, fetched):
    size = 40 << 20
    zeros = np.zeros(size, np.uint8)
    fields = {"clip.npy": zeros.reshape(-1, 64, 64), "row.npy": zeros, "txt": "a" * size}
    fields |= {
        "volume.npy": zeros.view(np.float32).reshape(10, 64, 128, 128),
        "png": b"\x89PNG" + bytes(size),
    }
    shown = examples(one_record(tmp_path, fields))[0]["fields"]
    assert [one["kind"] for one in shown.values()] == ["frames", "curve", "text", "field", "bytes"]
    assert shown["png"]["notes"][-1] == "Not drawn, as that would take over 32.0 MB at once."
    assert 0 < fetched["tar"] < 4 << 20


def test_a_huge_picture_is_drawn_from_some_of_its_lines(tmp_path, fetched):
    picture = np.add.outer(np.arange(6720) // 30, np.arange(6720) // 210).astype(np.uint8)
    (drawn,) = page(one_record(tmp_path, {"slide.npy": picture}), tmp_path).pictures()
    assert np.array_equal(drawn[..., 0], picture[::30, ::30])
    assert fetched["tar"] < picture.size / 2


def test_what_expands_is_not_expanded(tmp_path):
    zeros = np.zeros(100 << 20, np.uint8)
    np.savez_compressed(archive := io.BytesIO(), zeros)
    Image.new("1", (8000, 8000)).save(picture := io.BytesIO(), "PNG")
    members = {"a.txt.gz": gzip.compress(zeros, 1), "a.npz": archive.getvalue(), "a.png": picture.getvalue()}
    write_tar(tmp_path / "0.tar", members)
    run("adopt", tmp_path / "0.tar", tmp_path / "data", "--workers", 1)
    tracemalloc.start()
    shown = examples(tmp_path / "data")[0]["fields"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 << 20
    assert shown["txt"]["notes"] == ["Only its start."]
    assert "over 32.0 MB" in shown["npz"]["notes"][-1]
    assert "over 50,000,000 pixels" in shown["png"]["notes"][-1]


def test_a_full_page_says_that_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "_MOST_BYTES", 1)
    drawn = page(numbered(tmp_path / "data", 5), tmp_path)
    assert len(drawn.all("article")) == 1
    assert "The page ends here" in drawn.text


def test_a_missing_extra_is_named_and_the_rest_is_drawn(tmp_path, monkeypatch):
    film = noise(2, 16, 16, 3)
    fields = {"png": picture_file(film[0]), "camera.jpg": film, "flac": b"fLaC", "raw.npy": film[1]}
    url = one_record(tmp_path, fields, timed=["camera"])
    with monkeypatch.context() as patch:
        for module in ("PIL.Image", "soundfile"):
            patch.setitem(sys.modules, module, None)
        printed, drawn = run("show", url).stdout, page(url, tmp_path)
    for text in (printed, drawn.text):
        assert re.findall(r"needs the `(\w+)` extra", text) == ["images", "images", "audio"]
    assert np.array_equal(drawn.pictures(), film[1:])


def test_arrays_are_drawn_without_torch_or_any_extra(tmp_path):
    fields = {
        "frames.npy": noise(2, 32, 32),
        "features.npy": noise(2, 99),
        "tokens.npy": np.uint16([4273, 797]),
    }
    url = one_record(tmp_path, fields, {"label": 1}, timed=["frames", "features"])
    modules = modules_after("show", url, "a", "--html", tmp_path / "page.html")
    assert not modules & {"torch", "PIL", "numba", "scipy", "av", "soundfile", "h5py", "polars"}


def test_the_notebook_shows_the_view_from_the_manifest_alone(tmp_path):
    fields = {"action.npy": np.zeros((9, 7), np.float32), "txt": "a"}
    url = one_record(tmp_path, fields, {"task": None}, timed=["action"])
    data = tarlake.open(url)
    windows = data.select("action").windows(4)
    shutil.rmtree(url)
    assert Page(data._repr_html_()).texts[0] == "Dataset of 1 record"
    texts = Page(windows._repr_html_()).texts
    assert texts[:2] == ["Dataset of 6 windows", f": version 1 of {url}"]
    assert texts[6:] == [
        "action",
        "npy",
        "float32",
        "[4, 7]",
        "timed",
        "task",
        "metadata",
        "null",
        "nullable",
    ]


def test_the_manual_runs(tmp_path):
    numbered(tmp_path / "data", 50)
    run_page("docs/show.md", tmp_path)
    assert len(Page((tmp_path / "data.html").read_text()).all("article")) == 24


def test_every_real_shard_is_shown(shared, tmp_path):
    shards = sorted((shared / "wds").iterdir())
    assert shards
    for shard in shards:
        run("adopt", shard, url := tmp_path / shard.name, "--workers", 1)
        assert tarlake.open(url)[0]["__key__"] in page(url, tmp_path, "-n", 2).texts
