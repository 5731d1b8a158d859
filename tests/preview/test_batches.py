import re

import chess
import numpy as np
import pytest
import torch

import tarlake
from tarlake import transforms as T
from tarlake.text.tokenizers import CharTokenizer
from tests.cli.commands import run
from tests.preview.pages import Page, noise, picture_file
from tests.support import sources
from tests.support.foreign import write_tar

LETTERS = "abcdefghijklmnopqrstuvwxyz<> "


def drawn(stream, **options):
    return Page(stream.show(**options).html)


def boxes(page):
    """The text of each box of tokens, with brackets around what is marked."""
    found = re.findall("<pre>(.*?)</pre>", page.markup)
    return ["".join(Page(re.sub("<mark>(.*?)</mark>", r"[\1]", one)).texts) for one in found]


def write_chats(url, chats):
    """Capitals carry loss, and are stored as small letters."""
    with tarlake.Writer(url, timed=["tokens", "loss_mask"]) as writer:
        for at, text in enumerate(chats):
            ids = [LETTERS.index(letter) for letter in text.lower()]
            writer.write(f"c{at}", {"tokens.npy": ids, "loss_mask.npy": list(map(str.isupper, text))})
        writer.add_asset("tokenizer.json", CharTokenizer(LETTERS).dump())
    return tarlake.open(url)


def write_clips(url, label, clips):
    with tarlake.Writer(url, timed=[label]) as writer:
        for at, clip in enumerate(clips):
            writer.write(f"c{at}", {label: clip})
    return tarlake.open(url)


def test_a_pack_shows_each_record_apart_with_its_loss_and_its_padding(tmp_path):
    data = write_chats(tmp_path / "data", ["why <b> SO", "hi YOU x"])
    page = drawn(data.pack(21).stream(1))
    assert boxes(page)[:2] == ["why <b> [so]", "hi [you] x"]
    assert "2 records, each in its own box. Padding: 3 of the tokens." in page.text
    assert "It packs the records c0, c1." in page.texts


def test_targets_are_marked_by_the_shifted_mask_and_padding_is_not(tmp_path):
    data = write_chats(tmp_path / "data", ["hi YOU", "ok GO"])
    page = drawn(data.stream(2, shuffle=False).map(T.NextToken()))
    assert boxes(page) == ["hi yo", "i [you]", "ok go", "k [go]a"]


def test_labels_mark_the_inputs_of_a_causal_model(tmp_path):
    data = write_chats(tmp_path / "data", ["why SO", "hi YOU x"])
    page = drawn(data.pack(14).stream(1).map(T.CausalLM()))
    assert sorted(boxes(page)) == ["hi [you] x", "why [so]"]


