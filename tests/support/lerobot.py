"""Makes LeRobot folders, and reads any by brute force with pyarrow and PyAV."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FPS, CAMERA = 10, "observation.images.top"
TASKS = ["pick", "place é"]


def episode(number, length, first=0, centre=0.0):
    random = np.random.default_rng(number)
    return {
        "action": list(random.normal(centre, 1, (length, 3)).astype(np.float32)),
        "observation.state": list(random.normal(size=(length, 2))),
        "timestamp": (np.arange(length) / FPS).astype(np.float32),
        "frame_index": np.arange(length),
        "episode_index": np.full(length, number),
        "index": first + np.arange(length),
        "task_index": np.full(length, number % 2),
    }


def put(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table(content), path, **options)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in content))


def film(path, count, seed=0, codec="libx264", fps=FPS, options=None):
    """A square that moves over a fixed pattern, so that every frame differs and most are predicted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    back = np.random.default_rng(seed).integers(0, 128, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, fps, {"g": "7"} | (options or {}), width=64, height=48)
        stream.pix_fmt = "yuv420p"
        for number in range(count):
            picture = back.copy()
            picture[16:24, number % 56 : number % 56 + 8] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def info(folder, version, cameras, dtype="video"):
    features = {camera: {"dtype": dtype} for camera in cameras}
    put(folder / "meta/info.json", [{"codebase_version": version, "fps": FPS, "features": features}])


def data_path(folder, number):
    return folder / f"data/chunk-000/episode_{number:06d}.parquet"


def video_path(folder, number, camera=CAMERA):
    return folder / f"videos/chunk-000/{camera}/episode_{number:06d}.mp4"


def v2(folder, episodes, cameras=()):
    info(folder, "v2.1", cameras)
    put(folder / "meta/tasks.jsonl", [{"task_index": at, "task": task} for at, task in enumerate(TASKS)])
    for number, columns in enumerate(episodes):
        put(data_path(folder, number), columns)
        for at, camera in enumerate(cameras):
            film(video_path(folder, number, camera), len(columns["action"]), 10 * number + at)
    return folder


def v3(folder, lengths, a_data_file=2, a_video=3, **filming):
    """Data files and videos are cut at different episodes, and row groups inside episodes."""
    info(folder, "v3.0", [CAMERA])
    put(folder / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": TASKS})
    tables = [pa.table(episode(at, length, sum(lengths[:at]))) for at, length in enumerate(lengths)]
    for file, first in enumerate(range(0, len(lengths), a_data_file)):
        path = folder / f"data/chunk-{file // 2:03d}/file-{file % 2:03d}.parquet"
        put(path, pa.concat_tables(tables[first : first + a_data_file]), row_group_size=16)
    for file, first in enumerate(range(0, len(lengths), a_video)):
        own = lengths[first : first + a_video]
        film(folder / f"videos/{CAMERA}/chunk-000/file-{file:03d}.mp4", sum(own), file, **filming)
        rows = {
            "episode_index": first + np.arange(len(own)),
            f"videos/{CAMERA}/chunk_index": [0] * len(own),
            f"videos/{CAMERA}/file_index": [file] * len(own),
            f"videos/{CAMERA}/from_timestamp": (np.cumsum(own) - own) / FPS,
            f"videos/{CAMERA}/to_timestamp": np.cumsum(own) / FPS,
        }
        put(folder / f"meta/episodes/chunk-000/file-{file:03d}.parquet", rows)
    return folder


def episodes_of(folder):
    """Each episode's columns as arrays."""
    table = pa.concat_tables(map(pq.read_table, sorted(folder.glob("data/*/*.parquet"))))
    columns = {name: table[name].to_numpy() for name in table.column_names}
    columns = {name: np.stack(one) if one.dtype == object else one for name, one in columns.items()}
    numbers = columns["episode_index"]
    return [{name: one[numbers == number] for name, one in columns.items()} for number in np.unique(numbers)]


def frames_of(*paths):
    frames = []
    for path in paths:
        with av.open(path) as container:
            frames += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return np.stack(frames)
