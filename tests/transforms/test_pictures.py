import colorsys
import io
import pickle
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import tarlake
from tarlake import native
from tarlake import transforms as T
from tarlake.shards import picture_files
from tarlake.transforms.pictures import threads
from tests.cli.commands import run
from tests.support import lerobot
from tests.support.foreign import write_tar
from tests.support.pictures import file_of, huge_png, photo, psnr

PIXELS = photo(45, 60)
JPEG = file_of(PIXELS, "JPEG")
PNG = file_of(PIXELS)


@pytest.fixture(params=["kernel", "python"])
def either_way(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(native, "kernel", None)


def dataset(url, values, label="image.anypic", **options):
    with tarlake.Writer(url, **options) as writer:
        for number, value in enumerate(values):
            writer.write(f"k{number}", {"cls": number} | ({} if value is None else {label: value}))
    return tarlake.open(url)


def whole(data, *transforms, **options):
    """All examples as one batch of arrays."""
    stream = data.stream(len(data), shuffle=False, format="numpy", **options)
    for transform in transforms:
        stream = stream.map(transform)
    (batch,) = stream
    return batch


def shown(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def pillows_crop(picture, box, height, width):
    top, left, rows, columns = map(int, box)
    return picture.crop((left, top, left + columns, top + rows)).resize((width, height), Image.BILINEAR)


def test_random_resized_crops_of_photographs_are_within_45_db_of_pillows(tmp_path, either_way):
    files = [file_of(photo(375, 500), "JPEG", quality=quality) for quality in (75, 95)] * 3
    batch = whole(dataset(tmp_path, files), T.RandomResizedCrop(224))
    assert (batch["image"].shape, batch["image"].dtype) == ((6, 224, 224, 3), np.uint8)
    assert len(np.unique(batch["image_box"], axis=0)) == 6
    for file, found, box in zip(files, batch["image"], batch["image_box"]):
        assert psnr(found, pillows_crop(shown(file), box, 224, 224)) > 45


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_kind_of_file_comes_upright_and_as_pillow_shows_it(tmp_path, either_way):
    files = [file_of(PIXELS, "JPEG", mode) for mode in ("L", "CMYK")]
    files += [file_of(PIXELS, "PNG", mode) for mode in ("1", "P", "LA", "RGBA")]
    files += [file_of(PIXELS, kind) for kind in ("WEBP", "GIF", "BMP")]
    files += [file_of(PIXELS, "JPEG", progressive=True), file_of(PIXELS, mode="P", transparency=b"\0\7")]
    files += [file_of(PIXELS, kind, orientation=tag) for kind in ("JPEG", "PNG", "TIFF") for tag in range(9)]
    data = dataset(tmp_path, files, "image.jpg")
    crops = whole(data, T.RandomResizedCrop((20, 30)))
    plain = whole(data, T.RandomFlip(0))
    for file, crop, box, picture in zip(files, crops["image"], crops["image_box"], plain["image"]):
        np.testing.assert_array_equal(picture, shown(file))
        assert psnr(crop, pillows_crop(shown(file), box, 20, 30)) > 45


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_of_grey_are_scaled_and_not_clipped_to_white(kind):
    file = file_of(PIXELS[..., 0].astype(np.uint16) * 257, kind)
    np.testing.assert_array_equal(T.RandomFlip(0)({"image": file})["image"], PIXELS[..., [0, 0, 0]])


def test_boxes_have_the_areas_ratios_and_places_that_were_asked_for():
    batch = {"image": np.zeros((2000, 1, 1), np.uint8).repeat(100, 1).repeat(100, 2)}
    boxes = T.RandomResizedCrop(1, (0.1, 0.4), (0.5, 2)).batch(batch, rng=0)["image_box"].numpy()
    top, left, height, width = boxes.T
    quarters = [0, 0.25, 0.5, 0.75, 1]
    np.testing.assert_allclose(np.quantile(height * width, quarters), np.linspace(1000, 4000, 5), atol=120)
    np.testing.assert_allclose(
        np.quantile(np.log2(width / height), quarters), np.linspace(-1, 1, 5), atol=0.1
    )
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 100, 100)
    thin = T.RandomResizedCrop(4, (0.9, 1))({"image": np.zeros((6, 100), np.uint8)})
    assert thin["image_box"].tolist() == [0, 46, 6, 8]


def test_resize_and_center_crop_make_pictures_of_any_size_stack(tmp_path, either_way):
    files = [JPEG, file_of(photo(70, 30)), file_of(photo(9, 9))]
    data = dataset(tmp_path, files)
    assert [one.shape for one in whole(data, T.Resize(20))["image"]] == [
        (20, 26, 3),
        (46, 20, 3),
        (20, 20, 3),
    ]
    batch = whole(data, T.Resize(20), T.CenterCrop(16))
    for file, found, size, corner in zip(
        files, batch["image"], [(26, 20), (20, 46), (20, 20)], [(2, 5), (15, 2), (2, 2)]
    ):
        assert (
            psnr(found, pillows_crop(shown(file).resize(size, Image.BILINEAR), (*corner, 16, 16), 16, 16))
            > 45
        )
    padded = whole(data, T.CenterCrop((11, 34)))["image"]
    np.testing.assert_array_equal(padded[0], np.asarray(shown(JPEG))[17:28, 13:47])
    np.testing.assert_array_equal(padded[2], np.pad(photo(9, 9), [(1, 1), (12, 13), (0, 0)]))


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_the_frames_of_a_clip_share_one_draw(tmp_path, channels):
    clips = np.random.default_rng(0).integers(0, 256, (8, 3, 20, 24, *channels), np.uint8)
    data = dataset(tmp_path, clips, "frames.npy", timed=["frames"])
    batch = whole(data, T.RandomResizedCrop(12, field="frames"), T.RandomFlip(field="frames"))
    assert batch["frames"].shape == (8, 3, 12, 12, *channels)
    assert set(batch["frames_flipped"]) == {False, True}
    for clip, found, box, flipped in zip(
        clips, batch["frames"], batch["frames_box"], batch["frames_flipped"]
    ):
        planes = np.moveaxis(clip.reshape(3, 20, 24, -1), 3, 1).reshape(-1, 20, 24)
        expected = np.array([pillows_crop(Image.fromarray(plane), box, 12, 12) for plane in planes])
        found = np.moveaxis(found.reshape(3, 12, 12, -1), 3, 1).reshape(-1, 12, 12)
        assert psnr(found[..., ::-1] if flipped else found, expected) > 45


def test_padding_is_no_part_of_a_picture_and_a_clip_keeps_its_length(tmp_path):
    white = [np.full((height, 8, 3), 255, np.uint8) for height in (4, 30)]
    batch = whole(dataset(tmp_path / "a", [*white, None], "image.npy"), T.RandomResizedCrop(6))
    assert [np.unique(one).tolist() for one in batch["image"]] == [[255], [255], [0]]
    assert batch["image_length"].tolist() == [6, 6, 0]
    clips = [np.full((length, 8, 8, 3), 200, np.uint8) for length in (1, 3)]
    batch = whole(dataset(tmp_path / "b", clips, "image.npy"), T.Resize(4), T.ColorJitter(0.2, 0.9))
    assert batch["image_length"].tolist() == [1, 3]
    assert batch["image"].any(axis=(2, 3, 4)).tolist() == [[True, False, False], [True, True, True]]


@pytest.mark.parametrize("factor", [0, 0.6, 1.7])
@pytest.mark.parametrize(
    ("name", "enhance"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_a_jitter_is_within_one_level_of_pillows(name, enhance, factor):
    for given in (PIXELS, PIXELS[..., 0]):
        found = T.ColorJitter(**{name: (factor, factor)})({"image": given})["image"]
        np.testing.assert_allclose(found, enhance(Image.fromarray(given)).enhance(factor), atol=1)


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.3])
def test_a_turn_of_hue_is_that_of_colorsys(turn):
    given = PIXELS[::4, ::4]
    expected = []
    for colour in given.reshape(-1, 3).tolist():
        hue, saturation, value = colorsys.rgb_to_hsv(*colour)
        expected.append(colorsys.hsv_to_rgb((hue + turn) % 1, saturation, value))
    found = T.ColorJitter(hue=(turn, turn))({"image": given})["image"]
    np.testing.assert_allclose(found.reshape(-1, 3), expected, atol=1)


def test_each_example_draws_its_own_factor_and_order():
    grey = {"image": np.full((500, 2, 2, 2, 3), 100, np.uint8)}
    found = T.ColorJitter(0.4).batch(grey, rng=0)["image"].numpy().reshape(500, -1)
    assert (found == found[:, :1]).all()
    np.testing.assert_allclose(np.quantile(found, [0, 0.5, 1]), [60, 100, 140], atol=4)
    # Brightness first gives 240 and 255, whose mean is 248. Contrast first gives 160, which becomes white.
    two = {"image": np.tile(np.array([120, 200], np.uint8), (50, 1, 1))}
    assert set(T.ColorJitter((2, 2), (0, 0)).batch(two, rng=0)["image"].flatten().tolist()) == {248, 255}


def test_image_tensor_gives_normalised_floats_with_channels_first(either_way):
    mean = torch.tensor([0.485, 0.456, 0.406])
    std = torch.tensor([0.229, 0.224, 0.225])
    expected = ((torch.tensor(PIXELS) / 255 - mean) / std).permute(2, 0, 1)
    transform = T.ImageTensor(mean.tolist(), std.numpy())
    torch.testing.assert_close(transform.batch({"image": [PNG]})["image"][0], expected)
    clip = torch.tensor(PIXELS).expand(1, 2, -1, -1, -1)
    torch.testing.assert_close(transform.batch({"image": clip})["image"], expected.expand(1, 2, -1, -1, -1))
    np.testing.assert_allclose(
        T.ImageTensor()({"image": PIXELS[..., 0]})["image"], [PIXELS[..., 0] / 255], 1e-6
    )


def augmented(data, **options):
    stream = data.stream(4, seed=1).map(T.RandomResizedCrop(16, **options)).map(T.RandomFlip(**options))
    return stream.map(T.ColorJitter(0.4, 0.4, 0.4, 0.1, **options)).map(T.ImageTensor(0.5, 0.5, **options))


def test_threads_workers_and_the_kernel_do_not_change_a_batch(tmp_path, monkeypatch):
    data = dataset(tmp_path, [JPEG, PNG] * 4)
    expected = torch.cat([batch["image"] for batch in augmented(data, threads=1)])
    assert len(expected.unique(dim=0)) == 8
    assert augmented(data).spec()["image"].shape[-3:] == (3, 16, 16)
    for other in (
        augmented(data, threads=3),
        pickle.loads(pickle.dumps(augmented(data))).loader(num_workers=2),
    ):
        assert torch.equal(torch.cat([batch["image"] for batch in other]), expected)
    monkeypatch.setattr(native, "kernel", None)
    torch.testing.assert_close(torch.cat([batch["image"] for batch in augmented(data)]), expected)


def test_a_saved_pipeline_takes_a_file_an_array_or_a_pillow_image(tmp_path):
    stream = dataset(tmp_path / "data", [PNG]).stream(1).map(T.Resize(20)).map(T.CenterCrop(16))
    stream = stream.map(T.from_config({"name": "ImageTensor", "mean": [0.1, 0.2, 0.3]}))
    T.save(stream, tmp_path / "saved")
    pipeline = T.load(tmp_path / "saved")
    (batch,) = stream
    for example in ({"image": PNG}, {"png": PNG}, {"image": PIXELS}, {"image.png": Image.fromarray(PIXELS)}):
        np.testing.assert_array_equal(pipeline(example)["image"], batch["image"][0])


def test_a_robots_camera_is_cropped_through_its_window(tmp_path):
    source = lerobot.v2(tmp_path / "source", [lerobot.episode(0, 5)], [lerobot.CAMERA])
    run("write", "robot", source, tmp_path / "data", "--workers", 1)
    windows = tarlake.open(tmp_path / "data").windows({lerobot.CAMERA: [-1, 0]})
    batch = whole(windows, T.RandomResizedCrop(8, field=lerobot.CAMERA))
    for clip, found, box in zip(
        whole(windows)[lerobot.CAMERA], batch[lerobot.CAMERA], batch[f"{lerobot.CAMERA}_box"]
    ):
        assert psnr(found, [pillows_crop(Image.fromarray(frame), box, 8, 8) for frame in clip]) > 45


@pytest.mark.parametrize("transform", [T.Resize((45, 60)), T.DecodeImage()], ids=["Resize", "DecodeImage"])
def test_adopted_pictures_of_several_formats_come_as_one_field(tmp_path, transform):
    files = {"0.jpg": JPEG, "1.jpeg": JPEG, "2.png": PNG}
    run("adopt", write_tar(tmp_path / "0.tar", files), tmp_path / "data", "--workers", 1)
    batch = whole(tarlake.open(tmp_path / "data"), transform)
    assert {name for name in batch if not name.startswith("__")} == {"image", "image_length"}
    found = batch["image"] if isinstance(transform, T.Resize) else np.moveaxis(batch["image"], 1, 3)
    np.testing.assert_array_equal(found, [shown(file) for file in files.values()])
    assert batch["__valid__"].all()
    with pytest.raises(tarlake.InputError, match="more than one of 'jpg', 'png'"):
        T.Resize(4)({"jpg": JPEG, "png": PNG})


@pytest.mark.parametrize("kind", [T.RandomResizedCrop, T.Resize, T.DecodeImage])
def test_an_example_with_no_picture_is_never_black_and_valid_unless_that_is_asked_for(tmp_path, kind):
    data = dataset(tmp_path / "data", [JPEG, None])
    stream = data.stream(2, shuffle=False).map(kind(size=8))
    assert [batch["__valid__"].tolist() for batch in stream] == [[True, False]]
    assert stream.metrics()["no_picture"] == 1
    kept = whole(data, kind(size=8, optional=True))
    assert (kept["__valid__"].all(), kept["image_length"][1], kept["image"][1].any()) == (True, 0, False)

    sources = [dataset(tmp_path / name, [file] * 2).stream(4) for name, file in (("a", JPEG), ("b", None))]
    (mixed,) = tarlake.mix(sources).map(kind(size=8))
    assert (mixed["__valid__"].all(), set(mixed["__source__"].tolist())) == (True, {0, 1})


@pytest.mark.parametrize("file", [JPEG[:-200], PNG[:-200], b""], ids=["JPEG", "PNG", "empty"])
def test_a_cut_picture_is_damage_with_its_key_or_a_filler(tmp_path, file, either_way):
    data = dataset(tmp_path, [JPEG, file, PNG])
    corner = T.RandomResizedCrop(8, (0.01, 0.02), threads=2)  # even where the box lies above the cut
    with pytest.raises(tarlake.DamageError, match=r"record 'k1'.*field 'image'.*on_error='skip'"):
        whole(data, corner)
    for transform in (corner, T.Resize(8)):
        batch = whole(data, transform, on_error="skip")
        assert batch["__valid__"].tolist() == [True, False, True]
        np.testing.assert_array_equal(batch["image"][1], batch["image"][0])
    alone = whole(data[1:2], T.Resize(8), T.CenterCrop(4), T.ImageTensor(), on_error="skip")
    assert (alone["__valid__"].tolist(), alone["image"].shape) == ([False], (1, 3, 4, 4))


@pytest.mark.parametrize("transform", [T.CenterCrop(4), T.DecodeImage()], ids=["CenterCrop", "DecodeImage"])
def test_too_many_pixels_are_refused_before_they_are_decoded(tmp_path, monkeypatch, transform):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    sides = JPEG.index(b"\xff\xc0") + 5
    for file in (huge_png(20_000), JPEG[:sides] + b"\x7f\0\x7f\0" + JPEG[sides + 4 :]):
        with pytest.raises(tarlake.InputError, match=r"'k0'.*more than 178,956,970 pixels"):
            whole(dataset(tmp_path, [file], mode="overwrite"), transform)


@pytest.mark.parametrize(("max_bytes", "together"), [("1GB", 3), (2 * 16 * 45 * 60, 2), (1, 1)])
def test_threads_decode_together_as_far_as_the_budget_allows(monkeypatch, max_bytes, together):
    meeting = threading.Barrier(together, timeout=30)
    inside = []
    counts = []
    decoding = threads.Budget.decoding
    load = picture_files.load

    @contextmanager
    def counting(budget, pixels):
        with decoding(budget, pixels):
            inside.append(pixels)
            counts.append(len(inside))
            yield
            inside.pop()

    def load_together(picture):
        meeting.wait()
        load(picture)

    monkeypatch.setattr(threads.Budget, "decoding", counting)
    monkeypatch.setattr(picture_files, "load", load_together)
    T.CenterCrop(4, threads=3, max_bytes=max_bytes).batch({"image": [PNG] * 12})
    assert max(counts) == together


def test_by_default_large_pictures_take_the_threads_that_torch_does(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert [threads.threads_for([bytes(size)] * 256) for size in (900, 40_000)] == [1, 3]


@pytest.mark.parametrize("kind", [T.RandomFlip, T.DecodeImage])
def test_a_batch_of_whole_pictures_stays_within_the_budget(kind):
    transform = kind(field="image", max_bytes=2 * PIXELS.nbytes)
    assert len(transform.batch({"image": [JPEG] * 2})["image"]) == 2
    with pytest.raises(tarlake.InputError, match="max_bytes"):
        transform.batch({"image": [JPEG] * 3})


def test_a_wrong_chain_fails_when_it_is_built(tmp_path):
    stream = dataset(tmp_path, [JPEG]).stream()
    for before, transform, message in (
        (stream, T.Resize(8, field="photo"), "needs 'photo'"),
        (stream, T.Resize(8, field="cls"), "int64"),
        (stream.map(T.CenterCrop(8)).map(T.ImageTensor()), T.RandomFlip(), "`ImageTensor` after"),
        (stream.map(T.DecodeImage(size=8)), T.ColorJitter(0.1), "Take `DecodeImage` out"),
    ):
        with pytest.raises(tarlake.InputError, match=message):
            before.map(transform)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomResizedCrop", {"size": 0}),
        ("RandomResizedCrop", {"size": 8, "scale": (1, 0.5)}),
        ("Resize", {"size": (1, 2, 3)}),
        ("RandomFlip", {"p": "image"}),
        ("ColorJitter", {"hue": 0.6}),
        ("ImageTensor", {"mean": [123.7, 116.3, 103.5]}),
        ("ImageTensor", {"std": 0}),
        ("CenterCrop", {"size": 8, "threads": 0}),
    ],
)
def test_a_wrong_argument_is_named(name, arguments):
    with pytest.raises(tarlake.InputError, match=list(arguments)[-1]):
        getattr(T, name)(**arguments)


@pytest.mark.parametrize("kind", [T.DecodeImage, T.RandomResizedCrop])
def test_a_mix_with_its_pictures_under_two_names_is_refused_and_not_served_black(tmp_path, kind):
    for label in ("jpg", "image.jpg"):
        with tarlake.Writer(tmp_path / label) as writer:
            for key in "abcdefgh":
                writer.write(key, {label: np.full((8, 8, 3), 200, np.uint8)})
    plain = tarlake.open(tmp_path / "jpg")
    named = tarlake.open(tmp_path / "image.jpg")
    with pytest.raises(tarlake.InputError, match="Give them one name"):
        list(tarlake.mix([plain.stream(16), named.stream(16)]).map(kind(size=8)))
    renamed = plain.rename({"jpg": "image"})
    (batch,) = tarlake.mix([renamed.stream(16), named.stream(16)]).map(kind(size=8))
    assert batch["image"].min() == 200
