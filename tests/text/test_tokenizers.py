import json
import pickle
import shutil

import huggingface_hub
import numpy as np
import pytest
import tiktoken
import torch

from tarlake import InputError
from tarlake.text import published
from tarlake.text.tokenizers import CharTokenizer, load
from tests.text.oracles import BERT, GPT2, T5, find, hub_file, whole

TEXT = "It's 2 o'clock — naïve 世界 🙂\n\n  Go!<|endoftext|>\tNext \x00\xad\x7f"


@pytest.fixture
def gpt2_folder(tmp_path):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hub_file(GPT2, name), tmp_path / name)
    return tmp_path


def refuse(*arguments, **options):
    raise ConnectionError("no route to host")


@pytest.mark.parametrize(
    ("name", "repository", "size", "end"),
    [("gpt2", GPT2, 50257, 50256), (f"hf:{BERT}", BERT, 30522, 102), (f"hf:{T5}", T5, 32100, 1)],
)
def test_a_published_tokenizer_keeps_its_ids_through_the_asset_and_pickle(name, repository, size, end):
    original = find(name)
    for tokenizer in (original, load(original.dump()), pickle.loads(pickle.dumps(original))):
        assert tokenizer.encode(TEXT) == whole(repository, TEXT)
        assert (tokenizer.vocab_size, tokenizer.end_of_text) == (size, end)
        assert tokenizer.dump() == original.dump()


@pytest.mark.parametrize("form", [list, tuple, lambda ids: np.array(ids, np.uint16), torch.tensor])
@pytest.mark.parametrize("name", ["gpt2", "char"])
def test_decode_undoes_encode_from_any_container(name, form):
    tokenizer = CharTokenizer("".join(sorted(set(TEXT)))) if name == "char" else find(name)
    assert tokenizer.decode(form(tokenizer.encode(TEXT))) == TEXT
    assert tokenizer.decode(form([])) == ""


def test_char_numbers_its_characters_and_refuses_others():
    tokenizer = load(CharTokenizer("\nab🙂").dump())
    assert tokenizer.encode("b🙂\na") == [2, 3, 0, 1]
    assert tokenizer.decode(torch.tensor(2)) == "b"
    with pytest.raises(InputError, match="lacks 'c', 'é'"):
        tokenizer.encode("éabc")


@pytest.mark.parametrize(
    ("ids", "message"), [([2], "0 to 1"), ([-1], "0 to 1"), ([[0]], "one row"), ([0.5], "float64")]
)
def test_decode_refuses_what_is_not_a_row_of_ids(ids, message):
    with pytest.raises(InputError, match=message):
        CharTokenizer("ab").decode(ids)


def test_an_asset_of_an_unknown_kind_asks_for_an_upgrade():
    with pytest.raises(InputError, match="upgrade"):
        load(b'{"kind": "future"}')


def test_a_folder_of_gpt2s_two_files_is_gpt2(gpt2_folder):
    assert published.find(f"hf:{gpt2_folder}").dump() == find("gpt2").dump()


@pytest.mark.parametrize("name", ["vocab.json", "merges.txt"])
def test_a_cut_file_of_gpt2_is_refused(gpt2_folder, name):
    data = (gpt2_folder / name).read_bytes()
    (gpt2_folder / name).write_bytes(data[: data.rfind(b"\n", 0, 200_000)][:200_000])
    with pytest.raises(InputError, match=r"vocab\.json.* again"):
        published.find(f"hf:{gpt2_folder}")


def test_a_folders_truncation_is_ignored(tmp_path):
    with open(hub_file(BERT, "tokenizer.json")) as file:
        definition = json.load(file)
    definition["truncation"] = {
        "max_length": 4,
        "stride": 0,
        "strategy": "LongestFirst",
        "direction": "Right",
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    assert published.find(f"hf:{tmp_path}").encode(TEXT) == whole(BERT, TEXT)


def test_a_folders_own_code_is_never_run(tmp_path):
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(InputError, match="Cannot load the tokenizer"):
        published.find(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_a_model_folder_without_its_vocabulary_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        published.find(f"hf:{tmp_path}")


def test_another_tiktoken_encoding_has_end_of_text_as_its_only_special_token(monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ab": 256}
    special = {"<|endoftext|>": 258, "<x>": 259}
    encoding = tiktoken.Encoding("small", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens=special)
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: encoding)
    tokenizer = load(published.find("cl100k_base").dump())
    assert tokenizer.encode("ab<|endoftext|><x>") == [256, 258, *b"<x>"]
    with pytest.raises(InputError, match="does not use"):
        tokenizer.decode([257])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gpt2", "no route to host.*hf:FOLDER"),
        ("cl100k_base", "no route to host.*TIKTOKEN_CACHE_DIR"),
        ("gpt-2", "unknown.*'char', 'gpt2'"),
        ("hf:./absent", "not a folder"),
    ],
)
def test_a_tokenizer_that_cannot_be_had_names_another_way(monkeypatch, name, message):
    monkeypatch.setattr(tiktoken, "get_encoding", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    with pytest.raises(InputError, match=message):
        published.find(name)
