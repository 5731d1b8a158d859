"""Transforms to `map` over a stream. Each can also be called on one example, or with `.batch()` on a batch."""

from tarlake.transforms.text import NextToken
from tarlake.transforms.transform import from_config

__all__ = ["NextToken", "from_config"]
