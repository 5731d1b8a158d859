import numpy as np

from tests.preview.pages import examples, one_record


def test_a_game_is_drawn_alike_in_either_vocabulary(tmp_path):
    full = one_record(tmp_path / "full", {"tokens.npy": np.array([4273, 797], np.uint16)})
    compact = one_record(tmp_path / "compact", {"tokens.npy": np.array([1974, 317], np.uint16)})
    assert "e2e4" in str(examples(compact))
    assert examples(compact) == examples(full)
