"""Building a transform by name, as from a YAML or JSON file."""

import inspect
from collections.abc import Mapping
from typing import Any

from tarlake import transforms
from tarlake.errors import InputError, listing


def from_config(config: Mapping[str, Any]) -> Any:
    """Build a transform from a dict of its `name` and its arguments, such as `{"name": "NextToken"}`."""
    arguments = dict(config) if isinstance(config, Mapping) else {}
    name = arguments.pop("name" if "name" in arguments else "type", None)
    classes = [known for known in transforms.__all__ if known[0].isupper()]
    if name not in classes:
        raise InputError(
            f"The config {config!r:.200} names no transform. Set 'name' to one of {listing(classes)}."
        )
    kind = getattr(transforms, name)
    parameters = inspect.signature(kind).parameters
    if unknown := [argument for argument in arguments if argument not in parameters]:
        raise InputError(f"{name} has no argument {listing(unknown)}. It takes {listing(parameters)}.")
    required = (key for key, parameter in parameters.items() if parameter.default is parameter.empty)
    if lacking := [key for key in required if key not in arguments]:
        raise InputError(f"{name} needs {listing(lacking)}. Add that to its config.")
    return kind(**arguments)
