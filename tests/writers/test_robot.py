import io
import json
import shutil

import av
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.writers.robot import write_robot
from tests.cli.commands import info, modules_after, read, run
from tests.support import lerobot
from tests.support.lerobot import CAMERA, TASKS, data_path, episode, episodes_of, frames_of, put, video_path


def written(source, **options):
    write_robot(source, url := source.parent / "data", mode="overwrite", **options)
    return tarlake.open(url)


def column(data, name):
    return np.concatenate([record[name] for record in data.select(name)])


def assert_windows(data, episodes, horizon):
    """One for each frame, with the other fields' first row."""
    stream = data.select(list(episodes[0])).windows({"action": horizon}, pad=True).stream(4096, shuffle=False)
    batches = list(stream)
    actions, masks = [], []
    for one in episodes:
        rows = np.arange(len(one["action"]))[:, None] + np.arange(horizon)
        actions.append(one["action"][np.minimum(rows, len(rows) - 1)])
        masks.append(rows >= len(rows))
    expected = {name: [one[name] for one in episodes] for name in episodes[0]}
    for name, parts in (expected | {"action": actions, "action_is_pad": masks}).items():
        found = np.concatenate([batch[name] for batch in batches])
        np.testing.assert_array_equal(found, np.concatenate(parts), name, strict=True)


def assert_statistics(data, episodes):
    for name in episodes[0]:
        rows, stats = np.concatenate([one[name] for one in episodes]).astype(np.float64), data.stats[name]
        for statistic in ("mean", "std", "min", "max"):
            np.testing.assert_allclose(stats[statistic], getattr(rows, statistic)(0), 1e-9, 1e-12)
        for statistic, share in (("q01", 0.01), ("q99", 0.99)):
            low, high = np.quantile(rows, [share - 0.001, share + 0.001], axis=0)
            assert ((low <= stats[statistic]) & (stats[statistic] <= high)).all(), name


@pytest.fixture
def source(tmp_path):
    return lerobot.v2(tmp_path / "source", [episode(0, 12), episode(1, 5, 12)], [CAMERA])


@pytest.mark.parametrize(
    ("name", "count", "rows", "task"),
    [
        ("v20_gr1_sim", 5, 2096, "pick the sweet potato from the counter and place it in the plate"),
        ("v21_unitree_g1", 100, 35_965, "Pick up the yellow bottle on the table."),
        ("v30_reachy2", 3, 899, "place the apple in the plate"),
    ],
)
def test_real_datasets_agree_with_their_parquet_files(shared, tmp_path, name, count, rows, task):
    source = shared / "robot" / name
    assert (
        "--camera (name the others) or --no-video" in run("write", "robot", source, tmp_path, status=2).stderr
    )
    run("write", "robot", source, tmp_path, "--no-video", "--shard-size", "1MB")
    data, episodes = tarlake.open(tmp_path), episodes_of(source)
    assert (info(tmp_path)["sequences"], info(tmp_path)["rows"]) == (count, rows)
    assert_statistics(data, episodes)
    assert_windows(data, episodes, 16)
    second = data.where("episode_index = 1")
    assert {record["task"] for record in second} == set(second.index().collect()["task"]) == {task}
    assert_windows(data.where("episode_index in (1, 7)"), episodes[1:8:6], 50)


@pytest.mark.parametrize(
    ("name", "number", "camera", "frames"),
    [("v20_gr1_sim", 4, "ego_view", "png"), ("v21_unitree_g1", 29, "cam_high", "jpeg")],
)
def test_real_cameras_agree_with_their_videos(shared, tmp_path, name, number, camera, frames):
    source = tmp_path / "source"
    others = [f"episode_{other:06d}.*" for other in range(100) if other != number]
    shutil.copytree(shared / "robot" / name, source, ignore=shutil.ignore_patterns(*others))
    data, field = written(source, camera=camera, frames=frames), f"observation.images.{camera}"
    expected = frames_of(video_path(source, number, field))
    windows = data.select(field, "action").windows({"action": 50}, pad=True)
    assert len(windows) == len(expected)
    if frames == "png":
        np.testing.assert_array_equal(column(data, field), expected)
    for row in range(0, len(expected), 20):
        assert np.abs(windows[row][field].astype(int) - expected[row]).mean() < 1.5
    assert info(data.url)["skipped"]["episode_without_rows"] in (4, 99)


