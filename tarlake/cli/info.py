"""`tarlake info`."""

import json
from collections.abc import Callable
from typing import Any

from tarlake.cli import options
from tarlake.cli.output import complain, counted, reasons, say, say_json, say_table
from tarlake.sizes import format_size

_SHOWN_SHARDS = 10
_SHOWN_SOURCES = 5
_SHOWN_CHARACTERS = 200


def info(
    dataset: options.Dataset,
    version: options.Version = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Describe a dataset and what takes its space, without reading a shard."""
    from tarlake.preview.overview import overview, snapshot_of
    from tarlake.storage.store import Store

    summary = overview(snapshot_of(Store.at(dataset, options.storage_options(storage_option)), version))
    if as_json:
        say_json(summary)
    else:
        show(summary)
    for note in summary["notes"]:
        complain(note)


def show(summary: dict[str, Any]) -> None:
    """Print what `overview` gives, for people."""
    from tarlake.preview.wording import content_rows, field_row, totals

    commit = summary["commit"]
    shards = summary["shards"]
    counts = totals(summary)
    counts["size"] += f" in {counted(len(shards), 'shard')}"
    overview = [
        ("version", f"{summary['version']} ({commit['mode']} at {commit['time']}, commit {commit['id']})"),
        *counts.items(),
        *content_rows(summary),
    ]
    if summary["deleted"]:
        overview.append(
            ("deleted", f"{counted(summary['deleted'], 'record')}, in the shards until `tarlake compact`")
        )
    if adopted := sum(shard["adopted"] for shard in shards):
        overview.append(("adopted", f"{counted(adopted, 'shard')}, read in place"))
    if summary["skipped"]:
        overview.append(("skipped", reasons(summary["skipped"])))
    statistics = "Statistics"
    if summary["stats_include_deleted"]:
        statistics += " (they include deleted records until `tarlake compact`)"
    provenance = "Provenance"
    if commit["mode"] not in ("create", "append", "overwrite"):
        provenance += f" (of this {commit['mode']}; `tarlake log` lists the writes)"
    sections: dict[str, list[Any]] = {
        "Fields": [field_row(summary, name) for name in summary["fields"]],
        "Channels": [
            (name, brief(", ".join(names))) for name, names in summary["content"].get("channels", {}).items()
        ],
        "Metadata": [
            (name, column["type"], "nullable" if column["nullable"] else "")
            for name, column in summary["metadata"].items()
        ],
        statistics: [(name, *_statistics(values)) for name, values in summary["stats"].items()],
        "Assets": [(name, format_size(asset["bytes"])) for name, asset in summary["assets"].items()],
        "Tags": [(name, f"version {number}") for name, number in summary["tags"].items()],
        provenance: _provenance(commit["provenance"]),
        "Shards": [
            (
                shard["url"].removeprefix(summary["url"] + "/"),
                counted(shard["records"], "record"),
                format_size(shard["bytes"]),
            )
            for shard in shards[:_SHOWN_SHARDS]
        ],
    }
    say(summary["url"])
    say_table(overview)
    for title, rows in sections.items():
        if rows:
            say()
            say(title)
            say_table(rows)
    if len(shards) > _SHOWN_SHARDS:
        say(f"  and {len(shards) - _SHOWN_SHARDS:,} more, which --json lists")


def _provenance(provenance: dict[str, Any]) -> list[tuple[str, str]]:
    """A converter's options and sources get a line each. A `Writer`'s provenance may have any form."""
    rest = dict(provenance)
    rows = []
    if isinstance(chosen := rest.get("options"), dict):
        del rest["options"]
        rows += [(name, brief(value)) for name, value in chosen.items()]
    match rest:
        case {"sources": list(sources), "source_count": int(count)} if all(map(_is_source, sources)):
            del rest["sources"], rest["source_count"]
            shown = [f"{one['url']} ({format_size(one['bytes'])})" for one in sources[:_SHOWN_SOURCES]]
            if count > len(shown):
                shown.append(f"and {count - len(shown):,} more")
            rows += [("" if at else "sources", line) for at, line in enumerate(shown)]
    return [*((name, brief(value)) for name, value in rest.items()), *rows]


def _is_source(value: Any) -> bool:
    return isinstance(value, dict) and "url" in value and isinstance(value.get("bytes"), int)


def _statistics(values: dict[str, list[Any]]) -> tuple[str, ...]:
    """One line for all of a field's dimensions. Where they differ, it gives the range of their values."""

    def span(name: str, *ends: Callable[[list[float]], float]) -> str:
        known = [value for value in values.get(name, ()) if value is not None]
        shown = dict.fromkeys(f"{end(known):.4g}" for end in ends) if known else ["none"]
        return f"{name} {' to '.join(shown)}"

    unusable = f"{sum(values.get('nan', ())):,} NaN, {sum(values.get('inf', ())):,} infinite"
    return span("mean", min, max), span("std", min, max), span("min", min), span("max", max), unusable


def brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " ... (more with --json)"
