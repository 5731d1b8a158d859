import io
import pickle

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image

import tarlake
from tarlake import transforms as T


def picture(mode="RGB", size=(12, 8), format="PNG"):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 4), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format)
    return file.getvalue()


def dataset(url, records):
    with tarlake.Writer(url) as writer:
        for number, fields in enumerate(records):
            writer.write(f"k{number}", {"cls": number, **fields})
    return tarlake.open(url)


def first(stream):
    return next(iter(stream))


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("options", "spec"), [({}, "torchrgb8"), ({"scale": True}, "torchrgb"), ({"mode": "RGBA"}, "torchrgba8")]
)
def test_pixels_are_those_of_webdataset(tmp_path, options, spec):
    files = [
        *map(picture, ["RGB", "L", "RGBA", "P", "1"]),
        picture("CMYK", format="JPEG"),
        picture(format="WEBP"),
    ]
    data = dataset(tmp_path, [{"left.png": file} for file in files])
    expected = torch.stack([webdataset.imagehandler(spec)("png", file) for file in files])
    decode = pickle.loads(pickle.dumps(T.from_config({"name": "DecodeImage", **options})))
    torch.testing.assert_close(
        first(data.stream(shuffle=False).map(decode))["left"], expected, atol=0, rtol=0
    )
    assert torch.equal(decode.batch({"png": files})["png"], expected)
    for transform in (decode, T.DecodeImage("left", **options)):
        singles = [one["left.png"] for one in data.to_webdataset().map(transform)]
        assert np.array_equal(singles, expected)


def test_size_keeps_the_centre_and_makes_any_pictures_stack(tmp_path):
    wide = np.zeros((10, 30, 3), np.uint8)
    wide[:, 8:22] = 200
    data = dataset(tmp_path, [{"png": wide}, {"png": wide.transpose(1, 0, 2)}, {}])
    stream = data.stream(shuffle=False).map(T.DecodeImage(size=(4, 5)))
    batch = first(stream.map(lambda example: example))
    assert batch["png"].shape == (3, 3, 4, 5)
    assert [one.unique().tolist() for one in batch["png"][:, :, 1:3, 1:4]] == [[200], [200], [0]]
    assert batch["png_length"].tolist() == [3, 3, 0]
    assert stream.spec()["png"].dtype == torch.uint8


def test_pictures_of_several_sizes_are_a_list_until_a_function_crops_them(tmp_path):
    data = dataset(tmp_path, [{"png": picture(size=size)} for size in ((5, 6), (7, 4))])
    stream = data.stream(shuffle=False).map(T.DecodeImage(mode="L"))
    assert [one.shape for one in first(stream)["png"]] == [(1, 6, 5), (1, 4, 7)]
    assert first(stream.map(lambda one: {"png": one["png"][:, :3, :3]}))["png"].shape == (2, 1, 3, 3)


def test_sixteen_bits_are_never_clipped(tmp_path):
    depth = np.arange(0, 60_000, 2500, np.uint16).reshape(4, 6)
    data = dataset(tmp_path, [{"depth.png": depth}])
    with pytest.raises(tarlake.InputError, match=r"'k0'.*mode='I;16'"):
        first(data.stream().map(T.DecodeImage()))
    assert first(data.stream().map(T.DecodeImage(mode="I;16")))["depth"].tolist() == [[depth.tolist()]]
    assert T.DecodeImage("depth", 2, "I;16")(data[0])["depth"].min() > 255


@pytest.mark.parametrize("file", [b"", b"%!PS-Adobe-3.0 EPSF-3.0\n", picture()[:80]])
def test_a_bad_picture_is_named(tmp_path, file):
    with pytest.raises(tarlake.DamageError, match=r"record 'k1'.*field 'png'"):
        first(dataset(tmp_path, [{"png": picture()}, {"png": file}]).stream().map(T.DecodeImage()))


def test_a_wrong_field_fails_when_the_pipeline_is_built(tmp_path):
    stream = dataset(tmp_path, [{"x.npy": np.zeros(3)}]).stream()
    for field, message in ((None, "finds no picture"), ("jpg", "needs 'jpg'"), ("x", "an array already")):
        with pytest.raises(tarlake.InputError, match=message):
            stream.map(T.DecodeImage(field))
