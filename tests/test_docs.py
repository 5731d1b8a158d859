import json
import re

import numpy as np
import pytest
import zstandard

import tarlake
from tests.preview.pages import noise, picture_file
from tests.support.docs import ROOT, run_page
from tests.support.foreign import write_tar
from tests.support.reading import write_numbers

PAGES = ["README.md", "CONTRIBUTING.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def test_the_readme_runs(tmp_path):
    rows = [{"text": "The heron crosses the lake.\n" * 30, "quality": at / 4} for at in range(5)]
    (tmp_path / "web.jsonl").write_text("\n".join(map(json.dumps, rows)))
    picture = picture_file(noise(20, 30, 3), "JPEG")
    for folder in ("photos/cat", "photos/dog", "shards"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(10):
        (tmp_path / f"photos/{'dog' if number < 3 else 'cat'}/{number}.jpg").write_bytes(picture)
        write_tar(
            tmp_path / f"shards/{number:04d}.tar", {f"{number}.jpg": picture, f"{number}.txt": b"noise"}
        )
    found = run_page("README.md", tmp_path, {"gpt2": "char"})
    assert (found["images"].shape, found["labels"].sum()) == ((10, 3, 224, 224), 3)
    assert found["state"]["position"] == 10
    assert next(iter(found["web"]))["input_ids"].shape == (2, 1024)
    assert next(iter(found["captioned"]))["jpg"].shape == (10, 3, 224, 224)


def test_the_page_on_reading_adds_noise_of_the_size_that_it_says(tmp_path):
    found = run_page("docs/reading.md", tmp_path)
    assert found["year"].min() >= 1950
    assert 0.8 < (found["noisy"].numpy() - np.arange(9)).std(1, ddof=1).mean() < 1.1


def test_the_page_on_distributed_training_resumes_and_mixes(tmp_path):
    found = run_page("docs/distributed.md", tmp_path)
    assert json.loads(found["checkpoint"])["position"] == 8 * 50
    assert (len(found["sources"]), (found["many"]["x"] % 10 > 0).all()) == (5000, True)


def test_the_page_on_transforms_jitters_and_drops(tmp_path):
    found = run_page("docs/transforms.md", tmp_path)
    batch = found["batch"]
    numbers = batch["__index__"]
    assert batch["__valid__"].tolist() == (numbers > 0).tolist()
    assert 0 < (batch["x"] - numbers[:, None]).abs().max() <= 0.1
    assert found["stream"].metrics()["jittered"] == 9


@pytest.mark.parametrize(
    ("page", "dataset", "records"),
    [("writing", "episodes", 3), ("writing-at-scale", "weather", 4 * 24), ("python", "digits", 100)],
)
def test_a_page_on_writing_commits_its_records(page, dataset, records, tmp_path):
    run_page(f"docs/{page}.md", tmp_path)
    assert len(tarlake.open(tmp_path / dataset)) == records


def test_the_modality_of_the_contributors_guide_works(tmp_path):
    assert run_page("CONTRIBUTING.md", tmp_path)["batch"]["drift"].shape == (4, 3, 2)


def test_the_page_on_text_runs(tmp_path, bucket):
    for name in ("input.txt", "more.txt"):
        (tmp_path / name).write_text("The heron crosses the lake at dawn. " * 5 * (1 + (name == "input.txt")))
    (tmp_path / "dump").mkdir()
    (tmp_path / "dump/a.jsonl.zst").write_bytes(zstandard.compress(b'{"content": "a heron"}'))
    assert len(run_page("docs/text.md", tmp_path, {"s3://bucket": bucket})["data"].windows(1)) == 36 * 15
    assert len(tarlake.open(f"{bucket}/web").windows(1)) == 4


def test_the_page_on_the_command_line_runs(tmp_path, bucket, s3_server):
    write_numbers(f"{bucket}/name", 3)
    for _ in range(3):
        write_numbers(tmp_path / "data", 3, mode="overwrite")
    places = {"s3://bucket": bucket, "http://localhost:9000": s3_server.endpoint, "anon=true": "anon=false"}
    run_page("docs/cli.md", tmp_path, places)
    assert len(list(tmp_path.glob("data/shards/*"))) == 2


def test_the_page_on_arrays_runs(tmp_path):
    np.save(tmp_path / "features.npy", np.zeros((5, 3)))
    np.save(tmp_path / "moving_mnist.npy", np.zeros((2, 6, 4, 4), np.uint8))
    np.savez(tmp_path / "mnist.npz", x_train=np.zeros((7, 4)), y_train=np.zeros(7), x_test=np.zeros((1, 4)))
    run_page("docs/arrays.md", tmp_path)
    assert [len(tarlake.open(tmp_path / "data" / name)) for name in ("features", "clips", "train")] == [
        5,
        6,
        7,
    ]


def test_the_reference_names_everything_that_is_exported():
    page = (ROOT / "docs/python.md").read_text()
    names = {*tarlake.__all__, *tarlake.transforms.__all__} - {"__version__"}
    assert not [name for name in names if not re.search(rf"`(tarlake\.)?{name}\b", page)]


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
