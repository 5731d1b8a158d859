"""What a user's function depends on, as hashes that are the same in the next run unless it has changed."""

import importlib.metadata
import io
import os
import secrets
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from tarlake.shards.checksums import file_hash

_NOT_THE_USERS = (f"{Path(os.__file__).parent}/", f"{Path(__file__).parents[2]}/")  # Python's, and tarlake's
# What Python adds to a module or a class. It differs between runs, or cannot be pickled.
_BOOKKEEPING = {"__builtins__", "__loader__", "__spec__", "__firstlineno__", "__slotnames__", "_abc_impl"}


def fingerprint(value: Any, with_files: bool = False) -> str:
    """A hash of the value's pickle, in which the user's functions, classes and modules stand in full.

    `with_files`, a local path stands with its size and time. What cannot be hashed is always new.
    """
    file = io.BytesIO()
    try:
        _Pickler(file, with_files).dump(value)
    except Exception:  # pickling runs the value's own code
        return secrets.token_hex(16)
    return file_hash(file.getbuffer())


def installed_packages() -> str:
    """A hash that changes with any file of an installed package."""
    lists = [package.read_text("RECORD") or "" for package in importlib.metadata.distributions()]
    return file_hash("".join(sorted(lists)).encode())


def loaded_files(started: float) -> dict[str, str]:
    """The hash of each file that this process has imported from the user, also from inside a function."""
    paths = filter(None, map(_users_file, sys.modules.copy().keys() - {"__main__", "__mp_main__"}))
    return {path: _file_hash(path, started) for path in paths}


def are_unchanged(files: dict[str, str], started: float) -> bool:
    return all(_file_hash(path, started) == then for path, then in files.items())


def _file_hash(path: str, started: float) -> str:
    with suppress(OSError):
        if os.path.getmtime(path) <= started:  # or it is not known which text was imported
            return file_hash(Path(path).read_bytes())
    return secrets.token_hex(16)


def _users_file(module: str) -> str | None:
    path = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")
    is_installed = "-packages/" in path or path.startswith(_NOT_THE_USERS)
    return None if is_installed or not os.path.isfile(path) else path


def _is_users(module: str) -> bool:
    return module == "__main__" or module not in sys.modules or _users_file(module) is not None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Its pickles are never loaded. They leave out what differs between runs, such as the order of a set."""

    def __init__(self, file: io.BytesIO, with_files: bool) -> None:
        super().__init__(file)
        self._with_files = with_files

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str | PurePath):
            if self._with_files and os.path.exists(value):
                return f"{os.path.abspath(value)!a} {os.path.getsize(value)} {os.stat(value).st_mtime_ns}"
            return ascii(value)  # and not by identity, as pickle would
        if isinstance(value, set | frozenset):
            return sorted(fingerprint(item, self._with_files) for item in value)
        if isinstance(value, CodeType):  # without its place in a file
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and _is_users(value.__name__):
            return str, (value.__name__,), _attributes(value)
        if isinstance(value, type) and _is_users(value.__module__):
            return str, (value.__qualname__, value.__bases__), _attributes(value)
        if isinstance(value, cached_property):
            return str, (), value.func
        if isinstance(value, FunctionType) and _is_users(value.__module__):
            # cloudpickle stores only the name of a function that it can import, and it cannot import a copy.
            copy = FunctionType(value.__code__, value.__globals__, None, None, value.__closure__)
            vars(copy).update(vars(value), defaults=[value.__defaults__, value.__kwdefaults__])
            return super().reducer_override(copy)
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):  # as by `functools.cache`
            return str, (), [type(value), _attributes(value)]
        return super().reducer_override(value)


def _attributes(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name not in _BOOKKEEPING}
