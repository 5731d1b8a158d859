"""Functions that numba compiles to machine code, when they are first called."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import xxhash

from tarlake.extras import require

Function = TypeVar("Function", bound=Callable[..., Any])

numba = require("numba", "chess", "Chess")


def kernel(function: Function) -> Function:
    """Compile a function that Python calls.

    It runs without the GIL, and checks indices only under `NUMBA_BOUNDSCHECK=1`. Its code is cached beside
    the source, or else in the user's cache folder. If neither can be written, each process compiles it.
    """
    # numba names a cache file after the function, and would not see a change in what that calls.
    edition = _edition(Path(inspect.getfile(function)).parent)
    function.__qualname__ += f"_{edition}"
    try:
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # there is no place for a cache
        compiled = numba.njit(function, nogil=True, error_model="numpy")

    @functools.wraps(compiled, updated=())
    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OSError:  # the disk had no room for the code, which is compiled by now
            return compiled(*arguments)

    return cast(Function, call)


def subroutine(function: Function) -> Function:
    """Compile a function into the kernels of its folder that call it, which spares the cost of a call."""
    return cast(Function, numba.extending.register_jitable(forceinline=True, error_model="numpy")(function))


@subroutine
def borrowed(array: Any) -> Any:
    """The same contiguous array without a reference count, which every call and slice would update.

    A kernel borrows each of its arrays first. Its caller keeps them alive.
    """
    return numba.carray(_pointer(array.ctypes.data), array.shape, array.dtype)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _pointer(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), generate


@functools.cache
def _edition(folder: Path) -> str:
    sources = [path.read_bytes() for path in [Path(__file__), *sorted(folder.glob("[!.]*.py"))]]
    return xxhash.xxh32_hexdigest(b"".join(sources), seed=bool(numba.config.BOUNDSCHECK))
