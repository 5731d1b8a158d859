import copy
import re
import warnings

import numpy as np
import pytest
import torch

import tarlake
from tarlake import InputError, Writer
from tarlake import transforms as T
from tests.support.fast import published_ids, small_tokenizer, smooth_chunks, transformers_bpe

TOKENS, MASK = "fast_action_tokens", "fast_action_mask"
CHUNK = smooth_chunks(1)[0]

pytestmark = pytest.mark.filterwarnings("error:FAST", "error:FastActionEncode")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    small_tokenizer().save(folder := tmp_path_factory.mktemp("fast"))
    return folder


@pytest.fixture(scope="module")
def ids_of(folder):
    bpe = transformers_bpe(folder)
    return lambda chunk: published_ids(bpe, np.asarray(chunk))


def encoder(**options):
    return T.FastActionEncode(small_tokenizer(), **options)


def rows(batch):
    return [tokens[mask].tolist() for tokens, mask in zip(batch[TOKENS], batch[MASK], strict=True)]


def robot(url, episodes):
    with Writer(url, timed=["action"], stats=["action"]) as writer:
        for number, action in enumerate(episodes):
            writer.write(f"episode-{number}", {"action.npy": action, "task.txt": "wave"})
    return tarlake.open(url)


def chunks_of(data, size=8, **options):
    return data.windows({"action": 10}, pad=True).stream(size, **options)


def captions(url):
    with Writer(url) as writer:
        writer.write("caption", {"task.txt": "a cup"})
    return tarlake.open(url).stream(8)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, np.ndarray.tolist])
def test_an_example_gets_padded_tokens_and_a_mask(folder, ids_of, convert):
    given = {"action": convert(CHUNK.copy()), "other": 1}
    result = T.from_config({"name": "FastActionEncode", "path": str(folder)})(given)
    ids = ids_of(CHUNK)
    assert (result[TOKENS].dtype, result[MASK].dtype, result["other"]) == (np.int64, bool, 1)
    assert result[TOKENS].tolist() == ids + [0] * (256 - len(ids))
    assert result[MASK].tolist() == [True] * len(ids) + [False] * (256 - len(ids))
    assert given.keys() == {"action", "other"}


@pytest.mark.parametrize("example", [{"task": "look"}, {"action": CHUNK, "action_is_pad": np.ones(10, bool)}])
def test_an_example_with_no_action_or_only_padding_gets_neither_key(example):
    assert encoder()(example).keys() == example.keys()


def test_in_a_batch_their_masks_are_all_false(ids_of):
    is_pad = torch.tensor([[True] * 10, [False] * 10])
    assert rows(encoder().batch({"action": np.stack([CHUNK, CHUNK]), "action_is_pad": is_pad})) == [
        [],
        ids_of(CHUNK),
    ]
    assert encoder().batch({"task": ["a", "b", "c"]})[MASK].tolist() == [[False] * 256] * 3


@pytest.mark.parametrize("shape", [(), (4,), (1, 10, 4)])
def test_an_action_that_is_no_chunk_is_an_error_or_is_skipped(shape):
    example = {"action": np.zeros(shape), "__key__": "odd-one"}
    with pytest.raises(InputError, match=f"odd-one.*shape {re.escape(str(list(shape)))}"):
        encoder()(example)
    skipping = encoder(on_non_chunk="skip")
    assert skipping(example).keys() == example.keys()
    assert skipping.counts["fast_non_chunks"] == 1


@pytest.mark.parametrize("shape", [(10,), (1, 10)])
@pytest.mark.parametrize("dtype", [bool, np.int64])
def test_padded_frames_are_zeroed_in_a_copy(ids_of, shape, dtype):
    example = {"action": CHUNK.copy(), "action_is_pad": (np.arange(10) >= 6).reshape(shape).astype(dtype)}
    example["action"][-1] = np.nan
    before = copy.deepcopy(example)
    result = encoder()(example)
    assert result[TOKENS][result[MASK]].tolist() == ids_of(np.concatenate([CHUNK[:6], CHUNK[6:] * 0]))
    np.testing.assert_equal({name: result[name] for name in before}, before)


@pytest.mark.parametrize("shape", [(9,), (1, 11), (10, 1), (2, 10), ()])
def test_a_pad_mask_of_another_shape_is_an_error(shape):
    with pytest.raises(InputError, match=r"action_is_pad of .*odd-one.*\[10\] or \[1, 10\]"):
        encoder()({"action": CHUNK, "action_is_pad": np.ones(shape, bool), "__key__": "odd-one"})


