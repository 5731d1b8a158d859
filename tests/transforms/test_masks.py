import itertools
import pickle
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.writers.audio import write_audio
from tarlake.writers.video import write_video
from tests.support import mask_oracle as oracle
from tests.support.media import moving_digits, noise

LENGTHS = [3, 1, 7, 12, 2, 9, 4, 12, 5, 6, 1]
RATIOS = st.sampled_from([0, 0.1, 0.29, 0.5, 0.75, 0.9, 1])
TRANSFORMS = [
    *(T.PatchMask(2, strategy=strategy) for strategy in ("random", "block", "tube")),
    T.FeatureMask(),
    T.FeatureMask(strategy="span", span_length=2),
]
each_transform = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda one: one.field + one.strategy)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    url = tmp_path_factory.mktemp("clips")
    with tarlake.Writer(url, timed=["frames", "features"]) as writer:
        for number, length in enumerate(LENGTHS):
            fields = {"frames.npy": noise(length, 6, 8) | 1, "features.npy": noise(length, 3) + np.float32(1)}
            writer.write(str(number), fields)
    return tarlake.open(url)


def masks_of(batches):
    return {
        index: places[valid].tolist()
        for batch in batches
        for index, places, valid, real in zip(
            batch["__index__"].tolist(), batch["mask_idx"], batch["target_valid"], batch["__valid__"]
        )
        if real
    }


def expected(transform, seed, length, grid):
    ratio, cells = transform.mask_ratio, grid[0] * grid[1] if transform.field == "frames" else 1
    return {
        "random": lambda: oracle.random(seed, length * cells, ratio),
        "tube": lambda: oracle.tube(seed, length, cells, ratio),
        "block": lambda: oracle.block(seed, length, *grid, ratio),
        "span": lambda: oracle.span(seed, length, ratio, transform.span_length),
    }[transform.strategy]()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_batches_equal_those_of_the_hand_written_loader(shared, tmp_path, dtype):
    reference = runpy.run_path(str(shared.parent / "reference/trimodal.py"))
    np.save(tmp_path / "v.npy", moving_digits(shared, 24))
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(5, 200, 768)).astype(dtype))
    write_video(tmp_path / "v.npy", tmp_path / "v", sample_axis=1)
    write_audio(tmp_path / "a.npy", tmp_path / "a")
    vision, audio = tarlake.open(tmp_path / "v"), tarlake.open(tmp_path / "a")
    frames, sounds = (
        reference["VisionDataset"](tmp_path / "v.npy"),
        reference["AudioDataset"](tmp_path / "a.npy"),
    )
    for name, theirs, ours in [
        ("patches", frames, vision.windows(5, stride=20).stream(7).map(T.PatchMask())),
        ("patches", frames, vision.stream(7).map(T.PatchMask(n_frames=5))),
        ("features", sounds, audio.stream(3).map(T.FeatureMask())),
    ]:
        seen = 0
        for batch in ours:
            wanted = torch.utils.data.default_collate([theirs[at] for at in batch["__index__"].tolist()])
            assert "target_valid" not in batch
            assert all(
                (batch[key].shape, batch[key].dtype) == (v.shape, v.dtype) for key, v in wanted.items()
            )
            assert torch.equal(batch[f"all_{name}"], wanted[f"all_{name}"])
            for rows, places, targets in zip(
                wanted[f"all_{name}"], batch["mask_idx"], batch[f"target_{name}"]
            ):
                assert torch.equal(targets, rows[places])
                seen += 1
        assert seen == len(theirs)


@pytest.mark.parametrize("shape", [(3, 6, 9), (2, 6, 3, 3), (1, 3, 3, 1)])
def test_patches_go_by_frame_row_and_column(shape):
    frames = noise(*shape)[:, ::-1]
    wanted = [
        frame[y : y + 3, x : x + 3].ravel() / np.float32(255)
        for frame in frames
        for y in range(0, shape[1], 3)
        for x in range(0, shape[2], 3)
    ]
    np.testing.assert_array_equal(T.PatchMask(3)({"frames": frames})["all_patches"], wanted, strict=True)


