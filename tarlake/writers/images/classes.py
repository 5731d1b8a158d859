"""Classes from the names of folders. A class keeps its label through every append."""

import itertools
import posixpath
import re

import msgspec

from tarlake.errors import InputError, listing
from tarlake.manifests import versions
from tarlake.manifests.classes import asset_name, class_names
from tarlake.manifests.schema import MetaValue
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs.sources import Source

_SPLIT = r"train|training|val|valid|validation|dev|eval|test|testing"
_NO_CLASSES = ("image", "images", "img", "imgs", "jpegimages", "photos", "pictures")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({_SPLIT})(?![a-z])")


def check_append(job: Conversion, is_labelled: bool) -> None:
    """Refuse to give only some of a dataset's pictures a label, or labels of two kinds."""
    if job.base is None or is_labelled == (asset_name(0) in job.base.assets):
        return
    if is_labelled:
        raise InputError(
            f"{job.store} was written without --label-from-folder, so the new labels would not fit its "
            "records. Write all again with --mode overwrite."
        )
    raise InputError(
        f"The pictures of {job.store} have labels. Pass --label-from-folder for the new ones too."
    )


def from_folders(
    job: Conversion, files: list[Source], paths: list[str]
) -> tuple[list[dict[str, MetaValue]], dict[str, bytes]]:
    """The metadata of each file, from its relative path, and the asset that lists the new classes."""
    folders = [path.split("/")[:-1] for path in paths]
    has_splits = _has_splits(folders)
    depth = 1 if has_splits else 0
    for source, own in zip(files, folders):
        if len(own) <= depth:
            raise InputError(
                f"{source} is in no folder of a class. With --label-from-folder, name the folder that holds "
                "one folder for each class. A glob such as 'photos/*/*' leaves out the files beside those."
            )
    known = _known(job)
    _check_not_wrapped(files[0], [own[depth:] for own in folders], known)
    new = sorted({own[depth] for own in folders}.difference(known))
    if not known and len(new) == 1 and new[0].lower() in _NO_CLASSES:
        raise InputError(
            f"All pictures would have the one class {new[0]!r}, so their folders tell no classes. Leave "
            "--label-from-folder out. To store label files that lie beside the pictures, pass --sidecars."
        )
    labels = dict(zip(known + new, itertools.count()))
    columns: list[dict[str, MetaValue]] = []
    for own in folders:
        columns.append({"class": own[depth], "label": labels[own[depth]]})
        if has_splits:
            columns[-1]["split"] = own[0]
    assets = {asset_name(len(known)): msgspec.json.encode(new)} if new else {}
    return columns, assets


def _has_splits(folders: list[list[str]]) -> bool:
    """Whether the top folders are splits. It refuses those of which only some are."""
    tops = {own[0] for own in folders if own}
    parents = {own[0] for own in folders if len(own) > 1}
    splits = {top: found[1] for top in tops if (found := _SPLIT_WORD.search(top.lower()))}
    # `bullet_train` and `freight_train` share their word, so they are classes.
    if len(set(splits.values())) < 2:
        return bool(parents) and all(re.fullmatch(_SPLIT, top.lower()) for top in tops)
    others = sorted(tops.difference(splits))
    if others and len({splits[top] for top in parents.intersection(splits)}) > 1:
        raise InputError(
            f"The source has the splits {listing(sorted(splits))}, and beside them {listing(others)}. Name "
            "just the folders of the splits as sources, or move the others away."
        )
    return bool(parents) and not others


def _check_not_wrapped(first: Source, folders: list[list[str]], known: list[str]) -> None:
    """Refuse one folder around those of the classes, as an unpacked archive has. All would get one label."""
    outer = folders[0][0]
    if outer in known or any(own[0] != outer or len(own) == 1 for own in folders):
        return
    inner = {own[1] for own in folders}
    if inner.intersection(known) or (len(inner) > 1 and not known):
        path = str(first)
        for _ in folders[0]:
            path = posixpath.dirname(path)
        raise InputError(
            f"All pictures would have the one class {outer!r}, which holds {listing(sorted(inner))}. If "
            f"those are the classes, name {path} as the source."
        )


def _known(job: Conversion) -> list[str]:
    """The dataset's classes, in the order of their labels."""
    files = job.base.assets if job.base else {}

    def read(name: str) -> bytes | None:
        return versions.read_checked(job.store, files[name]) if name in files else None

    return class_names(read)