def test_trimming_keeps_the_longest_row_and_at_least_one_column(ids_of):
    trim, chunks = encoder(trim_to_mask=True), np.stack([CHUNK * 0, CHUNK])
    assert trim({"action": CHUNK})[TOKENS].tolist() == ids_of(CHUNK)
    batch = trim.batch({"action": chunks})
    assert (rows(batch), batch[TOKENS].shape) == (list(map(ids_of, chunks)), (2, len(ids_of(CHUNK))))
    assert (
        trim.batch({"action": chunks, "action_is_pad": np.ones((2, 10), bool)})[MASK].tolist()
        == [[False]] * 2
    )


def test_truncation_is_counted_and_warned_about_or_refused(ids_of):
    exact = len(ids_of(CHUNK))
    assert encoder(max_length=exact, on_overflow="raise")({"action": CHUNK})[MASK].all()
    short = encoder(max_length=exact - 1)
    with pytest.warns(UserWarning, match="truncated"):
        assert short({"action": CHUNK})[TOKENS].tolist() == ids_of(CHUNK)[:-1]
    assert short.counts["fast_truncated"] == 1
    with pytest.raises(InputError, match=f"example 1 of the batch takes {exact} FAST tokens"):
        encoder(max_length=exact - 1, on_overflow="raise").batch({"action": np.stack([CHUNK * 0, CHUNK])})


def test_clipping_is_counted_and_warned_about_only_above_a_tenth(ids_of):
    encode, chunk = encoder(), CHUNK.astype(np.float64)
    chunk[0] = [1e300, -2, 3, 1.5]
    result = encode({"action": chunk})
    assert result[TOKENS][result[MASK]].tolist() == ids_of(chunk.clip(-1, 1).astype(np.float32))
    assert (encode.counts["fast_clipped"], encode.counts["fast_values"]) == (4, 40)
    chunk[1, 0] = 2
    with pytest.warns(UserWarning, match="clipped more than 10%"):
        encode({"action": chunk})


def test_a_first_batch_of_outliers_warns_unless_the_quantiles_explain_it(tmp_path):
    action = np.sin(np.arange(8000, dtype=np.float32)).reshape(2000, 4)
    action[:15] = 5
    stream = chunks_of(robot(tmp_path, [action]), shuffle=False)
    encode = encoder()
    next(iter(stream.map(T.Normalize(["action"])).map(encode)))
    assert encode.counts["fast_clipped"] > 0.9 * encode.counts["fast_values"]
    with pytest.warns(UserWarning, match="clipped more than 10%"):
        next(iter(stream.map(T.Normalize(["action"], "zscore")).map(encoder())))


def test_without_clipping_it_is_the_bare_processor_and_counts_what_that_clamps(ids_of):
    encode, chunks = encoder(clip=False), np.stack([CHUNK * 5, CHUNK * 0 - 40])
    with pytest.warns(UserWarning, match="cannot represent"):
        assert rows(encode.batch({"action": chunks})) == list(map(ids_of, chunks))
    assert (encode.counts["fast_unrepresentable"], encode.counts["fast_clipped"]) == (4, 0)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("clip", [True, False])
def test_nan_and_infinity_are_errors_that_name_the_example(tmp_path, value, clip):
    episodes = smooth_chunks(3, 20)
    episodes[2, 12, 1] = value
    normalize = T.Normalize(["action"], "minmax", clip=True)
    stream = chunks_of(robot(tmp_path, episodes), shuffle=False).map(normalize).map(encoder(clip=clip))
    with pytest.raises(InputError, match=r"example 43 \(record 'episode-2'\) is .* at frame 9, dimension 1"):
        list(stream)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 1, "multiprocessing_context": "spawn"}]
)
def test_a_stream_of_unnormalised_actions_counts_its_clips_in_any_workers(tmp_path, ids_of, options):
    warnings.filterwarnings("ignore", "FastActionEncode")
    episodes = smooth_chunks(2, 15) * 3
    small_tokenizer().save(tmp_path / "fast")
    encode = T.FastActionEncode(tmp_path / "fast", max_length=20)
    (tmp_path / "fast/tokenizer.json").unlink()  # it was loaded in the parent
    loader = chunks_of(robot(tmp_path / "data", episodes)).map(encode).loader(**options)
    chunks = [np.pad(one, [(0, 9), (0, 0)])[start : start + 10] for one in episodes for start in range(15)]
    expected = [ids_of(chunk.clip(-1, 1)) for chunk in chunks]
    found = {at: ids for batch in loader for at, ids in zip(batch["__index__"].tolist(), rows(batch))}
    assert found == {at: ids[:20] for at, ids in enumerate(expected)}
    assert {name: count for name, count in loader.metrics().items() if name.startswith("fast_")} == {
        "fast_chunks": 30,
        "fast_values": 1200,
        "fast_clipped": (np.abs(chunks) > 1).sum(),
        "fast_truncated": sum(len(ids) > 20 for ids in expected),
        "fast_unrepresentable": 0,
    }


def test_a_filler_has_no_targets_and_is_not_counted(tmp_path):
    stream = chunks_of(robot(tmp_path, smooth_chunks(1, 1)), rank=1, world_size=2).map(encoder())
    assert [rows(batch) for batch in stream] == [[[]]]
    assert stream.metrics()["fast_chunks"] == 0


