"""`tag` and `untag`: a name for a version, which `gc` then keeps."""

import re
from functools import partial

from msgspec.structs import replace

from tarlake.errors import InputError, listing
from tarlake.lake.operation import Attempt, Options, Outcome, Url, require, run, writable
from tarlake.lake.revival import holding
from tarlake.manifests import versions
from tarlake.manifests.model import Manifest, Tag
from tarlake.shards.names import plain_text

_NAME = re.compile(r"(?!\d+$)\w[\w./+-]{0,99}")


def tag(url: Url, name: str, version: int | str | None = None, *, storage_options: Options = None) -> int:
    """Name a version, by default the latest, and give its number. `gc` keeps it, and `open` takes the name.

    The tag is stored by a commit, so the dataset gets one more version, with the same records.
    """
    return add(url, name, version, storage_options).manifest.tags[name].version


def untag(url: Url, name: str, *, storage_options: Options = None) -> int:
    """Remove a tag, so that `gc` may expire its version, and give the new version."""
    return remove(url, name, storage_options).version()


def add(url: Url, name: str, version: int | str | None, options: Options) -> Outcome:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a tag. Use up to 100 letters, digits and '_./+-', and not digits alone."
        )
    return run(writable(url, options), partial(_add, plain_text(name), version))


def remove(url: Url, name: str, options: Options) -> Outcome:
    return run(writable(url, options), partial(_remove, name))


def _add(name: str, version: int | str | None, attempt: Attempt) -> Outcome:
    store = attempt.store
    copies: list[Tag] = []

    def follow(latest: Manifest) -> Manifest:
        wanted = attempt.base.version if version is None else version
        if name in latest.tags:
            named = latest.tags[name].version
            is_repeat = version is None and latest.commit.provenance == {"tag": name, "version": named}
            if is_repeat or named == versions.load(store, wanted).version:
                return latest
            raise InputError(
                f"The tag {name!r} of {store} names version {named}. Choose another name, or remove the tag "
                "first, with `tarlake.untag` or `tarlake tag --remove`."
            )
        try:
            tagged = holds.read(wanted, latest)
        except versions.ExpiredError:
            require(version is not None)
            raise
        if not copies:
            file = attempt.transaction.store_file(f"_tags/{attempt.id}", versions.encode(tagged))
            attempt.transaction.secure([file])
            copies.append(Tag(file.path, file.size, file.hash, tagged.version))
        require(copies[0].version == tagged.version)
        manifest = attempt.following(latest, "tag", 0, {"tag": name, "version": tagged.version})
        return replace(manifest, tags=latest.tags | {name: copies[0]})

    with holding(store) as holds:
        manifest = attempt.transaction.publish([], follow)
    return Outcome(manifest, manifest.commit.id == attempt.id)


def _remove(name: str, attempt: Attempt) -> Outcome:
    def follow(latest: Manifest) -> Manifest:
        if not isinstance(name, str) or name not in latest.tags:
            raise InputError(f"{attempt.store} has no tag {name!r}. Its tags: {listing(latest.tags)}.")
        manifest = attempt.following(
            latest, "tag", 0, {"removed": name, "version": latest.tags[name].version}
        )
        return replace(manifest, tags={other: tag for other, tag in latest.tags.items() if other != name})

    return Outcome(attempt.transaction.publish([], follow), True)
