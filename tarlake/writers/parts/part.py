"""A part: a run of units that fills about one shard, converted wherever there is a free core."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from tarlake.manifests.commit import Change
from tarlake.manifests.schema import Schema
from tarlake.storage.store import Store
from tarlake.writers.packing.packer import Packer
from tarlake.writers.packing.records import Intake
from tarlake.writers.parts import journal
from tarlake.writers.units import Convert, Output, Unit

CARRIED_BYTES = 48 << 20  # of input in one part, which the parent holds for each worker


class Part(NamedTuple):
    """`name` stands for its content: the same name in a later run means the same records."""

    number: int
    name: str
    units: Iterable[Unit]


def runs_of(units: Iterable[Unit], shard_size: int, most_work: float) -> Iterator[Iterator[Unit]]:
    """Runs of units that fit one shard. A unit is taken only after the one before it has been used."""
    number = size = carried = work = 0

    def part_of(unit: Unit) -> int:
        nonlocal number, size, carried, work
        load = len(getattr(unit, "data", None) or b"")
        if size and (size + unit.size > shard_size or carried + load > CARRIED_BYTES or work >= most_work):
            number += 1
            size = carried = work = 0
        size += max(unit.size, 1)
        carried += load
        work += unit.work
        return number

    return (run for _, run in groupby(units, part_of))


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to write any part. `base` is the schema that the records must fit."""

    store: Store
    write_id: str
    shard_size: int
    base: Schema
    timed: frozenset[str]
    measured: frozenset[str]
    tag: str  # ends every key
    convert: Convert[Any]
    grouped: bool
    threads: int = 1

    def __call__(self, part: Part, advance: Callable[[int], None] = lambda work: None) -> journal.Finished:
        # Each try has names of its own, since one that was given up for dead may still be writing.
        change = Change(f"{self.write_id}-{part.number:06d}-{secrets.token_hex(2)}")
        intake = Intake(self.base, self.timed, self.measured)
        packer = Packer(self.store, change, self.shard_size, intake, self.grouped)
        output = Output(self.threads, packer, self.tag, advance)
        results = []
        work = 0
        try:
            for unit in part.units:
                output.left = unit.work
                results.append(self.convert(unit, output))
                output.advance(output.left)
                work += unit.work
            packer.finish(forget=part.number > 0)
        except BaseException:
            packer.discard()
            raise
        finished = journal.Finished(
            self.write_id,
            part.number,
            part.name,
            work,
            tuple(change.shards),
            change.schema,
            {name: moments.stored() for name, moments in change.moments.items()},
            dict(change.skipped),
            sorted(packer.intake.metadata.huge_columns),
            change.first_sequence,
            change.last_sequence,
            results,
        )
        return journal.record(self.store, finished)
