"""Train a small classifier on a folder of pictures, which has one folder for each class.

python examples/train_classifier.py          # draws rings, squares and crosses, and trains on those
python examples/train_classifier.py photos   # photos/cat/1.jpg, photos/dog/2.png, ...
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn

import tarlake
from tarlake import transforms as T
from tarlake.writers.images import write_images


def draw_shapes(folder: Path, count: int = 200) -> None:
    """Light shapes on dark pictures of several sizes, as JPEG and PNG."""
    rng = random.Random(0)
    for shape in ("cross", "ring", "square"):
        (folder / shape).mkdir(parents=True)
        for number in range(count):
            width = rng.randint(56, 72)
            picture = Image.new("RGB", (width, 56), tuple(rng.choices(range(90), k=3)))
            colour = tuple(rng.choices(range(150, 256), k=3))
            x = width // 2 + rng.randint(-5, 5)
            y = 28 + rng.randint(-5, 5)
            reach = rng.randint(11, 18)
            corners = (x - reach, y - reach, x + reach, y + reach)
            pen = ImageDraw.Draw(picture)
            if shape == "cross":
                pen.line(corners, colour, 4)
                pen.line((x - reach, y + reach, x + reach, y - reach), colour, 4)
            elif shape == "ring":
                pen.ellipse(corners, outline=colour, width=4)
            else:
                pen.rectangle(corners, outline=colour, width=4)
            picture.save(folder / shape / f"{number}.{rng.choice(['jpg', 'png'])}")


def classifier(classes: int) -> nn.Module:
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def train(url: str, options: argparse.Namespace) -> None:
    data = tarlake.open(url).select("image", "label")
    training, validation = data.split([0.85, 0.15], seed=0)
    to_tensor = T.ImageTensor(mean=0.5, std=0.25)
    train_stream = (
        training.stream(options.batch_size, seed=0, drop_last=True)
        .map(T.RandomResizedCrop(options.size, scale=(0.5, 1)))
        .map(T.RandomFlip())
        .map(T.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.2))
        .map(to_tensor)
    )
    valid_stream = (
        validation.stream(options.batch_size, shuffle=False)
        .map(T.Resize(options.size * 8 // 7))
        .map(T.CenterCrop(options.size))
        .map(to_tensor)
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train_loader = train_stream.loader(num_workers=options.workers, device=device)
    valid_loader = valid_stream.loader(device=device)
    torch.manual_seed(0)
    model = classifier(len(json.loads(data.asset("classes.json")))).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)

    for epoch in range(1, options.epochs + 1):
        model.train()
        for batch in train_loader:
            losses = nn.functional.cross_entropy(model(batch["image"]), batch["label"], reduction="none")
            optimizer.zero_grad()
            losses[batch["__valid__"]].mean().backward()
            optimizer.step()
        model.eval()
        hits = []
        with torch.no_grad():
            for batch in valid_loader:
                is_right = model(batch["image"]).argmax(1) == batch["label"]
                hits += is_right[batch["__valid__"]].tolist()
        print(f"epoch {epoch} validation accuracy {sum(hits) / len(hits):.3f} over {len(hits)} pictures")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small classifier on a folder of pictures.")
    parser.add_argument("folder", nargs="?", help="it has one folder for each class")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--size", type=int, default=32, help="the side of the model's input")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder
        if folder is None:
            folder = Path(scratch, "shapes")
            draw_shapes(folder)
        write_images(folder, f"{scratch}/dataset", label_from_folder=True, max_side=8 * options.size)
        train(f"{scratch}/dataset", options)


if __name__ == "__main__":
    main()
