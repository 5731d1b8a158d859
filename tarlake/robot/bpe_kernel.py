"""Byte-level BPE over rows of code points, with the word boundaries of GPT-2's pattern."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.kernels import borrowed, kernel, subroutine

Array: TypeAlias = NDArray[Any]

LETTER, NUMBER, OTHER, SPACE = 1, 2, 3, 4  # the classes of code points that the pattern tells apart
NONE = -1
MOST_BYTES = 4  # of a code point in UTF-8

_BLANK, _APOSTROPHE = ord(" "), ord("'")
_SHORT_ENDINGS = tuple(map(ord, "stmd"))
_LONG_ENDINGS = tuple(ord(first) << 32 | ord(second) for first, second in ("re", "ve", "ll"))
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_u = np.uint64  # an unsigned index saves the test for one that counts from the end


class Tables(NamedTuple):
    byte_ids: Array  # each byte's token, or NONE
    merges: Array  # [rank, 3]: the left token, the right one, and what they become
    slots: Array  # a hash table [a power of two, 2] of pairs and their ranks, made by `fill_slots`


class Work(NamedTuple):
    """One row as linked symbols, and for each rank a queue of the places where its pair has been seen."""

    symbols: Array
    before: Array
    after: Array
    places: Array  # of each entry of a queue
    following: Array  # the next entry of the same queue. A rank's queue starts after the entry `rank`
    lasts: Array

    @classmethod
    def of(cls, code_points: int, merges: int) -> "Work":
        symbols = MOST_BYTES * code_points
        entries = merges + 3 * symbols  # one for each pair at the start, and two for each merge
        sizes = (symbols, symbols, symbols, entries, entries, merges)
        return cls(*(np.empty(size, np.int32) for size in sizes))


@subroutine
def _pair(first: int, second: int) -> Any:
    return np.int64(first) << 32 | second


@subroutine
def _slot(tables: Tables, left: int, right: int) -> Any:
    """Where this pair's rank is, or else the free slot where it would be."""
    pair, mask = _pair(left, right), _u(len(tables.slots) - 1)
    slot = _u(pair) * _SPREAD >> _u(32) & mask
    while tables.slots[slot, 0] != pair and tables.slots[slot, 0] != NONE:
        slot = slot + _u(1) & mask
    return slot


@kernel
def fill_slots(tables: Tables) -> None:
    tables.slots.fill(NONE)
    for rank in range(len(tables.merges)):
        left, right = tables.merges[rank, 0], tables.merges[rank, 1]
        slot = _slot(tables, left, right)
        tables.slots[slot, 0], tables.slots[slot, 1] = _pair(left, right), rank


@subroutine
def _word_end(row: Array, classes: Array, start: int) -> int:
    size = len(row)
    if row[start] == _APOSTROPHE:
        if start + 1 < size and row[start + 1] in _SHORT_ENDINGS:
            return start + 2
        if start + 2 < size and _pair(row[start + 1], row[start + 2]) in _LONG_ENDINGS:
            return start + 3
    end = start + 1 if row[start] == _BLANK and start + 1 < size else start  # a blank joins the next word
    kind = classes[row[end]]
    while end < size and classes[_u(row[_u(end)])] == kind:
        end += 1
    leaves_one_space = kind == SPACE and end < size and end - start > 1
    return end - 1 if leaves_one_space else end


@subroutine
def _utf8_size(code: int) -> int:
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@subroutine
def _utf8_byte(code: int, size: int, place: int) -> int:
    bits = code >> (6 * (size - 1 - place))
    if size == 1:
        return bits
    return 0x80 | (bits & 0x3F) if place else (0xFF00 >> size) & 0xFF | bits


@subroutine
def _spell(row: Array, classes: Array, tables: Tables, work: Work) -> tuple[int, int]:
    """Lay out the row's bytes, linked within words. Gives their count, and the code points that lost one."""
    count = lost = start = 0
    while start < len(row):
        end, previous = _word_end(row, classes, start), NONE
        for at in range(start, end):
            code, first = row[_u(at)], count
            size = _utf8_size(code)
            for place in range(size):
                token = tables.byte_ids[_u(_utf8_byte(code, size, place))]
                if token != NONE:
                    work.symbols[_u(count)], work.before[_u(count)] = token, previous
                    work.after[_u(count)] = count + 1
                    previous = count
                    count += 1
            lost += count - first < size
        if previous != NONE:
            work.after[previous] = NONE
        start = end
    return count, lost


@subroutine
def _enqueue(tables: Tables, work: Work, place: int, left: int, right: int, entries: int) -> int:
    """Queue the pair that starts at `place`, if it merges. Gives the entries now in use."""
    rank = tables.slots[_slot(tables, left, right), 1]
    if rank == NONE:
        return entries
    work.places[_u(entries)], work.following[_u(entries)] = place, NONE
    work.following[_u(work.lasts[_u(rank)])] = entries
    work.lasts[_u(rank)] = entries
    return entries + 1


@subroutine
def _is_pair(work: Work, place: int, left: int, right: int) -> bool:
    after = work.after[_u(place)]
    return bool(work.symbols[_u(place)] == left and after != NONE and work.symbols[_u(after)] == right)


@subroutine
def _merge(tables: Tables, work: Work, count: int) -> None:
    """One pass over the ranks does it, with no heap: a merge only makes pairs of later ranks."""
    symbols, entries = work.symbols, len(tables.merges)
    for rank in range(entries):
        work.following[rank], work.lasts[rank] = NONE, rank
    for place in range(count):
        if work.after[place] != NONE:
            entries = _enqueue(tables, work, place, symbols[place], symbols[_u(place + 1)], entries)
    for rank in range(len(tables.merges)):
        entry = work.following[rank]
        while entry != NONE:
            left, right, token = tables.merges[rank, 0], tables.merges[rank, 1], tables.merges[rank, 2]
            place, entry = work.places[_u(entry)], work.following[_u(entry)]
            if not _is_pair(work, place, left, right):
                continue
            before, gone = work.before[_u(place)], work.after[_u(place)]
            after = work.after[_u(gone)]
            symbols[_u(place)], symbols[_u(gone)], work.after[_u(place)] = token, NONE, after
            if before != NONE:
                entries = _enqueue(tables, work, before, symbols[_u(before)], token, entries)
            if after != NONE:
                work.before[_u(after)] = place
                if not _is_pair(work, after, left, right):  # or its own merge comes next, and queues this
                    entries = _enqueue(tables, work, place, token, symbols[_u(after)], entries)


@kernel
def encode_rows(
    rows: Array, classes: Array, tables: Tables, work: Work, tokens: Array, lengths: Array, lost: Array
) -> None:
    """Write each row's first tokens, as many as fit, its whole count of tokens, and its lost code points."""
    rows = borrowed(rows)
    classes = borrowed(classes)
    tables = Tables(borrowed(tables.byte_ids), borrowed(tables.merges), borrowed(tables.slots))
    symbols, before, after, places, following, lasts = work
    work = Work(
        borrowed(symbols),
        borrowed(before),
        borrowed(after),
        borrowed(places),
        borrowed(following),
        borrowed(lasts),
    )
    for number in range(len(rows)):
        count, lost[number] = _spell(rows[number], classes, tables, work)
        _merge(tables, work, count)
        length = 0
        for place in range(count):
            if work.symbols[place] != NONE:
                if length < tokens.shape[1]:
                    tokens[number, length] = work.symbols[place]
                length += 1
        lengths[number] = length
