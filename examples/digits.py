"""Train a small network on scikit-learn's digits, and save what `difftest compare` needs in the current folder."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, 16, 3, padding=1)
        self.body = nn.Conv2d(16, 32, 3, padding=1)
        self.pool = nn.AvgPool2d(4)
        self.head = nn.Linear(32 * 2 * 2, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image).relu()
        x = self.body(x).relu()
        x = self.pool(x)
        return self.head(x.flatten(1))


def train(images: torch.Tensor, labels: torch.Tensor) -> Digits:
    torch.manual_seed(0)
    model = Digits()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(15):
        for batch in torch.randperm(len(images)).split(64):
            optimiser.zero_grad()
            functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
    return model.eval()


def main() -> None:
    torch.set_num_threads(1)  # The network is too small to gain from more.
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    seen, unseen, seen_labels, unseen_labels = train_test_split(images, digits.target, test_size=600, random_state=0)
    model = train(torch.from_numpy(seen), torch.from_numpy(seen_labels))
    torch.export.save(torch.export.export(model, (torch.from_numpy(unseen[:1]),)), "digits.pt2")
    np.save("images.npy", unseen)
    np.save("labels.npy", unseen_labels)
    print("Wrote digits.pt2, images.npy and labels.npy")


if __name__ == "__main__":
    main()
