"""A reader made from docs/format.md alone, for datasets on disk. It imports nothing of tarlake."""

import ast
import base64
import gzip
import io
import json
import math
import re
import zlib
from itertools import count, pairwise
from pathlib import Path

import av
import msgspec
import numpy as np
import pyarrow.parquet as pq
import soundfile
from PIL import Image
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

PIECE = 65536
FEATURES = {"annotations", "deletions", "flac", "grouped", "h264", "lineage", "segments", "tags"}
DECODERS = {"text": bytes.decode, "int": int, "json": json.loads, "msgpack": msgspec.msgpack.decode}


def read_manifest(root, version=None):
    if version is None:
        version = max(int(path.stem) for path in Path(root).glob("_manifests/" + "[0-9]" * 8 + ".json"))
    data = Path(root, f"_manifests/{version:08d}.json").read_bytes()
    opening = re.match(rb'\{"format_version":[12],"checksum":"(\w{32})",', data)
    assert xxh3_128_hexdigest(data[opening.end() :]) == opening[1].decode()
    manifest = json.loads(data)
    assert not manifest.get("expired")
    assert manifest["version"] == version
    assert set(manifest.get("requires", [])) <= FEATURES
    segments = [json.loads(gzip.decompress(read_file(root, file))) for file in manifest.get("segments", [])]
    for name in ("shards", "receipts", "deletions", "lineage"):
        manifest[name] = [entry for part in (*segments, manifest) for entry in part.get(name) or []]
    return manifest


def deleted_ids(manifest, compacted):
    ids = set()
    for deletion in manifest["deletions"]:
        if deletion.get("compacted", False) == compacted:
            edges = np.frombuffer(zlib.decompress(base64.b64decode(deletion["runs"])), "<i8").cumsum()
            ids.update(*map(range, edges[0::2], edges[1::2]))
    return ids


def read_file(root, file):
    data = Path(root, file["path"]).read_bytes()
    assert (len(data), xxh3_128_hexdigest(data)) == (file["size"], file["hash"])
    return data


def read_index(root, file):
    """Its rows. Each row group is decoded from its own bytes and the footer, with the rest zeroed."""
    data = read_file(root, file)
    footer = data[-file["footer_size"] :]
    assert xxh3_128_hexdigest(footer) == file["footer_hash"]
    groups = json.loads(pq.read_metadata(io.BytesIO(footer)).metadata[b"tarlake.row_groups"])
    for number, group in enumerate(groups):
        own = data[group["offset"] :][: group["size"]]
        assert xxh3_128_hexdigest(own) == group["hash"]
        sparse = (bytes(group["offset"]) + own).ljust(len(data) - len(footer), b"\0") + footer
        rows = pq.ParquetFile(io.BytesIO(sparse)).read_row_group(number).to_pylist()
        assert len(rows) == group["records"]
        assert "columns" in file or sum(row["__rows"] for row in rows) == group["rows"]
        yield from rows


def read_h264(payload, edges):
    """Each group by a new decoder, with start codes in place of the lengths."""
    pictures = []
    for number, (start, stop) in enumerate(pairwise(edges)):
        if number % 8 == 0:
            decoder = av.CodecContext.create("h264", "r")
            decoder.thread_count = 1
        units = b""
        while start < stop:
            end = start + 4 + int.from_bytes(payload[start : start + 4])
            units += b"\0\0\0\1" + payload[start + 4 : end]
            start = end
        packet = av.Packet(len(units))
        packet.update(units)
        (frame,) = decoder.decode(packet)
        pictures.append(pixels_of(frame))
    return np.uint8(pictures)


def pixels_of(frame):
    planes = [np.frombuffer(one, np.uint8).reshape(one.height, -1)[:, : one.width] for one in frame.planes]
    if frame.format.name == "gbrp":
        return np.stack([planes[2], planes[0], planes[1]], -1)
    if frame.color_range == 2:  # full, which only grey has
        return planes[0]
    y, u, v = (
        one.astype(int).repeat(frame.height // len(one), 0).repeat(frame.height // len(one), 1)
        for one in planes
    )
    light = y * 9539 // 256
    red = light + v * 13075 // 256 - 7117
    green = light - u * 3209 // 256 - v * 6660 // 256 + 4354
    blue = light + u * 16525 // 256 - 8842
    return (np.stack([red, green, blue], -1) // 32).clip(0, 255)


def read_value(tar, row, name, field):
    payload = tar[row[f"__offset.{name}"] :][: row[f"__size.{name}"]]
    pieces = [payload[at : at + PIECE] for at in range(0, len(payload), PIECE)]
    assert list(map(xxh3_64_intdigest, pieces)) == row[f"__checksums.{name}"]
    if field["extension"].endswith(".gz"):
        payload = gzip.decompress(payload)
    if field["codec"] == "npy":
        shape, text = row[f"__shape.{name}"], field["dtype"]
        dtype = np.dtype(text if text.isalnum() else ast.literal_eval(text))
        values = payload[len(payload) - dtype.itemsize * math.prod(shape) :]
        return np.frombuffer(values, dtype).reshape(shape)
    if field["codec"] == "frames":
        files = [payload[start:stop] for start, stop in pairwise([0, *row[f"__frames.{name}"]])]
        return np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files])
    if field["codec"] == "h264":
        return read_h264(payload, row[f"__frames.{name}"]).reshape(row[f"__shape.{name}"])
    if field["codec"] == "flac":
        return soundfile.read(io.BytesIO(payload), dtype="float32")[0].reshape(row[f"__shape.{name}"])
    return payload if field["codec"] == "bytes" else DECODERS[field["codec"]](payload)


def read_records(root, version=None):
    """Each record's `key`, `fields`, `meta`, the name of its `sequence`, and whether it `begins` one."""
    manifest = read_manifest(root, version)
    dropped = deleted_ids(manifest, compacted=True)
    deleted = deleted_ids(manifest, compacted=False)
    ids = (one for one in count() if one not in dropped)
    follows_deleted = False
    for shard in manifest["shards"]:
        tar, rows = read_file(root, shard), list(read_index(root, shard["index"]))
        assert len(rows) == shard["records"]
        previous = 0 if shard.get("continues") else None
        for file in shard.get("annotations", []):
            for row, more in zip(rows, read_index(root, file), strict=True):
                row.update({name: more[name] for name in file["columns"]})
        for row in rows:
            begins = follows_deleted or row["__sequence"] != previous
            previous = row["__sequence"]
            follows_deleted = next(ids) in deleted
            if follows_deleted:
                continue
            fields = {
                name: read_value(tar, row, name, field)
                for name, field in manifest["fields"].items()
                if row.get(f"__offset.{name}", -1) != -1
            }
            meta = {
                name: float(row[name]) if column["type"] == "float64" else row[name]
                for name, column in manifest["metadata"].items()
                if row.get(name) is not None
            }
            yield {
                "key": row["key"],
                "fields": fields,
                "meta": meta,
                "sequence": row["sequence"],
                "begins": begins,
            }
