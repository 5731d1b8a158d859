from bisect import bisect_right

import numpy as np
import pytest

from tarlake.runs import containing


@pytest.mark.parametrize("starts", [[], [5], [0, 0, 7, 7, 30], list(range(0, 40, 2))])
@pytest.mark.parametrize("count", [3, 2000])
def test_a_value_lies_in_the_last_run_that_starts_at_or_before_it(starts, count):
    values = np.random.default_rng(0).integers(-3, 45, count)
    found = containing(np.array(starts, np.int64), values)
    assert (found.dtype, found.tolist()) == (np.int64, [bisect_right(starts, one) - 1 for one in values])
