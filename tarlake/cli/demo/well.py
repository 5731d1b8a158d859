"""Physics: simulated sound waves, as normalised windows with their channels first."""

from pathlib import Path

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo.tour import Tour
from tarlake.well.waves import simulate
from tarlake.writers.well import write_well


def tour(scratch: Path, url: str) -> Tour:
    simulate(scratch)
    write_well(scratch, url, mode="overwrite")
    windows = tarlake.open(url).where("split = 'train'").windows(4 + 1)
    return Tour(
        [url],
        lambda: (
            windows.stream(8, rank=0, world_size=1).map(T.WellSteps(4, 1, "zscore")).map(T.ChannelsFirst())
        ),
        lambda batch: (
            "Its first example has 4 steps of pressure and velocity, and the next, of a wave at the speed "
            f"{batch['constant_scalars'][0, 0]:.1f}."
        ),
    )
