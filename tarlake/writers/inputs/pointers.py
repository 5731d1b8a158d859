"""The small files that stand in a clone for large ones which were never fetched."""

import re

from tarlake.errors import InputError

LONGEST = 1024  # bytes, by the specification of Git LFS

_LFS = re.compile(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)")
_ANNEX = re.compile(rb"(/|(\.\./)*\.git/)annex/objects/\S+\s*\Z")


def refuse(name: object, content: bytes) -> None:
    """Raises if the whole content of the file `name` is a pointer."""
    if len(content) > LONGEST:
        return
    if _LFS.match(content):
        raise InputError(f"{name} is only a Git LFS pointer. Run `git lfs pull` in its clone.")
    if _ANNEX.match(content):
        raise InputError(f"{name} is only a git-annex pointer. Run `git annex get` in its clone.")
