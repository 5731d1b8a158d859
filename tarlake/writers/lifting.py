"""`--meta`: values in a record's `json` and `cls` members that become its metadata."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tarlake.errors import InputError
from tarlake.manifests.schema import MetaValue
from tarlake.shards import codecs
from tarlake.shards.names import short_name


class Lift(NamedTuple):
    """The value at `path` in a member goes to `column`, because of the user's `request`."""

    request: str
    column: str
    path: tuple[str, ...]

    def value(self, decoded: Any) -> MetaValue:
        """None where there is none. A list, an object or an integer of over 64 bits becomes JSON text."""
        for at, step in enumerate(self.path):
            if isinstance(decoded, dict):
                if (rest := ".".join(self.path[at:])) in decoded:  # a key may have dots of its own
                    decoded = decoded[rest]
                    break
                decoded = decoded.get(step)
            elif isinstance(decoded, list) and step.isdecimal() and int(step) < len(decoded):
                decoded = decoded[int(step)]
            else:
                return None
        if decoded is None or isinstance(decoded, bool | float):
            return decoded
        if isinstance(decoded, int) and decoded in codecs.INT64:
            return decoded
        text = decoded if isinstance(decoded, str) else json.dumps(decoded, ensure_ascii=False, default=str)
        return text.encode(errors="backslashreplace").decode()  # JSON can spell half a character


@dataclass(frozen=True)
class Lifting:
    """Each request is `[NAME=]FIELD[.KEY]`. The column is NAME, else KEY, else FIELD."""

    requests: tuple[str, ...]

    @classmethod
    def of(cls, requests: Iterable[str]) -> "Lifting":
        return cls(tuple(dict.fromkeys([requests] if isinstance(requests, str) else requests)))

    def lifts(self, extension: str) -> list[Lift]:
        """What to take from the members with this extension."""
        codec = codecs.foreign_codec_of(extension)
        found = []
        for request in self.requests if codec.is_nested or codec.is_text else ():
            name, _, source = request.rpartition("=")
            fields = (extension, short_name(extension))
            field = next((one for one in fields if f"{source.lower()}.".startswith(f"{one}.")), None)
            if field is not None:
                key = source[len(field) + 1 :]
                column = name or key or short_name(extension)
                if column in ("key", "sequence") or column.startswith("__"):
                    raise InputError(
                        f"--meta {request} would make the column {column!r}, which is reserved. "
                        f"Give it another name, as in --meta my_name={source}."
                    )
                found.append(Lift(request, column, tuple(key.split(".")) if key and codec.is_nested else ()))
        return found

    def check_used(self, used: Iterable[str]) -> None:
        """Refuse a request that gave no value at all."""
        if unused := [request for request in self.requests if request not in set(used)]:
            raise InputError(
                f"No record has a value for --meta {unused[0]}. Write FIELD.KEY for a json field, as in "
                "json.width, or the name of a cls or txt field."
            )


def put(metadata: dict[str, MetaValue], lift: Lift, decoded: Any) -> bool:
    """Add a member's value to its record's metadata, and say whether it has one."""
    if lift.column in metadata:
        raise InputError(
            f"Two of its values would be the column {lift.column!r}. Name one, as in --meta other=FIELD.KEY."
        )
    metadata[lift.column] = value = lift.value(decoded)
    return value is not None
