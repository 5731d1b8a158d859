import math

import numpy as np
import pytest

import tarlake
from tarlake import transforms as T
from tests.cli.commands import run
from tests.support.examples import losses_of


@pytest.fixture
def shakespeare(shared):
    return shared / "text/tinyshakespeare_input.txt"


def test_a_tiny_model_learns_from_characters(shakespeare, url):
    run("write", "text", shakespeare, url, "--tokenizer", "char")
    losses = losses_of("train_char_gpt.py", url, "--steps", 40, "--context", 32)
    assert losses[0] > math.log(65) - 0.2
    assert losses[-1] < 3.1  # knowing only how often each character comes gives 3.31


def test_shakespeare_streams_back_with_the_published_figures(shakespeare, url):
    run("write", "text", shakespeare, url, "--tokenizer", "gpt2", "--shard-size", "200KB")
    data = tarlake.open(url)
    ids = np.concatenate([example["tokens"] for example in data]).astype(np.int64)
    assert (len(ids), ids.sum()) == (338_025, 1_405_356_689)
    assert data.tokenizer.decode(ids) == shakespeare.read_text()
    stream = data.windows(8 + 1).stream(4096).map(T.NextToken())
    starts = []
    for batch in stream:
        starts += batch["__index__"].tolist()
        rows = batch["__index__"].numpy()[:, None] + np.arange(8)
        np.testing.assert_array_equal(batch["input_ids"], ids[rows])
        np.testing.assert_array_equal(batch["targets"], ids[rows + 1])
    assert sorted(starts) == list(range(338_025 - 8))