@pytest.mark.parametrize(
    "filming",
    [
        {},
        {"options": {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}},
        {"codec": "mpeg4", "options": {"bf": "2"}},
        {"codec": "libsvtav1", "options": {"g": "2", "preset": "12"}},
    ],
)
def test_v3_episodes_share_videos_and_lie_in_several_data_files(tmp_path, filming):
    source = lerobot.v3(tmp_path / "source", [13, 1, 20, 6, 7, 8, 30], **filming)
    data = written(source, frames="png", shard_size="200KB", workers=1)
    assert_windows(data, episodes_of(source), 8)
    expected = frames_of(*sorted(source.glob("videos/*/*/*.mp4")))
    np.testing.assert_array_equal(column(data, CAMERA), expected)
    assert len(data) > 7
    assert all(record["task"] == TASKS[record["episode_index"][0] % 2] for record in data)


@pytest.mark.parametrize("fault", ["last frame", "no columns", "no times", "no table"])
def test_v3_episodes_are_found_though_their_spans_are_inclusive_or_missing(tmp_path, fault):
    source = lerobot.v3(tmp_path / "source", [13, 1, 9, 6, 7])
    for path in source.glob("meta/episodes/*/*.parquet"):
        columns = pq.read_table(path).to_pydict()
        stop = f"videos/{CAMERA}/to_timestamp"
        columns[stop] = [time - 1 / lerobot.FPS for time in columns[stop]]
        dropped = {"no columns": "videos/", "no times": "timestamp"}.get(fault, "nothing")
        put(path, {name: values for name, values in columns.items() if dropped not in name})
        if fault == "no table":
            path.unlink()
    videos = sorted(source.glob("videos/*/*/*.mp4"))
    np.testing.assert_array_equal(column(written(source, frames="png"), CAMERA), frames_of(*videos))
    lerobot.film(videos[0], 22)
    with pytest.raises(InputError, match=r"file-000\.mp4 has \d+ frames"):
        written(source)


def test_an_episode_that_lacks_a_frame_does_not_take_the_next_ones_first(tmp_path):
    source = lerobot.v3(tmp_path / "source", [5, 5])
    put(
        source / "data/chunk-000/file-000.parquet",
        pa.concat_tables(map(pa.table, [episode(0, 6), episode(1, 5)])),
    )
    with pytest.raises(InputError, match=r"has 5 frames from 0\.000 s on for an episode of 6 rows"):
        written(source)


def test_a_camera_in_avi_with_b_frames_keeps_its_order(source):
    video_path(source, 0).unlink()
    avi = video_path(source, 0).with_suffix(".avi")
    lerobot.film(avi, 12, options={"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
    np.testing.assert_array_equal(written(source, frames="png")[0][CAMERA], frames_of(avi))


@pytest.mark.parametrize(("pixels", "most"), [("gray16le", 65_536), ("gray12le", 4096)])
def test_a_video_of_depth_keeps_its_values(tmp_path, pixels, most):
    source = lerobot.v2(tmp_path / "source", [episode(0, 3)], [CAMERA])
    depth = np.random.default_rng(0).integers(0, most, (3, 16, 16), np.uint16)
    video_path(source, 0).unlink()
    with av.open(video_path(source, 0).with_suffix(".mkv"), "w") as container:
        stream = container.add_stream("ffv1", lerobot.FPS, width=16, height=16, pix_fmt=pixels)
        for frame in depth:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, pixels)))
        container.mux(stream.encode())
    np.testing.assert_array_equal(written(source)[0][CAMERA], depth, strict=True)


