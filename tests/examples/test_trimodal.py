import numpy as np

import tarlake
from tests.cli.commands import info, run
from tests.support.docs import run_page
from tests.support.examples import losses_of
from tests.support.media import moving_digits, noise, save_video, save_wave, tone


def test_a_small_model_learns_all_three(shared, tmp_path, url):
    np.save(tmp_path / "v.npy", moving_digits(shared, 30, frames=4))
    run("write", "video", tmp_path / "v.npy", f"{url}-v", "--sample-axis", 1)
    with tarlake.Writer(f"{url}-a", timed=["features"]) as writer:
        for length in range(10, 30):
            writer.write(str(length), {"features.npy": np.sin(np.arange(length)[:, None] / 9 + np.arange(8))})
    run("write", "text", shared / "text/tinystories_cs336_sample.txt", f"{url}-t", "--tokenizer", "char")
    arguments = f"{url}-v", f"{url}-a", f"{url}-t", "--steps", 30, "--batch-size", 8, "--frames", 2
    parts = losses_of("train_trimodal.py", *arguments, "--context", 16, label="(?:vision|audio|text)")
    vision, audio, text = np.divide(parts[-3:], parts[:3])
    assert vision < 0.3
    assert audio < 0.3
    assert text < 0.85


def test_the_manuals_page_runs(tmp_path):
    np.save(tmp_path / "mnist_test_seq.npy", noise(20, 32, 64, 64))
    np.save(tmp_path / "audio_features.npy", np.zeros((32, 200, 768), np.float16))
    (tmp_path / "stories.txt").write_text("Once upon a time there was a lake. " * 30)
    for folder in ("videos", "speech"):
        (tmp_path / folder).mkdir()
    save_video(tmp_path / "videos/a.mov", noise(6, 8, 8, 3), rate=30)
    save_wave(tmp_path / "speech/a.wav", tone(800, 2), 8000)
    assert "words" in run_page("docs/vision-and-audio.md", tmp_path)
    assert info(tmp_path / "data/small")["fields"]["frames"]["shape"] == [2, 64, 96]
    assert info(tmp_path / "data/waves")["fields"]["waveform"]["shape"] == [1600]
