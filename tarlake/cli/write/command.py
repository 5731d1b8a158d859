"""What every `tarlake write` command does around its converter."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer

from tarlake.cli import options
from tarlake.cli.commits import committing, report

Converter: TypeAlias = Callable[..., int]  # takes `writers.conversion.Settings`, and gives the new version

_Grouped = Annotated[
    bool | None,
    typer.Option(
        "--grouped/--no-grouped",
        help="Let small records share tar members. Default: the converter's choice.",
        show_default=False,
    ),
]


def writing(own: Callable[..., Converter]) -> Callable[..., None]:
    """A command that adds the options of all converters to those of `own`, which include `dataset`."""
    parameters = inspect.signature(own).parameters
    shared = list(inspect.signature(_convert).parameters.values())[2:]

    @functools.wraps(own)
    def command(**given: Any) -> None:
        converter = own(**{name: given[name] for name in parameters})
        _convert(converter, given["dataset"], *(given[parameter.name] for parameter in shared))

    command.__signature__ = inspect.Signature([*parameters.values(), *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in [*parameters.values(), *shared]}
    return command


def _convert(
    converter: Converter,
    dataset: str,
    mode: options.Mode = options.WriteMode.create,
    shard_size: options.ShardSize = options.DEFAULT_SHARD_SIZE,
    workers: options.Workers = None,
    ray: options.Ray = None,
    storage_option: options.StorageOptions = None,
    repeat: options.Repeat = False,
    grouped: _Grouped = None,
) -> None:
    """Run a converter under a progress bar, and say what it committed."""
    from tarlake.manifests import versions
    from tarlake.storage.store import Store
    from tarlake.writers.transaction import destination

    store = Store.at(dataset, options.storage_options(storage_option))
    with committing("Writing") as show:
        before = destination(dataset, mode.value, store.options).version if mode == "append" else 0
        version = converter(
            mode=mode.value,
            shard_size=shard_size,
            workers=workers,
            ray=ray,
            storage_options=store.options,
            progress=show,
            repeat=repeat,
            grouped=grouped,
        )
    report("Wrote {} to", store, versions.load(store, version), is_new=version > before)
