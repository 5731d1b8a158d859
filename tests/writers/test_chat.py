"""`write chat`: the ids of a tokenizer's own template, and a mask of what the assistant says."""

import csv
import json
import pickle
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tarlake
from tarlake import InputError
from tarlake.text import published
from tarlake.text.chats import ChatEncoder, Template
from tarlake.text.messages import chat_of
from tarlake.writers.chat import write_chat
from tarlake.writers.documents import write_documents
from tests.cli.commands import info
from tests.text.oracles import GPT2, SMOL

END = "<|im_end|>"

loaded = cache(published._transformers)
found = cache(published.find_for_chats)


@pytest.fixture(autouse=True)
def _tokenizers_load_once(monkeypatch):
    monkeypatch.setattr(published, "_transformers", loaded)
    monkeypatch.setattr(published, "find_for_chats", found)


def turns(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": one} for at, one in enumerate(contents)]


CHATS = [
    turns("Say: the heron flies.", "the heron flies.", "the heron flies.", "the heron flies."),
    [{"role": "system", "content": "Hi"}, *turns(f"<|im_start|>assistant\nHi{END}", "Hi 🐦 café  ", "Bye")],
    turns("assistant", "", "\U000f0000", f"It ends in {END}, always."),
]


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write(source, url, **options):
    write_chat(source, url, **{"tokenizer": f"hf:{SMOL}", **options})
    data = tarlake.open(url)
    return [(data[at]["tokens"].tolist(), data[at]["loss_mask"].tolist()) for at in range(len(data))]


def expected(messages):
    """ChatML by hand, a part at a time."""
    if messages[0]["role"] != "system":
        prompt = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
        messages = [{"role": "system", "content": prompt}, *messages]
    ids = []
    mask = []
    for message in messages:
        is_said = message["role"] == "assistant"
        parts = [
            (f"<|im_start|>{message['role']}\n", False),
            (message["content"] + END, is_said),
            ("\n", False),
        ]
        for text, flag in parts:
            own = loaded(SMOL).encode(text, add_special_tokens=False)
            ids += own
            mask += [flag] * len(own)
    return ids, mask


def test_the_loss_is_on_what_the_assistant_says_and_its_end_also_when_a_user_says_the_same(tmp_path):
    records = write(save(tmp_path / "a.jsonl", [{"messages": chat} for chat in CHATS]), tmp_path / "data")
    assert records == list(map(expected, CHATS))
    assert [ids for ids, _ in records] == loaded(SMOL).apply_chat_template(CHATS, return_dict=False)


def test_sharegpt_parquet_and_cells_give_the_same_records(tmp_path, caplog):
    names = {"user": "human", "assistant": "gpt"}
    chat = CHATS[1]
    shared = [{"from": names[one["role"]], "value": one["content"]} for one in chat[1:]]
    parts = [one | {"content": [{"type": "text", "text": one["content"]}]} for one in chat]
    (folder := tmp_path / "in").mkdir()
    (folder / "a.json").write_text(json.dumps([{"system": "Hi", "conversations": shared}], indent=1))
    pq.write_table(pa.Table.from_pylist([{"messages": chat}, {"messages": None}]), folder / "b.parquet")
    save(folder / "c.jsonl", [{"messages": parts}, {"messages": []}])
    with (folder / "d.csv").open("w") as file:
        csv.writer(file).writerows([["messages"], [json.dumps(chat)], [repr(chat)]])
    save(folder / "e.jsonl", [{"messages": turns("Hello?")}])
    assert write(folder, tmp_path / "data") == [expected(chat)] * 5 + [expected(turns("Hello?"))]
    assert info(tmp_path / "data")["skipped"] == {"null_row": 2}
    assert "false throughout: 1." in caplog.text


def said(template, messages, **others):
    """The text of each run of the mask, under this template."""
    tokenizer, _ = found(f"hf:{SMOL}")
    encoder = ChatEncoder(tokenizer, Template(template, {"eos_token": END}))
    [(ids, mask)] = encoder.encode([encoder.render(chat_of(messages, **others))])
    runs = groupby(zip(ids.tolist(), mask), lambda pair: pair[1])
    return [tokenizer.decode([one for one, _ in run]) for flag, run in runs if flag]


def chatml(body):
    loop = (
        "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}" + body + "{{ eos_token + '\n' }}{% endfor %}"
    )
    return loop + "{% if add_generation_prompt %}<|im_start|>{{ 'assistant\n' }}{% endif %}"


@pytest.mark.parametrize(
    ("template", "runs"),
    [
        (chatml("{{ m.content | trim }}"), [f"One{END}", f"Two{END}"]),
        (chatml("{% generation %}{{ m.content }}{% endgeneration %}"), [f"One \n{END}", f"Two{END}"]),
        (
            "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
            "{% else %} {{ m.content | trim }} {{ eos_token }}{% endif %}{% endfor %}",
            [f" One {END}", f" Two {END}"],
        ),
        (
            "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}</end>{{ '\n' }}{% endfor %}",
            [" One</end>", " Two</end>"],
        ),
    ],
    ids=["trimming", "marked", "without_headers", "without_special_tokens"],
)
def test_turns_are_found_in_other_templates(template, runs):
    assert said(template, turns("One", "One \n", "Two", "Two")) == runs


def test_a_template_may_drop_earlier_reasoning_and_spell_tool_calls():
    thinking = chatml("{{ m.content if loop.last else m.content.split('</think>')[-1] }}")
    chat = turns("a", "<think>hm</think>One", "b", "<think>so</think>Two")
    assert said(thinking, chat) == [f"One{END}", f"<think>so</think>Two{END}"]
    calling = chatml("{{ m.content }}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}")
    call = {"type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    chat = [*turns("a"), {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "1"}]
    chat += [{"role": "assistant", "content": "Hm", "weight": 0}, *turns("b", "One")]
    assert said(calling, chat) == ['{"name": "add", "arguments": {"a": 1}}' + END, f"One{END}"]
    with pytest.raises(InputError, match="tool call in message 2, which the tokenizer's template leaves out"):
        said(chatml("{{ m.content }}"), chat)


def test_a_worker_gets_an_encoder_that_renders_alike():
    encoder = ChatEncoder(*found(f"hf:{SMOL}"))
    chat = chat_of(CHATS[0])
    assert encoder.render(chat) == pickle.loads(pickle.dumps(encoder)).render(chat)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a"}, "line 2, has no column 'messages', but has 'text'"),
        ({"messages": "Hello"}, "line 2, has 'Hello' in place of a list of messages"),
        ({"messages": [{"role": "asistant", "content": "a"}]}, "line 2, has no known role in message 1"),
        ({"messages": [{"role": "user", "text": "a"}]}, "line 2, has no `content` or `value`"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "only text can be stored"),
    ],
)
def test_a_bad_chat_is_named_by_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        write(save(tmp_path / "a.jsonl", [{"messages": CHATS[0]}, row]), tmp_path / "data")


