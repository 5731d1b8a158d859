"""What the rows of a dataset of sound mean. An append must keep that, or a batch would mix two meanings."""

import msgspec

from tarlake.errors import InputError
from tarlake.manifests import versions
from tarlake.writers.conversion import Conversion

WAVEFORM = "waveform"
FEATURES = "features"

_ASSET = "audio.json"


class Kind(msgspec.Struct, frozen=True, omit_defaults=True):
    """Waveforms of one rate and count of channels, one encoder's features, or features from arrays."""

    field: str
    sample_rate: int | None = None
    channels: int | None = None
    encoder: str | None = None
    fingerprint: str | None = None  # of the encoder, whose name may be that of another folder later

    def __str__(self) -> str:
        if self.field == WAVEFORM:
            return "waveforms"
        return "features from arrays" if self.encoder is None else f"features of {self.encoder}"


def assets(job: Conversion, new: Kind) -> dict[str, bytes]:
    """The asset that records the kind, unless the dataset has it. Raises if an append is of another kind."""
    if job.base is not None and _ASSET in job.base.assets:
        stored = versions.read_checked(job.store, job.base.assets[_ASSET])
        _check(job, msgspec.json.decode(stored, type=Kind), new)
        return {}
    if (old := _undeclared(job)) is not None:
        _check(job, old, new)
    return {_ASSET: msgspec.json.encode(new)}


def _undeclared(job: Conversion) -> Kind | None:
    """As far as the schema and the last commit tell it, for a dataset without the asset."""
    if job.base is None:
        return None
    options = job.base.commit.provenance.get("options", {})
    if WAVEFORM in job.base.fields:
        shape = job.base.fields[WAVEFORM].shape or ()
        rate = options.get("rates", [None])[-1]
        return Kind(WAVEFORM, rate, shape[1] if len(shape) > 1 else 1)
    if FEATURES in job.base.fields:
        return Kind(FEATURES, encoder=options.get("encoder"))
    return None


def _check(job: Conversion, old: Kind, new: Kind) -> None:
    apart = "write them as another dataset"
    is_same_encoder = old.fingerprint == new.fingerprint if old.fingerprint else old.encoder == new.encoder
    if old.field != new.field or not is_same_encoder:
        changed = ", whose model has changed" * (str(old) == str(new))
        raise InputError(
            f"{job.store} holds {old}, but these are {new}{changed}. Give --encoder as the first write did, "
            f"or {apart}."
        )
    if old.sample_rate not in (None, new.sample_rate):
        raise InputError(
            f"{job.store} holds sound at {old.sample_rate} Hz, but these clips are at {new.sample_rate} Hz. "
            f"Resample them with --sample-rate {old.sample_rate}."
        )
    if old.channels not in (None, new.channels):
        remedy = "Store the mean of their channels with --mono"
        if old.channels != 1:
            remedy = "Write all clips again with --mono and --mode overwrite"
        raise InputError(
            f"{job.store} holds {old.channels}-channel sound, but these clips give {new.channels}-channel "
            f"sound. {remedy}, or {apart}."
        )
