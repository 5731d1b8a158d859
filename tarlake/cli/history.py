"""`tarlake log` and `tarlake diff`."""

from typing import Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.commits import deed
from tarlake.cli.info import brief
from tarlake.cli.output import DAMAGE, counted, say, say_json, say_table
from tarlake.errors import InputError
from tarlake.sizes import format_size

_SECTIONS = ("fields", "metadata", "stats", "assets", "skipped", "tags", "provenance")
_WRITES = ("create", "append", "overwrite")


def log(
    dataset: options.Dataset,
    version: options.Version = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only so many versions.")] = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """List a dataset's versions, newest first."""
    from tarlake.manifests import history
    from tarlake.storage.store import Store

    entries = history.log(Store.at(dataset, options.storage_options(storage_option)), version, limit)
    if as_json:
        say_json(entries)
    else:
        say_table([("version", "committed", "mode", "written", "records", "size", "by"), *map(_row, entries)])
    if any(entry["state"] == "damaged" for entry in entries):
        raise typer.Exit(DAMAGE)


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    if (commit := entry.get("commit")) is None:
        return str(entry["version"]), entry["state"], *[""] * 5
    written = f"{commit['records']:,}"
    maker = brief(commit["provenance"].get("converter", "Writer"))
    if commit["mode"] not in _WRITES:
        written = ""
        maker = brief(deed(commit))
    version = " ".join([str(entry["version"]), *(f"({name})" for name in entry["tags"])])
    return (
        version,
        commit["time"],
        commit["mode"],
        written,
        f"{entry['records']:,}",
        format_size(entry["bytes"]),
        maker,
    )


def diff(
    dataset: options.Dataset,
    first: Annotated[
        Any, typer.Argument(metavar="A", parser=options.version_of, help="Default: the version before B.")
    ] = None,
    second: Annotated[
        Any, typer.Argument(metavar="B", parser=options.version_of, help="Default: the latest version.")
    ] = None,
    version: Annotated[
        Any, typer.Option("--version", metavar="N", parser=options.version_of, help="The same as B.")
    ] = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Show what changed from version A to version B."""
    from tarlake.manifests import history, versions
    from tarlake.storage.store import Store

    if second is not None and version is not None:
        raise InputError("B and --version mean the same. Give one of them.")
    store = Store.at(dataset, options.storage_options(storage_option))
    new = versions.load(store, version if second is None else second)
    if first is None and new.version == 1:
        raise InputError(f"Version 1 of {store} has none before it. `tarlake info` describes it.")
    change = history.diff(store, versions.load(store, new.version - 1 if first is None else first), new)
    if as_json:
        say_json(change)
        return
    before = change["from"]
    after = change["to"]
    operations = [commit for commit in change["commits"] if commit["mode"] not in _WRITES]
    rows = [(commit["mode"], f"version {commit['version']}", brief(deed(commit))) for commit in operations]
    for name in ("records", "rows", "bytes"):
        if before[name] != after[name]:
            rows.append((name, "", f"{before[name]:,} -> {after[name]:,} ({after[name] - before[name]:+,})"))
    for verb in ("added", "removed"):
        if shards := change["shards"][verb]:
            records = counted(sum(shard["records"] for shard in shards), "record")
            rows.append(("shards", verb, f"{len(shards):,}, with {records}"))
    if change["shards"]["reordered"]:
        rows.append(("shards", "reordered", ""))
    for section in _SECTIONS:
        if section == "provenance" and operations:  # their lines have told it
            continue
        rows += [(section, name, _both(section, *ends.values())) for name, ends in change[section].items()]
    say(f"Version {before['version']} -> {after['version']} of {store}{'' if rows else ': no difference'}")
    say_table(rows)


def _both(section: str, old: Any, new: Any) -> str:
    from tarlake.preview.wording import describe_field

    def shown(value: Any) -> str:
        if value is None:
            return "absent"
        if section == "fields":
            return " ".join(filter(None, describe_field(value)))
        if section == "metadata":
            return str(value["type"]) + " nullable" * bool(value["nullable"])
        if section == "assets":
            return f"{format_size(value['bytes'])} ({value['hash'][:8]})"
        if section == "stats":
            return f"of {counted(sum(value.get('count', ())), 'value')}"
        return brief(value)

    return f"{shown(old)} -> {shown(new)}"
