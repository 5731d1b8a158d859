"""The files of a column: bytes, Hugging Face's `{bytes, path}`, or with `--file` their paths."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tarlake.errors import InputError
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.inputs import sources
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.sources import Source
from tarlake.writers.rows.batches import Rows

Result = TypeVar("Result")


class Given(NamedTuple):
    """What a row has of a file. Without its `data`, it is to be read from `path`."""

    data: bytes | None
    path: str | None

    @property
    def suffix(self) -> str:
        """In lower case, without its dot."""
        path = self.path or ""
        if "://" in path:
            path = path.partition("?")[0]
        return posixpath.splitext(path)[1][1:].lower()


def is_file(value: Any) -> bool:
    if type(value) is dict and value.keys() == {"bytes", "path"}:
        return isinstance(value["bytes"], bytes | None) and isinstance(value["path"], str | None)
    return type(value) is bytes


@dataclass(frozen=True)
class Files:
    """Only the `named` columns may lead out of their table's folder: a table may be a stranger's."""

    dataset: Store
    named: frozenset[str]

    def given(self, rows: Rows, column: str) -> list[Given | None]:
        return [_given(line, column, value) for line, value in zip(rows.lines, rows.column(column))]

    def each(
        self,
        table: Source,
        rows: Rows,
        column: str,
        files: list[Given | None],
        use: Callable[[Source], Result],
    ) -> dict[int, Result]:
        """`use` of each file that is to be read from its path, by its row."""
        places = {
            row: self._store(table, rows.lines[row], column, file.path)
            for row, file in enumerate(files)
            if file is not None and file.data is None and file.path is not None
        }

        def of_row(row: int) -> Result:
            try:
                return use(sources.file_at(places[row]))
            except InputError as error:
                raise BadRow(
                    rows.lines[row],
                    f"has a bad path in {column!r}. {error} A relative one starts beside the table.",
                ) from None

        threads = max((store.threads for store in places.values()), default=1)
        return dict(zip(places, each(of_row, list(places), threads)))

    def _store(self, table: Source, line: int, column: str, path: str) -> Store:
        url, link, outer = table.store.url.partition("::")
        if not table.store.is_local:
            url = url.partition("?")[0]
        folder = url.rpartition("/")[0]
        is_relative = not path.startswith("/") and "://" not in path and "::" not in path
        if is_relative:
            path = posixpath.normpath(path.replace("\\", "/"))  # as Windows spells it
        if column not in self.named and not (is_relative and _stays_inside(table, folder, path)):
            raise BadRow(
                line,
                f"has no bytes in {column!r}, but the path {path!r:.200}, outside the table's folder. "
                f"If you trust the table, pass --file {column} to store the files that it names.",
            )
        if is_relative:
            return Store.at(f"{folder}/{path}{link}{outer}", table.store.options)
        store = Store.at(path)
        for known in (table.store, self.dataset):
            if known.protocol == store.protocol != "http":  # its headers are for one host
                return Store.at(path, known.options)
        return store


def _stays_inside(table: Source, folder: str, path: str) -> bool:
    if table.store.is_local:
        return os.path.realpath(f"{folder}/{path}").startswith(os.path.join(os.path.realpath(folder), ""))
    return path.partition("/")[0] != ".."


def _given(line: int, column: str, value: Any) -> Given | None:
    if isinstance(value, str):
        return Given(None, value.strip()) if value.strip() else None
    if value is None or value != value:
        return None
    if not is_file(value):
        raise BadRow(line, f"has {value!r:.60} in {column!r}, in place of a file or its path. Mend it.")
    if isinstance(value, bytes):
        return Given(value, None)
    if value["bytes"] is None and not value["path"]:
        return None
    return Given(value["bytes"], value["path"] or None)
