"""`save` and `load`: a stream's transforms as JSON, with what they took from the dataset.

A transform is saved as the arguments that built it, with the `Origin` that it was bound to. Loading builds it
and binds it again, so no transform needs a saved form of its own, and nothing is unpickled.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from tarlake.errors import InputError, MissingFileError, TarlakeError, whole_number
from tarlake.manifests.schema import Schema
from tarlake.storage.outputs import write_file
from tarlake.storage.store import Store
from tarlake.transforms import config
from tarlake.transforms.inference import Link, Pipeline
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.plain import from_plain, to_plain
from tarlake.transforms.transform import Transform

_FILE = "pipeline.json"
_FORMAT = 1
_TOKENIZERS = "tarlake.robot.fast_tokenizer"


def save(stream: Any, folder: str | os.PathLike[str]) -> None:
    """Write a stream's transforms into a folder or under a URL, with their statistics and tokenizers.

    It runs them on a few examples, to note what each gives. A mix is saved with those of all its sources.
    A plain function cannot be saved, and is refused.
    """
    if not hasattr(stream, "_traced"):
        raise InputError(f"`save` takes a stream or a mix, not {type(stream).__name__}.")
    tokenizers: list[Any] = []
    sources = [[_segment(origin, links, tokenizers) for origin, links in own] for own in stream._traced()]
    text = json.dumps({"format": _FORMAT, "sources": sources})
    store = Store.at(folder)
    # The list goes first and comes back last, so that a save which is cut off leaves nothing that loads.
    with suppress(MissingFileError):
        store.remove(_FILE)
    for number, tokenizer in enumerate(tokenizers):
        tokenizer.save(_tokenizer_folder(store, number))
    write_file(store, _FILE, text.encode())


def load(folder: str | os.PathLike[str], source: int | None = None) -> Pipeline:
    """The transforms that `save` wrote. No code is run from there, so import your own transforms first.

    Args:
        folder: A folder or a URL.
        source: For a mix, the place of the source whose transforms come before the mix's own.
    """
    store = Store.at(folder)
    try:
        saved = json.loads(store.read(_FILE))
        if saved["format"] != _FORMAT:
            raise InputError(f"The pipeline in {store} is of a later release. Upgrade tarlake to load it.")
        count = len(saved["sources"])
        if source is None and count > 1:
            raise InputError(f"{store} has a mix of {count} sources. Pass the place of one as `source=`.")
        segments = saved["sources"][whole_number("source", source or 0, 0, count - 1)]
        restored = from_plain(segments, partial(_restored, store))
        links = [link for segment in restored for link in _links(segment)]
    except MissingFileError:
        raise InputError(f"{store} has no {_FILE}. Name a folder that `T.save` wrote.") from None
    except TarlakeError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"Cannot load the {_FILE} of {store} ({error!r:.200}). Copy it again.") from error
    return Pipeline(links)


def _segment(origin: Origin, links: list[Link], tokenizers: list[Any]) -> Any:
    """Of the transforms that are mapped over one dataset or mix. Only the assets that they read are kept."""
    assets: dict[str, bytes] = {}

    def read(name: str, fetch: Callable[[], bytes]) -> bytes:
        assets[name] = fetch()
        return assets[name]

    noting = replace(
        origin, assets={name: partial(read, name, fetch) for name, fetch in origin.assets.items()}
    )
    entries = []
    for link in links:
        link.transform.bind(replace(noting, forms=link.before))
        entry = {"transform": link.transform, "changes": link.changes}
        entries.append(entry | {"before": _plain_forms(link.before), "after": _plain_forms(link.after)})
    segment = {
        "url": origin.url,
        "schema": msgspec.to_builtins(origin.schema),
        "stats": origin.stats,
        "assets": {name: assets.get(name) for name in origin.assets},
        "renames": origin.renames,
        "links": entries,
    }
    return to_plain(segment, partial(_tagged, tokenizers))


def _links(segment: Mapping[str, Any]) -> list[Link]:
    assets = {name: partial(_asset, name, content) for name, content in segment["assets"].items()}
    schema = msgspec.convert(segment["schema"], Schema)
    origin = Origin(schema, segment["stats"], assets, segment["url"], renames=segment["renames"])
    links = []
    for entry in segment["links"]:
        before = _forms(entry["before"])
        transform = entry["transform"].bind(replace(origin, forms=before))
        links.append(Link(transform, before, _forms(entry["after"]), entry["changes"]))
    return links


def _asset(name: str, content: bytes | None) -> bytes:
    if content is None:
        raise InputError(f"The asset {name!r} was not saved, as no `bind` read it. Read it in `bind`.")
    return content


def _plain_forms(forms: Forms) -> dict[str, Any]:
    return {name: form._asdict() for name, form in forms.items()}


def _forms(plain: Mapping[str, Any]) -> Forms:
    return {name: Form(**entries) for name, entries in plain.items()}


def _tagged(tokenizers: list[Any], value: Any) -> Any:
    if isinstance(value, Transform):
        return {"$transform": _recipe(value, tokenizers)}
    # Its module needs the robot extra, and is loaded wherever there is such a value.
    if _TOKENIZERS in sys.modules and isinstance(value, sys.modules[_TOKENIZERS].FastTokenizer):
        if value not in tokenizers:
            tokenizers.append(value)
        return {"$fast": tokenizers.index(value)}
    raise InputError(
        f"Cannot save a transform's argument {value!r:.80} without pickle. Build the transform from numbers, "
        "text, arrays, lists and dicts, or let its `arguments` give such values."
    )


def _recipe(transform: Transform, tokenizers: list[Any]) -> dict[str, Any]:
    kind = type(transform)
    arguments = transform.arguments()
    plain = to_plain(arguments, partial(_tagged, tokenizers))
    again = to_plain(kind(**arguments).arguments(), partial(_tagged, tokenizers))
    if json.dumps(plain) != json.dumps(again):
        raise InputError(
            f"Cannot save {kind.__name__}: its attributes are not the arguments that it was built with. "
            "Write its `arguments`, which returns those as a dict."
        )
    return {"name": kind.__name__, "module": kind.__module__, "arguments": plain}


def _restored(store: Store, tag: str, content: Any) -> Any:
    if tag == "$fast":
        return config.built_in("FastTokenizer").load(_tokenizer_folder(store, int(content)))
    if tag == "$transform":
        return config.built(content["name"], content["arguments"], content["module"])
    raise ValueError(f"unknown tag {tag}")


def _tokenizer_folder(store: Store, number: int) -> str:
    return f"{store.url.rstrip('/')}/fast-{number}"