@each_transform
def test_a_streams_masks_are_those_of_the_format_on_any_ranks_workers_and_batch_size(clips, transform):
    def wanted(epoch):
        return {
            at: expected(transform, oracle.seed_of(type(transform).__name__, 5, epoch, at), length, (3, 4))
            for at, length in enumerate(LENGTHS)
        }

    stream = clips.stream(4, seed=5).map(transform)
    assert masks_of(stream) == wanted(0)
    assert masks_of(stream.loader(num_workers=2)) == wanted(1) != wanted(0)
    ranks = [clips.stream(1, seed=5, rank=rank, world_size=3).map(transform) for rank in range(3)]
    assert masks_of(itertools.chain(*ranks)) == wanted(0)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 2**64 - 1), st.integers(0, 9)), min_size=1, max_size=4),
    st.tuples(st.integers(1, 7), st.integers(1, 7)),
    st.sampled_from(["random", "block", "tube", "span"]),
    RATIOS,
    st.integers(1, 4),
)
def test_any_mask_follows_the_format_and_is_ascending_and_in_range(examples, grid, strategy, ratio, run):
    seeds, lengths = zip(*examples)
    is_span, cells = strategy == "span", 1 if strategy == "span" else grid[0] * grid[1]
    transform = T.FeatureMask(ratio, strategy, run) if is_span else T.PatchMask(1, ratio, strategy=strategy)
    values = noise(len(seeds), max(lengths), *grid[is_span:])
    arrays = {transform.field: values, f"{transform.field}_length": np.array(lengths)}
    found = transform.apply(arrays, T.Context(arrays, len(seeds), lambda: np.array(seeds, np.uint64), {}))
    for (seed, length), places, valid in zip(examples, found["mask_idx"], found["target_valid"]):
        chosen = places[valid].tolist()
        assert chosen == expected(transform, seed, length, grid) == sorted(set(chosen))
        assert set(chosen) <= set(range(length * cells))
        assert len(chosen) == (
            length * int(cells * ratio) if strategy == "tube" else int(length * cells * ratio)
        )


def test_every_random_mask_is_equally_likely(tmp_path):
    with tarlake.Writer(tmp_path, timed=["features"]) as writer:
        writer.write("0", {"features.npy": np.zeros((14_007, 1), np.float32)})
    batch = next(iter(tarlake.open(tmp_path).windows(8).stream(14_000).map(T.FeatureMask())))
    counts = Counter(map(tuple, batch["mask_idx"].tolist()))
    assert set(counts) == set(itertools.combinations(range(8), 4))
    assert chisquare(list(counts.values())).pvalue > 0.01


def drawn(transform, *shape, places):
    found = transform.batch({transform.field: np.zeros(shape, np.uint8)}, rng=0)["mask_idx"].numpy()
    flags = np.zeros((shape[0], places), bool)
    np.put_along_axis(flags, found, True, axis=1)
    return flags


@pytest.mark.parametrize("strategy", ["random", "tube"])
def test_every_patch_is_masked_equally_often(strategy):
    flags = drawn(T.PatchMask(1, strategy=strategy), 4000, 5, 4, 4, places=80)
    assert np.abs(flags.mean(axis=0) - 0.5).max() < 4 * 0.5 / 4000**0.5
    assert (flags.reshape(-1, 5, 16) == flags[:, None, :16]).all() == (strategy == "tube")


def test_a_block_is_one_rectangle_through_all_frames_and_may_lie_anywhere():
    flags = drawn(T.PatchMask(1, 0.25, strategy="block"), 300, 3, 8, 12, places=288).reshape(-1, 3, 8, 12)
    assert (flags == flags[:, :1]).all()
    assert flags.any(axis=0).all()
    widths = set()
    for mask in flags[:, 0]:
        rows, columns = mask.nonzero()
        box = mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert box.ravel()[:24].all()
        widths.add(box.shape[1])
    assert widths == {4, 5, 6}


def test_spans_are_whole_runs_and_may_lie_anywhere():
    flags = drawn(T.FeatureMask(0.3, "span", 10), 300, 200, 1, places=200)
    assert flags.any(axis=0).all()
    runs = {len(list(run)) for row in flags.tolist() for masked, run in itertools.groupby(row) if masked}
    assert min(runs) == 10
    assert runs <= {10, 20, 30, 40, 50, 60}