@pytest.mark.parametrize("restarting", [["frame_index", "timestamp"], ["frame_index"], ["timestamp"]])
def test_takes_that_share_an_episode_are_sequences_of_their_own(tmp_path, restarting):
    columns = episode(0, 9)
    for name in restarting:
        columns[name] = columns[name][[0, 1, 2, 3, 0, 1, 2, 3, 4]]
    source = lerobot.v2(tmp_path / "source", [columns, episode(1, 2, 9)], [CAMERA])
    data = written(source, frames="png")
    assert [window["index"][0] for window in data.windows(2)] == [0, 1, 2, 4, 5, 6, 7, 9]
    assert data.index().collect()["episode_index"].to_list() == [0, 0, 1]
    np.testing.assert_array_equal(data[1][CAMERA], frames_of(video_path(source, 0))[4:])


def test_a_feature_may_be_named_for_the_length_of_another(tmp_path):
    episodes = [episode(number, 2 + number) | {"action_length": [7] * (2 + number)} for number in range(2)]
    assert column(written(lerobot.v2(tmp_path / "source", episodes)), "action_length_").tolist() == [7] * 5


def test_a_clock_that_jitters_splits_no_episode(tmp_path):
    columns = episode(0, 5) | {"timestamp": [0, 0.1, 0.21, 0.2, 0.4]}
    assert len(written(lerobot.v2(tmp_path / "source", [columns])).windows(5)) == 1


