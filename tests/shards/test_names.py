import pytest

from tarlake import InputError
from tarlake.shards import names


@pytest.mark.parametrize(
    ("label", "name", "extension"),
    [
        ("frames.npy", "frames", "frames.npy"),
        ("observation.state.npy", "observation.state", "observation.state.npy"),
        ("jpg", "jpg", "jpg"),
        ("txt.gz", "txt", "txt.gz"),
        ("Caption.TXT.GZ", "Caption", "caption.txt.gz"),
        ("Left.JPG", "Left", "left.jpg"),
    ],
)
def test_a_fields_name_is_its_label_less_the_codec_suffix(label, name, extension):
    assert names.split_field(label) == (name, extension)


@pytest.mark.parametrize(
    "label",
    ["", ".npy", "a.", "a..npy", "a/b", "a b", "a\n", "x" * 101, "İ" * 50, "gz", "a.gz.gz", "pth.gz", 3],
)
def test_a_label_that_other_readers_would_mistake_is_refused(label):
    with pytest.raises(InputError, match="field"):
        names.split_field(label)


@pytest.mark.parametrize(
    "key",
    [
        *["", "/a", "a/", "a//b", "../a", "a/../b", "./a", "C:/a", "a\\b", "a\n", "a\0", "\udcff"],
        *[
            "clip.1",
            "a/.b",
            ".git/a",
            "__a",
            "__a__/b",
            "k" * 252,
            "é" * 126,
            "k" * 256 + "/a",
            "k/" * 512 + "a",
        ],
    ],
    ids=lambda key: ascii(key[:12]),
)
def test_a_key_that_other_readers_would_mistake_is_refused(key):
    with pytest.raises(InputError, match="keep this name as metadata"):
        names.check_key(key, len("txt"))
