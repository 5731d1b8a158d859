"""Classes from the names of folders. A class keeps its label through every append."""

import itertools

import msgspec

from tarlake.errors import InputError
from tarlake.manifests import versions
from tarlake.manifests.schema import MetaValue
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs.sources import Source

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


def check_append(job: Conversion, is_labelled: bool) -> None:
    """Refuse to give only some of a dataset's pictures a label, or labels of two kinds."""
    if job.base is None or is_labelled == (_asset(0) in job.base.assets):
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
    has_splits = all(own[0].lower() in _SPLITS for own in folders if own) and max(map(len, folders)) > 1
    depth = 1 if has_splits else 0
    for source, own in zip(files, folders):
        if len(own) <= depth:
            raise InputError(
                f"{source} is in no folder of a class. With --label-from-folder, name the folder that holds "
                "one folder for each class. A glob such as 'photos/*/*' leaves out the files beside those."
            )
    known = _known(job)
    new = sorted({own[depth] for own in folders}.difference(known))
    labels = dict(zip(known + new, itertools.count()))
    columns: list[dict[str, MetaValue]] = []
    for own in folders:
        columns.append({"class": own[depth], "label": labels[own[depth]]})
        if has_splits:
            columns[-1]["split"] = own[0]
    assets = {_asset(len(known)): msgspec.json.encode(new)} if new else {}
    return columns, assets


def _known(job: Conversion) -> list[str]:
    """The dataset's classes, in the order of their labels."""
    names: list[str] = []
    while job.base is not None and (file := job.base.assets.get(_asset(len(names)))):
        added = msgspec.json.decode(versions.read_checked(job.store, file), type=list[str])
        if not added:
            break
        names += added
    return names


def _asset(first_label: int) -> str:
    """An asset never changes, so of two racing appends that bring other classes only one can commit."""
    return f"classes-{first_label}.json" if first_label else "classes.json"
