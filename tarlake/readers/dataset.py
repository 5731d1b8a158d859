"""`open` and `Dataset`: one version, for random access, views and streams."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, MissingKeyError, OutOfRangeError, listing, whole_number
from tarlake.labels import relabelled
from tarlake.manifests import statistics, versions
from tarlake.manifests.schema import Schema
from tarlake.readers.batches import collate
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.batches.summary import Summary
from tarlake.readers.batches.texts import PackKeys
from tarlake.readers.fetch import reader
from tarlake.readers.notebook import notebook
from tarlake.readers.order.order import DEFAULT_LANES, MOST_LANES, block_examples
from tarlake.readers.order.steps import Pace, Place
from tarlake.readers.views import keys
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.view import View
from tarlake.runs import Ints, ints
from tarlake.storage.cache import Cache
from tarlake.storage.store import Store

if TYPE_CHECKING:
    import polars as pl

    from tarlake.readers.streams.stream import Stream
    from tarlake.text.tokenizers import Tokenizer

_ITERATION_BYTES = 16 << 20


def open(
    url: str | os.PathLike[str],
    version: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> "Dataset":
    """Open a version of a dataset, by default the latest. Only its manifest is read.

    Args:
        url: A folder, or any fsspec URL.
        version: A number or a tag. Later writes never change what a version holds.
        storage_options: Passed to fsspec, such as `endpoint_url`, `key` and `secret` for S3.
        cache_dir: Where streams keep remote blocks: `TARLAKE_CACHE_DIR`, else `~/.cache/tarlake`.
        cache_size: The most that the cache holds, such as `"50GB"`: `TARLAKE_CACHE_SIZE`, else 10 GB.
    """
    store, cache = Store.at(url, storage_options), Cache.at(cache_dir, cache_size)
    return Dataset(View.whole(Snapshot(store, versions.load(store, version), cache)))


class Dataset:
    """Examples: records, windows, sequences or packs. Each method that narrows it gives a new one.

    `data[i]` and `data[key]` are dicts of NumPy arrays and Python values, with the record's `__key__`.
    """

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        view = self._view
        names = listing(map(view.label, view.names))
        return f"<Dataset of {len(self):,} {view.kind.noun}s with {names}: {view.snapshot}>"

    def _repr_html_(self) -> str:
        return str(notebook(self._view))

    @overload
    def __getitem__(self, which: int | str) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, which: slice) -> "Dataset": ...
    def __getitem__(self, which: int | str | slice) -> "dict[str, Any] | Dataset":
        if isinstance(which, slice):
            return Dataset(self._view.then(View.sliced, which))
        return self.__getitems__([which])[0]

    def __getitems__(self, which: Sequence[int | str]) -> list[dict[str, Any]]:
        """Several examples, read together. A torch `DataLoader` uses it by itself."""
        return self._read(
            ints([self._find(one) if isinstance(one, str) else self._number(one) for one in which])
        )

    def __iter__(self) -> Iterator[dict[str, Any]]:
        count = reader.chunk_examples(self._view, _ITERATION_BYTES)
        for start in range(0, len(self), count):
            yield from self._read(np.arange(start, min(start + count, len(self))))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and len(self._places_of(key)) > 0

    @property
    def url(self) -> str:
        return str(self._view.snapshot.store)

    @property
    def version(self) -> int:
        return self._view.snapshot.manifest.version

    @property
    def schema(self) -> Schema:
        """Each selected field by name, with its dtype and shape in an example, and `.metadata`."""
        return self._view.labelled_schema

    @property
    def stats(self) -> dict[str, dict[str, NDArray[Any]]]:
        """The version's statistics by field, such as `stats["action"]["mean"]`. Views keep their values."""
        stats = relabelled(self._view.snapshot.manifest.stats, self._view.labels)
        return {name: Summary(statistics.as_arrays(stored)) for name, stored in stats.items()}

    @property
    def assets(self) -> list[str]:
        """The names of the files that are stored with this version."""
        return list(self._view.snapshot.manifest.assets)

    def asset(self, name: str) -> bytes:
        snapshot = self._view.snapshot
        if name not in snapshot.manifest.assets:
            raise MissingKeyError(f"There is no asset {name!r} in {snapshot}. It has {listing(self.assets)}.")
        return versions.read_checked(snapshot.store, snapshot.manifest.assets[name])

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        """The tokenizer that a text dataset was written with: `encode`, `decode` and `vocab_size`."""
        from tarlake.text import tokenizers

        if tokenizers.ASSET not in self.assets:
            raise InputError(
                f"There is no tokenizer in {self._view.snapshot}. `tarlake write text` stores one."
            )
        limit = self.asset(tokenizers.LIMIT_ASSET) if tokenizers.LIMIT_ASSET in self.assets else None
        return tokenizers.load(self.asset(tokenizers.ASSET), limit)

    def index(self) -> "pl.LazyFrame":
        """The key and metadata of each selected record, and its sequence if there are any. Reads no tar."""
        from tarlake.readers.views import metadata

        return metadata.frame(self._view.snapshot, self._view.selection)

    def where(self, condition: "str | pl.Expr") -> "Dataset":
        """The records whose row of `index()` meets a condition: SQL text, or a polars expression."""
        return Dataset(self._view.then(View.where, condition))

    def select(self, *names: str | Sequence[str]) -> "Dataset":
        """Examples with just these fields and metadata columns. Nothing else is read."""
        flat: Any = tuple(name for one in names for name in (one if isinstance(one, list | tuple) else [one]))
        return Dataset(self._view.then(View.select, flat))

    def rename(self, names: Mapping[str, str]) -> "Dataset":
        """With new names for some selected fields, their statistics, `_length` and `_is_pad`.

        A selected metadata column may be renamed too, but `where`, `split` and `index` keep its stored name.
        """
        if not isinstance(names, Mapping):
            raise InputError(f"`rename` takes a dict from old names to new ones, not {names!r:.80}.")
        return Dataset(self._view.then(View.rename, dict(names)))

    def split(
        self, shares: Sequence[float], seed: int = 0, by: str | None = None, rows: int | None = None
    ) -> tuple["Dataset", ...]:
        """Disjoint parts, as for training and validation. No later write moves anything between them.

        Each sequence, or each record where there are none, goes to a part by a hash of its name. So the
        parts' sizes are only near their shares. A split with an empty part is refused.

        Args:
            shares: One for each part, in any unit.
            seed: Another gives other parts.
            by: A metadata column to hash instead, so that records with one value stay together.
            rows: Deal out stretches of this many rows of each sequence. A part's examples are then its runs
                of rows, as of `sequences`, and its windows lie inside those.
        """
        return tuple(map(Dataset, self._view.parts(shares, seed, by, rows)))

    def sequences(self) -> "Dataset":
        """Examples that are whole sequences. A batch pads their timed fields, and has `<field>_length`.

        Untimed fields come from a sequence's first record.
        """
        return Dataset(self._view.then(View.sequences))

    def partition(self, index: int, count: int) -> "Dataset":
        """One of `count` contiguous, disjoint parts, the last of which takes the remainder.

        A single sequence is cut by rows. Otherwise parts hold whole sequences, or records.
        """
        count = whole_number("The count of parts", count, 1)
        index = whole_number("The part's index", index, 0, count - 1)
        return Dataset(self._view.then(View.partition, index, count))

    def windows(
        self,
        n: int | Sequence[int] | Mapping[str, int | Sequence[int]],
        stride: int = 1,
        step: int = 1,
        pad: bool = False,
    ) -> "Dataset":
        """Examples of `n` rows of the timed fields, across a sequence's records and never across sequences.

        Args:
            n: A count of rows from the example's own, or a list or range of offsets from it, such as
                `[-1, 0]`. A dict gives these for some timed fields. The others then give the own row alone,
                with no time axis. Untimed fields come whole, from that row's record.
            stride: The rows from one window's start to the next one's.
            step: The rows from one of a window's rows to its next, where `n` is a count.
            pad: Whether every row has a window. Rows past a sequence's ends are then the nearest in it, and
                true in `<field>_is_pad`.
        """
        return Dataset(self._view.then(View.windows, n, stride, step, pad))

    def pack(self, n: int, strategy: Literal["fit", "cut"] = "fit", field: str | None = None) -> "Dataset":
        """Examples of `n` rows, filled with records. Every row comes once. A sequence counts as one record.

        A pack has the timed fields alone, padded with zeros. `segment_ids` numbers its pieces from 1, with 0
        for padding. `position_ids` starts at 0 in each piece, and `__keys__` has each piece's key.

        Args:
            n: The rows of a pack. For `T.NextToken`, one more than the model's context.
            strategy: "fit" packs by best fit, and splits only a record that is longer than `n`. "cut" joins
                the records in order, and cuts every `n` rows.
            field: A timed field, such as "tokens". Records that lack it are left out.
        """
        return Dataset(self._view.then(View.pack, n, strategy, field))

    def stream(
        self,
        batch_size: int = 32,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int = DEFAULT_LANES,
        *,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int = 100,
        prefetch: bool | None = None,
        restart: bool = False,
        format: Literal["torch", "numpy"] = "torch",
        group: Any = None,
        bucket_by: str | None = None,
    ) -> "Stream":
        """Batches of this rank, in an order that no count of ranks or workers and no batch size changes.

        Args:
            batch_size: The examples in a batch of one rank.
            seed: With the epoch, it decides the order and each example's randomness.
            shuffle: Without it the order is 0, 1, 2 and so on, and a loop after one left early starts at 0.
            drop_last: Whether to leave out a short last step.
            rank: By default from `torch.distributed`, else from `RANK`, when each loop starts.
            world_size: By default from `torch.distributed`, else from `WORLD_SIZE`, else 1.
            lanes: How many places of the dataset a shuffle reads at once. Best a multiple of `world_size`.
            on_error: With "skip", a damaged example is logged and gives a filler whose `__valid__` is false.
            max_skipped: How many damaged examples a rank skips before it raises after all.
            prefetch: Whether a thread reads ahead. By default it does for remote data and slow reads.
            restart: For evaluation: whether every loop gives the same batches and masks.
            format: Whether a batch has tensors or arrays.
            group: A torch process group that gives `rank` and `world_size`, for a model split over ranks.
            bucket_by: A field whose length varies. A step's examples then have about the same length.
        """
        from tarlake.readers.streams.advice import advise
        from tarlake.readers.streams.arrangement import bucketed_field
        from tarlake.readers.streams.cursor import Cursor
        from tarlake.readers.streams.description import Loops
        from tarlake.readers.streams.examples import Examples
        from tarlake.readers.streams.family import Family
        from tarlake.readers.streams.ranks import Ranks
        from tarlake.readers.streams.stream import Stream

        if on_error not in ("raise", "skip"):
            raise InputError(f"on_error is {on_error!r}. Pass 'raise' or 'skip'.")
        if format not in ("torch", "numpy"):
            raise InputError(f"format is {format!r}. Pass 'torch' or 'numpy'.")
        loops = Loops.GO_ON if shuffle else Loops.REWIND
        ranks = Ranks(rank, world_size, group)
        kind = self._view.kind
        lanes = whole_number("lanes", lanes, 1, MOST_LANES)
        batch_size = whole_number("batch_size", batch_size, 1, 2**31)
        by_default = None if self._view.snapshot.is_local else True
        epochs = Examples(
            pipeline=Pipeline.of(reader.layout_of(self._view), format == "torch", self._view.renames),
            pace=Pace(batch_size, *ranks.find(needs_rank=False), bool(drop_last)),
            length=len(kind),
            seed=whole_number("seed", seed, 0, 2**64 - 1),
            shuffle=bool(shuffle),
            lanes=lanes,
            loops=Loops.RESTART if restart else loops,
            ranks=ranks,
            view=self._view,
            block=block_examples(len(kind), kind.size, kind.least_block, lanes, bool(shuffle)),
            max_skipped=whole_number("max_skipped", max_skipped, 0) if on_error == "skip" else -1,
            prefetch=by_default if prefetch is None else bool(prefetch),
            bucket_by=bucketed_field(self._view, bucket_by),
        )
        advise(epochs.backend)
        return Stream(Family(Cursor(epochs, Place(0, 0))))

    def to_webdataset(self, shardshuffle: int = 0, resampled: bool = False, seed: int | None = None) -> Any:
        """A `webdataset.WebDataset` of these records and fields, as bytes: go on with `.decode()`.

        Shards are split between ranks and workers, and opened with this dataset's storage options. The
        arguments are those of `WebDataset`.
        """
        from tarlake.readers import webdataset

        return webdataset.pipeline(self._view, shardshuffle, resampled, seed)

    def _read(self, indices: Ints) -> list[dict[str, Any]]:
        if not len(indices):
            return []
        examples = collate.split(reader.read(self._view, indices), reader.layout_of(self._view))
        if self._view.kind.packed_rows:
            for example in examples:
                example["__keys__"] = PackKeys(example["__keys__"])
        if renames := self._view.renames:
            examples = [relabelled(example, renames) for example in examples]
        if len(examples) == 1:
            return examples
        # Copies, so that keeping one example does not keep its neighbours.
        return [{k: v.copy() if isinstance(v, np.ndarray) else v for k, v in one.items()} for one in examples]

    def _number(self, which: Any) -> int:
        try:
            number = operator.index(which)
        except TypeError:
            raise InputError(
                f"Take an example by its number or its key, or a slice, not by {which!r:.80}."
            ) from None
        if not -len(self) <= number < len(self):
            raise OutOfRangeError(
                f"There is no example {number:,} among these {len(self):,} of {self._view.snapshot}."
            )
        return number % len(self)

    def _find(self, key: str) -> int:
        places, snapshot = self._places_of(key), self._view.snapshot
        if not len(places):
            hint = f" To get that field, use select({key!r})." if key in snapshot.manifest.fields else ""
            raise MissingKeyError(
                f"No record here has the key {key!r}. `index()` lists the keys of {snapshot}.{hint}"
            )
        if len(places) > 1:
            raise InputError(
                f"The key {key!r} is repeated in {snapshot}. Take one by its number: "
                f"{listing(places.tolist())}."
            )
        return int(places[0])

    def _places_of(self, key: str) -> Ints:
        view = self._view
        if not view.kind.is_record:
            raise InputError(
                f"A {view.kind.noun} has a number and no key. Look {key!r} up among the records."
            )
        records = keys.candidates(view.snapshot, key)
        records = records[view.selection.has(records)]
        matches = [found == key for found in reader.keys_of(view, records)]
        return view.selection.count_below(records[np.array(matches, bool)])
