"""SQL over a version's index, and over nothing else.

polars lets a statement name files and URLs to read or write, in more ways with each release. So a statement
is first planned on an empty table, at a time when this process can open no file and no socket.
"""

import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from tarlake.errors import InputError, listing

TABLE = "data"

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\w+|\S""", re.DOTALL)
_FILE_IN_PLAN = re.compile(r"(?m)^\s*(\w+ SCAN \[|SINK\b)")
_STARTS = ("select", "with", "from", "(")


def run(statement: str, table: pl.LazyFrame) -> pl.DataFrame:
    """The result of one SELECT on `data`. Call it only while no other thread needs to open anything."""
    schema = table.collect_schema()
    _check_words(statement)
    try:
        empty = pl.SQLContext({TABLE: pl.LazyFrame(schema=schema)})
        empty.execute(f"SELECT * FROM {TABLE}").collect()  # so that polars has opened what it needs itself
        with _nothing_opens():
            plan = empty.execute(statement).explain(optimized=False)
        if _FILE_IN_PLAN.search(plan):
            raise _refusal()
        return pl.SQLContext({TABLE: table}).execute(statement).collect()
    except OSError:
        raise _refusal() from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        if "open files" in reason:
            raise _refusal() from None
        raise InputError(
            f"Cannot run the query: {reason}. The table is {TABLE}, with the columns {listing(schema)}. "
            "Text goes in single quotes, and a column's name may go in double quotes."
        ) from None


def _check_words(statement: str) -> None:
    """Refuse the known ways to reach a file, before polars can so much as look for it."""
    words = [word for word in _TOKEN.findall(statement.lower()) if not word.startswith(("--", "/*"))]
    if not words or words[0] not in _STARTS:
        raise _refusal()
    for before, word, after in zip(["", *words], words, words[1:]):
        is_reader = word.strip("'\"`").startswith(("read_", "scan_")) and after == "("
        is_file = word in ("from", "join") and after.startswith("'") and before != "distinct"
        if is_reader or is_file:
            raise _refusal()


@contextmanager
def _nothing_opens() -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def _refusal() -> InputError:
    return InputError(
        f"A query is one SELECT, and reads only the table {TABLE}: the dataset's index. "
        f'Write it like "SELECT count(*) FROM {TABLE}".'
    )
