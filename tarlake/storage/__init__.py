"""Files on disk and in object stores: access through fsspec, retries, and the block cache."""
