import torch

from tests.support.docs import run_page
from tests.support.examples import losses_of
from tests.support.pictures import file_of, folder_of, photo


def test_the_classifier_learns_to_tell_three_shapes_apart():
    assert losses_of("train_classifier.py", "--epochs", 4, label="validation accuracy")[-1] > 0.9


def test_the_page_runs(tmp_path):
    files = {f"{'ab'[at % 2]}/{at}.jpg": file_of(photo(30 + at, 40), "JPEG") for at in range(12)}
    folder_of(tmp_path / "photos", files)
    found = run_page("docs/images.md", tmp_path)
    assert (found["images"].shape[1:], found["images"].dtype) == ((3, 224, 224), torch.float32)
    assert set(found["labels"].tolist()) == {0, 1}
    assert found["centre"].shape == (3, 224, 224)
