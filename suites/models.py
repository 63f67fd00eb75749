"""The models of `trained.toml`, with their samples. As a script it trains them again, and rewrites `weights/`."""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import digits as digit_example
import whistles as whistle_example

WEIGHTS = Path(__file__).parent / "weights"
Made = tuple[nn.Module, tuple[torch.Tensor]]


def _digits() -> list[np.ndarray]:
    """Images for training and held out, then their labels."""
    data = load_digits()
    return train_test_split((data.images[:, None] / 16).astype(np.float32), data.target, test_size=600, random_state=0)


def _autoencoder() -> nn.Module:
    widths = 64, 128, 64, 16, 64, 128, 64
    layers = [part for at in range(1, len(widths)) for part in (nn.Linear(*widths[at - 1 : at + 1]), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def _trained(model: nn.Module, name: str) -> Made:
    model.load_state_dict(torch.load(WEIGHTS / f"{name}.pt"))
    return model.eval(), (torch.from_numpy(_digits()[1][:1]),)


def digits() -> Made:
    return _trained(digit_example.Digits(), "digits")


def autoencoder() -> Made:
    return _trained(_autoencoder(), "autoencoder")


def whistles() -> Made:
    return whistle_example.whistles(WEIGHTS / "whistles.pt")


def labelled_digits() -> list[tuple[np.ndarray, int]]:
    _, images, _, labels = _digits()
    return list(zip(images, labels, strict=True))


def digit_images() -> np.ndarray:
    return _digits()[1]


def labelled_whistles() -> list[tuple[np.ndarray, int]]:
    waves, classes = whistle_example.sounds(60, seed=1000)
    return list(zip(waves.reshape(len(waves), -1, 1, whistle_example.FRAME), classes, strict=True))


def _train_autoencoder(images: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = _autoencoder()
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.003)
    for _ in range(150):
        for batch in images[torch.randperm(len(images))].split(64):
            optimiser.zero_grad()
            (model(batch) - batch.flatten(1)).square().mean().backward()
            optimiser.step()
    return model


if __name__ == "__main__":
    torch.set_num_threads(1)
    seen, _, seen_labels, _ = map(torch.from_numpy, _digits())
    WEIGHTS.mkdir(exist_ok=True)
    torch.save(digit_example.train(seen, seen_labels).state_dict(), WEIGHTS / "digits.pt")
    torch.save(_train_autoencoder(seen).state_dict(), WEIGHTS / "autoencoder.pt")
    torch.save(whistle_example.train().state_dict(), WEIGHTS / "whistles.pt")
