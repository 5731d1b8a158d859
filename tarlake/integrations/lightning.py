"""Streams in Lightning. Needs the `lightning` extra."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.integrations.loops import Endless, FromTheStart, check_ranks
from tarlake.readers.streams.feed import Feed

if TYPE_CHECKING:
    from lightning.pytorch import LightningDataModule
else:
    LightningDataModule = require("lightning.pytorch", "lightning", "StreamDataModule").LightningDataModule


class _Training(Endless):
    """Lightning keeps a loader's state too, and loads that after the data module's."""

    is_loaded = False

    def load_state_dict(self, state: Mapping[str, Any], follow: bool = False) -> None:
        if not self.is_loaded:
            super().load_state_dict(state, follow)


class StreamDataModule(LightningDataModule):
    """Gives Lightning streams or zips, and keeps the training one's state in its checkpoints.

    Every validation, test and prediction loop starts at its stream's first example, with the same masks.

    Args:
        train_stream: Its own batch size holds.
        val_stream: For validation, also while fitting. It may be a list or a dict of streams.
        num_workers: As for `stream.loader`, and so are the `options`.
        test_stream: For `trainer.test` and `trainer.predict`.
        follow: Whether a checkpoint also resumes on a later version of the data, or with other weights.
    """

    def __init__(
        self,
        train_stream: Feed | None = None,
        val_stream: Any = None,
        num_workers: int = 0,
        *,
        test_stream: Any = None,
        follow: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.train_stream = train_stream
        self.val_stream = val_stream
        self.test_stream = test_stream
        self._options = {"num_workers": num_workers, **options}
        self._training: _Training | None = None
        self._follow = follow
        self._is_epoch_over = False
        self._saved_steps: int | None = (
            None  # of an epoch, from the load of a checkpoint until training starts
        )
        if train_stream is not None and any(train_stream is one for one in (val_stream, test_stream)):
            raise InputError(
                "Evaluating on the training stream would move it. Call `data.stream` once for each."
            )

    def train_dataloader(self) -> Endless:
        if self.train_stream is None:
            raise InputError("This StreamDataModule has no train_stream. Pass one to fit.")
        self._check(self.train_stream)
        if self._training is None:
            self._training = _Training(self.train_stream, _as_it_is, **self._options)
        self._training.is_loaded = self._saved_steps is not None
        self._align_progress(self.train_stream)
        return self._training

    def val_dataloader(self) -> Any:
        return self._evaluating(self.val_stream)

    def test_dataloader(self) -> Any:
        return self._evaluating(self.test_stream)

    def predict_dataloader(self) -> Any:
        return self._evaluating(self.test_stream)

    def state_dict(self) -> dict[str, Any]:
        if self.train_stream is None:
            return {}
        stream = self.train_stream
        return {"stream": stream.state_dict(), "steps": len(stream), "left": stream.steps_left}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Lightning also loads a checkpoint to test it, when the data may have changed.
        is_fitting = self.trainer is None or self.trainer.state.fn == "fit"
        if self.train_stream is not None and is_fitting:
            self.teardown("fit")
            state = state_dict["stream"]
            if self._follow and state_dict.get("left") == 0:  # Lightning would not go on with that epoch
                state = state | {"epoch": state["epoch"] + 1, "step" if "step" in state else "position": 0}
            self.train_stream.load_state_dict(state, self._follow)
            self._saved_steps = state_dict["steps"]
            self._is_epoch_over = state is not state_dict["stream"]

    def teardown(self, stage: str) -> None:
        if stage == "fit" and self._training is not None:
            self._training.close()
            self._training = None

    def _evaluating(self, streams: Any) -> Any:
        if isinstance(streams, dict):
            return {name: self._evaluating(stream) for name, stream in streams.items()}
        if streams is None or isinstance(streams, list | tuple):
            return [self._evaluating(stream) for stream in streams or ()]
        self._check(streams)
        return FromTheStart(streams, _as_it_is, **self._options)

    def _check(self, stream: Any) -> None:
        if not isinstance(stream, Feed):
            raise InputError(
                f"StreamDataModule takes streams, not {type(stream).__name__}. Call `.stream(...)`."
            )
        if self.trainer is not None:
            check_ranks(stream, (self.trainer.distributed_sampler_kwargs or {}).get("num_replicas", 1))

    def _align_progress(self, stream: Feed) -> None:
        """After a resume with another global batch or other data, Lightning still counts the old steps."""
        saved = self._saved_steps
        self._saved_steps = None
        if self.trainer is None or saved is None or self.trainer.limit_train_batches != 1.0:
            return
        progress = self.trainer.fit_loop.epoch_loop.batch_progress.current
        if not progress.ready or (saved == len(stream) and not self._follow):
            return
        left = 0 if self._is_epoch_over else stream.steps_left
        shift = len(stream) - left - progress.ready
        for name in ("ready", "started", "processed", "completed"):
            setattr(progress, name, getattr(progress, name) + shift)


def _as_it_is(batch: Any) -> Any:
    return batch
