"""Warnings of settings that give the right batches at a needless cost."""

import warnings

from tarlake.readers.streams.backend import Backend
from tarlake.sizes import format_size


def advise(backend: Backend) -> None:
    snapshot = backend.view.snapshot
    cache = snapshot.cache
    if snapshot.is_local or backend.uses_cache or not backend.may_cache:
        return
    if cache.size < backend.cache_needed:
        fault = f"A cache of {format_size(cache.size)} is too small for the live blocks of {snapshot}, which"
        remedy = f"Set cache_size to at least {-(-backend.cache_needed >> 20)}MB."
    else:
        fault = f"The cache in {cache.folder} cannot be written, so {snapshot}"
        remedy = "Set cache_dir to a folder on a local disk."
    warnings.warn(f"{fault} is read with many more requests instead. {remedy}", stacklevel=3)
