"""Train a tiny transformer to predict the moves of strong players, choosing among the legal ones only.

tarlake write chess lichess_db_standard_rated_2021-10.pgn.zst data/lichess --max-games 100000
python examples/train_chess.py data/lichess --min-elo 1800
"""

import argparse
from itertools import islice

import torch
from torch import nn

import tarlake
from tarlake import transforms as T
from tarlake.chess import vocabulary

MAX_PLY = 255


class TinyPlayer(nn.Module):
    def __init__(self, size: int, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(size, width), nn.Embedding(MAX_PLY + 1, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, size)

    def forward(self, ids: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """The logits at the `wanted` positions. Most others are padding, and cost nothing this way."""
        length = int(wanted.sum(1).max())
        causal = nn.Transformer.generate_square_subsequent_mask(length, device=ids.device)
        hidden = self.tokens(ids[:, :length]) + self.places.weight[:length]
        return self.head(self.layers(hidden, causal, is_causal=True)[wanted[:, :length]])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny transformer on a chess dataset.")
    parser.add_argument("dataset", help="a folder or URL that `tarlake write chess` wrote")
    parser.add_argument("--min-elo", type=int, default=1500, help="the least rating of both players")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=16)
    options = parser.parse_args()

    everything = tarlake.open(options.dataset)
    data = everything.where(f"white_elo >= {options.min_elo} AND black_elo >= {options.min_elo}")
    print(f"{len(data):,} of {len(everything):,} games have both players at {options.min_elo} or more")
    if not len(data):
        parser.error("there is nothing to train on: lower --min-elo")
    size = vocabulary.of(data).size
    stream = data.stream(options.batch_size).map(T.ChessSequence(MAX_PLY)).map(T.LegalMask(size))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = stream.loader(device=device)
    masks = T.LegalMaskBuilder(options.batch_size, MAX_PLY, size, device=device)

    torch.manual_seed(0)
    model = TinyPlayer(size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    step, losses = 0, []
    while step < options.steps:
        for batch in islice(loader, options.steps - step):
            wanted = batch["loss_mask"]
            legal = masks.scatter(batch["legal_indices"], len(wanted))[wanted]
            logits = model(batch["input_ids"], wanted).masked_fill(~legal, -torch.inf)
            loss = nn.functional.cross_entropy(logits, batch["targets"][wanted])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            losses.append(loss.item())
            if step % 10 == 0 or step in (1, options.steps):
                print(f"step {step} loss {sum(losses) / len(losses):.3f}")
                losses.clear()


if __name__ == "__main__":
    main()
