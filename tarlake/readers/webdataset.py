"""The way out: a view as a pipeline of the `webdataset` package, which reads the tars by itself."""

import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import webdataset
from webdataset import tariterators

from tarlake.errors import DamageError, InputError, MissingFileError, listing
from tarlake.manifests import index, versions
from tarlake.readers.views.view import View
from tarlake.shards.names import printable, split_member

_REMOTE_BLOCK = 16 << 20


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
    result.pipeline[first:] = [_Samples(view, numbers)]
    return result


@dataclass(frozen=True)
class _Samples:
    """From the URLs of shards to the view's samples in them."""

    view: View
    numbers: dict[str, int]

    def __call__(self, shards: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for shard in shards:
            yield from self._read(shard["url"])

    def _read(self, url: str) -> Iterator[dict[str, Any]]:
        snapshot, number = self.view.snapshot, self.numbers[url]
        store, shard = snapshot.store, snapshot.manifest.shards[number]
        first = int(snapshot.first_records[number])
        keys = index.read_columns(store, shard.index, ["key"])["key"].to_pylist()
        selected = set((self.view.selection.within(first, first + shard.records).records() - first).tolist())
        known = {field.extension for field in snapshot.manifest.fields.values()}
        wanted = {"__key__", "__url__", *(field.extension for field in self.view.fields.values())}

        def is_field(name: str) -> bool:
            key, extension = split_member(printable(name))
            return extension in known and bool(key.rpartition("/")[2])

        try:
            file = store.request(
                "read", shard.path, lambda system, name: system.open(name, "rb", _REMOTE_BLOCK)
            )
        except MissingFileError:
            raise versions.missing(store, shard.path) from None
        at, last = 0, max(selected)
        with file:
            if store.size(shard.path) != shard.size:  # a tar that is cut between members reads as whole
                raise versions.altered(store, shard.path)
            members = _members(file, url, is_field)
            try:
                for sample in tariterators.group_by_keys(members):
                    if printable(sample["__key__"]) == keys[at]:  # else `adopt` left it out
                        if at in selected:
                            yield {name: value for name, value in sample.items() if name in wanted}
                        if (at := at + 1) > last:
                            return
            except tarfile.TarError:
                pass
        raise DamageError(f"The shard {url} lacks the record {keys[at]!r}. {versions.restore_advice(store)}")


def _members(file: Any, url: str, is_field: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    """As `group_by_keys` takes them. Unlike webdataset's own reader, this reads all of joined tars."""
    with tarfile.open(fileobj=file, mode="r|", ignore_zeros=True) as archive:
        expected = 0
        while (entry := archive.next()) is not None:
            if entry.offset != expected:
                yield {}  # another tar has begun, and so another sample
            expected = archive.offset
            if entry.isreg() and is_field(entry.name) and (content := archive.extractfile(entry)):
                yield {"fname": entry.name, "data": content.read(), "__url__": url}
