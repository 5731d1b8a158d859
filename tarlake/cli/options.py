"""The arguments and options that several commands share."""

import json
import re
from enum import StrEnum
from typing import Annotated, Any

import typer

from tarlake.errors import InputError

DEFAULT_SHARD_SIZE = "256MB"

_ALWAYS_TEXT = {"key", "secret", "username", "password", "profile"}  # even if all digits


class WriteMode(StrEnum):
    create = "create"
    append = "append"
    overwrite = "overwrite"


def version_of(text: str) -> int | str:
    """A version's number, or else a tag."""
    return int(text) if re.fullmatch(r"[+-]?\d{1,100}", text) else text


Dataset = Annotated[
    str, typer.Argument(metavar="DATASET", help="A folder, or a URL such as s3://bucket/name.")
]
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE", help="Files, folders or globs, or URLs.")]
Mode = Annotated[WriteMode, typer.Option("--mode", help="Make a new dataset, add to one, or replace one.")]
ShardSize = Annotated[str, typer.Option("--shard-size", metavar="SIZE", help="The most bytes in a shard.")]
Workers = Annotated[
    int | None, typer.Option("--workers", metavar="N", help="Processes to use. Default: all cores.")
]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
]
Repeat = Annotated[bool, typer.Option("--repeat", help="Append sources that the dataset has, once more.")]
Version = Annotated[
    Any,
    typer.Option("--version", metavar="N|TAG", parser=version_of, help="Default: the latest version."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option("--storage-option", metavar="KEY=VALUE", help="For fsspec, such as anon=true. Repeatable."),
]


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """A value is read as JSON where it is JSON, and else as text."""
    options = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not name or not equals:  # not shown, as it may be a secret
            raise InputError("A --storage-option is not KEY=VALUE. Write it like anon=true.")
        options[name] = text if name in _ALWAYS_TEXT else _value(text)
    return options


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
