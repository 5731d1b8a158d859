"""Names for the records of loose files, from their paths."""

import re
from itertools import takewhile

from tarlake.errors import InputError
from tarlake.shards import names
from tarlake.shards.checksums import file_hash
from tarlake.storage.store import Store
from tarlake.writers.inputs.sources import Location, Source

_DERIVED_KEY_CHARACTERS = 100


def relative_paths(files: list[Source], given: list[Location]) -> list[str]:
    """Each file's path below the folder that holds all files, and all the locations that led to them."""
    paths = [_parts(file.store) for file in files]
    folders = {*(path[:-1] for path in paths), *(_parts(Store.at(one)) for one in given)}
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders))))
    return ["/".join(path[depth:]) for path in paths]


def key_of(stem: str, longest_extension: int) -> str:
    """The stem, or if that is no safe key, its safe characters and a hash of it."""
    try:
        names.check_key(f"{stem}-00000000", longest_extension)  # with room for an append's tag
        names.check_key(stem, longest_extension)
    except InputError:
        plain = re.sub(r"[^A-Za-z0-9-]+", "_", stem)[-_DERIVED_KEY_CHARACTERS:].strip("_-")
        return f"{plain}-{file_hash(stem.encode())[:16]}".removeprefix("-")
    return stem


def _parts(store: Store) -> tuple[str, ...]:
    return tuple(names.printable(str(store).partition("::")[0]).split("/"))