def test_a_feature_whose_lists_are_empty_in_one_episode_is_kept_in_the_others(tmp_path):
    contacts = [[[1, 2], [3, 4]], [[], []], pa.array([[], []], pa.list_(pa.int64()))]
    episodes = [episode(number, 2) | {"contacts": one} for number, one in enumerate(contacts)]
    data = written(lerobot.v2(tmp_path / "source", episodes))
    np.testing.assert_array_equal(data[0]["contacts"], np.array(contacts[0]), strict=True)
    assert (len(data), info(data.url)["skipped"]) == (3, {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_meta_files_may_be_saved_by_windows_and_hold_half_of_an_emoji(source, encoding):
    put(
        source / "meta/tasks.jsonl",
        [{"task_index": 0, "task": "é"}, {"task_index": 1, "task": "wave \ud83d"}],
    )
    for path in source.glob("meta/*"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    data = written(source)
    assert [record["task"] for record in data] == ["é", "wave \ufffd"]
    assert json.loads(data.asset("lerobot-info.json").decode())["fps"] == lerobot.FPS


def test_workers_and_a_source_on_s3_give_the_same_shards(tmp_path, bucket):
    source = lerobot.v3(tmp_path / "source", [9] * 8)
    filesystem, root = fsspec.core.url_to_fs(f"{bucket}/source")
    filesystem.put(str(source), root, recursive=True)
    shards = []
    for workers, place in enumerate([source, f"{bucket}/source/"], 1):
        run(
            "write",
            "robot",
            place,
            url := tmp_path / f"{workers}",
            "--workers",
            workers,
            "--shard-size",
            "30KB",
        )
        shards.append([read(shard["url"]) for shard in info(url)["shards"]])
    assert shards[0] == shards[1]
    assert len(shards[0]) > 1


def test_after_an_append_of_another_range_the_statistics_are_those_of_all_episodes(tmp_path, url):
    episodes = []
    for centre in (0, 1000):
        source = lerobot.v2(tmp_path / f"{centre}", [episode(at, 900, centre=centre) for at in range(10)])
        put(source / "meta/stats.json", [{"action": {"q01": [centre - 1] * 3, "q99": [centre + 3] * 3}}])
        write_robot(source, url, mode="append")
        episodes += episodes_of(source)
        assert_statistics(data := tarlake.open(url), episodes)
    assert_windows(data.where("episode_index in (1, 7)"), [episodes[at] for at in (1, 7, 11, 17)], 3)
    run("verify", url)
    theirs = [json.loads(data.asset(name))["action"]["q01"][0] for name in data.assets if "stats" in name]
    assert sorted(theirs) == [-1, 999]
    stream = data.windows(1).stream(5, shuffle=False).map(T.Normalize(["action"], stats="lerobot-stats.json"))
    np.testing.assert_allclose(next(iter(stream))["action"][:, 0], (episodes[0]["action"][:5] - 1) / 2, 1e-6)


def test_cameras_are_chosen_and_resized(tmp_path):
    cameras = [CAMERA, "observation.images.wrist"]
    source = lerobot.v2(tmp_path / "source", [episode(0, 6)], cameras)
    assert set(cameras) < written(source).schema.keys()
    run(
        "write",
        "robot",
        source,
        tmp_path / "small",
        "--camera",
        "wrist",
        "--size",
        "24x32",
        "--frames",
        "png",
    )
    data = tarlake.open(tmp_path / "small")
    assert CAMERA not in data.schema
    halved = frames_of(video_path(source, 0, cameras[1])).reshape(6, 24, 2, 32, 2, 3).mean((2, 4))
    assert np.abs(data[0][cameras[1]] - halved).mean() < 6


@pytest.mark.parametrize(("count", "fps", "rows"), [(15, 10, range(12)), (24, 20, range(0, 24, 2))])
def test_a_video_with_more_frames_than_rows_is_matched_by_time(source, count, fps, rows):
    lerobot.film(video_path(source, 0), count, fps=fps)
    data = written(source, frames="png")
    np.testing.assert_array_equal(data[0][CAMERA], frames_of(video_path(source, 0))[list(rows)])
    assert info(data.url)["skipped"] == {"frame_without_row": count - 12}


@pytest.mark.parametrize("frames", ["jpeg", "png"])
def test_pictures_in_the_table_or_beside_it_are_cameras_and_depth_keeps_its_bits(tmp_path, frames):
    def file(array):
        Image.fromarray(array).save(out := io.BytesIO(), "PNG")
        return out.getvalue()

    colour = np.arange(3, dtype=np.uint8)[:, None, None, None] * np.full((8, 8, 3), 80, np.uint8)
    depth = np.random.default_rng(0).integers(0, 60_000, (3, 8, 8), np.uint16)
    cells = [{"bytes": file(one), "path": "a.png"} for one in colour[:2]] + [{"path": "images/last.png"}]
    columns = episode(0, 3) | {"image": cells, "depth": [{"bytes": file(one)} for one in depth]}
    source = lerobot.v2(tmp_path / "source", [columns])
    lerobot.info(source, "v2.0", ["image"], "image")
    with pytest.raises(InputError, match=r"'image' in row 2 of episode 0 .* names 'images/last.png'"):
        written(source)
    assert not {"image", "depth"} & written(source, video=False).schema.keys()
    (source / "images").mkdir()
    (source / "images/last.png").write_bytes(file(colour[2]))
    (record,) = written(source, frames=frames)
    np.testing.assert_allclose(record["image"].astype(int), colour, atol=frames == "jpeg")
    np.testing.assert_array_equal(record["depth"], depth, strict=True)


def test_every_frame_has_its_own_task_and_texts(tmp_path):
    columns = episode(0, 6) | {"task_index": [0, 0, 1, 1, 1, 0], "step": ["a", "a", "a", "b", None, "b"]}
    data = written(lerobot.v2(tmp_path / "source", [columns]))
    windows = list(data.windows({"action": 4}, pad=True))
    assert [one["task"] for one in windows] == [TASKS[at] for at in columns["task_index"]]
    assert [one["step"] for one in windows] == ["a", "a", "a", "b", "", "b"]
    np.testing.assert_array_equal(windows[1]["action"], columns["action"][1:5])


def test_odd_columns_are_kept_where_they_can_be_and_counted_where_not(tmp_path, caplog):
    odd = {
        "joint pose/left": [[[1, 2], [3, 4]]] * 2,
        "force": [0.5, None],
        "notes": [{"a": 1}] * 2,
        "ragged": [[1], [1, 2]],
    }
    wider = episode(1, 2) | {"action": [[0.1, 0.2, 0.3]] * 2}
    source = lerobot.v2(tmp_path / "source", [episode(0, 2) | odd, wider])
    with pytest.raises(InputError, match=r"'ragged' of episode 0 .* lists of 1 to 2 .* --drop ragged"):
        written(source)
    data = written(source, drop="ragged")
    assert data[0]["joint_pose_left"].tolist() == odd["joint pose/left"]
    assert data[1]["action"].tolist() == wider["action"]
    assert data.stats["force"]["nan"] == 1
    assert info(data.url)["skipped"] == {"other_feature": 1}
    assert "'notes' is left out" in caplog.text


def test_rows_are_put_in_order_across_files_and_a_second_copy_is_refused(tmp_path):
    source = lerobot.v2(tmp_path / "source", [])
    first, second = pa.table(episode(0, 6)), pa.table(episode(1, 4))
    put(source / "data/chunk-000/file-000.parquet", pa.concat_tables([second, first.take([5, 3])]))
    put(source / "data/chunk-000/file-001.parquet", first.take([0, 2, 1, 4]))
    np.testing.assert_array_equal(
        column(written(source), "action"), [*episode(0, 6)["action"], *episode(1, 4)["action"]]
    )
    put(source / "data/chunk-000/file-002.parquet", second)
    with pytest.raises(InputError, match=r"episode 1 .* come again in .*file-002"):
        written(source)


def test_files_that_were_renamed_to_merge_datasets_keep_their_own_videos(source, caplog):
    put(data_path(source, 1), episode(0, 5))
    data = written(source, frames="png")
    assert data.index().collect()["episode_index"].to_list() == [0, 1]
    np.testing.assert_array_equal(data[1][CAMERA], frames_of(video_path(source, 1)))
    assert "the files' names give it" in caplog.text


def test_without_task_texts_the_episodes_list_gives_them_or_else_they_can_be_dropped(source):
    (source / "meta/tasks.jsonl").unlink()
    put(source / "meta/episodes.jsonl", [{"episode_index": 0, "tasks": ["stack"]}])
    assert [record["task"] for record in written(source, drop=["task_index", "timestamp"])] == ["stack", ""]


def cut(path):
    path.write_bytes(path.read_bytes()[:700])


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda source: (source / "meta/info.json").unlink(), [], "no meta/info.json"),
        (lambda source: (source / "meta/info.json").write_text("{"), [], "info.json is not JSON"),
        (lambda source: lerobot.info(source, "v1.6", []), [], "format v1.6"),
        (lambda source: (source / "meta/tasks.jsonl").write_text("\n["), [], "Line 2 of"),
        (lambda source: (source / "meta/tasks.jsonl").unlink(), [], "no text for it"),
        (lambda source: shutil.rmtree(source / "data"), [], "no Parquet file"),
        (lambda source: cut(data_path(source, 1)), [], "000001.parquet is cut"),
        (lambda source: data_path(source, 1).write_bytes(b""), [], "000001.parquet is cut"),
        (lambda source: data_path(source, 1).write_text("version https://git-lfs"), [], "git lfs pull"),
        (lambda source: cut(video_path(source, 1)), [], "000001.mp4 is cut"),
        (lambda source: video_path(source, 1).write_bytes(b""), [], "000001.mp4 is cut"),
        (lambda source: video_path(source, 1).unlink(), [], "no video for 1 of 2 episodes"),
        (lambda source: lerobot.film(video_path(source, 0), 11), [], "11 frames for an episode of 12 rows"),
        (str, ["--camera", "side"], CAMERA),
        (str, ["--camera", "top", "--no-video"], "one of them"),
        (str, ["--size", "224x"], "144x192"),
        (str, ["--drop", "nothing"], "--drop names 'nothing'"),
    ],
)
def test_bad_input_is_explained_and_commits_nothing(source, tmp_path, spoil, options, message):
    spoil(source)
    assert message in run("write", "robot", source, tmp_path / "data", *options, status=2).stderr
    assert not list(tmp_path.glob("data/*/*.json"))


def test_the_folder_above_a_dataset_or_a_file_in_it_is_explained(source, tmp_path):
    assert "in it: 'source'" in run("write", "robot", tmp_path, tmp_path / "data", status=2).stderr
    assert "is a file" in run("write", "robot", data_path(source, 0), tmp_path / "data", status=2).stderr


def test_writing_does_without_torch_and_numba(source, tmp_path):
    assert not {"torch", "numba"} & modules_after("write", "robot", source, tmp_path / "data")
