"""Transforms to `map` over a stream. Each also takes one example, or with `.batch()` a batch."""

from typing import TYPE_CHECKING, Any

from tarlake.transforms.config import HOMES, built_in, from_config

if TYPE_CHECKING:
    from tarlake.robot.fast_tokenizer import FastTokenizer
    from tarlake.transforms.actions import ComposeFields, PadStateAndAction
    from tarlake.transforms.channels import ChannelsFirst, channel_info
    from tarlake.transforms.chess import ChessSequence, LegalMask
    from tarlake.transforms.context import Context
    from tarlake.transforms.deltas import DeltaActions
    from tarlake.transforms.fast import DropFastActionSupervision, FastActionEncode
    from tarlake.transforms.features import FeatureMask
    from tarlake.transforms.images import DecodeImage
    from tarlake.transforms.inference import Pipeline
    from tarlake.transforms.layout import Form, Origin
    from tarlake.transforms.legal_masks import LegalMaskBuilder, LegalMaskCollate
    from tarlake.transforms.normalize import Normalize
    from tarlake.transforms.patches import PatchMask
    from tarlake.transforms.pictures.colors import ColorJitter, ImageTensor
    from tarlake.transforms.pictures.geometry import CenterCrop, RandomFlip, RandomResizedCrop, Resize
    from tarlake.transforms.presence import PresenceMask
    from tarlake.transforms.recordings.audio import DecodeAudio
    from tarlake.transforms.recordings.video import DecodeVideo
    from tarlake.transforms.saving import load, save
    from tarlake.transforms.text import CausalLM, NextToken
    from tarlake.transforms.transform import Transform
    from tarlake.transforms.well import WellSteps

__all__ = [
    "CausalLM",
    "CenterCrop",
    "ChannelsFirst",
    "ChessSequence",
    "ColorJitter",
    "ComposeFields",
    "Context",
    "DecodeAudio",
    "DecodeImage",
    "DecodeVideo",
    "DeltaActions",
    "DropFastActionSupervision",
    "FastActionEncode",
    "FastTokenizer",
    "FeatureMask",
    "Form",
    "ImageTensor",
    "LegalMask",
    "LegalMaskBuilder",
    "LegalMaskCollate",
    "NextToken",
    "Normalize",
    "Origin",
    "PadStateAndAction",
    "PatchMask",
    "Pipeline",
    "PresenceMask",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Transform",
    "WellSteps",
    "channel_info",
    "from_config",
    "load",
    "save",
]


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return built_in(name)


def __dir__() -> list[str]:
    return __all__
