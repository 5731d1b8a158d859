"""Features of sound from a transformers model. Only this part of a write imports torch."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xxhash

from tarlake.errors import InputError, listing
from tarlake.media.sound import Samples
from tarlake.storage.failures import without_secrets

_LONGEST_SECONDS = 60  # attention takes memory by the square of the length
_SHORTEST_SECONDS = 0.1  # below this, a model that fails is taken to lack a whole frame
_UNUSED_WEIGHTS = "masked_spec_embed"  # wav2vec 2.0 and its kin use it only in training


class Encoder:
    """A model's last hidden state, for mono sound at `rate` of up to `longest` samples.

    Attributes:
        bytes_a_second: About how many bytes of features a second of sound gives.
    """

    def __init__(self, name: str, device: str, extractor: Any, model: Any) -> None:
        self._name, self._device, self._extractor = name, device, extractor
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.rate: int = extractor.sampling_rate
        # Whisper pads all sound to this many samples.
        self._padded_to: int | None = getattr(extractor, "n_samples", None)
        self.longest = self._padded_to or _LONGEST_SECONDS * self.rate
        one, two = (self._features(np.zeros(seconds * self.rate, np.float32)) for seconds in (1, 2))
        if one.ndim != 2 or len(two) <= len(one):
            raise InputError(
                f"The encoder {name} gives {list(one.shape)} for one second and {list(two.shape)} for two, "
                "so its rows are not steps in time. Use a model like facebook/wav2vec2-base-960h."
            )
        self.bytes_a_second = two.nbytes // 2

    def fingerprint(self) -> str:
        """A hash of the weights and of how sound is prepared for them, which no name or path is part of."""
        digest = xxhash.xxh3_128(repr((self.rate, getattr(self._extractor, "do_normalize", None))).encode())
        for name, weights in sorted(self._model.state_dict().items()):
            if not name.endswith(_UNUSED_WEIGHTS):  # which are random if the model was saved without them
                digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()

    def encode(self, samples: Samples, where: object) -> Samples:
        """float32 `[T, D]`, with no row if the sound is too short for one."""
        try:
            return self._features(samples)
        except (RuntimeError, ValueError) as error:
            if len(samples) < _SHORTEST_SECONDS * self.rate:
                return np.empty((0, 0), np.float32)
            raise InputError(
                f"The encoder {self._name} failed on {where} ({_reason(error)}). If memory ran out, lower "
                "--workers."
            ) from error

    def _features(self, samples: Samples) -> Samples:
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # sums are rounded differently with each number of threads
        try:
            with torch.inference_mode():
                inputs = self._extractor(samples, sampling_rate=self.rate, return_tensors="pt")
                states = self._model(**inputs.to(self._device)).last_hidden_state
                features: Samples = states[0].cpu().numpy()
        finally:
            torch.set_num_threads(threads)
        if self._padded_to is not None:
            return features[: -(-len(samples) * len(features) // self._padded_to)]
        return features


@functools.lru_cache(maxsize=1)
def load(name: str, device: str) -> Encoder:
    """A model on the Hugging Face Hub, or in a folder. One that needs code of its own is never run."""
    import torch
    import transformers

    place = os.path.expanduser(name)
    if not os.path.isdir(place) and (place.startswith(("/", ".")) or os.path.exists(place)):
        raise InputError(f"The encoder {name!r} is not a folder. Name a model's folder, or one on the Hub.")
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:
        raise InputError(f"The device {device!r} cannot be used ({_reason(error)}). Try cpu.") from error
    try:
        with _quiet(transformers.logging):
            extractor = transformers.AutoFeatureExtractor.from_pretrained(place, trust_remote_code=False)
            model, report = transformers.AutoModel.from_pretrained(
                place, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(key for key in report["missing_keys"] if not key.endswith(_UNUSED_WEIGHTS)):
            raise InputError(
                f"The encoder {name} lacks the weights {listing(missing, 3)}, which would be random. "
                "Download or save it again."
            )
        return Encoder(name, device, extractor, model.to(device, torch.float32).eval())
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load the encoder {name} ({_reason(error)}). Check the network and the name, which is "
            "that of a speech model such as facebook/wav2vec2-base-960h. A model's own code is never run."
        ) from error


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Without transformers' bars, and its report of the heads that an encoder leaves unused."""
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _reason(error: Exception) -> str:
    return without_secrets(str(error).strip().partition("\n")[0].rstrip(". ")[:200]) or type(error).__name__
