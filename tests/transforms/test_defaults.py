"""Masks, statistics and pictures that the default settings must get right."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.writers.text import write_text


def tokens(url, lengths, masks=None, dtype=bool):
    """Record `i` has the tokens 1, 2 and so on. Its mask is true for the last `masks[i]` of them."""
    with tarlake.Writer(url, timed=["tokens"] + ["loss_mask"] * bool(masks)) as writer:
        for number, length in enumerate(lengths):
            fields = {"tokens.npy": np.arange(1, length + 1)}
            if masks and masks[number] is not None:
                fields["loss_mask.npy"] = (np.arange(length) >= length - masks[number]).astype(dtype)
            writer.write(f"r{number}", fields)
    return tarlake.open(url)


def trained(stream):
    """For each source and record, the targets that carry loss."""
    found = {}
    for batch in stream:
        sources = batch["__source__"].tolist() if "__source__" in batch else [0] * len(batch["__key__"])
        for source, key, targets, mask in zip(
            sources, batch["__key__"], batch["targets"], batch["loss_mask"]
        ):
            found[source, key] = targets[mask.bool()].tolist()
    return [found[name] for name in sorted(found)]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_a_stored_loss_mask_is_shifted_with_the_targets(tmp_path, dtype):
    data = tokens(tmp_path / "varied", [6, 4, 5], [2, 4, None], dtype)
    for size in (1, 3):
        assert trained(data.stream(size).map(T.NextToken())) == [[5, 6], [2, 3, 4], [2, 3, 4, 5]]
    fixed = tokens(tmp_path / "fixed", [5], [2], dtype)
    assert trained(fixed.stream().map(T.NextToken()).map(dict)) == [[4, 5]]
    assert trained(fixed.windows(4, pad=True)[2:3].stream().map(T.NextToken())) == [[4, 5]]
    assert T.NextToken()(fixed[0])["loss_mask"].tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match="an entry for each token"):
        list(fixed.windows({"tokens": 4, "loss_mask": 3}).stream().map(T.NextToken()))


@pytest.mark.parametrize("maps_each", [True, False])
def test_in_a_mix_a_source_that_needs_no_loss_mask_is_trained_on(tmp_path, maps_each):
    datasets = [tokens(tmp_path / "fixed", [4]), tokens(tmp_path / "varied", [3, 6])]
    datasets += [
        tokens(tmp_path / "chat", [5, 7], [2, 1]),
        tokens(tmp_path / "short", [3]).windows(4, 9, pad=True),
    ]
    streams = [data.stream(8) for data in datasets]
    if maps_each:
        mixed = tarlake.mix([stream.map(T.NextToken()) for stream in streams], examples=99)
    else:
        mixed = tarlake.mix(streams, examples=99).map(T.NextToken())
    assert trained(mixed) == [[2, 3, 4], [2, 3], [2, 3, 4, 5, 6], [4, 5], [7], [2, 3]]


def test_in_a_mix_a_mask_is_true_where_it_was_not_needed_and_false_where_its_field_is_lacking(tmp_path):
    streams = []
    for name, lengths in ("fixed", [8, 8]), ("varied", [6, 12]):
        with tarlake.Writer(tmp_path / name, timed=["features"]) as writer:
            for number, length in enumerate(lengths):
                writer.write(f"r{number}", {"features.npy": np.ones((length, 2), np.float32)})
        streams.append(tarlake.open(tmp_path / name).stream(50).map(T.FeatureMask()))
    (batch,) = tarlake.mix([*streams, tokens(tmp_path / "text", [4]).stream(50)], examples=50)
    counts = set(zip(batch["__source__"].tolist(), batch["target_valid"].sum(1).tolist()))
    assert counts == {(0, 4), (1, 3), (1, 6), (2, 0)}


def test_a_mix_of_datasets_with_different_tokenizers_is_refused(tmp_path):
    streams = []
    for name, text in ("first", "abc"), ("same", "cab"), ("other", "bcd"):
        (tmp_path / f"{name}.txt").write_text(text * 9)
        write_text(tmp_path / f"{name}.txt", tmp_path / name, tokenizer="char", workers=1)
        streams.append(tarlake.open(tmp_path / name).windows(4).stream())
    with pytest.raises(InputError, match=r"same and .*other were written with different tokenizers"):
        tarlake.mix([tarlake.mix(streams[:2]), streams[2]])
    assert tarlake.mix(streams, same_tokenizer=False).num_examples == 3 * 24


def test_a_dimension_that_rarely_moves_is_normalised_by_its_minimum_and_maximum(tmp_path):
    action = np.stack([np.linspace(0, 100, 2000), np.zeros(2000), np.full(2000, 7)], axis=1)
    action[1000:1010, 1] = 4
    with tarlake.Writer(tmp_path, timed=["action"], stats=["action"]) as writer:
        writer.write("episode", {"action.npy": action})
    normalize = T.Normalize(["action"], stats=tarlake.open(tmp_path).stats)
    result = normalize({"action": action})
    np.testing.assert_allclose(result["action"][[0, 1000], 1:], [[-1, 0], [1, 0]])
    np.testing.assert_allclose(result["action"][0, 0], -50 / 49, atol=0.01)
    np.testing.assert_allclose(normalize.inverse(result)["action"], action, atol=1e-9)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_by_its_tag(orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(np.arange(72, dtype=np.uint8).reshape(4, 6, 3)).save(file, "PNG", exif=exif)
    for options, picture in (
        ({}, ImageOps.exif_transpose(Image.open(file))),
        ({"upright": False}, Image.open(file)),
    ):
        decoded = T.DecodeImage(**options)({"png": file.getvalue()})["png"]
        np.testing.assert_array_equal(decoded.transpose(1, 2, 0), picture)
