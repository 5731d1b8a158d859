import sys

import numpy as np
import pytest

from tarlake import TarlakeError
from tarlake.manifests import schema
from tarlake.shards import codecs, npy, pictures


@pytest.mark.parametrize(
    ("extension", "value"),
    [("txt", "é"), ("cls", -3), ("json", {"a": [1.5]}), ("mp", [b"a"]), ("bin", b"\0"), ("npy", np.eye(2))],
)
@pytest.mark.parametrize("compression", ["", ".gz"])
def test_a_decoder_gives_back_what_was_encoded(extension, value, compression):
    extension += compression
    codec = codecs.codec_of(extension, timed=False)
    encoded = codecs.encoder(extension, codec)(value)
    np.testing.assert_equal(
        codecs.for_reading(extension, codec.name).decode(encoded.head + encoded.body), value
    )


@pytest.mark.parametrize(
    "dtype", ["bool", "uint16", "complex64", "<U3", "S2", "M8[ms]", [("é", "<f4", (2,))]]
)
def test_a_dtype_survives_its_name_in_the_schema(dtype):
    assert npy.parse_dtype(npy.dtype_name(np.dtype(dtype))) == np.dtype(dtype)


def test_without_pillow_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(TarlakeError, match=r"\[images\]"):
        pictures.encode(np.zeros((2, 2), np.uint8), "png")


def test_a_manifest_may_name_exactly_the_codecs_that_exist():
    assert codecs.BY_NAME.keys() == schema.CODECS
