"""`tarlake write robot`: a LeRobot dataset, as one sequence an episode."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import LENGTH
from tarlake.media.video import checked_size
from tarlake.shards.checksums import file_hash
from tarlake.storage.store import Store
from tarlake.text.tokenizers import without_half_pairs
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.parquet_files import is_text
from tarlake.writers.inputs.sources import Location, expand
from tarlake.writers.media import growth, video_codec
from tarlake.writers.robot import cameras, footage
from tarlake.writers.robot.cameras import Clip, Look
from tarlake.writers.robot.episodes import (
    SUBTASK,
    SUBTASK_INDEX,
    TASK,
    Episode,
    EpisodeConverter,
    Features,
    dtype_of,
    is_untyped,
)
from tarlake.writers.robot.lerobot import EPISODE_STATS, INFO, STATS, Folder

log = logging.getLogger("tarlake")

_SUFFIXES = {"jpeg": "jpg", "png": "png", "h264": "mp4"}
_BYTES_A_PIXEL = {"jpg": 0.3, "png": 1.5, "mp4": 3}  # about, of what a robot sees. mp4: before encoding
_RECORD_BYTES, _RECORDS_A_SHARD = 8 << 20, 8
_ASSETS = {
    INFO: "lerobot-info.json",
    STATS: "lerobot-stats.json",
    EPISODE_STATS: "lerobot-episodes-stats.jsonl",
}


def write_robot(
    source: Location,
    url: Location,
    *,
    video: bool = True,
    camera: str | Iterable[str] | None = None,
    size: int | str | tuple[int, int] | None = None,
    frames: Literal["jpeg", "png", "h264"] = "jpeg",
    drop: str | Iterable[str] | None = None,
    quality: int | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store a LeRobot dataset (v2.0, v2.1 or v3.0), and give the new version.

    Args:
        source: The folder with `meta/` and `data/`, or its URL.
        url: The dataset to write.
        video: Whether to store cameras at all.
        camera: The cameras to store, by their names or the last part of them. By default, all.
        size: The height and width to resize frames to, such as `"224x224"`, or one side.
        frames: PNG keeps the decoded pixels exactly. h264 is far smaller than both.
        drop: Features to leave out.
        quality: For h264, x264's constant rate factor, from 0 (exact) to 51 (smallest). By default 18,
            or in an append that of the first write.
        settings: As for every converter.
    """
    if frames not in _SUFFIXES:
        raise InputError(f"Frames cannot be stored as {frames!r}. Use one of {listing(_SUFFIXES)}.")
    chosen = _names(camera)
    dropped = _names(drop)
    if chosen and not video:
        raise InputError("--camera stores a camera, and --no-video stores none. Use one of them.")
    job = Conversion(url, **settings)
    quality = video_codec.checked_quality(job, quality, frames == "h264", "--frames h264")
    look = Look(_SUFFIXES[frames], checked_size(size), quality)
    files, _ = expand(source, None, job.store)
    if files[0].named:
        raise InputError(f"{files[0]} is a file. Name the LeRobot dataset's folder, with meta/ and data/.")
    root = Store.at(source, files[0].store.options)
    prefix = root.resolve("")[1].rstrip("/") + "/"
    folder = Folder(str(root), {file.store.resolve("")[1].removeprefix(prefix): file for file in files})

    filmed, pictured = _cameras(folder)
    if unknown := [name for name in dropped if name not in (*folder.columns, *filmed)]:
        raise InputError(f"--drop names {listing(unknown)}, but {root} has {listing(folder.columns, 50)}.")
    kept = set(_chosen(chosen, [*filmed, *pictured]) if video else ()) - set(dropped)
    left_out = {*filmed, *pictured, *dropped} - kept
    filmed, pictured = ([name for name in names if name in kept] for names in (filmed, pictured))
    features = _features(folder, filmed, pictured, left_out, job)
    episodes = list(_episodes(folder, filmed, look))
    if missing := len(folder.listed) - len(folder.listed.keys() & folder.episodes.keys()):
        job.skipped["episode_without_rows"] = missing

    used = {clip.file.store.url for episode in episodes for clip in episode.clips.values()}
    read = ("meta/", "data/", *["images/"] * bool(pictured))
    job.sources += [
        one for path, one in folder.files.items() if path.startswith(read) or one.store.url in used
    ]
    job.total = sum(episode.work for episode in episodes)
    if filmed and not quality:
        flag = "--frames h264" if quality is None else "A --quality above 0"
        growth.announce(job, sum(one.size for one in episodes), f"{flag} stores far less")
    subtasks: dict[int, str] = {}
    if SUBTASK_INDEX in features.numbers and SUBTASK not in folder.columns:
        subtasks = folder.subtasks
    record_size = min(_RECORD_BYTES, job.shard_size // _RECORDS_A_SHARD)
    timed = [features.names[name] for name in (*features.numbers, *filmed, *pictured)]
    options = {"cameras": [*filmed, *pictured], "size": look.size, "frames": frames, "quality": quality}
    return job.run(
        "robot",
        {**options, "drop": dropped or None},
        episodes,
        EpisodeConverter(root, features, folder.tasks, folder.fps, look, record_size, subtasks),
        timed=[f"{name}.npy" for name in timed],
        stats=[f"{features.names[name]}.npy" for name in features.numbers],
        assets=lambda results: {**_assets(folder, job), **video_codec.assets(job, quality)},
        rates=dict.fromkeys(timed, folder.fps) if folder.fps else {},
    )


def _cameras(folder: Folder) -> tuple[list[str], list[str]]:
    """Those in videos, and those whose pictures are in the table."""
    filmed, declared = folder.declared("video"), folder.declared("image")
    pictured = []
    for name, (kind, *_) in folder.columns.items():
        is_picture = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        if is_picture or (name in declared and dtype_of(kind) is None):
            pictured.append(name)
    # A camera that is declared as pictures and is not in the table can only be in videos.
    filmed += [name for name in declared if name not in folder.columns]
    return [name for name in filmed if name not in pictured], pictured


def _chosen(names: list[str], known: list[str]) -> Iterator[str]:
    for name in names or known:
        matches = [name] if name in known else [one for one in known if one.endswith(f".{name}")]
        if len(matches) != 1:
            raise InputError(f"--camera {name} is not just one of the cameras. They are {listing(known)}.")
        yield matches[0]


def _features(
    folder: Folder, filmed: list[str], pictured: list[str], left_out: set[str], job: Conversion
) -> Features:
    numbers, texts = {}, []
    for name, found in folder.columns.items():
        kinds = [kind for kind in found if not is_untyped(kind)] or found
        if name in {*left_out, *filmed, *pictured} or (name == TASK and all(map(is_text, kinds))):
            continue
        dtypes: list[Any] = [dtype_of(kind) for kind in kinds]
        if name != TASK and all(dtype is not None for dtype in dtypes):
            numbers[name] = np.result_type(*dtypes)
        elif all(map(is_text, kinds)):
            texts.append(name)
        else:
            log.warning("The feature %r is left out: no field can hold its type, %s.", name, kinds[0])
            job.skipped["other_feature"] += 1
    names = {}
    for name in (*numbers, *texts, *filmed, *pictured):
        names[name] = re.sub(r"^__|[^\w+=@#.-]|^\.|\.$|\.(?=\.)", "_", name)
        if name.endswith(LENGTH) and name.removesuffix(LENGTH) in {*numbers, *filmed, *pictured}:
            names[name] += "_"  # batches give the other field's length under this name
        if names[name] != name:
            log.warning("The feature %r cannot name a field, so it is stored as %r.", name, names[name])
    if len(set(names.values())) < len(names):
        raise InputError(f"Some of {listing(names, 50)} would share a field. Leave one out with --drop.")
    return Features(numbers, tuple(texts), tuple(pictured), names)


def _episodes(folder: Folder, filmed: list[str], look: Look) -> Iterator[Episode]:
    clips = {camera: _clips(folder, camera) for camera in filmed}
    pixels = sum(
        look.size[0] * look.size[1] if look.size else cameras.pixels_of(next(iter(own.values())).file)
        for own in clips.values()
        if own
    )
    for number, runs in folder.episodes.items():
        listed = folder.listed.get(number, {}).get("tasks")
        task = listed[0] if isinstance(listed, list) and listed else listed
        rows, stored = sum(run.stop - run.start for run in runs), sum(run.work for run in runs)
        size = stored + int(
            rows * pixels * _BYTES_A_PIXEL[look.suffix] * video_codec.share_of_raw(look.quality)
        )
        own = {camera: clips[camera][number] for camera in filmed}
        text = without_half_pairs(task) if isinstance(task, str) else ""
        yield Episode(number, tuple(runs), own, text, size, size)


def _clips(folder: Folder, camera: str) -> dict[int, Clip]:
    found = footage.clips(folder, camera)
    if missing := [number for number, clip in found.items() if clip is None]:
        raise InputError(
            f"The camera {camera!r} of {folder.name} has no video for {len(missing):,} of {len(found):,} "
            f"episodes ({listing(missing, 5)}). Download the videos, or {cameras.WITHOUT}. The cameras are "
            f"{listing(chain(*_cameras(folder)))}."
        )
    is_depth = folder.is_depth(camera)
    return {number: clip._replace(is_depth=is_depth) for number, clip in found.items() if clip is not None}


def _assets(folder: Folder, job: Conversion) -> Mapping[str, bytes]:
    """LeRobot's own description and statistics. An append of other ones adds a hash to their names."""
    assets, earlier = {}, job.base.assets if job.base else {}
    for path, name in _ASSETS.items():
        if path in folder.files:
            content = folder.read(path)
            content_hash = file_hash(content)
            if name in earlier and earlier[name].hash != content_hash:
                name = name.replace(".", f"-{content_hash[:8]}.")
            if name not in earlier:
                assets[name] = content
    return assets


def _names(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
