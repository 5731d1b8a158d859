"""Finding the files of one dataset of The Well: `data/<split>/*.hdf5`, and `stats.yaml` beside `data`."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

from tarlake.errors import InputError, MissingFileError, listing
from tarlake.storage.failures import without_secrets
from tarlake.storage.store import Store
from tarlake.writers.inputs.sources import Location, Locations, Source, expand

_SUFFIXES = (".hdf5", ".h5")
_PLACE = re.compile(r"(?P<root>.*)/data/(?P<split>[^/]+)/(?P<name>[^/]+)")
_LAYOUT = "Give the folder that holds data/<split>/*.hdf5, or some of those splits or files."


class WellFile(NamedTuple):
    source: Source
    split: str
    name: str


@dataclass(frozen=True)
class Found:
    """`stats` is where `stats.yaml` would be."""

    files: list[WellFile]
    stats: Store
    skipped: Counter[str]


def find(locations: Locations, dataset: Store) -> Found:
    """The files in the order of their splits and names, each once. Raises unless they are of one dataset."""
    given = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
    listed = [url for location in given for url in _listed(location, dataset)]
    sources, skipped = expand(listed, None, dataset)
    files: dict[tuple[str, str], WellFile] = {}
    roots: dict[str, Store] = {}
    for source in sources:
        path, link, outer = source.store.url.partition("::")
        is_http = source.store.protocol == "http"
        place = _PLACE.fullmatch(path.partition("?")[0] if is_http else path)
        if place and place["name"].lower().endswith(_SUFFIXES):
            if not source.size:
                raise InputError(f"{source} is empty. Download it again, or leave it out.")
            split, name = (_readable(place[part], is_http) for part in ("split", "name"))
            files[split, name] = WellFile(source, split, name)
            roots[place["root"]] = Store.at(f"{place['root']}/stats.yaml{link}{outer}", source.store.options)
        elif source.named:
            raise InputError(f"{source} is not an HDF5 file in a folder data/<split>. {_LAYOUT}")
        elif source.name != "stats.yaml":
            skipped["other_file"] += 1
    if not files:
        raise InputError(
            f"There is no HDF5 file in a folder data/<split> in {listing(map(_shown, given))}. {_LAYOUT}"
        )
    if len(roots) > 1:
        raise InputError(
            f"The source holds several datasets: {listing(map(without_secrets, roots))}. Write one."
        )
    return Found([files[place] for place in sorted(files)], next(iter(roots.values())), skipped)


def _listed(location: Location, dataset: Store) -> list[Location]:
    """The location itself, or for a folder on an HTTP server the files that its index pages link to."""
    store = Store.at(location, dataset.options if dataset.is_local else {})
    if store.protocol != "http" or store.url.partition("?")[0].lower().endswith(_SUFFIXES):
        return [location]
    parts = store.url.split("/")[3:]
    if parts[-2:-1] == ["data"] and (files := _hdf5_in(store, store.url)):
        return files
    data = [f"{store.url}/data", *[store.url] * (parts[-1:] == ["data"])]
    for folder in data:
        splits = [link for link in _links(store, folder) if link.endswith("/")]
        if files := [file for split in splits for file in _hdf5_in(store, split.rstrip("/"))]:
            return files
    raise InputError(
        f"{store} has no index pages that lead to data/<split>/*.hdf5. Check the URL, or give the URL of "
        "each file."
    )


def _hdf5_in(store: Store, folder: str) -> list[Location]:
    return [link for link in _links(store, folder) if link.lower().endswith(_SUFFIXES)]


def _links(store: Store, folder: str) -> list[str]:
    """The files and folders directly in a folder, but for hidden ones."""

    def read(filesystem: Any, name: str) -> list[str]:
        return list(filesystem.ls(name.rstrip("/") + "/", detail=False))

    try:
        links = store.request("list", folder, read)
    except MissingFileError:
        return []
    inner = {link.removeprefix(f"{folder}/").removeprefix("./") for link in links}
    return [f"{folder}/{name}" for name in sorted(inner) if re.fullmatch(r"[^./?#][^/?#]*/?", name)]


def _readable(name: str, is_http: bool) -> str:
    return unquote(name) if is_http else os.fsencode(name).decode(errors="backslashreplace")


def _shown(location: Location) -> str:
    return str(Store.at(location))
