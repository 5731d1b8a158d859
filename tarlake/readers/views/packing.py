"""Which rows share a pack, as pure functions of the sequences' lengths.

All selected rows are laid end to end, and cut into groups of about `group_packs` packs. Each group is packed
by itself, so only its start and its number of packs are kept. docs/format.md specifies it, and saved states
depend on every detail.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tarlake import native
from tarlake.runs import Ints, boundaries, containing, grouped, ints, unroll

MOST_ROWS = 1 << 30  # of a pack

_SPANS_AT_ONCE = 1 << 16
_PLACE_BITS = 31


class Groups(NamedTuple):
    """Where each group starts, and then where the last ends."""

    row: Ints  # among all selected rows
    span: Ints
    skipped: Ints  # the rows of that span that earlier groups have
    pack: Ints


class Pieces(NamedTuple):
    """`rows` rows of a span, from its row `first`. They are ordered by pack, and then as stored."""

    pack: Ints
    span: Ints
    first: Ints
    rows: Ints


def group_packs(n: int) -> int:
    """A group's last pack is half empty, and a remote reader of one pack fetches all of its group."""
    return 256 if n <= 4096 else 128


def plan(lengths: Iterable[Ints], n: int, fits: bool) -> Groups:
    """The groups of spans whose lengths come a stretch at a time."""
    reach = group_packs(n) * n
    starts = []
    filled = []
    waiting = np.empty((2, 0), np.int64)  # the group and the size of each remainder in the open group
    total = spans = 0
    for stretch in lengths:
        for at in range(0, len(stretch), _SPANS_AT_ONCE):
            sizes = stretch[at : at + _SPANS_AT_ONCE]
            edges = boundaries(sizes) + total
            marks = np.arange(-(-total // reach) * reach, edges[-1], reach)
            span = containing(edges, marks)
            skipped = marks - edges[span]
            total = int(edges[-1])
            if fits:
                skipped = np.minimum(-(-skipped // n) * n, sizes[span])
                rests = sizes % n
                waiting = np.hstack([waiting, np.stack([(edges[1:] - rests) // reach, rests])[:, rests > 0]])
                closed = waiting[0].searchsorted(total // reach)
                filled.append(_fill(waiting[:, :closed], n))
                waiting = waiting[:, closed:]
            starts.append(np.stack([edges[span] + skipped, span + spans, skipped]))
            spans += len(sizes)
    row, span, skipped = np.hstack([*starts, ints([[total], [spans - 1], [0]])])
    if not fits:
        return Groups(row, span, skipped, -(-row // n))
    group, packs, rests = np.hstack([*filled, _fill(waiting, n)])
    whole = np.diff(row)
    whole[group] -= rests
    whole //= n
    whole[group] += packs
    return Groups(row, span, skipped, boundaries(whole))


def spans_of(groups: Groups, numbers: Ints) -> tuple[Ints, Ints]:
    """The spans that these groups may have rows of, each with its group's place in `numbers`."""
    own, later = unroll(groups.span[numbers + 1] + 1 - groups.span[numbers])
    return own, groups.span[numbers][own] + later


def pieces_of(groups: Groups, numbers: Ints, own: Ints, lengths: Ints, n: int, fits: bool) -> Pieces:
    """Of these ascending groups, given the `lengths` of their `spans_of`. `span` is a place among those."""
    edges = boundaries(lengths)
    heads = own.searchsorted(np.arange(len(numbers)))
    origins = edges[:-1] + (groups.row[numbers] - groups.skipped[numbers] - edges[heads])[own]
    starts = np.maximum(origins, groups.row[numbers][own])
    stops = np.minimum(origins + lengths, groups.row[numbers + 1][own])
    grid = starts if fits else starts // n * n  # a span is cut every n rows from here
    span, later = unroll(-(-(stops - grid) // n) * (stops > starts))
    cuts = grid[span] + later * n
    starts = np.maximum(cuts, starts[span])
    rows = np.minimum(cuts + n, stops[span]) - starts
    first = starts - origins[span]
    if not fits:
        return Pieces(cuts // n, span, first, rows)
    group = own[span]
    pack = best_fit(rows, group, n)
    # A group has no more packs than pieces. One sort of plain numbers is several times as fast as `argsort`.
    ranks = pack + group.searchsorted(np.arange(len(numbers)))[group]
    order = np.sort(ranks << _PLACE_BITS | np.arange(len(ranks))) & ((1 << _PLACE_BITS) - 1)
    return Pieces(pack[order] + groups.pack[numbers][group], span[order], first[order], rows[order])


def best_fit(sizes: Ints, groups: Ints, room: int) -> Ints:
    if native.kernel is None:
        return best_fit_in_python(sizes, groups, room)
    packs = sizes.copy()
    native.kernel.best_fit(packs, np.ascontiguousarray(groups), room)
    return packs


def best_fit_in_python(sizes: Ints, groups: Ints, room: int) -> Ints:
    """Each size's pack within its group. `groups` ascend.

    Longest first, each goes into the first of the fullest packs that have room for it, or into a new one.
    """
    found = np.empty_like(sizes)
    for _, own in grouped(groups):
        packs: list[tuple[int, int]] = []  # each as its room and its number
        order = own[np.argsort(-sizes[own], kind="stable")]
        for place, size in zip(order.tolist(), sizes[order].tolist()):
            at = bisect_left(packs, (size, 0))
            left, pack = packs.pop(at) if at < len(packs) else (room, len(packs))
            insort(packs, (left - size, pack))
            found[place] = pack
    return found


def _fill(remainders: Ints, n: int) -> Ints:
    """For each group that has remainders: its number, the packs that they take, and their rows."""
    groups, sizes = remainders
    heads = np.flatnonzero(np.diff(groups, prepend=-1))
    packs = best_fit(sizes, groups, n)
    return np.stack([groups[heads], np.maximum.reduceat(packs, heads) + 1, np.add.reduceat(sizes, heads)])
