"""`write chat`: one record of token ids for each conversation, with a mask of what the assistant says."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import msgspec

from tarlake.errors import InputError
from tarlake.shards.checksums import file_hash
from tarlake.text import chats, published, tokenizers
from tarlake.text.chats import ChatEncoder, Template
from tarlake.text.messages import Chat, chat_of
from tarlake.text.tokenizers import HuggingFaceTokenizer
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.rows import labels
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.converter import Records
from tarlake.writers.rows.job import RowJob, table_files
from tarlake.writers.rows.reader import Reader, Span
from tarlake.writers.text.inherited import stored, whole_inherited

_COLUMNS = ("messages", "conversations", "conversation")
_PART_WORK = 64 << 20  # a template runs in Python, so threads gain less than processes
_UNLEARNED = "Chats in which the assistant says nothing, and whose loss_mask is false throughout"


def write_chat(
    sources: Locations,
    url: Location,
    *,
    tokenizer: str | None = None,
    column: str | None = None,
    key: str | None = None,
    meta: Iterable[str] = (),
    encoding: str | None = None,
    format: str | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store each chat as a record with the timed fields `tokens` and `loss_mask`, and return the new version.

    The arguments that are not listed here are those of `write_documents`.

    Args:
        sources: JSON, CSV, TSV or Parquet files, or folders or globs of them, at any fsspec URL.
        tokenizer: `hf:NAME-OR-FOLDER`, which must have a chat template. By default an append uses the
            dataset's own.
        column: The column that holds the messages. By default it is `messages`, or else `conversations`.
    """
    job = Conversion(url, **settings)
    reader = Reader.of(_COLUMNS if column is None else (column,), encoding, format)
    files = table_files(job, reader, sources)
    paths = labels.requested(meta)
    chosen, template, asset = _tokenizer(job, tokenizer)
    assets = {tokenizers.ASSET: asset, chats.ASSET: msgspec.json.encode(template)}
    options = {
        "tokenizer": tokenizer,
        "column": column,
        "key": key,
        "meta": paths or None,
        "encoding": encoding,
        "format": format,
    }
    read = [*reader.columns, "system", "tools"]
    with RowJob(job, reader, files, key) as rows:
        rows.survey(list(paths.values()), [], partial(_check, reader.columns))
        rows.label(rows.requested(paths))
        rows.tell_unused(read)
        encoder = _Encoder(ChatEncoder(chosen, template), reader.columns)
        digest = file_hash(b"".join(assets.values()))
        return rows.run("chat", options, read, encoder, ["tokens", "loss_mask"], assets, digest, _PART_WORK)


@dataclass(frozen=True)
class _Encoder:
    encoder: ChatEncoder
    columns: tuple[str, ...]

    def __call__(self, span: Span, rows: Rows) -> Records:
        found = list(_chats(self.columns, rows))
        rendered = []
        for line, chat in zip(rows.lines, found):
            if chat is not None:
                with _at(line):
                    rendered.append(self.encoder.render(chat))
        encoded = list(self.encoder.encode(rendered))
        fields = {"tokens.npy": [ids for ids, _ in encoded], "loss_mask.npy": [mask for _, mask in encoded]}
        unlearned = sum(not chat.turns for chat in rendered)
        kept = [chat is not None for chat in found]
        return Records(fields, kept, {"null_row": kept.count(False)}, {_UNLEARNED: unlearned})


def _tokenizer(job: Conversion, name: str | None) -> tuple[HuggingFaceTokenizer, Template, bytes]:
    """With its template, and its own asset."""
    if job.base is None:
        if name is None:
            raise InputError("Name the model whose chat template to use, as in --tokenizer hf:NAME.")
        tokenizer, template = published.find_for_chats(name)
        return tokenizer, template, tokenizer.dump()
    stored_template = stored(job, chats.ASSET)
    own, asset = whole_inherited(job, None)
    if stored_template is None or not isinstance(own, HuggingFaceTokenizer):
        raise InputError(
            f"{job.store} has no chats, and its records no loss_mask. Write the chats to a dataset of their "
            "own, and read both with `tarlake.mix`."
        )
    template = msgspec.json.decode(stored_template, type=Template)
    if name is not None:
        named, named_template = published.find_for_chats(name)
        if named_template != template or named.dump() != own.dump():
            raise InputError(
                f"{job.store} was written with another tokenizer or chat template than {name!r} has. Leave "
                "--tokenizer out to use the dataset's own, or use --mode overwrite."
            )
    return own, template, asset


def _chats(columns: tuple[str, ...], rows: Rows) -> Iterator[Chat | None]:
    """Each row's, from the first of the columns in which it has a value."""
    candidates = zip(*map(rows.column, columns))
    others = zip(rows.column("system"), rows.column("tools"))
    for row, (values, (system, tools)) in enumerate(zip(candidates, others)):
        names = rows.names_of(row)
        if not any(column in names for column in columns):
            raise BadRow(rows.lines[row], f"{tables.lacks(columns[0], names)}.")
        with _at(rows.lines[row]):
            chat = chat_of(next(filter(None, values), None), system, tools)
        yield chat


def _check(columns: tuple[str, ...], span: Span, rows: Rows) -> dict[str, set[str]]:
    """Refuse a row that is no chat. Parquet's column was not read, so only its name is checked."""
    list(_chats(columns, rows))
    return {}


@contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise BadRow(line, str(error)) from None
