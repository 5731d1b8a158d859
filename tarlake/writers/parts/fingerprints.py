"""A hash of a user's function or value that is the same in the next run, unless it has changed."""

import io
import os
import pickle
import secrets
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tarlake.shards.checksums import file_hash

_LONGEST_PATH = 4096


def fingerprint(value: Any, with_files: bool = False) -> str:
    """It covers a function's code, what it closes over, and the values and functions that it names.

    `with_files`, the path of a local file stands with its size and time. What cannot be hashed is always new.
    """
    try:
        _Describer(out := io.BytesIO(), with_files, None, set()).dump(value)
    except Exception:  # pickling runs the value's own code
        return secrets.token_hex(16)
    return file_hash(out.getbuffer())


class _Describer(pickle.Pickler):
    def __init__(self, out: io.BytesIO, with_files: bool, home: str | None, seen: set[int]) -> None:
        super().__init__(out, protocol=5)
        self._with_files = with_files
        self._home, self._seen = home, seen  # the module of the first function, and the functions so far

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, str | PurePath):
            with suppress(OSError, ValueError):
                if self._with_files and len(str(value)) < _LONGEST_PATH and os.path.isfile(value):
                    status = os.stat(value)
                    return f"{os.path.abspath(value)!a} {status.st_size} {status.st_mtime_ns}"
            return ascii(value)  # and not by identity, as pickle would
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, set | frozenset):
            return " ".join(sorted(map(self._of, value)))
        if isinstance(value, CodeType):
            return self._of([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, FunctionType | type):
            self._home = self._home or (value.__module__ if _is_users(value) else None)
            if value.__module__ != self._home or id(value) in self._seen:
                return f"{value.__module__}.{value.__qualname__}"
            self._seen.add(id(value))
            return self._of(_contents(value))
        return None

    def _of(self, value: Any) -> str:
        _Describer(out := io.BytesIO(), self._with_files, self._home, self._seen).dump(value)
        return file_hash(out.getbuffer())


def _is_users(value: FunctionType | type) -> bool:
    return isinstance(value, FunctionType) or isinstance(vars(value).get("__call__"), FunctionType)


def _contents(value: FunctionType | type) -> list[Any]:
    if isinstance(value, type):
        return [one for one in vars(value).values() if isinstance(one, FunctionType)]
    named = [(name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, named]


def _names(code: CodeType) -> list[str]:
    inner = (name for one in code.co_consts if isinstance(one, CodeType) for name in _names(one))
    return [*code.co_names, *inner]