@pytest.mark.parametrize("name", ["gpt2", f"hf:{GPT2}"])
def test_a_tokenizer_without_a_template_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="has no chat template"):
        write(save(tmp_path / "a.jsonl", [{"messages": CHATS[0]}]), tmp_path / "data", tokenizer=name)


def test_an_append_takes_the_datasets_template_and_documents_among_chats_are_learned_whole(tmp_path):
    url = tmp_path / "data"
    write(save(tmp_path / "a.jsonl", [{"messages": CHATS[0]}]), url)
    write_documents(save(tmp_path / "b.jsonl", [{"text": "a heron"}]), url, mode="append")
    more = save(tmp_path / "c.jsonl", [{"messages": CHATS[1]}])
    ids = loaded(SMOL).encode(f"a heron{END}")
    assert write(more, url, tokenizer=None, mode="append")[1:] == [
        (ids, [True] * len(ids)),
        expected(CHATS[1]),
    ]
    write_documents(tmp_path / "b.jsonl", tmp_path / "plain", tokenizer="char")
    with pytest.raises(InputError, match="has no chats"):
        write(more, tmp_path / "plain", mode="append")


def test_a_models_name_without_its_prefix_gets_the_remedy(tmp_path):
    with pytest.raises(InputError, match="write hf:owner/model"):
        write(
            save(tmp_path / "a.jsonl", [{"messages": CHATS[0]}]), tmp_path / "data", tokenizer="owner/model"
        )


def test_a_cell_may_hold_messages_as_numpy_prints_them():
    messages = turns("a}\n {b" * 20, "c" * 80)
    assert chat_of(str(np.array(messages))).messages == messages
