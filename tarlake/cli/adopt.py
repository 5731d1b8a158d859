"""`tarlake adopt`."""

from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.commits import committing, report
from tarlake.cli.output import say

Meta = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD.KEY",
        help="Lift a value into the metadata: json.width, cls, or with a name, label=cls. Repeatable.",
    ),
]


def adopt(
    shards: Annotated[
        list[str], typer.Argument(metavar="SHARDS", help="Tars, brace patterns, globs or folders, or URLs.")
    ],
    dataset: options.Dataset,
    meta: Meta = None,
    skip_undecodable: Annotated[
        bool,
        typer.Option("--skip-undecodable", help="Leave out records with a member that cannot be decoded."),
    ] = False,
    mode: options.Mode = options.WriteMode.create,
    workers: options.Workers = None,
    ray: options.Ray = None,
    storage_option: options.StorageOptions = None,
    accept_cut: Annotated[
        bool,
        typer.Option("--accept-cut", help="Take the whole records of a tar that does not end as it should."),
    ] = False,
) -> None:
    """Make a dataset of existing WebDataset shards, which stay where they are."""
    from tarlake.storage.store import Store
    from tarlake.writers.adoption.adopt import adopt as adopt_shards

    store = Store.at(dataset, options.storage_options(storage_option))
    with committing("Adopting") as show:
        adoption = adopt_shards(
            shards,
            dataset,
            meta=meta or (),
            skip_undecodable=skip_undecodable,
            mode=mode.value,
            workers=workers,
            ray=ray,
            storage_options=store.options,
            progress=show,
            accept_cut=accept_cut,
        )
    report("Adopted {} into", store, adoption.manifest, adoption.is_new)
    for note in adoption.notes:
        say(f"Note: {note}")
