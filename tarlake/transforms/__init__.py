"""Transforms to `map` over a stream. Each also takes one example, or with `.batch()` a batch."""

from tarlake.transforms.text import NextToken
from tarlake.transforms.transform import from_config

__all__ = ["NextToken", "from_config"]
