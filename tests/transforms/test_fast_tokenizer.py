import json
import math
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
from scipy.fft import idct
from tokenizers import ByteLevelBPETokenizer

from tarlake import InputError
from tarlake import transforms as T
from tarlake.robot.bpe import BytePairs
from tests.support.fast import published_ids, small_tokenizer, smooth_chunks, transformers_bpe

AWKWARD = [ord(one) for one in "'''  \t\n\r\x1c\x85\xa0\u2003stmdrevllSa0٣½!_\x00ŢŢŢšţ\u0301😀"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    small_tokenizer().save(folder := tmp_path_factory.mktemp("fitted"))
    return folder


@pytest.fixture(scope="module", params=["published", "fitted"])
def folder(request):
    return (
        request.getfixturevalue("shared") / "fast"
        if request.param == "published"
        else request.getfixturevalue("fitted")
    )


def assert_same_ids(folder, rows):
    encoded = BytePairs((folder / "tokenizer.json").read_text("utf-8")).encode(rows, 4 * rows.shape[1])
    expected = transformers_bpe(folder)(["".join(map(chr, row)) for row in rows.tolist()])["input_ids"]
    for row, tokens, length, ids in zip(rows, encoded.tokens, encoded.lengths, expected, strict=True):
        assert tokens[:length].tolist() == ids, row
    return encoded


def test_the_published_tokenizer_gives_the_published_ids(shared):
    tokenizer, expected = T.FastTokenizer.load(shared / "fast"), np.load(shared / "fast/expected.npz")
    encode, count = T.FastActionEncode(tokenizer), 0
    for robot in (name.removesuffix("_chunks") for name in expected if name.endswith("_chunks")):
        chunks, ends = expected[f"{robot}_chunks"], np.cumsum(expected[f"{robot}_lengths"])
        ids = [part.tolist() for part in np.split(expected[f"{robot}_tokens"], ends[:-1])]
        assert tokenizer.encode(chunks) == ids
        batch = encode.batch({"action": chunks})
        assert [
            row[mask].tolist() for row, mask in zip(batch["fast_action_tokens"], batch["fast_action_mask"])
        ] == ids
        count += len(ids)
    assert count == 120
    assert tokenizer.encode(np.zeros((50, 7))) == [[1167, 415]]


def test_bpe_equals_that_of_transformers_on_every_code_point(folder):
    codes = np.r_[:0xD800, 0xE000 : sys.maxunicode + 1]
    assert_same_ids(folder, np.random.default_rng(0).permutation(codes).reshape(-1, 256))


def test_bpe_equals_that_of_transformers_on_runs_and_around_word_boundaries(folder):
    random = np.random.default_rng(1)
    for spread in (0.2, 1, 5, 150):
        assert_same_ids(folder, np.abs(random.laplace(354, spread, (40, 300))).round().astype(int))
    for length in (1, 2, 3, 40):
        assert_same_ids(folder, random.choice(AWKWARD, (300, length)))


def test_merges_stop_at_word_boundaries_and_unknown_bytes_are_lost_as_in_transformers(tmp_path):
    """A tokenizer that has merges for blanks, endings and every class, and lacks some bytes."""
    random = np.random.default_rng(2)
    seen = [code for code in AWKWARD if chr(code) not in "😀_"]
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        ["".join(map(chr, row)) for row in random.choice(seen, (300, 200))], 1500, show_progress=False
    )
    content = json.loads(trained.to_str())
    kept = [token for token in content["model"]["vocab"] if token not in ("_", "ð")]
    content["model"]["vocab"] = {token: at for at, token in enumerate(kept)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    rows = random.choice(AWKWARD, (1000, 60))
    assert (
        assert_same_ids(tmp_path, rows).lost.tolist() == np.isin(rows, [ord("😀"), ord("_")]).sum(1).tolist()
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_chunks_of_any_shape_and_dtype_get_the_ids_of_scipy_and_transformers(folder, dtype):
    shapes = [(1, 1), (10, 4), (10, 4), (50, 14), (7, 3)]
    chunks = [(smooth_chunks(1, *shape, seed)[0] * 3).astype(dtype) for seed, shape in enumerate(shapes)]
    bpe = transformers_bpe(folder)
    tokenizer = pickle.loads(pickle.dumps(T.FastTokenizer.load(folder)))
    assert tokenizer.encode(chunks) == [published_ids(bpe, chunk) for chunk in chunks]
    assert tokenizer.encode(torch.from_numpy(chunks[1])[None]) == [published_ids(bpe, chunks[1])]


def test_a_coefficient_below_the_least_gives_the_published_ids_and_a_warning(folder):
    chunk = np.full((10, 2), -30.0)
    with pytest.warns(UserWarning, match="cannot represent"):
        assert T.FastTokenizer.load(folder).encode([chunk]) == [
            published_ids(transformers_bpe(folder), chunk)
        ]


@pytest.mark.parametrize("value", [np.nan, np.inf, (0xD800 - 354) / 10, 1e6, 1e308])
def test_a_value_that_is_no_code_point_is_an_error_that_names_the_chunk(value):
    with pytest.raises(InputError, match="chunk 2"):
        small_tokenizer().encode([np.zeros((3, 3)), np.zeros((1, 1)), np.full((1, 1), value)])


@pytest.mark.parametrize("scale", [1, 10, 62.5, 500])
@pytest.mark.filterwarnings("error")
def test_the_round_trip_error_is_within_the_documented_bound_also_for_unseen_values(scale):
    horizon = 16
    tokenizer = T.FastTokenizer.fit(smooth_chunks(5, horizon, 3) / 100, scale, 300)
    # Every coefficient is all but half a step off, in the direction that adds up at the first frame.
    worst = idct(np.full((horizon, 3), 0.499 / scale), axis=0, norm="ortho")
    chunks = np.concatenate(
        [np.random.default_rng(0).uniform(-1, 1, (50, horizon, 3)), [worst, worst * 0 - 1]]
    )
    errors = tokenizer.decode(tokenizer.encode(chunks)) - chunks
    assert 0.49 / scale < np.sqrt(np.square(errors).mean(1)).max() <= 0.5 / scale
    assert 0.4 * math.sqrt(horizon) / scale < np.abs(errors).max() <= 0.5 * math.sqrt(horizon) / scale


def test_tokens_that_are_too_few_too_many_or_cut_never_decode(folder):
    tokenizer = T.FastTokenizer.load(folder)
    (ids,) = tokenizer.encode(smooth_chunks(1))
    lead_byte = transformers_bpe(folder).convert_tokens_to_ids("Å")
    wrong = [ids[:count] for count in range(len(ids))]
    wrong += [
        ids + ids[-1:],
        [*ids, 0],
        [*ids[:-1], lead_byte],
        [*ids[1:], -1],
        [*ids[1:], tokenizer.vocab_size],
    ]
    for tokens in wrong:
        with pytest.raises(InputError, match="tokens of chunk 1"):
            tokenizer.decode([ids, tokens], 10, 4)
    with pytest.raises(InputError, match="40 coefficients, not 10 × 5"):
        tokenizer.decode([ids], 10, 5)
    assert tokenizer.decode(torch.tensor(ids), 10, 4).shape == (1, 10, 4)


def test_a_saved_tokenizer_has_the_published_layout(shared, fitted):
    from transformers import AutoTokenizer

    def outline(value):
        return (
            {key: outline(one) for key, one in value.items() if key != "vocab"}
            if isinstance(value, dict)
            else None
        )

    published = {path.name: json.loads(path.read_bytes()) for path in (shared / "fast").glob("*.json")}
    ours = {path.name: json.loads(path.read_bytes()) for path in fitted.glob("*.json")}
    assert outline(ours) == outline(published)
    for part in ("pre_tokenizer", "post_processor", "decoder"):
        assert ours["tokenizer.json"][part] == published["tokenizer.json"][part]
    assert {type(merge) for merge in ours["tokenizer.json"]["model"]["merges"]} == {str}
    bpe, chunk = AutoTokenizer.from_pretrained(fitted, trust_remote_code=False), smooth_chunks(1, seed=5)[0]
    assert small_tokenizer().encode(chunk) == [
        published_ids(bpe, chunk, 10, ours["processor_config.json"]["min_token"])
    ]


def test_fitting_compresses_gives_the_same_tokenizer_again_and_saves_anywhere(url):
    T.FastTokenizer.fit(smooth_chunks(300), vocab_size=400).save(url)
    chunks, loaded = smooth_chunks(20, seed=9), T.FastTokenizer.load(url)
    assert loaded.encode(chunks) == small_tokenizer().encode(chunks)
    assert (loaded.vocab_size, loaded.horizon, loaded.dim) == (400, 10, 4)
    assert max(map(len, loaded.encode(chunks))) < 40


def test_a_hub_name_is_read_from_the_cache_and_a_wrong_one_is_explained(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("It looked for a host."))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--physical-intelligence--fast"
    shutil.copytree(fitted, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    assert T.FastActionEncode().tokenizer.vocab_size == 400
    with pytest.raises(InputError, match=r"no folder some/other.*fit-fast"):
        T.FastTokenizer.load("some/other")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tokenizer.json", lambda text: text[:500], "Cannot use the tokenizer.json"),
        ("tokenizer.json", lambda text: "[]", "not a whole BPE"),
        (
            "tokenizer.json",
            lambda text: text.replace('"normalizer": null', '"normalizer": {"a": 1}'),
            "normalizer",
        ),
        ("tokenizer.json", lambda text: text.replace('"merges": [', '"merges": ["Å ¢",'), "its merges"),
        ("processor_config.json", lambda text: text.replace('"scale": 10', '"scale": 0'), "scale"),
        ("processor_config.json", None, "has no processor_config.json"),
    ],
)
def test_files_of_another_kind_are_refused(fitted, tmp_path, name, change, message):
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).unlink()
    if change:
        (tmp_path / name).write_text(change((fitted / name).read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=message):
        T.FastTokenizer.load(tmp_path)


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ([], {}, "no chunks"),
        ([np.zeros(5)], {}, "Chunk 0 is float64"),
        (smooth_chunks(2), {"vocab_size": 100}, "vocab_size"),
        (smooth_chunks(2), {"scale": 0}, "scale"),
        (smooth_chunks(2) * 1e5, {}, "Normalise"),
    ],
)
def test_fitting_refuses_what_it_cannot_use(chunks, options, message):
    with pytest.raises(InputError, match=message):
        T.FastTokenizer.fit(chunks, **options)


def test_a_bfloat16_tensor_gives_the_ids_of_its_values():
    chunks = torch.from_numpy(smooth_chunks(3)).bfloat16()
    assert small_tokenizer().encode(chunks) == small_tokenizer().encode(chunks.float().numpy())
