"""The tars that a user names: with brace patterns as WebDataset has them, or as globs and folders."""

import math
import os
import re
from collections import Counter
from itertools import islice

from braceexpand import braceexpand

from tarlake.errors import InputError
from tarlake.shards.names import printable
from tarlake.storage.store import REMOTE_REQUESTS, Store
from tarlake.workers import each
from tarlake.writers.inputs.sources import Locations, Source, expand

MAX_SHARDS = 1_000_000

_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz", ".tzst")
_DATASETS_SHARD = re.compile(r"/shards/[0-9a-f]{16}-[0-9a-f-]+\.tar$")


def find_shards(locations: Locations, dataset: Store) -> tuple[list[Source], Counter[str]]:
    """Each tar once, in order, and how many files were left out for each reason."""
    given = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
    if not given:
        raise InputError("No shard was given. Name tars, as in 'shards/{0000..0999}.tar'.")
    places = [place for location in given for place in _spelled_out(os.fspath(location))]
    # Sources may lie in the dataset's own folder, which `expand` would pass over.
    beside = Store(dataset.url_of("_index"), dataset.options)
    threads = REMOTE_REQUESTS if any("://" in place for place in places) else 1
    sources: dict[str, Source] = {}
    skipped: Counter[str] = Counter()
    for found, left_out in each(lambda place: expand(place, _SUFFIXES, beside), places, threads):
        skipped += left_out
        for source in found:
            if str(source.store) != source.store.url:
                raise InputError(
                    f"The URL of {source} has a password or a query, which would be stored in the manifest. "
                    "Give the plain URL, and credentials with --storage-option."
                )
            if printable(source.store.url) != source.store.url:
                raise InputError(
                    f"The path of {source} is not UTF-8, so a manifest cannot hold it. Rename it."
                )
            if not _is_own(source.store, dataset):
                if sources.setdefault(source.store.url, source) is not source:
                    skipped["already_adopted"] += 1
            elif source.named:
                raise InputError(f"{source} is a shard of {dataset} itself. Adopt it into another dataset.")
    return list(sources.values()), skipped


def is_of_a_dataset(file: Store) -> bool:
    """Whether it lies where, and is named as, a shard that some dataset's `gc` may one day remove."""
    return any(map(_DATASETS_SHARD.search, (file.url, _real_url(file))))


def _real_url(store: Store) -> str:
    return os.path.realpath(store.url) if store.is_local else store.url


def _is_own(file: Store, dataset: Store) -> bool:
    """Whether `gc` could one day take it for one of the dataset's files."""
    return is_of_a_dataset(file) and _real_url(file).startswith(f"{_real_url(dataset)}/shards/")


def _spelled_out(pattern: str) -> list[str]:
    if pattern.startswith("pipe:"):
        raise InputError("A 'pipe:' command cannot be read by range. Give its URL, as in s3://bucket/0.tar.")
    if "{" not in pattern or os.path.exists(pattern):
        return [pattern]
    # Counted first, because `braceexpand` lists a whole range before it gives a name.
    ranges = re.findall(r"\{(-?\d{1,99})\.\.(-?\d{1,99})", pattern)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) <= MAX_SHARDS:
        try:
            names = list(islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
        except ValueError:
            raise InputError(f"The braces of {Store.at(pattern)} do not pair. Check the pattern.") from None
        if len(names) <= MAX_SHARDS:
            return names
    raise InputError(f"{Store.at(pattern)} names more than {MAX_SHARDS:,} shards. Check the pattern.")