def test_records_of_different_lengths_are_encoded_without_their_padding(tmp_path, ids_of):
    with Writer(tmp_path) as writer:
        for number, length in enumerate((10, 0, 3, 10)):
            writer.write(str(number), {"action.npy": CHUNK[:length]} if length else {"txt": "no action"})
    (batch,) = tarlake.open(tmp_path).stream(4, shuffle=False).map(encoder())
    assert rows(batch) == [ids_of(CHUNK), [], ids_of(CHUNK[:3]), ids_of(CHUNK)]


def test_a_limit_for_one_source_lowers_it_there_alone_and_never_raises_it(tmp_path):
    warnings.filterwarnings("ignore", "FastActionEncode truncated")
    streams = [chunks_of(robot(tmp_path / name, smooth_chunks(2))) for name in ("a", "b", "c", "d")]
    encode = encoder(max_length=64, max_lengths={"a": 5, tmp_path / "b": 7, "c": 500})
    mapped = [stream.map(encode) for stream in streams]
    assert [next(iter(stream))[TOKENS].shape[1] for stream in mapped] == [5, 7, 64, 64]
    batch = next(iter(mixed := tarlake.mix(mapped[::2])))
    assert {len(ids) for ids, source in zip(rows(batch), batch["__source__"]) if source == 0} == {5}
    assert max(map(len, rows(batch))) > 5
    assert mixed.metrics()["fast_chunks"] == 8
    with pytest.raises(InputError, match="each source"):
        tarlake.mix(streams).map(encode)


def test_dropping_supervision_removes_both_keys_and_in_a_mix_masks_that_source(tmp_path):
    drop, encoded = T.DropFastActionSupervision(reason="noisy"), encoder()({"action": CHUNK})
    assert (drop(encoded).keys(), drop({"a": 1})) == ({"action"}, {"a": 1})
    assert drop.batch(encoder().batch({"action": CHUNK[None]})).keys() == {"action"}
    assert TOKENS in encoded
    stream = chunks_of(robot(tmp_path / "robot", smooth_chunks(2))).map(encoder())
    assert not {TOKENS, MASK} & stream.map(drop).spec().keys()
    sources = [
        stream,
        stream.map(drop),
        captions(tmp_path / "text"),
        captions(tmp_path / "more").map(encoder()),
    ]
    for batch in tarlake.mix(sources, [1, 1, 1, 1], examples=32):
        assert batch[MASK].any(1).tolist() == (batch["__source__"] == 0).tolist()


@pytest.mark.parametrize("between", [T.ComposeFields({"action": ["action"]}), dict])
def test_over_a_mix_the_zeros_of_a_source_without_actions_are_not_encoded(tmp_path, between):
    sources = [chunks_of(robot(tmp_path / "robot", smooth_chunks(2))), captions(tmp_path / "text")]
    batches = list(tarlake.mix(sources, [1, 1], examples=32).map(between).map(encoder()))
    assert torch.cat([batch[MASK].any(1) == (batch["__source__"] == 0) for batch in batches]).all()


PAD, NORMALIZE = T.PadStateAndAction(32), T.Normalize(["action"])
COMPOSE = T.ComposeFields({"action": ["action", "action"]})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([PAD, "encode"], "before the padding"),
        ([PAD, dict, "encode"], "before the padding"),
        ([PAD, COMPOSE, "encode"], "before the padding"),
        ([PAD, "mix", "encode"], "before the padding"),
        (["encode", NORMALIZE], "Normalize comes after FastActionEncode"),
        (["encode", dict, COMPOSE], "ComposeFields comes after FastActionEncode"),
        ([PAD, NORMALIZE], "was padded"),
        ([NORMALIZE, NORMALIZE], "normalised already"),
    ],
)
def test_a_pipeline_in_the_wrong_order_is_refused_when_it_is_built(tmp_path, steps, message):
    stream = chunks_of(robot(tmp_path, smooth_chunks(1)))
    *first, last = (encoder() if step == "encode" else step for step in steps)
    for step in first:
        stream = tarlake.mix([stream]) if step == "mix" else stream.map(step)
    with pytest.raises(InputError, match=message):
        stream.map(last)


def test_a_stream_of_single_frames_is_refused_when_it_is_built(tmp_path):
    with Writer(tmp_path) as writer:
        writer.write("a", {"action.npy": CHUNK[0]})
    with pytest.raises(InputError, match=r"needs a chunk \[T, D\]"):
        tarlake.open(tmp_path).stream().map(encoder())


@pytest.mark.parametrize(
    "options", [{"max_length": 0}, {"on_overflow": "cut"}, {"on_non_chunk": 1}, {"max_lengths": {"a": 0}}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        encoder(**options)
