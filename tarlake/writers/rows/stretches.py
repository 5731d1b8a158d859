"""Sources cut into stretches of about equal size, which can be read side by side."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from tarlake.writers.inputs import parquet_files
from tarlake.writers.inputs.forms import Form
from tarlake.writers.rows.reader import Reader, Span

_SEARCH = 64 << 10  # the bytes read at a time, in search of a line's end
_MOST_FILES = 4096


@dataclass(frozen=True)
class Stretch:
    """`volume` is about its bytes without compression, and `work` its bytes as they are stored."""

    spans: tuple[Span, ...]
    volume: int
    work: int


def stretches_of(reader: Reader, files: list[Span], volume: int) -> Iterator[Stretch]:
    """Small files share a stretch. A file that cannot be entered in the middle is one, however large."""
    run: list[Stretch] = []
    taken = 0
    for file in files:
        for stretch in _of_file(reader, file, volume):
            if run and (taken + stretch.volume > volume or len(run) == _MOST_FILES):
                yield _joined(run)
                run = []
                taken = 0
            run.append(stretch)
            taken += stretch.volume
    if run:
        yield _joined(run)


def _joined(run: list[Stretch]) -> Stretch:
    spans = tuple(span for stretch in run for span in stretch.spans)
    return Stretch(spans, sum(one.volume for one in run), sum(one.work for one in run))


def _of_file(reader: Reader, file: Span, volume: int) -> Iterable[Stretch]:
    if file.volume > volume and file.form is Form.parquet:
        return _row_groups(file, volume)
    if file.volume > volume and file.form is Form.jsonl and (encoding := reader.enterable(file.source)):
        return _ranges(file, encoding, volume)
    return [Stretch((file,), file.volume, file.source.size)]


def _row_groups(file: Span, volume: int) -> Iterator[Stretch]:
    with parquet_files.opened(file.source) as opened:
        sizes = [opened.metadata.row_group(group).total_byte_size for group in range(opened.num_row_groups)]
    total = sum(sizes) or 1
    start = 0
    taken = 0
    for stop, size in enumerate(sizes, 1):
        taken += size
        if stop == len(sizes) or taken + sizes[stop] > volume:
            yield Stretch((replace(file, start=start, stop=stop),), taken, file.source.size * taken // total)
            start = stop
            taken = 0


def _ranges(file: Span, encoding: str, volume: int) -> Iterator[Stretch]:
    cuts = [0]
    while cuts[-1] < file.source.size:
        cuts.append(_next_line(file, cuts[-1] + volume))
    for start, stop in pairwise(cuts):
        yield Stretch((replace(file, start=start, stop=stop, encoding=encoding),), stop - start, stop - start)


def _next_line(file: Span, place: int) -> int:
    for start in range(place, file.source.size, _SEARCH):
        found = file.source.read(start, start + _SEARCH).find(b"\n")
        if found >= 0:
            return start + found + 1
    return file.source.size
