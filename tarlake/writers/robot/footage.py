"""Where each episode of a LeRobot folder lies in a camera's videos."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, TypeAlias

from tarlake.errors import InputError
from tarlake.writers.inputs.sources import Source
from tarlake.writers.robot import cameras
from tarlake.writers.robot.cameras import Clip
from tarlake.writers.robot.lerobot import Folder, number_of

# By the episode in its name, or by its chunk and its file.
Videos: TypeAlias = dict[tuple[Any, ...], Source]

_CHUNK_FILE = re.compile(r"chunk-(\d+)/(?:.*/)?file-(\d+)\.\w+$")
_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi")
_SAME_TIME = 0.001  # seconds


def clips(folder: Folder, camera: str) -> dict[int, Clip | None]:
    """Each episode's clip, or None if its video is missing."""
    videos = _videos(folder, camera) or _videos(folder, camera.rpartition(".")[2])
    found = _listed(folder, camera, videos)
    shared = {numbers: file for numbers, file in videos.items() if len(numbers) == 2}
    if shared and not any(found.values()) and len(found) < len(folder.episodes):
        found = _laid_out(folder, shared)
    return {
        number: found[number] if number in found else _own(folder, camera, videos, number)
        for number in folder.episodes
    }


def _videos(folder: Folder, name: str) -> Videos:
    """Those in a folder of this name."""
    videos: Videos = {}
    for path, file in folder.files.items():
        if path.startswith("videos/") and path.lower().endswith(_SUFFIXES) and name in path.split("/")[1:-1]:
            if (number := number_of(path)) is not None:
                videos.setdefault((number,), file)
            elif match := _CHUNK_FILE.search(path):
                videos.setdefault(tuple(map(int, match.groups())), file)
    return videos


def _listed(folder: Folder, camera: str, videos: Videos) -> dict[int, Clip | None]:
    """The clips of the episodes for which `meta/` names a video and a time."""
    spans: dict[tuple[Any, ...], list[tuple[float, float | None, int]]] = defaultdict(list)
    for number, entry in folder.listed.items():
        chunk, file, start, stop = (
            entry.get(f"videos/{camera}/{name}")
            for name in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        )
        if start is not None and file is not None:
            spans[chunk, file].append((start, stop, number))
    found: dict[int, Clip | None] = {}
    for numbers, own in spans.items():
        own.sort(key=lambda span: span[0])
        for at, (start, stop, number) in enumerate(own, 1):
            is_followed = at < len(own) and stop is not None and own[at][0] < stop + _SAME_TIME
            video = videos.get(numbers)
            found[number] = Clip(video, start, stop, may_be_last=not is_followed) if video else None
    return found


def _laid_out(folder: Folder, videos: Videos) -> dict[int, Clip | None]:
    """Where `meta/` gives no times, the episodes follow each other with a frame for each row."""
    lengths = {number: entry.get("length") or 0 for number, entry in folder.listed.items()}
    lengths |= {number: sum(run.stop - run.start for run in runs) for number, runs in folder.episodes.items()}
    waiting = sorted((number for number, length in lengths.items() if length), reverse=True)
    found: dict[int, Clip | None] = {}
    for _, file in sorted(videos.items()):
        times = cameras.times_of(file)
        first = 0
        while waiting and first + lengths[waiting[-1]] <= len(times):
            number = waiting.pop()
            stop = first + lengths[number]
            found[number] = Clip(file, times[first], times[stop - 1], may_be_last=True)
            first = stop
        if first != len(times):
            raise InputError(
                f"{file} has {len(times):,} frames, but the episodes that fit in it have {first:,} rows, and "
                "meta/episodes has no from_timestamp to tell where each begins. Add its videos/ columns, or "
                f"{cameras.WITHOUT}."
            )
    if waiting:  # a video is missing, and nothing tells which
        return dict.fromkeys(folder.episodes)
    return found


def _own(folder: Folder, camera: str, videos: Videos, episode: int) -> Clip | None:
    """The video that has this episode alone."""
    number = number_of(folder.episodes[episode][0].file.name)
    if number is None:
        number = episode
    file = videos.get((number,))
    with suppress(AttributeError, KeyError, IndexError, TypeError, ValueError):  # a template may be wrong
        chunk = number // (folder.info.get("chunks_size") or 1000)
        path = folder.info["video_path"].format(video_key=camera, episode_index=number, episode_chunk=chunk)
        file = folder.files[path]
    return Clip(file) if file else None
