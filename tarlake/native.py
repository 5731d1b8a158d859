"""The C kernel, which is built from `native/`. Without a compiler it is None, and Python does its work."""

import importlib
from typing import Any

kernel: Any
try:
    kernel = importlib.import_module("tarlake._native")
except ModuleNotFoundError:
    kernel = None


def description() -> str:
    """Which of the two runs."""
    return (
        f"the C kernel ({kernel.VECTORS})" if kernel else "the Python loop, as no C compiler built the kernel"
    )
