import numpy as np

import tarlake


def test_grouped_arrays_that_vary_in_a_later_axis_are_read_without_a_header(tmp_path):
    arrays = [np.full((2, width), width, np.int16) for width in (3, 0, 1)]
    with tarlake.Writer(tmp_path, grouped=True) as writer:
        writer.write_batch(list("abc"), {"x.npy": arrays})
        writer.write("d", {"txt": "no array"})
    (batch,) = tarlake.open(tmp_path).stream(4, shuffle=False, format="numpy")
    for found, expected in zip(batch["x"], arrays):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert batch["x"][3] is None
