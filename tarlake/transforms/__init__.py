"""Transforms to `map` over a stream. Each also takes one example, or with `.batch()` a batch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarlake.transforms.actions import ComposeFields, PadStateAndAction
    from tarlake.transforms.chess import ChessSequence, LegalMask
    from tarlake.transforms.config import from_config
    from tarlake.transforms.fast import DropFastActionSupervision, FastActionEncode
    from tarlake.transforms.fast_tokenizer import FastTokenizer
    from tarlake.transforms.features import FeatureMask
    from tarlake.transforms.images import DecodeImage
    from tarlake.transforms.legal_masks import LegalMaskBuilder, LegalMaskCollate
    from tarlake.transforms.normalize import Normalize
    from tarlake.transforms.patches import PatchMask
    from tarlake.transforms.text import NextToken
    from tarlake.transforms.well import ChannelsFirst, WellSteps, channel_info

__all__ = [
    "ChannelsFirst",
    "ChessSequence",
    "ComposeFields",
    "DecodeImage",
    "DropFastActionSupervision",
    "FastActionEncode",
    "FastTokenizer",
    "FeatureMask",
    "LegalMask",
    "LegalMaskBuilder",
    "LegalMaskCollate",
    "NextToken",
    "Normalize",
    "PadStateAndAction",
    "PatchMask",
    "WellSteps",
    "channel_info",
    "from_config",
]

# Imported on first use, so that nobody pays for another modality's packages.
_HOMES = {
    "ChannelsFirst": "well",
    "ChessSequence": "chess",
    "ComposeFields": "actions",
    "DecodeImage": "images",
    "DropFastActionSupervision": "fast",
    "FastActionEncode": "fast",
    "FastTokenizer": "fast_tokenizer",
    "FeatureMask": "features",
    "LegalMask": "chess",
    "LegalMaskBuilder": "legal_masks",
    "LegalMaskCollate": "legal_masks",
    "NextToken": "text",
    "Normalize": "normalize",
    "PadStateAndAction": "actions",
    "PatchMask": "patches",
    "WellSteps": "well",
    "channel_info": "well",
    "from_config": "config",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
