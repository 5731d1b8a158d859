"""`tarlake fit-fast`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.output import counted, say
from tarlake.errors import InputError, listing, whole_number

_READ_AT_ONCE = 1024


class Method(StrEnum):
    quantile = "quantile"
    minmax = "minmax"
    zscore = "zscore"
    rms = "rms"
    none = "none"


def fit_fast(
    dataset: options.Dataset,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to save the tokenizer.")],
    horizon: Annotated[int, typer.Option(metavar="N", help="The frames in a chunk.")] = 50,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The action's field. Repeat it to join parts. Default: action."),
    ] = None,
    normalize: Annotated[Method, typer.Option(help="As the training pipeline will.")] = Method.quantile,
    scale: Annotated[float, typer.Option(metavar="X", help="Higher is more exact, and longer.")] = 10,
    vocab_size: Annotated[int, typer.Option(metavar="N", help="The most tokens.")] = 1024,
    chunks: Annotated[int, typer.Option(metavar="N", help="The most chunks, evenly spread.")] = 2000,
    version: options.Version = None,
    storage_option: options.StorageOptions = None,
) -> None:
    """Fit a FAST tokenizer to a dataset's actions: normalised, zero where padded, and clipped to [-1, 1]."""
    import numpy as np

    import tarlake
    from tarlake import transforms as T

    horizon, most = whole_number("--horizon", horizon, 1), whole_number("--chunks", chunks, 1)
    data = tarlake.open(dataset, version, options.storage_options(storage_option))
    fields = field or ["action"]
    usable = [name for name, entry in data.schema.items() if entry.timed and len(entry.shape or ()) <= 2]
    if unusable := [name for name in fields if name not in usable]:
        raise InputError(f"{data.url} has no action {listing(unusable)}. Use --field with {listing(usable)}.")
    method: Any = normalize.value
    steps: list[Any] = [] if normalize == Method.none else [T.Normalize(fields, method, stats=data.stats)]
    steps.append(T.ComposeFields({"action": fields}))
    windows = data.select(fields).windows(horizon, pad=True)
    places = np.linspace(0, len(windows) - 1, min(most, len(windows))).round().astype(int).tolist()
    actions: list[Any] = []
    clipped = 0
    for start in range(0, len(places), _READ_AT_ONCE):
        for example in windows.__getitems__(places[start : start + _READ_AT_ONCE]):
            if all(name in example for name in fields):  # an optional field may be absent
                for step in steps:
                    example = step(example)
                chunk = np.where(example["action_is_pad"][:, None], 0, example["action"])
                if not np.isfinite(chunk).all():
                    raise InputError(
                        f"The record {example['__key__']!r} has a NaN or infinite action. Repair it."
                    )
                clipped += int(np.count_nonzero(np.abs(chunk) > 1))
                actions.append(chunk.clip(-1, 1).astype(np.float32))

    tokenizer = T.FastTokenizer.fit(actions, scale, vocab_size)
    tokenizer.save(folder)
    lengths, shape = [len(ids) for ids in tokenizer.encode(actions)], list(actions[0].shape)
    say(f"Fitted {tokenizer.vocab_size:,} tokens to {len(actions):,} of {counted(len(windows), 'chunk')}.")
    say(f"Clipped to [-1, 1]: {clipped / (len(actions) * actions[0].size):.1%} of the values.")
    say(f"A chunk of {shape} takes {np.mean(lengths):.1f} tokens, and at most {max(lengths):,}.")
    say(f"Saved. Use it with T.FastActionEncode({folder!r}).")
