"""Finding a transform by name, and building it as from a YAML or JSON file."""

import importlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from tarlake.errors import InputError, listing

# Each is imported on first use, so that nobody pays for another modality's packages.
HOMES = {
    "CausalLM": "transforms.text",
    "CenterCrop": "transforms.pictures.geometry",
    "ChannelsFirst": "transforms.channels",
    "ChessSequence": "transforms.chess",
    "ColorJitter": "transforms.pictures.colors",
    "ComposeFields": "transforms.actions",
    "Context": "transforms.context",
    "DecodeAudio": "transforms.recordings.audio",
    "DecodeImage": "transforms.images",
    "DecodeVideo": "transforms.recordings.video",
    "DeltaActions": "transforms.deltas",
    "DropFastActionSupervision": "transforms.fast",
    "FastActionEncode": "transforms.fast",
    "FastTokenizer": "robot.fast_tokenizer",
    "FeatureMask": "transforms.features",
    "Form": "transforms.layout",
    "ImageTensor": "transforms.pictures.colors",
    "LegalMask": "transforms.chess",
    "LegalMaskBuilder": "transforms.legal_masks",
    "LegalMaskCollate": "transforms.legal_masks",
    "NextToken": "transforms.text",
    "Normalize": "transforms.normalize",
    "Origin": "transforms.layout",
    "PadStateAndAction": "transforms.actions",
    "PatchMask": "transforms.patches",
    "Pipeline": "transforms.inference",
    "PresenceMask": "transforms.presence",
    "RandomFlip": "transforms.pictures.geometry",
    "RandomResizedCrop": "transforms.pictures.geometry",
    "Resize": "transforms.pictures.geometry",
    "Transform": "transforms.transform",
    "WellSteps": "transforms.well",
    "channel_info": "transforms.channels",
    "load": "transforms.saving",
    "save": "transforms.saving",
}
_NOT_BUILT = {"Context", "Form", "Origin", "Pipeline", "Transform", "channel_info", "load", "save"}


def built_in(name: str) -> Any:
    return getattr(importlib.import_module(f"tarlake.{HOMES[name]}"), name)


def from_config(config: Mapping[str, Any]) -> Any:
    """Build a transform from a dict of its `name` and its arguments, such as `{"name": "NextToken"}`.

    The name is one of ours, or that of a subclass of `Transform` which has been imported.
    """
    arguments = dict(config) if isinstance(config, Mapping) else {}
    name = arguments.pop("name" if "name" in arguments else "type", None)
    return built(name, arguments)


def built(name: Any, arguments: Mapping[str, Any], module: str | None = None) -> Any:
    """The transform of this name. Of several that have it, that of `module`."""
    ours = sorted(HOMES.keys() - _NOT_BUILT)
    subclasses = list(_subclasses(built_in("Transform")))
    # A notebook's cell that is run again leaves its old class behind.
    theirs = {kind.__module__: kind for kind in subclasses if kind.__name__ == name}
    if module in theirs:
        theirs = {module: theirs[module]}
        ours = []
    elif module is not None and not module.startswith("tarlake."):
        ours = []
        theirs = {home: kind for home, kind in theirs.items() if not home.startswith("tarlake.")}
        if not theirs:
            raise InputError(f"The transform {name} is not imported. Import it first: it was in {module}.")
    if name not in ours and not theirs:
        known = sorted({*ours, *(kind.__name__ for kind in subclasses)})
        raise InputError(
            f"The config names no transform: its name is {name!r:.80}. "
            f"Set 'name' to one of {listing(known, 50)}."
        )
    if name not in ours and len(theirs) > 1:
        raise InputError(f"The modules {listing(theirs)} each have a transform {name}. Rename one of them.")
    kind = built_in(name) if name in ours else theirs.popitem()[1]
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError as error:
        takes = listing(inspect.signature(kind).parameters)
        raise InputError(f"The config does not fit {name}: {error}. It takes {takes}.") from None
    return kind(**arguments)


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
