"""Checking a saved state against the stream that loads it."""

import base64
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tarlake.errors import InputError
from tarlake.readers.order.order import MOST_LANES, ORDER_VERSION
from tarlake.readers.order.passes import Stand
from tarlake.readers.order.phases import Shares
from tarlake.readers.views.view import View

log = logging.getLogger("tarlake")

_LARGEST = 2**62  # of the numbers in a state
# The entries that order version 2 adds. A state lists those that it has, as a manifest does its features.
_ADDITIONS = ("alternate", "bucket_by", "changes", "followed", "phase")


class ChangedError(InputError):
    """A state is of another version or of other weights, which `follow=True` may be able to go on from."""


def versioned(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A whole state, with the oldest order version that can hold it."""
    if requires := _additions(saved):
        return {"order_version": ORDER_VERSION, "requires": sorted(requires), **saved}
    return {"order_version": 1, **saved}


def check_version(state: Mapping[str, Any]) -> None:
    version = entry(state, "order_version", int, 1)
    requires = state.get("requires")
    is_known = isinstance(requires, list) and all(name in _ADDITIONS for name in requires)
    if version > ORDER_VERSION or (version > 1 and not is_known):
        raise InputError(
            f"The state has order version {version}, in a form newer than this release. Upgrade tarlake."
        )


def _additions(saved: Mapping[str, Any]) -> set[str]:
    inner = saved.get("sources") or saved.get("streams") or ()
    return {name for name in _ADDITIONS if name in saved}.union(*map(_additions, inner))


def entry(state: Any, name: str, kind: type, least: int = 0, most: int = _LARGEST) -> Any:
    """A value of a saved state, checked."""
    value: Any = state.get(name) if isinstance(state, Mapping) else None
    is_kind = type(value) is kind
    if not is_kind or (kind is int and not least <= value <= most):
        raise _not_a_state(name, value)
    return value


def of_view(view: View) -> dict[str, Any]:
    return {"version": view.snapshot.manifest.version, "fingerprint": view.fingerprint}


def of_drawn(position: int, ahead: Sequence[int]) -> dict[str, Any]:
    """All positions before one, and a few after it, as a bit for each."""
    if not ahead:
        return {"position": position}
    bits = np.packbits(np.bincount(np.subtract(ahead, position)))
    return {"position": position, "ahead": base64.b64encode(bits.tobytes()).decode()}


def drawn_of(saved: Mapping[str, Any]) -> tuple[int, tuple[int, ...]]:
    position = entry(saved, "position", int)
    try:
        bits = np.frombuffer(base64.b64decode(saved.get("ahead", ""), validate=True), np.uint8)
    except (TypeError, ValueError):
        raise _not_a_state("ahead", saved["ahead"]) from None
    return position, tuple((np.flatnonzero(np.unpackbits(bits)) + position).tolist())


def of_stand(stand: Stand) -> dict[str, Any]:
    drawn = of_drawn(stand.position, stand.ahead)
    saved = {"epoch": stand.epoch, **drawn, "length": stand.length, "drawn": stand.drawn}
    if stand.is_changed:
        saved["changed"] = True
    return saved


def stand_of(saved: Mapping[str, Any]) -> Stand:
    position, ahead = drawn_of(saved)
    length = entry(saved, "length", int, max(ahead, default=position - 1) + 1)
    drawn = entry(saved, "drawn", int)
    return Stand(entry(saved, "epoch", int), position, ahead, length, drawn, "changed" in saved)


def shares_of(sources: Sequence[Any]) -> Shares:
    shares = tuple(entry(source, "weight", float) for source in sources)
    if not any(shares) or not all(0 <= share <= 1 for share in shares):
        raise _not_a_state("weight", shares)
    return shares


def _not_a_state(name: str, value: Any) -> InputError:
    return InputError(
        f"This is not a state of this kind of stream: its {name!r} is {value!r:.80}. Pass what "
        "`state_dict` returned for a stream that was built in the same way."
    )


def check_examples(state: Mapping[str, Any], view: View) -> None:
    """Refuse a state that was saved on other examples."""
    snapshot = view.snapshot
    version = entry(state, "version", int)
    if entry(state, "fingerprint", str) == view.fingerprint:
        return
    if version == snapshot.manifest.version:
        raise InputError(
            f"The state was saved on other examples than these of {snapshot}. Open the dataset that it was "
            f"saved on, at version {version}, with the same `where`, slices, `partition` and `windows`."
        )
    raise ChangedError(
        f"The state was saved on version {version}, but this is {snapshot}, whose examples differ. "
        f"To resume, open that version: tarlake.open({str(snapshot.store)!r}, version={version}). "
        "To go on with this one, pass follow=True."
    )


def check_scales(state: Mapping[str, Any], scales: str, view: View) -> None:
    """Refuse a state of a version with the same examples but other statistics, as before a compaction."""
    snapshot = view.snapshot
    version = state["version"]
    if scales and state.get("scales", scales) != scales and version != snapshot.manifest.version:
        raise InputError(
            f"The state was saved on version {version}, where Normalize had other statistics than it has on "
            f"{snapshot}. Open that version, or pass its statistics as `stats=`. To go on with the new ones, "
            'remove "scales" from the state.'
        )


def order_of(state: Mapping[str, Any], own: Mapping[str, Any], view: View) -> dict[str, Any]:
    """The state's settings of the order, which replace the stream's `own`."""
    saved = {
        "lanes": entry(state, "lanes", int, 1, MOST_LANES),
        "block": entry(state, "block", int, 1),
        "seed": entry(state, "seed", int, most=2**64 - 1),
        "shuffle": entry(state, "shuffle", bool),
        "bucket_by": entry(state, "bucket_by", str) if "bucket_by" in state else None,
    }
    if saved["bucket_by"] not in (None, *view.fields):
        raise InputError(
            f"The state's epoch is in buckets of {saved['bucket_by']!r}, which this view of {view.snapshot} "
            "lacks. Select that field."
        )
    if changed := {name: value for name, value in saved.items() if value != own.get(name)}:
        log.warning(
            "To resume exactly, the stream of %s takes the state's settings: %s.", view.snapshot, changed
        )
    return changed