@each_transform
@pytest.mark.parametrize("windows", [False, True])
def test_padding_is_never_a_target(clips, transform, windows):
    name, cells = ("patches", 12) if transform.field == "frames" else ("features", 1)
    stream = (clips.windows(6, stride=4, pad=True) if windows else clips).stream(5).map(transform)
    spec = stream.spec()
    assert spec["mask_idx"].shape == spec["target_valid"].shape == (5, 3 * cells if windows else None)
    for batch in stream:
        lengths = (~batch["frames_is_pad"]).sum(1) if windows else batch["frames_length"]
        for at, length in enumerate(lengths.tolist()):
            valid, places, targets = (
                batch[key][at] for key in ("target_valid", "mask_idx", f"target_{name}")
            )
            assert valid.tolist() == [place < length * cells // 2 for place in range(len(valid))]
            assert torch.equal(targets[valid], batch[f"all_{name}"][at, : length * cells][places[valid]])
            assert not places[~valid].any()
            assert not targets[~valid].any()


def test_a_filler_has_no_target(clips):
    (batch,) = clips[:1].stream(1, rank=1, world_size=2).map(T.FeatureMask(1))
    assert batch["target_valid"].tolist() == [[False] * 3]


def test_a_mask_over_a_mix_knows_each_examples_length(clips):
    sources = [clips.select("features").stream(6), clips.select("features").windows(4).stream(6)]
    for batch in tarlake.mix(sources).map(T.FeatureMask()):
        assert torch.equal(batch["target_valid"].sum(1), batch["features"].any(2).sum(1) // 2)


@each_transform
def test_a_single_example_is_left_as_it_was_and_its_rng_decides(transform):
    values = noise(8, 4, 4) if transform.field == "frames" else noise(32, 4).astype(np.float32)
    example = {f"{transform.field}.npy": values.copy()}
    twin = pickle.loads(pickle.dumps(T.from_config({"name": type(transform).__name__, **vars(transform)})))
    results = [transform(example, rng=0), twin(example, rng=0), *(twin(example, rng=n) for n in range(1, 9))]
    masks = [tuple(result["mask_idx"]) for result in results]
    assert masks[0] == masks[1]
    assert len(masks[0]) == 16
    assert len(set(masks)) > 1
    for name in results[0].keys() - example.keys():
        results[0][name][...] = 0
    np.testing.assert_array_equal(example.popitem()[1], values)
    assert not example


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *((lambda r=r: T.PatchMask(mask_ratio=r), "from 0 to 1") for r in (-0.1, 1.01, np.nan, "0.5", True)),
        (lambda: T.FeatureMask(50), "from 0 to 1"),
        (lambda: T.FeatureMask(strategy="tube"), "'random', 'span'"),
        (lambda: T.FeatureMask(span_length=0), "span_length"),
        (lambda: T.PatchMask(strategy="span"), "'random', 'block', 'tube'"),
        (lambda: T.PatchMask(0), "patch_size"),
        (lambda: T.PatchMask(n_frames=0), "n_frames"),
        (lambda: T.PatchMask()({"frames": np.zeros((5, 64, 64), np.float32)}), "uint8.*is float32"),
        (lambda: T.PatchMask()({"frames": noise(64, 64)}), "an axis for time"),
        (lambda: T.PatchMask()({"frames": noise(5, 64, 60)}), "does not divide the 64×60"),
        (lambda: T.PatchMask(n_frames=6)({"frames": noise(5, 16, 16)}), "n_frames=6.*only 5 frames"),
        (lambda: T.FeatureMask()({"features": np.zeros(100)}), r"\[T, D\]"),
    ],
)
def test_what_cannot_be_masked_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_too_few_frames_are_refused_as_early_as_they_are_known(clips):
    with pytest.raises(InputError, match="only 1 frames"):
        clips.windows(1).stream().map(T.PatchMask(2, n_frames=2))
    stream = clips.stream().map(T.PatchMask(2, n_frames=2))
    with pytest.raises(InputError, match=r"only 1 frames.*windows\(2\)"):
        list(stream)


def test_a_cropped_picture_is_one_frame(tmp_path):
    pixels = noise(8, 8, 3)
    with tarlake.Writer(tmp_path / "data") as writer:
        writer.write("a", {"image.png": pixels})
    stream = tarlake.open(tmp_path / "data").stream(1, format="numpy")
    stream = stream.map(T.CenterCrop(8)).map(T.PatchMask(4, field="image"))
    (batch,) = stream
    corners = [pixels[:4, :4], pixels[:4, 4:], pixels[4:, :4], pixels[4:, 4:]]
    assert np.array_equal((batch["all_patches"][0] * 255).round(), np.reshape(corners, (4, 48)))
    assert "2 of 4 patches" in stream.show().html
