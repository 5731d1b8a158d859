"""Transforms to `map` over a stream. Each also takes one example, or with `.batch()` a batch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarlake.robot.fast_tokenizer import FastTokenizer
    from tarlake.transforms.actions import ComposeFields, PadStateAndAction
    from tarlake.transforms.chess import ChessSequence, LegalMask
    from tarlake.transforms.config import from_config
    from tarlake.transforms.fast import DropFastActionSupervision, FastActionEncode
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
    "ChannelsFirst": "transforms.well",
    "ChessSequence": "transforms.chess",
    "ComposeFields": "transforms.actions",
    "DecodeImage": "transforms.images",
    "DropFastActionSupervision": "transforms.fast",
    "FastActionEncode": "transforms.fast",
    "FastTokenizer": "robot.fast_tokenizer",
    "FeatureMask": "transforms.features",
    "LegalMask": "transforms.chess",
    "LegalMaskBuilder": "transforms.legal_masks",
    "LegalMaskCollate": "transforms.legal_masks",
    "NextToken": "transforms.text",
    "Normalize": "transforms.normalize",
    "PadStateAndAction": "transforms.actions",
    "PatchMask": "transforms.patches",
    "WellSteps": "transforms.well",
    "channel_info": "transforms.well",
    "from_config": "transforms.config",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"tarlake.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
