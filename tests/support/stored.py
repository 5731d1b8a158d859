"""What a dataset holds, seen through `tarfile`, `json` and `pyarrow` and none of tarlake's own code."""

import gzip
import io
import json
import tarfile

import fsspec
import numpy as np
import pyarrow.parquet as pq
import xxhash


def filesystem(url):
    return fsspec.core.url_to_fs(str(url), use_listings_cache=False)[0]


def read(url, path):
    return filesystem(url).cat_file(f"{url}/{path}")


def replace(url, path, data):
    filesystem(url).pipe_file(f"{url}/{path}", data)


def remove(url, path):
    filesystem(url).rm_file(f"{url}/{path}")


def files(url):
    """The path of every file, relative to the dataset."""
    system = filesystem(url)
    root = system._strip_protocol(str(url))
    return sorted(name.removeprefix(root + "/") for name in system.find(root))


def snapshot(url):
    return {path: read(url, path) for path in files(url)}


def versions(url):
    return [int(path[11:19]) for path in files(url) if path.startswith("_manifests/0")]


def manifest(url, version=None):
    """With all its shards, though its file may leave some to its segments."""
    content = json.loads(read(url, f"_manifests/{version or versions(url)[-1]:08d}.json"))
    for segment in reversed(content.get("segments", [])):
        content["shards"][:0] = json.loads(gzip.decompress(read(url, segment["path"]))).get("shards", [])
    return content


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive]


def records(url, version=None):
    """Each record in order, as its key and a dict from extension to payload."""
    result = []
    for shard in manifest(url, version)["shards"]:
        previous = None
        for name, payload in members(read(url, shard["path"])):
            folder, slash, base = name.rpartition("/")
            stem, _, extension = base.partition(".")
            if (key := folder + slash + stem) != previous:
                result.append((previous := key, {}))
            result[-1][1][extension] = payload
    return result


def keys(url, version=None):
    return [key for key, _ in records(url, version)]


def index(url, shard):
    return pq.ParquetFile(io.BytesIO(read(url, shard["index"]["path"]))).read()


def column(url, name, version=None):
    """An index column over all shards, with None where a shard lacks it."""
    rows = [row for shard in manifest(url, version)["shards"] for row in index(url, shard).to_pylist()]
    return [row.get(name) for row in rows]


def array(payload):
    return np.load(io.BytesIO(payload), allow_pickle=False)


def orphans(url):
    """The files that no version refers to."""
    used = set()
    for version in versions(url):
        content = manifest(url, version)
        used |= {f"_manifests/{version:08d}.json", *(asset["path"] for asset in content["assets"].values())}
        used |= {file["path"] for file in content.get("segments", [])}
        used |= {file["path"] for shard in content["shards"] for file in (shard, shard["index"])}
    return sorted(set(files(url)) - used)


def sealed(content, format_version=1):
    """The file of a manifest or a tombstone, with a right checksum."""
    inner = {name: value for name, value in content.items() if name not in ("format_version", "checksum")}
    rest = json.dumps(inner)[1:].encode()
    checksum = xxhash.xxh3_128_hexdigest(rest).encode()
    return b'{"format_version":%d,"checksum":"%b",%b' % (format_version, checksum, rest)
