"""Sample data for the demo and the training example: sound waves, solved and saved in The Well's layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.extras import require

_POINTS, _STEPS, _SUBSTEPS, _STEP_TIME = 32, 24, 4, 0.04
_SPEEDS = (0.6, 0.9)
_TRAJECTORIES = {"train": 8, "valid": 2}  # at each speed
_PULSES, _SHARPNESS = 3, 3.0


def simulate(folder: Path) -> None:
    """Write `data/{train,valid}/*.hdf5`, a file for each speed of sound. Every run gives the same values."""
    h5py = require("h5py", "well", "Saving a simulation")
    rng = np.random.default_rng(0)
    for split, count in _TRAJECTORIES.items():
        (folder / "data" / split).mkdir(parents=True, exist_ok=True)
        for speed in _SPEEDS:
            with h5py.File(folder / "data" / split / f"waves_speed_{speed}.hdf5", "w") as file:
                _save(file, speed, *_solve(_pulses(rng, count), speed))


def _pulses(rng: np.random.Generator, count: int) -> NDArray[Any]:
    """`[count, x, y]`: a few smooth bumps of pressure in a periodic unit square."""
    turns = np.arange(_POINTS) / _POINTS - rng.random((2, count, _PULSES, 1))
    across, along = np.exp(_SHARPNESS * (np.cos(2 * np.pi * turns) - 1))
    return np.asarray(np.einsum("np,npx,npy->nxy", rng.normal(size=(count, _PULSES)), across, along))


def _solve(pressure: NDArray[Any], speed: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Every step's pressure and velocity, of p' = -c² div v and v' = -grad p, by the leapfrog method."""

    def slope(values: NDArray[Any], axis: int) -> NDArray[Any]:
        return np.asarray((np.roll(values, -1, axis) - np.roll(values, 1, axis)) * _POINTS / 2)

    def gradient(values: NDArray[Any]) -> NDArray[Any]:
        return np.stack([slope(values, 1), slope(values, 2)], -1)

    velocity, tick = np.zeros((*pressure.shape, 2)), _STEP_TIME / _SUBSTEPS
    pressures, velocities = [], []
    for _ in range(_STEPS):
        pressures.append(pressure)
        velocities.append(velocity)
        for _ in range(_SUBSTEPS):
            velocity = velocity - tick / 2 * gradient(pressure)
            pressure = pressure - tick * speed**2 * (slope(velocity[..., 0], 1) + slope(velocity[..., 1], 2))
            velocity = velocity - tick / 2 * gradient(pressure)
    return np.stack(pressures, 1), np.stack(velocities, 1)


def _save(file: Any, speed: float, pressure: NDArray[Any], velocity: NDArray[Any]) -> None:
    def add(name: str, arrays: Mapping[str, Any], listed_as: str = "field_names", **flags: Any) -> None:
        group = file.create_group(name)
        group.attrs[listed_as] = [one for one in arrays if one != "time"]
        for one, values in arrays.items():
            group.create_dataset(one, data=values, dtype=np.float32).attrs.update(flags)

    file.attrs.update(dataset_name="waves", grid_type="cartesian", n_spatial_dims=2)
    file.attrs.update(n_trajectories=len(pressure), simulation_parameters=["speed"], speed=speed)
    line = np.arange(_POINTS) / _POINTS
    fixed: dict[str, Any] = {"sample_varying": False, "time_varying": False}
    add("dimensions", {"time": np.arange(_STEPS) * _STEP_TIME, "x": line, "y": line}, "spatial_dims", **fixed)
    add("scalars", {"speed": speed}, **fixed)
    for order, fields in enumerate([{"pressure": pressure}, {"velocity": velocity}, {}]):
        add(f"t{order}_fields", fields, sample_varying=True, time_varying=True, dim_varying=[True, True])
    for dim in "xy":
        condition = file.create_group(f"boundary_conditions/{dim}_periodic")
        condition.attrs.update(fixed, associated_dims=[dim], associated_fields=[], bc_type="PERIODIC")
        condition["mask"] = np.isin(np.arange(_POINTS), [0, _POINTS - 1])
