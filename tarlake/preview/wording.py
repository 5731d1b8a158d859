"""An overview in words and rounded figures, as both the terminal and the page give it."""

from typing import Any

from tarlake.errors import listing
from tarlake.manifests.schema import format_shape
from tarlake.sizes import format_size

_SHOWN_CLASSES = 8
_UNITS = (("hours", 1), ("minutes", 60), ("seconds", 3600))


def totals(summary: dict[str, Any]) -> dict[str, str]:
    counts = ["sequences", "rows", "records"] if summary["rows"] else ["records"]
    return {name: f"{summary[name]:,}" for name in counts} | {"size": format_size(summary["bytes"])}


def content_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    content = summary["content"]
    rows = []
    if "vocab_size" in content:
        rows.append(("vocabulary", f"{content['vocab_size']:,} tokens"))
    if "classes" in content:
        rows.append(
            ("classes", f"{len(content['classes']):,}: {listing(content['classes'], _SHOWN_CLASSES)}")
        )
    if "hours" in content:
        rows.append(("duration", _about(summary, "hours") + _duration(content["hours"])))
    if "fps" in content:
        rows.append(("frames a second", _rates(content["fps"])))
    if "sample_rate" in content:
        rows.append(("sample rate", f"{_rates(content['sample_rate'])} Hz"))
    return rows


def describe_field(field: dict[str, Any]) -> tuple[str, str, str]:
    values = "" if field["shape"] is None else f"{field['dtype']} {format_shape(field['shape'])}"
    return field["codec"], values, ", ".join(flag for flag in ("timed", "optional") if field[flag])


def field_row(summary: dict[str, Any], name: str) -> tuple[str, ...]:
    field = summary["fields"][name]
    if field["bytes"] is None:
        return name, *describe_field(field), "", ""
    size = _about(summary, "bytes") + format_size(field["bytes"])
    return name, *describe_field(field), size, f"{field['share']:.1%}"


def _about(summary: dict[str, Any], name: str) -> str:
    return "about " if name in summary["estimated"] else ""


def _duration(hours: float) -> str:
    unit, factor = next((one for one in _UNITS if hours * one[1] >= 1), _UNITS[-1])
    return f"{hours * factor:,.1f} {unit}"


def _rates(rates: float | list[float]) -> str:
    return " to ".join(f"{rate:,g}" for rate in (rates if isinstance(rates, list) else [rates]))
