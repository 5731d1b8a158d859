"""`tarlake.write`: users' own data, converted in parts like that of tarlake's converters."""

import inspect
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from tarlake.errors import InputError
from tarlake.manifests.model import Mode
from tarlake.shards.checksums import checksum
from tarlake.writers.conversion import Conversion, Progress
from tarlake.writers.ledger import Mark
from tarlake.writers.parts import fingerprints
from tarlake.writers.units import Output
from tarlake.writers.writer import DEFAULT_SHARD_SIZE

_RECORD = "a tuple (key, fields), (key, fields, meta) or (key, fields, meta, sequence)"


class _Unit(NamedTuple):
    part: Any
    size: int  # a whole shard, so that it is grouped with no other
    work: int = 1


def write(
    url: str | os.PathLike[str],
    parts: Iterable[Any],
    convert: Callable[..., Any],
    workers: int | None = None,
    ray: str | None = None,
    *,
    mode: Mode = "create",
    shard_size: int | str = DEFAULT_SHARD_SIZE,
    timed: Iterable[str] = (),
    stats: Iterable[str] = (),
    assets: Mapping[str, bytes] | None = None,
    resume: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    repeat: bool = False,
    grouped: bool = False,
) -> int:
    """Convert parts side by side, commit all their records in the parts' order, and give the new version.

    The arguments that are not listed here are those of `Writer`.

    Args:
        parts: Small picklable values, such as paths. Each gives shards of its own.
        convert: `convert(part)` yields records, each a tuple of the arguments of `Writer.write`. Or
            `convert(part, writer)` calls its `write`, `write_batch` and `skip`. It may be called again.
        workers: How many local processes to use. By default, one for each core.
        ray: The address of a Ray cluster to use instead, or "auto".
        assets: Files to store with the version, by name.
        resume: Whether to keep the parts that an earlier run finished with the same part and function.
        progress: Called with the parts done and the parts in all.
        repeat: Whether an append converts a part that the dataset has, from the same function, once more.
    """
    if isinstance(parts, str | bytes | os.PathLike) or not isinstance(parts, Iterable):
        raise InputError(f"parts is {parts!r:.80}. Pass a list of them, such as one path for each file.")
    if not callable(convert):
        raise InputError(f"convert is {convert!r:.80}. Pass a function that yields the records of a part.")
    job = Conversion(url, mode, shard_size, workers, ray, storage_options, progress, repeat, grouped)
    given = list(parts)
    started = time.time()
    function = fingerprints.fingerprint([convert, assets]) if resume else secrets.token_hex(16)
    hashes = [function + fingerprints.fingerprint(part, with_files=True) for part in given]
    marks = [Mark(checksum(text.encode())) for text in hashes]
    numbers = job.numbers_to_write(marks)
    listed = [given[number] for number in numbers]
    packages = fingerprints.installed_packages()
    job.total = len(listed)
    return job.run(
        "write",
        {"convert": getattr(convert, "__qualname__", type(convert).__name__), "parts": len(listed)},
        (_Unit(part, job.shard_size) for part in listed),
        partial(_convert, convert, started),
        timed=timed,
        stats=stats,
        assets=lambda results: assets or {},
        users_parts=[(given[number], marks[number]) for number in numbers],
        depends_on=lambda number: packages + hashes[numbers[number]],
        is_current=lambda files: fingerprints.are_unchanged(files, started),
    )


def _takes_writer(convert: Callable[..., Any]) -> bool:
    try:
        inspect.signature(convert).bind(None)
    except TypeError:
        return True
    except ValueError:  # it has no signature
        pass
    return False


def _convert(convert: Callable[..., Any], started: float, unit: _Unit, output: Output) -> dict[str, str]:
    if not _takes_writer(convert):
        _write_all(convert(unit.part), unit, output)
    elif inspect.isgenerator(records := convert(unit.part, output)):
        _write_all(records, unit, output)
    return fingerprints.loaded_files(started)


def _write_all(records: Any, unit: _Unit, output: Output) -> None:
    if not isinstance(records, Iterable):
        raise InputError(f"convert gave {records!r:.80} for {unit.part!r:.80}. Let it yield {_RECORD}.")
    for record in records:
        if isinstance(record, Mapping) and "__key__" in record:  # a sample, as webdataset has them
            output.write(record["__key__"], {k: v for k, v in record.items() if not str(k).startswith("__")})
        elif isinstance(record, tuple | list) and 2 <= len(record) <= 4:
            output.write(*record)
        else:
            raise InputError(f"convert yielded {record!r:.80} for {unit.part!r:.80}. A record is {_RECORD}.")