def test_patches_and_masks_are_those_of_the_batch_of_that_step(tmp_path):
    data = write_clips(tmp_path / "data", "frames.npy", noise(6, 3, 16, 24, 3) // 2 + 1)
    stream = data.stream(2, seed=5).map(T.PatchMask(8, 0.4))
    pictures = np.reshape(drawn(stream, step=1).pictures(), (2, 2, 3, 16, 24, 3))
    assert stream.state_dict()["position"] == 0
    batch = list(stream)[1]
    assert np.array_equal(pictures[:, 0], batch["frames"])
    changed = (pictures[:, 0] != pictures[:, 1]).any(-1).reshape(2, 3, 2, 8, 3, 8).all((3, 5))
    assert [np.flatnonzero(one).tolist() for one in changed] == batch["mask_idx"].tolist()


def test_a_crop_is_drawn_with_its_label_and_its_box_on_the_stored_picture(tmp_path):
    stored = noise(40, 80, 3)
    write_tar(tmp_path / "0.tar", {"a.png": picture_file(stored), "a.cls": b"7"})
    run("adopt", tmp_path / "0.tar", tmp_path / "data", "--meta", "label=cls", "--workers", 1)
    plain = tarlake.open(tmp_path / "data").select("png", "label").stream(1)
    stream = plain.map(T.RandomResizedCrop(16)).map(T.RandomFlip())
    page = drawn(stream)
    batch = next(iter(stream))
    assert np.array_equal(page.pictures()[0], batch["image"][0])
    assert np.array_equal(page.pictures()[1], stored)
    (box,) = [one["style"] for one in page.all("span") if one.get("class") == "box"]
    shares = list(map(float, re.findall(r"([\d.]+)%", box)))
    assert np.multiply(shares, [0.4, 0.8, 0.4, 0.8]) == pytest.approx(batch["image_box"][0].numpy(), abs=0.01)
    assert "<b>7</b>" in page.markup
    assert "box" not in str(drawn(plain.map(T.Resize(20)).map(T.RandomResizedCrop(16))).all("span"))


def test_a_clip_with_its_channels_first_is_drawn_as_frames_at_their_offsets(tmp_path):
    clip = noise(9, 16, 24, 3)
    clip[:, 0, 0] = 0, 0, 255
    data = write_clips(tmp_path / "data", "camera.npy", [clip])
    page = drawn(data.windows([-8, 0]).stream(1).map(T.ImageTensor(field="camera")))
    assert np.array_equal(page.pictures(), clip[[0, 8]])
    assert [text for text in page.texts if text.startswith("frame ")] == ["frame -8", "frame 0"]


def test_masked_rows_of_features_leave_out_the_padding_of_a_short_clip(tmp_path):
    data = write_clips(tmp_path / "data", "features.npy", [noise(30, 4) / 9, noise(12, 4) / 9])
    stream = data.stream(2, shuffle=False).map(T.FeatureMask(0.5))
    strips = drawn(stream).pictures()[1::2]
    batch = next(iter(stream))
    expected = [rows[valid].tolist() for rows, valid in zip(batch["mask_idx"], batch["target_valid"])]
    assert [np.flatnonzero(strip[0, :, 2] < 128).tolist() for strip in strips] == expected
    assert list(map(len, expected)) == [15, 6]


@pytest.mark.parametrize("vocabulary", [4278, 1980])
def test_the_legal_moves_on_each_board_are_those_of_python_chess(tmp_path, vocabulary):
    arguments = sources.arguments("chess", tmp_path / "source", 1)
    run(*arguments, tmp_path / "data", "--vocabulary", vocabulary, "--workers", 1)
    stream = tarlake.open(tmp_path / "data").stream(2, shuffle=False).map(T.ChessSequence(9 + 11))
    page = drawn(stream.map(T.LegalMask(vocabulary + 2)))
    found = [set(one["title"].split()) for one in page.all("div") if "title" in one]
    expected = []
    for line in re.findall(r"\n\n(.*) \{", arguments[2].read_text())[:2]:
        board = chess.Board()
        legal = []
        for move in line.split():
            legal.append({one.uci() for one in board.legal_moves})
            board.push_san(move)
        expected += [legal[0], legal[round((len(legal) - 1) / 2)], legal[-1]]
    assert found == expected


def test_the_wells_steps_are_named_by_channel_after_channels_first(tmp_path):
    run(*sources.arguments("well", tmp_path / "source", 2), tmp_path / "data", "--workers", 1)
    steps = tarlake.open(tmp_path / "data").windows(3).stream(1).map(T.WellSteps(2, 1))
    before = drawn(steps)
    after = drawn(steps.map(T.ChannelsFirst()))
    assert before.all("img") == after.all("img")
    assert "step 1" in after.texts


def test_a_mix_tells_each_examples_stream_and_a_filler_is_called_one(tmp_path):
    data = write_chats(tmp_path / "data", ["ab", "cd", "ef"])
    page = drawn(tarlake.mix([data[:1].stream(4), data[1:].stream(4)], [1, 1], examples=4))
    cards = [text for text in page.texts if text.startswith("example ")]
    assert [text.endswith("stream 0") for text in cards] == [text == "ab" for text in boxes(page)[::2]]
    assert "A filler" in drawn(data.stream(1, rank=1, world_size=2), step=1).text


def test_whatever_a_function_returns_is_drawn_and_its_text_stays_text(tmp_path):
    data = write_chats(tmp_path / "data", ["ab", "cd"])
    odd = {"<i>": ["<script>", None], "half": torch.ones(2, 3, dtype=torch.bfloat16), "sum": torch.tensor(1)}
    stream = data.stream(2).map_batch(lambda batch: (odd, batch["tokens"], {"all_patches": ["a", "b"]}))
    page = stream.show(tmp_path / "batch.html", count=1)
    written = Page((tmp_path / "batch.html").read_text())
    for text in ("0.<i>", "<script>", "bfloat16 [2, 3]", "[1., 1., 1.]", "The first 1 of 2 examples."):
        assert text in written.texts
    assert not written.all("script")
    (frame,) = Page(page._repr_html_()).elements
    assert frame[0] == "iframe"
    assert (frame[1]["sandbox"], frame[1]["srcdoc"]) == ("", written.markup)


def test_a_bad_count_and_a_bad_file_are_explained(tmp_path):
    stream = write_chats(tmp_path / "data", ["ab"]).stream(1)
    with pytest.raises(tarlake.InputError, match="count must be a whole number from 1 to 200"):
        stream.show(count=0)
    with pytest.raises(tarlake.InputError, match="Cannot write the page"):
        stream.show(tmp_path / "absent/batch.html")
