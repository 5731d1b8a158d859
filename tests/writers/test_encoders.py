import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers
from scipy.signal import resample_poly

from tarlake import InputError
from tarlake.writers.audio import write_audio
from tarlake.writers.media import encoders
from tests.cli.commands import info, records, run
from tests.support.media import save_wave, tone

WAV2VEC2 = "facebook/wav2vec2-base-960h"


def stored(url):
    return [record["features.npy"] for record in records(url).values()]


def own_features(model, extractor, samples):
    with torch.no_grad():
        inputs = extractor(samples, sampling_rate=16_000, return_tensors="pt")
        return model.eval()(**inputs).last_hidden_state[0].numpy()


@pytest.fixture
def tiny(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(conv_dim=[4] * 7, **sizes))
    extractor = transformers.Wav2Vec2FeatureExtractor()
    for part in (model, extractor):
        part.save_pretrained(tmp_path / "model")
    return model, extractor


def test_wav2vec2_gives_its_own_features_of_real_speech(shared, tmp_path):
    sources = shared / "audio/librispeech/237-134500-0001.flac", shared / "audio/fsdd/7_theo_0.wav"
    run("write", "audio", *sources, tmp_path, "--encoder", WAV2VEC2)
    model = transformers.Wav2Vec2Model.from_pretrained(WAV2VEC2)
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(WAV2VEC2)
    for source, found in zip(sources, stored(tmp_path), strict=True):
        samples, rate = soundfile.read(source, dtype="float32")
        wanted = own_features(model, extractor, resample_poly(samples, 16_000, rate))
        assert wanted.shape[1] == 768
        np.testing.assert_allclose(found, wanted, atol=1e-3, strict=True)


def test_a_long_clip_is_encoded_in_equal_pieces_and_a_tiny_one_is_counted(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "_LONGEST_SECONDS", 1)
    samples = tone(33_000, 2)
    sources = save_wave(tmp_path / "a.wav", samples, 16_000), save_wave(tmp_path / "b.wav", tone(99), 16_000)
    write_audio(sources, tmp_path / "data", encoder=tmp_path / "model", workers=1)
    wanted = [own_features(*tiny, piece) for piece in np.split(samples.mean(1) / 32768, 3)]
    np.testing.assert_allclose(stored(tmp_path / "data"), wanted, atol=1e-4)
    summary = info(tmp_path / "data")
    assert (summary["sequences"], summary["skipped"]) == (1, {"too_short": 1})


def test_whisper_gives_its_encoders_rows_without_those_of_its_padding(tmp_path):
    parts = ("layers", "attention_heads", "ffn_dim")
    sizes = {f"{side}_{part}": 1 for side in ("encoder", "decoder") for part in parts}
    model = transformers.WhisperModel(transformers.WhisperConfig(d_model=8, **sizes))
    extractor = transformers.WhisperFeatureExtractor()
    for part in (model, extractor):
        part.save_pretrained(tmp_path / "model")
    write_audio(
        save_wave(tmp_path / "a.wav", tone(8000), 16_000), tmp_path / "data", encoder=tmp_path / "model"
    )
    wanted = own_features(model.encoder, extractor, tone(8000) / 32768)[:25]
    np.testing.assert_allclose(stored(tmp_path / "data")[0], wanted, atol=1e-4)


def test_an_encoder_that_cannot_be_used_as_asked_is_refused(tiny, tmp_path):
    def refused(message, **options):
        with pytest.raises(InputError, match=message):
            write_audio(source, tmp_path / "data", **{"encoder": tmp_path / "model"} | options)

    source = save_wave(tmp_path / "a.wav", tone(8000), 16_000)
    refused("not a folder", encoder=tmp_path / "absent")
    refused("Cannot load the encoder", encoder=tmp_path)
    refused("The device 'abacus' cannot be used", device="abacus")
    refused("takes sound at 16000 Hz", sample_rate=8000)
    tiny[0].config.num_hidden_layers = 2
    tiny[0].config.save_pretrained(tmp_path / "model")
    refused("lacks the weights 'encoder.layers.1")


def test_an_append_needs_the_same_model_under_whatever_name(tiny, tmp_path):
    def append(source, **options):
        write_audio(source, tmp_path / "data", mode="append", workers=1, **options)

    sources = [save_wave(tmp_path / f"{n}.wav", tone(2000 + n), 16_000) for n in range(3)]
    append(sources[0], encoder=tmp_path / "model")
    append(sources[1], encoder=shutil.copytree(tmp_path / "model", tmp_path / "copy"))
    for folder in ("copy", "model"):
        transformers.Wav2Vec2Model(tiny[0].config).save_pretrained(tmp_path / folder)
        with pytest.raises(InputError, match=rf"holds features of .*model, but .*{folder}.*--encoder"):
            append(sources[2], encoder=tmp_path / folder)
    np.save(tmp_path / "a.npy", np.zeros((9, 2, 16), np.float32))
    with pytest.raises(InputError, match="but these are features from arrays"):
        append(tmp_path / "a.npy")
    assert len(stored(tmp_path / "data")) == 2
