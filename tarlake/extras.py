"""Packages that only some features need, and the extras that install them."""

import importlib
from typing import Any

from tarlake.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module, or say which extra has it. `purpose` starts the sentence, as in "Reading video"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra ({error}). In a checkout of tarlake, run: "
            f"pip install '.[{extra}]'"
        ) from error
