"""How a dataset of The Well is stored: the names of its fields, and the asset that describes its channels."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tarlake.errors import InputError

ASSET = "well.json"

FIELDS, SCALARS, TIME = "fields", "scalars", "time"
CONSTANT_FIELDS, CONSTANT_SCALARS = "constant_fields", "constant_scalars"
INPUT_FIELDS, OUTPUT_FIELDS = "input_fields", "output_fields"  # as examples have `fields`
BOUNDARY_CONDITIONS = "boundary_conditions"
AXES = ("axis_0", "axis_1", "axis_2")  # the coordinates along each space dimension
DELTA = "_delta"  # ends the name of a statistic of differences
TIMED = (FIELDS, SCALARS, TIME)


class Channels(msgspec.Struct, frozen=True):
    """The last axis of one stored field. A statistic has a value for each channel, or is not known."""

    names: list[str] = []
    mean: list[float] | None = None
    std: list[float] | None = None
    rms: list[float] | None = None
    # Of the differences between one step and the next.
    mean_delta: list[float] | None = None
    std_delta: list[float] | None = None
    rms_delta: list[float] | None = None


class Description(msgspec.Struct, frozen=True):
    """`stats_from` is `stats.yaml`, `train`, or None where there was neither."""

    dataset_name: str
    grid_type: str
    spatial_dims: list[str]
    stats_from: str | None
    fields: Channels
    constant_fields: Channels
    scalars: Channels
    constant_scalars: Channels


def describe(asset: bytes | Mapping[str, Any]) -> Description:
    """From the asset's bytes, or from its parsed JSON."""
    try:
        if isinstance(asset, bytes):
            return msgspec.json.decode(asset, type=Description)
        return msgspec.convert(asset, Description)
    except msgspec.DecodeError as error:
        raise InputError(
            f"This is not the {ASSET} of a dataset ({error}). Pass `data.asset({ASSET!r})`."
        ) from None
