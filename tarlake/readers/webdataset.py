"""The way out: a view as a pipeline of the `webdataset` package, with its bytes checked."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import webdataset

from tarlake.errors import InputError, listing
from tarlake.manifests import index
from tarlake.manifests.schema import Field
from tarlake.readers.fetch import reader
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import View
from tarlake.runs import Ints
from tarlake.shards import codecs, picture_files
from tarlake.shards.groups import own_member

_CHUNK_BYTES = 32 << 20


def pipeline(view: View, shardshuffle: int, resampled: bool, seed: int | None) -> Any:
    if not view.kind.is_record or view.kind.scope.rows is not None:
        raise InputError(
            "webdataset reads whole records, not windows or parts of a sequence. Call `to_webdataset` "
            "before `windows` and `partition`."
        )
    if view.renames:
        raise InputError("webdataset gives the names in the tars. Call `to_webdataset` before `rename`.")
    if view.metadata:
        raise InputError(
            f"The metadata {listing(view.metadata)} is not in the tars, so webdataset cannot give it. "
            "Select fields only, and take metadata from `index()`."
        )
    snapshot = view.snapshot
    touched = view.selection.touched(snapshot.first_records)
    if not touched:
        raise InputError(f"This view of {snapshot} has no record. Check its filter.")
    numbers = {snapshot.store.name_of(snapshot.manifest.shards[number].path): number for number in touched}
    result = webdataset.WebDataset(
        list(numbers),
        shardshuffle=shardshuffle,
        resampled=resampled,
        seed=seed,
        nodesplitter=None if resampled else webdataset.split_by_node,
        workersplitter=None if resampled else webdataset.split_by_worker,
        empty_check=False,
    )
    # Its own stages would open files through shell commands, and know nothing of the view.
    openers = (webdataset.cache.StreamingOpen, webdataset.cache.FileCache)
    first = next(at for at, stage in enumerate(result.pipeline) if isinstance(stage, openers))
    result.pipeline[first:] = [_Samples(view, _Undecoded(view.kind, view.names), numbers)]
    return result


class _Undecoded(View):
    """Its fields are the bytes that are stored, or None."""

    @cached_property
    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(self.names, Field("bin", codecs.BYTES.name, optional=True))


@dataclass(frozen=True)
class _Samples:
    """From the URLs of shards to the view's samples in them."""

    view: View
    undecoded: View
    numbers: dict[str, int]

    def __call__(self, shards: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        count = reader.chunk_examples(self.view, _CHUNK_BYTES)
        for shard in shards:
            number = self.numbers[shard["url"]]
            first, stop = self.view.selection.count_below(
                self.view.snapshot.first_records[number : number + 2]
            )
            for start in range(first, stop, count):
                yield from self._read(shard["url"], np.arange(start, min(start + count, stop)))

    def _read(self, url: str, indices: Ints) -> list[dict[str, Any]]:
        values = reader.read(self.undecoded, indices).values
        samples = [{"__key__": key, "__url__": url} for key in values["__key__"]]
        is_grouped = "grouped" in self.view.snapshot.manifest.requires
        for name, field in self.view.fields.items():
            members = values[name]
            if is_grouped and codecs.for_reading(field.extension, field.codec).is_raw:
                shapes = self._shapes(name, field, indices)
                members = [
                    None if stored is None else own_member(stored, field.dtype or "", shape)
                    for stored, shape in zip(members, shapes)
                ]
            for sample, member in zip(samples, members):
                if member is not None:
                    sample[picture_files.true_name(field.extension, member)] = member
        return samples

    def _shapes(self, name: str, field: Field, indices: Ints) -> list[Any]:
        """Of each record's array, which in a group has no header of its own."""
        shape = field.shape or ()
        if None not in shape:
            return [shape] * len(indices)
        table = Table(self.view.snapshot, {name: field})
        slots = table.of_records(self.view.snapshot.store, self.view.selection.at(indices))
        if field.timed:
            first, stop = table.rows(slots)
            return [(rows, *shape[1:]) for rows in (stop - first).tolist()]
        sizes, starts = table.lists(index.SHAPE + name)
        return [sizes[first:stop] for first, stop in zip(starts[slots], starts[slots + 1])]
