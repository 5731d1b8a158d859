import io
import json
import re
import wave

import chess
import numpy as np
import pytest
import xxhash
from PIL import ExifTags, Image

import tarlake
from tarlake import transforms as T
from tarlake.writers.well import write_well
from tests.cli.commands import run
from tests.preview.pages import examples, noise, one_record, page, picture_file
from tests.support.foreign import npy, write_tar
from tests.support.well import write_source

SEED = xxhash.xxh3_64_intdigest(b"a") >> 1


def points(path):
    return [(int(x), int(y)) for x, y in re.findall(r"[ML](\d+) (\d+)", path["d"])]


def test_a_game_shows_the_moves_and_board_that_python_chess_gives(tmp_path):
    board = chess.Board()
    moves = [
        board.push_san(san) for san in ["e4", "a6", "e5", "d5", "exd6", "a5", "Nf3", "a4", "Be2", "a3", "O-O"]
    ]
    tokens = np.array([4273, *(1 + 64 * move.from_square + move.to_square for move in moves)], np.uint16)
    url = one_record(tmp_path, {"tokens.npy": tokens})
    ranks = str(board).replace(" ", "").split()
    value = examples(url)[0]["fields"]["tokens"]["value"]
    assert value == {"result": "1-0", "moves": [move.uci() for move in moves], "board": ranks}
    assert f"1  {str(board).splitlines()[-1]}" in run("show", url).stdout
    drawn = page(url, tmp_path)
    places = {(one["x"], one["y"], one["class"]) for one in drawn.all("text")}
    assert places == {
        (str(10 * (at % 8) + 5), str(10 * (7 - at // 8) + 8.3), "white" if piece.color else "black")
        for at, piece in board.piece_map().items()
    }


def test_tokens_are_decoded_and_the_cut_is_told(tmp_path):
    text = "The heron crosses the lake.\n" * 40
    (tmp_path / "input.txt").write_text(text)
    run("write", "text", tmp_path / "input.txt", tmp_path / "data", "--tokenizer", "char")
    field = examples(tmp_path / "data")[0]["fields"]["tokens"]
    assert (field["value"], field["notes"]) == (text[:512], ["The first 512 of 1,120 tokens."])
    assert text[:512] in page(tmp_path / "data", tmp_path).texts


def test_a_tokenizer_of_another_tool_leaves_a_note_and_the_ids(tmp_path):
    url = one_record(tmp_path, {"tokens.npy": [3, 1, 4]}, assets={"tokenizer.json": b"{}"})
    field = examples(url)[0]["fields"]["tokens"]
    assert field["value"] == [3, 1, 4]
    assert "is not a tokenizer" in field["notes"][0]


def test_frames_are_exact_and_the_mask_is_that_of_the_transform(tmp_path):
    clip = noise(9, 32, 48, 3) // 2 + 1
    drawn = np.stack(page(one_record(tmp_path, {"frames.npy": clip}, timed=["frames"]), tmp_path).pictures())
    assert np.array_equal(drawn[:5], clip[::2])
    changed = (drawn[5:] != drawn[:5]).any(-1).reshape(5, 2, 16, 3, 16)
    assert np.array_equal(changed.any((2, 4)), changed.all((2, 4)))
    expected = T.PatchMask(16)({"frames": clip[::2]}, rng=SEED)["mask_idx"]
    assert np.flatnonzero(changed.any((2, 4))).tolist() == expected.tolist()


def test_a_camera_shows_frames_from_first_to_last_and_actions_a_curve_each(tmp_path):
    film, action = noise(21, 12, 10, 3), np.linspace([0, 4], [4, 2], 21)
    url = one_record(tmp_path, {"camera.png": film, "action.npy": action}, timed=["camera", "action"])
    drawn = page(url, tmp_path)
    assert np.array_equal(drawn.pictures(), film[::5])
    assert [(one[0], one[-1]) for one in map(points, drawn.all("path"))] == [
        ((0, 1000), (1000, 0)),
        ((0, 0), (1000, 500)),
    ]


def test_a_feature_map_has_time_to_the_right_and_marks_nan(tmp_path):
    features = np.zeros((40, 6), np.float16)
    features[30, 2], features[5, 4] = 9, np.nan
    drawn = page(one_record(tmp_path, {"features.npy": features}, timed=["features"]), tmp_path)
    colours, strip = drawn.pictures()
    assert np.argwhere((colours != colours[0, 0]).any(-1)).tolist() == [[2, 30], [4, 5]]
    assert colours[4, 5].tolist() == [255, 0, 255]
    assert "NaN or infinite: 1 " in drawn.text
    expected = T.FeatureMask()({"features": features}, rng=SEED)["mask_idx"]
    assert np.flatnonzero(strip[0, :, 2] < 128).tolist() == expected.tolist()


@pytest.mark.parametrize("label", ["waveform.npy", "wav"])
def test_a_waveform_keeps_a_single_spike(tmp_path, label):
    samples = np.zeros(16_000, np.int16)
    samples[12_001] = 20_000
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(samples.tobytes())
    url = one_record(tmp_path, {label: file.getvalue() if label == "wav" else samples}, {"sample_rate": 8000})
    drawn = page(url, tmp_path)
    assert [x for x, y in points(drawn.all("path")[0]) if y != 500] == [pytest.approx(750, abs=2)]
    assert "2 s at 8,000 Hz." in drawn.text


@pytest.mark.parametrize(("space", "size"), [((9,), None), ((6, 5), (6, 5)), ((4, 6, 5), (6, 5))])
def test_field_plots_name_every_channel(tmp_path, space, size):

    write_source(tmp_path / "source", space)
    write_well(tmp_path / "source", tmp_path / "data", workers=1)
    data = tarlake.open(tmp_path / "data")
    size = size or data[0]["fields"].shape[:2]  # time and space
    names = json.loads(data.asset("well.json"))["fields"]["names"][:12]
    drawn = page(tmp_path / "data", tmp_path, "-n", 1)
    found = [(one["alt"], pixels.shape[:2]) for one, pixels in zip(drawn.all("img"), drawn.pictures())]
    steps = 1 if len(space) == 1 else 5
    assert [one for one in found if one[0] in names] == [(name, size) for name in names for _ in range(steps)]


def test_adopted_members_are_known_by_their_content(tmp_path):
    pixels = noise(20, 30, 3)
    np.savez(archive := io.BytesIO(), a=np.arange(3))
    members = {"jpg": picture_file(pixels), "img": picture_file(pixels, "BMP"), "cut.png": b"\x89PNG\r\n"}
    members |= {"planes.npy": npy(np.asfortranarray(pixels.transpose(2, 0, 1))), "npz": archive.getvalue()}
    members |= {"cls": b"7", "json": b'{"a": [NaN]}', "xml": b"<a>\n</a>", "pkl": b"\x80\x04K\x01."}
    write_tar(tmp_path / "0.tar", {f"a.{extension}": content for extension, content in members.items()})
    run("adopt", tmp_path / "0.tar", tmp_path / "data", "--workers", 1)
    assert np.array_equal(page(tmp_path / "data", tmp_path).pictures(), [pixels] * 3)
    fields = examples(tmp_path / "data")[0]["fields"]
    values = [fields[name]["value"] for name in ("cls", "json", "xml", "npz['a']")]
    assert values == [7, {"a": [None]}, "<a>\n</a>", [0, 1, 2]]
    assert fields["pkl"]["kind"] == fields["cut"]["kind"] == "bytes"
    assert "cannot be drawn" in fields["cut"]["notes"][-1]


def test_depth_is_scaled_and_not_clipped(tmp_path):
    depth = np.tile(np.arange(10, dtype=np.uint16) * 5000 + 300, (10, 1))
    (drawn,) = page(one_record(tmp_path, {"depth.png": depth}), tmp_path).pictures()
    assert (np.diff(drawn[0, :, 1].astype(int)) > 0).all()


SHAPES = [(), (0,), (1,), (40,), (1, 40), (40, 1), (3, 0), (9, 9), (2, 300), (300, 2), (3, 9, 9), (9, 9, 3)]
SHAPES += [
    (4, 9, 9),
    (9, 9, 4),
    (2, 1, 40),
    (40, 1, 1),
    (2, 8, 300),
    (2, 9, 9, 1),
    (2, 3, 2, 2, 20),
    (1,) * 9,
]
DTYPES = ["bool", "uint8", "int64", "float16", "float64", "longdouble", "complex64", "U3", "M8[s]", "i2,f4"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_array_is_shown_without_an_error_or_a_warning(tmp_path, dtype):
    fields = {f"f{at}.npy": noise(*shape).astype(dtype) for at, shape in enumerate(SHAPES)}
    if np.dtype(dtype).kind == "f":
        extremes = np.array([np.finfo(dtype).min, np.finfo(dtype).max, np.inf, np.nan, 0], dtype)
        for at, shape in enumerate([(40,), (9, 9), (9, 9, 3), (2, 9, 9, 2)]):
            fields[f"wild{at}.npy"] = np.resize(extremes, shape)
            fields[f"nan{at}.npy"] = np.full(shape, np.nan, dtype)
        fields["waveform.npy"] = np.full(40, np.nan, dtype)
    timed = {f"t{label}": array for label, array in fields.items() if array.shape[:1] in ((2,), (9,))}
    timed = {label: np.resize(array, (9, *array.shape[1:])) for label, array in timed.items()}
    for folder, own, options in [("plain", fields, {}), ("timed", timed, {"timed": list(timed)})]:
        url = one_record(tmp_path / folder, own, **options)
        shown = examples(url)[0]["fields"]
        assert [one["form"] for one in shown.values()] == [f"{a.dtype} {list(a.shape)}" for a in own.values()]
        notes = [note for one in shown.values() for note in one["notes"]]
        assert all(re.match("The (first|slice)|From|NaN|Scaled|Magn|One dim", note) for note in notes), notes


def test_a_picture_is_upright_and_has_its_class_written_on_it(tmp_path):
    pixels = noise(20, 30, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", exif=exif)
    url = one_record(tmp_path, {"png": file.getvalue()}, {"label": 3, "class": "<cat>"})
    drawn = page(url, tmp_path)
    assert np.array_equal(drawn.pictures(), [np.rot90(pixels, -1)])
    assert "PNG, RGB, 20 × 30." in drawn.texts
    assert "<b>&lt;cat&gt;</b>" in drawn.markup
