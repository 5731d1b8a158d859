"""Train a tiny GPT on a text dataset, from a folder or from S3.

tarlake write text input.txt data/shakespeare --tokenizer char
python examples/train_char_gpt.py data/shakespeare
"""

import argparse
from itertools import islice

import torch
from torch import nn

import tarlake
from tarlake import transforms as T


class TinyGPT(nn.Module):
    def __init__(self, vocab_size: int, context: int, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab_size, width), nn.Embedding(context, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        causal = nn.Transformer.generate_square_subsequent_mask(ids.shape[1], device=ids.device)
        hidden = self.tokens(ids) + self.places.weight[: ids.shape[1]]
        return self.head(self.layers(hidden, causal, is_causal=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny GPT on a text dataset.")
    parser.add_argument("dataset", help="a folder or URL that `tarlake write text` wrote")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--context", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()

    data = tarlake.open(options.dataset)
    stream = data.windows(options.context + 1).stream(options.batch_size).map(T.NextToken())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = stream.loader(device=device)

    torch.manual_seed(0)
    model = TinyGPT(data.tokenizer.vocab_size, options.context).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    step = 0
    while step < options.steps:
        for batch in islice(loader, options.steps - step):
            loss = nn.functional.cross_entropy(
                model(batch["input_ids"]).flatten(0, 1), batch["targets"].flatten()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % 20 == 0 or step in (1, options.steps):
                print(f"step {step} loss {loss.item():.3f}")

    ids = batch["input_ids"][:1, :8]
    with torch.no_grad():
        for _ in range(100):
            chances = model(ids[:, -options.context :])[:, -1].softmax(-1)
            ids = torch.cat([ids, torch.multinomial(chances, 1)], 1)
    print(data.tokenizer.decode(ids[0].tolist()))


if __name__ == "__main__":
    main()
