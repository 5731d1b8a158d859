"""Robots: two made-up arms as LeRobot datasets, mixed, with their actions as FAST tokens."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo.tour import Tour
from tarlake.shards import pictures
from tarlake.writers.robot import write_robot

_EPISODES, _FRAMES, _FPS, _SIDE = 8, 90, 30, 32
_HORIZON, _WIDTH = 16, 16
_TASKS = ["reach for the cup", "wave"]


def tour(scratch: Path, url: str) -> Tour:
    fast_tokenizer = T.FastTokenizer  # first, so that a missing extra leaves nothing half done
    urls = [url, f"{url}-two-arms"]
    for place, joints in zip(urls, (7, 14)):
        write_robot(record(scratch / f"joints-{joints}", joints), place, mode="overwrite")
    robots = [tarlake.open(place) for place in urls]
    chunks = []
    for data in robots:
        normalize = T.Normalize(["action"], clip=True, stats=data.stats)
        chunks += [normalize(one)["action"] for one in data.select("action").windows(_HORIZON, stride=2)]
    encode = T.FastActionEncode(fast_tokenizer.fit(chunks, vocab_size=512))

    def stream() -> "tarlake.Stream":
        sources = [
            data.select("observation.image", "observation.state", "action", "task")
            .windows({"action": _HORIZON}, pad=True)
            .stream(32, rank=0, world_size=1)
            .map(T.Normalize(["observation.state", "action"]))
            .map(encode)
            .map(T.PadStateAndAction(_WIDTH))
            for data in robots
        ]
        return tarlake.mix(sources)

    def caption(batch: Any) -> str:
        return (
            f"Its first example, {batch['task'][0]!r}, has {_HORIZON} actions in "
            f"{int(batch['fast_action_mask'][0].sum())} tokens of a FAST tokenizer that was just fitted."
        )

    return Tour(urls, stream, caption)


def record(folder: Path, joints: int) -> Path:
    """Write a LeRobot v2.1 dataset of an arm whose joints swing, with a camera that sees its hand."""
    random, seconds = np.random.default_rng(joints), np.arange(_FRAMES) / _FPS
    for name in ("meta", "data/chunk-000"):
        (folder / name).mkdir(parents=True)
    info = {"codebase_version": "v2.1", "fps": _FPS, "features": {"observation.image": {"dtype": "image"}}}
    (folder / "meta/info.json").write_text(json.dumps(info))
    tasks = [json.dumps({"task_index": at, "task": task}) for at, task in enumerate(_TASKS)]
    (folder / "meta/tasks.jsonl").write_text("\n".join(tasks))
    for episode in range(_EPISODES):
        task = episode % len(_TASKS)
        phases = np.arange(joints) + random.uniform(0, 1, joints)
        action = np.sin((1 + task) * seconds[:, None] + phases).astype(np.float32)
        state = np.concatenate([action[:1], action[:-1]])
        columns = {
            "observation.image": [{"bytes": _view(pose), "path": ""} for pose in state],
            "observation.state": list(state),
            "action": list(action),
            "episode_index": [episode] * _FRAMES,
            "task_index": [task] * _FRAMES,
        }
        pq.write_table(pa.table(columns), folder / f"data/chunk-000/episode_{episode:06d}.parquet")
    return folder


def _view(pose: Any) -> bytes:
    picture = np.zeros((_SIDE, _SIDE, 3), np.uint8)
    row, column = ((pose[:2] + 1) / 2 * (_SIDE - 4)).astype(int)
    picture[row : row + 4, column : column + 4] = 255
    return pictures.encode(picture, "png")
