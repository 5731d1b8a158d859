"""`tarlake bench`."""

from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.output import counted, say, say_json, say_table
from tarlake.sizes import format_size


def bench(
    dataset: options.Dataset,
    version: options.Version = None,
    batch_size: Annotated[int, typer.Option(metavar="N", help="Examples in a batch.")] = 64,
    workers: Annotated[int, typer.Option(metavar="N", help="Loader processes. 0 reads in this one.")] = 0,
    select: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Read only this. Repeatable.")
    ] = None,
    windows: Annotated[int | None, typer.Option(metavar="ROWS", help="Read windows, not records.")] = None,
    shuffle: Annotated[bool, typer.Option(help="Whether to shuffle.")] = True,
    seconds: Annotated[float, typer.Option(metavar="S", help="Stop then, if the epoch has not ended.")] = 5,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Measure how fast a dataset streams, and where the time goes."""
    from tarlake.cli.throughput import Trial, measure

    storage = options.storage_options(storage_option)
    result = measure(
        Trial(dataset, version, storage, select or (), windows, batch_size, shuffle, workers, seconds)
    )
    if as_json:
        say_json(result)
        return
    say(
        f"{result['examples_per_second']:,.0f} examples/s and {result['mb_per_second']:,.1f} MB/s: "
        f"{counted(result['examples'], 'example')} in {result['seconds']:.3f} s, in batches of {batch_size}."
    )
    start = [
        ("opening", f"{result['open_seconds'] * 1e3:,.1f} ms"),
        ("first batch", f"{result['first_batch_seconds'] * 1e3:,.1f} ms"),
        ("copied by", result["copied_by"]),
    ]
    if result["requests"]:
        requests = f"{counted(result['requests'], 'request')}, {result['retries']:,} sent again"
        start.append(("fetched", f"{format_size(result['bytes_fetched'])} in {requests}"))
    say_table(start)
    costs = result["seconds_per_example"]
    parts = {"order and index": costs["order_and_index"]}
    parts |= {f"field {name}": cost for name, cost in costs["fields"].items()}
    say()
    say("Where an example's time goes, with each field read alone in one process")
    total = sum(parts.values())
    say_table([(name, f"{cost * 1e6:,.1f} µs", f"{cost / total:.0%}") for name, cost in parts.items()])
