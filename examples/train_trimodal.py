"""Train one small transformer on video, audio and text at once, from folders or from S3.

It predicts masked patches, masked rows of audio features, and the next token.

tarlake write video mnist_test_seq.npy data/vision --sample-axis 1
tarlake write audio speech/ data/audio --encoder facebook/wav2vec2-base-960h
tarlake write text stories.txt data/text --vocab-size 10000
python examples/train_trimodal.py data/vision data/audio data/text
"""

import argparse

import torch
from torch import Tensor, nn

import tarlake
from tarlake import transforms as T

WIDTH = 64


def places(like: Tensor) -> Tensor:
    """Sines and cosines of each row's number, for sequences of any length."""
    angles = torch.arange(like.shape[1])[:, None] / 1000 ** torch.linspace(0, 1, WIDTH // 2)
    return torch.cat([angles.sin(), angles.cos()], 1).to(like)


class TriModal(nn.Module):
    """Each modality has its own way in and out of the same layers."""

    def __init__(self, sizes: dict[str, int], vocab_size: int) -> None:
        super().__init__()
        self.into = nn.ModuleDict({name: nn.Linear(size, WIDTH) for name, size in sizes.items()})
        self.out = nn.ModuleDict({name: nn.Linear(WIDTH, size) for name, size in sizes.items()})
        self.tokens, self.words = nn.Embedding(vocab_size, WIDTH), nn.Linear(WIDTH, vocab_size)
        self.blank = nn.Parameter(torch.zeros(WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)

    def masked_loss(self, name: str, batch: dict[str, Tensor]) -> Tensor:
        inputs, masked = batch[f"all_{name}"], batch["mask_idx"]
        # Clips of different lengths are padded, and so are their masks.
        valid = batch.get("target_valid", torch.ones_like(masked, dtype=torch.bool))
        lengths, padding = batch.get(f"{name}_length"), None
        if lengths is not None:
            padding = torch.arange(inputs.shape[1], device=inputs.device) >= lengths[:, None]
        examples, rows = valid.nonzero()[:, 0], masked[valid]
        hidden = self.into[name](inputs)
        hidden[examples, rows] = self.blank
        hidden = self.layers(hidden + places(hidden), src_key_padding_mask=padding)
        return nn.functional.mse_loss(self.out[name](hidden[examples, rows]), batch[f"target_{name}"][valid])

    def text_loss(self, batch: dict[str, Tensor]) -> Tensor:
        hidden = self.tokens(batch["input_ids"])
        causal = nn.Transformer.generate_square_subsequent_mask(hidden.shape[1], device=hidden.device)
        logits = self.words(self.layers(hidden + places(hidden), causal, is_causal=True))
        return nn.functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small model on video, audio and text.")
    parser.add_argument("vision", help="a folder or URL that `tarlake write video` wrote")
    parser.add_argument("audio", help="one of features, that `tarlake write audio` wrote")
    parser.add_argument("text", help="one that `tarlake write text` wrote")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--frames", type=int, default=5)
    parser.add_argument("--context", type=int, default=64)
    options = parser.parse_args()

    vision, audio, text = map(tarlake.open, (options.vision, options.audio, options.text))
    views = vision.windows(options.frames), audio, text.windows(options.context + 1)
    transforms = T.PatchMask(patch_size=16, mask_ratio=0.5), T.FeatureMask(mask_ratio=0.5), T.NextToken()
    streams = [
        view.stream(min(options.batch_size, len(view)), drop_last=True).map(transform)
        for view, transform in zip(views, transforms)
    ]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = tarlake.zip(*streams, until=options.steps).loader(device=device)

    torch.manual_seed(0)
    sizes = {
        name: stream.spec()[f"all_{name}"].shape[-1] for name, stream in zip(("patches", "features"), streams)
    }
    model = TriModal(sizes, text.tokenizer.vocab_size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step, (frames, sounds, words) in enumerate(loader, 1):
        losses = {
            "vision": model.masked_loss("patches", frames),
            "audio": model.masked_loss("features", sounds),
            "text": model.text_loss(words),
        }
        loss = sum(losses.values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0 or step in (1, options.steps):
            parts = ", ".join(f"{name} {part.item():.4f}" for name, part in losses.items())
            print(f"step {step} loss {loss.item():.3f} ({parts})")


if __name__ == "__main__":
    main()
