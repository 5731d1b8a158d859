"""Shards as other tools write them, and what `webdataset` reads from them."""

import io
import tarfile
from pathlib import Path

import numpy as np
import webdataset

import tarlake


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """Each member is a name and its bytes, or a `TarInfo` without a payload."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for member in members.items() if isinstance(members, dict) else members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                entry = tarfile.TarInfo(member[0])
                entry.size = len(member[1])
                archive.addfile(entry, io.BytesIO(member[1]))
    return file.getvalue()


def write_tar(path, members, **options):
    Path(path).write_bytes(tar_bytes(members, **options))
    return path


def entry(name, kind, **attributes):
    member = tarfile.TarInfo(name)
    member.type = kind
    for attribute, value in attributes.items():
        setattr(member, attribute, value)
    return member


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), **options)
    return file.getvalue()


def plain(value):
    """Arrays as values that compare with `==`."""
    if isinstance(value, np.ndarray):
        return value.dtype.newbyteorder("<"), value.shape, value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def samples(pipeline):
    ignored = ("__url__", "__local_path__")
    return [plain({name: value for name, value in one.items() if name not in ignored}) for one in pipeline]


def by_webdataset(*paths, decode=True):
    pipeline = webdataset.WebDataset(list(map(str, paths)), shardshuffle=False)
    return samples(pipeline.decode() if decode else pipeline)


def by_tarlake(url, **options):
    """The examples, with each field under its extension."""
    data = tarlake.open(url, **options)
    extensions = {name: field.extension for name, field in data.schema.items()}
    return samples({extensions.get(name, name): value for name, value in one.items()} for one in data)
