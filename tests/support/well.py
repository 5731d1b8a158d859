"""HDF5 files in The Well's layout, filled with noise, and `WellDataset` over them."""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import yaml


class Field(NamedTuple):
    """`flat` lists the space axes that it does not vary along. They have the length 1, or are `absent`."""

    name: str
    order: int = 0
    by_sample: bool = True
    by_time: bool = True
    flat: tuple[int, ...] = ()
    absent: bool = False
    dtype: str = "float32"


PLAIN = (Field("density"), Field("velocity", 1))
RADIATIVE = (Field("density"), Field("pressure"), Field("velocity", 1))
EVERY_KIND = (
    Field("pressure"),
    Field("density"),
    Field("forcing", by_sample=False),
    Field("profile", flat=(0,)),
    Field("medium", by_time=False),
    Field("terrain", by_sample=False, by_time=False, flat=(0,)),
    Field("velocity", 1),
    Field("wind", 1, by_time=False),
    Field("stress", 2),
    Field("diffusion", 2, by_sample=False, by_time=False),
)


def write_file(path, space=(6, 5), fields=PLAIN, trajectories=2, steps=7, seed=0, rich=False, **storage):
    """A `rich` one has every kind of scalar, and times and coordinates that differ by trajectory."""
    rng, dims = np.random.default_rng(seed), "xyz"[: len(space)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)

    def add(group, name, shape, by_sample, by_time, dtype="float32", rising=False, **storage):
        values = rng.random((trajectories,) * by_sample + (steps,) * by_time + shape, np.float32)
        values = values.cumsum(-1) if rising else values * rng.uniform(2, 9) + rng.uniform(-3, 3)
        array = group.create_dataset(name, data=values.astype(dtype), **storage)
        array.attrs.update(sample_varying=by_sample, time_varying=by_time)
        return array

    with h5py.File(path, "w") as file:
        file.attrs.update(dataset_name="noise", grid_type="cartesian", n_spatial_dims=len(space))
        file.attrs.update(n_trajectories=trajectories, simulation_parameters=["tcool"], tcool=seed / 10)
        group = file.create_group("dimensions")
        group.attrs["spatial_dims"] = list(dims)
        for name, size in zip(["time", *dims], [steps, *space]):
            add(group, name, (size,), rich and name in ("time", "x"), False, rising=True)
        group = file.create_group("scalars")
        kinds = {"tcool": (False, False)}
        kinds |= {"energy": (True, True), "mass": (True, False), "drive": (False, True)} if rich else {}
        group.attrs["field_names"] = list(kinds)
        for name, varying in kinds.items():
            add(group, name, (), *varying)
        for order in range(3):
            group = file.create_group(f"t{order}_fields")
            group.attrs["field_names"] = [one.name for one in fields if one.order == order]
            for one in (one for one in fields if one.order == order):
                shape = [1 if axis in one.flat else size for axis, size in enumerate(space)]
                shape = [size for axis, size in enumerate(shape) if not (one.absent and axis in one.flat)]
                shape = (*shape, *[len(space)] * order)
                array = add(group, one.name, shape, one.by_sample, one.by_time, one.dtype, **storage)
                array.attrs["dim_varying"] = [axis not in one.flat for axis in range(len(space))]
        file.create_group("boundary_conditions")
        for axis, (dim, size) in enumerate(zip(dims, space)):
            kind, ends = [("PERIODIC", [0, -1]), ("wall", [0]), ("WALL", [-1])][(axis + seed) % 3]
            mask = np.zeros(size, bool)
            mask[ends] = True
            add_boundary(file, f"{dim}_{kind}", kind, [dim], mask)
    return path


def add_boundary(file, name, kind, dims, mask, **flags):
    group = file["boundary_conditions"].create_group(name)
    group.attrs.update(associated_dims=dims, associated_fields=[], bc_type=kind)
    group.attrs.update({"sample_varying": False, "time_varying": False} | flags)
    group["mask"] = mask
    return group


def write_source(folder, space=(6, 5), fields=PLAIN, **options):
    """Files of different lengths, in two splits, whose names do not sort as numbers do."""
    files = {"train/run_9.hdf5": (2, 7), "train/run_10.h5": (3, 11), "valid/run_0.hdf5": (1, 9)}
    for seed, (name, (trajectories, steps)) in enumerate(files.items()):
        write_file(folder / "data" / name, space, fields, trajectories, steps, seed, **options)
    return folder


def write_stats(folder, fields, dims):
    """Made-up statistics. One component's spread is 0, so that its lower limit matters."""
    rng = np.random.default_rng(0)
    stats = {
        kind + delta: {one.name: rng.uniform(0.5, 2, (dims,) * one.order).tolist() for one in fields}
        for kind in ("mean", "std", "rms")
        for delta in ("", "_delta")
    }
    stats["std"][fields[0].name] = stats["rms"][fields[0].name] = 0.0
    (folder / "stats.yaml").write_text(yaml.safe_dump(stats))
    return stats


def oracle(source, split="train", n_in=1, n_out=1, step=1, normalize=None, delta=False, **options):
    from the_well.data.datasets import DeltaWellDataset, WellDataset
    from the_well.data.normalization import RMSNormalization, ZScoreNormalization

    return (DeltaWellDataset if delta else WellDataset)(
        path=str(source),
        well_split_name=split,
        n_steps_input=n_in,
        n_steps_output=n_out,
        min_dt_stride=step,
        max_dt_stride=step,
        use_normalization=normalize is not None,
        normalization_type={"zscore": ZScoreNormalization, "rms": RMSNormalization}.get(normalize),
        **options,
    )


def assert_as_oracle(url, source, split="train", n_in=1, n_out=1, step=1, normalize=None, batch_size=4):
    """Every key of every window, in order: exactly, or to float32 rounding if normalised."""
    import torch

    import tarlake
    from tarlake import transforms as T

    expected = oracle(source, split, n_in, n_out, step, normalize)
    windows = tarlake.open(url).where(f"split = '{split}'").windows(n_in + n_out, step=step)
    stream = windows.stream(batch_size, shuffle=False).map(T.WellSteps(n_in, n_out, normalize))
    assert len(windows) == len(expected) > 0
    for ours, theirs in zip(stream, torch.utils.data.DataLoader(expected, batch_size), strict=True):
        assert [key for key in ours if not key.startswith("__")] == list(theirs)
        for key, values in theirs.items():
            assert (ours[key].dtype, ours[key].is_contiguous()) == (values.dtype, True), key
            if not torch.equal(ours[key], values):
                tolerance = 1e-6 if normalize and key.endswith("fields") else 0
                torch.testing.assert_close(ours[key], values, rtol=tolerance, atol=0, equal_nan=True)
