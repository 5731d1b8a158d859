"""Functions that numba compiles to machine code, when they are first called."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import xxhash

from tarlake.extras import require

Function = TypeVar("Function", bound=Callable[..., Any])

# Without reference counts, which cost more than a small function's own work. So a kernel cannot allocate or
# return an array: its caller passes those that it fills.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


def kernel(extra: str) -> Callable[[Function], Function]:
    """Compile a function that Python calls. `extra` is the one to name if numba is missing.

    It runs without the GIL, and checks indices only under `NUMBA_BOUNDSCHECK=1`. Its code is cached beside
    the source, or else in the user's cache folder. If neither can be written, each process compiles it.
    """

    def decorate(function: Function) -> Function:
        numba = _numba(extra)
        # numba names a cache file after the function, and would not see a change in what that calls.
        edition = _edition(Path(inspect.getfile(function)).parent, bool(numba.config.BOUNDSCHECK))
        function.__qualname__ += f"_{edition}"
        compiled = numba.njit(function, nogil=True, **_OPTIONS)
        with contextlib.suppress(RuntimeError):  # there is no place for a cache
            compiled.enable_caching()
            _lighten(compiled._cache)
        return cast(Function, compiled)

    return decorate


def subroutine(extra: str, inline: bool = True) -> Callable[[Function], Function]:
    """Compile a function into the kernels of its folder that call it. That is quicker than a `kernel`.

    A call costs as much as a small function's work. A large one that is not `inline` compiles sooner.
    """

    def decorate(function: Function) -> Function:
        register = _numba(extra).extending.register_jitable(forceinline=inline, **_OPTIONS)
        return cast(Function, register(function))

    return decorate


def _numba(extra: str) -> Any:
    return require("numba", extra, "This feature")


@contextlib.contextmanager
def _unless_disk_fails() -> Iterator[None]:
    with contextlib.suppress(OSError):
        yield


def _lighten(cache: Any) -> None:
    """Load without first setting up the compiler, which takes half a second, and outlive a full disk."""
    cache.load_overload = _unless_disk_fails()(cache._load_overload)
    cache.save_overload = _unless_disk_fails()(cache.save_overload)


@functools.cache
def _edition(folder: Path, checks_bounds: bool) -> str:
    sources = [path.read_bytes() for path in [Path(__file__), *sorted(folder.glob("[!.]*.py"))]]
    return xxhash.xxh32_hexdigest(b"".join(sources), seed=checks_bounds)
