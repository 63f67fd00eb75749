"""A streaming model that tells rising, falling and steady whistles apart, 16 ms at a time.

As a script it makes WAV files in the current folder, trains on other sounds like them and saves the weights.
"""

from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from torch import nn
from torch.nn import functional

RATE, FRAME, STEPS = 8000, 128, 32
SLOPES = {"falling": -1, "rising": 1, "steady": 0}


class Whistles(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv1d(1, 16, 32, stride=8, bias=False)
        self.cell = nn.GRUCell(16, 24)
        self.head = nn.Linear(24, len(SLOPES))
        self.register_buffer("hidden", torch.zeros(1, 24), persistent=False)

    def step(self, frame: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        return self.cell(self.filters(frame).relu().mean(2), hidden)

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        self.hidden = self.step(frame, self.hidden)
        return self.head(self.hidden)


def whistles(weights: Path | str = "whistles.pt") -> tuple[nn.Module, tuple[torch.Tensor]]:
    model = Whistles()
    model.load_state_dict(torch.load(weights))
    return model.eval(), (0.3 * torch.randn(1, 1, FRAME),)


def sounds(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Made-up whistles in noise, from -1 to 1, and their classes."""
    random, classes = np.random.default_rng(seed), np.arange(count) % len(SLOPES)
    sweep = np.array(list(SLOPES.values()))[classes, None] * random.uniform(800, 1400, (count, 1))
    pitch = random.uniform(1200, 2400, (count, 1)) + sweep * np.linspace(-0.5, 0.5, FRAME * STEPS)
    tones = random.uniform(0.3, 0.7, (count, 1)) * np.sin(2 * np.pi * pitch.cumsum(1) / RATE)
    return (tones + random.normal(0, 0.05, tones.shape)).clip(-1, 1).astype(np.float32), classes


def train() -> Whistles:
    torch.manual_seed(0)
    model = Whistles()
    # The filters start as a bank of bands, which training would be slow to find.
    bands = torch.linspace(500, 3100, 16)[:, None, None] / RATE
    model.filters.weight.data = torch.hann_window(32) * torch.cos(2 * torch.pi * bands * torch.arange(32))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for seed in range(1, 201):
        waves, classes = map(torch.from_numpy, sounds(48, seed))
        hidden, loss = torch.zeros(len(waves), 24), torch.zeros(())
        for index, frame in enumerate(waves[:, None].split(FRAME, 2)):
            hidden = model.step(frame, hidden)
            loss += index / STEPS**2 * functional.cross_entropy(model.head(hidden), classes)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model


def main() -> None:
    torch.set_num_threads(1)  # The network is too small to gain from more.
    torch.save(train().state_dict(), "whistles.pt")
    for folder, seed in (("sounds", 1000), ("test", 1001)):
        for index, (wave, label) in enumerate(zip(*sounds(60, seed), strict=True)):
            path = Path(folder, list(SLOPES)[label], f"{index}.wav")
            path.parent.mkdir(parents=True, exist_ok=True)
            wavfile.write(path, RATE, np.rint(wave * 32767).astype(np.int16))
    print("Wrote whistles.pt, sounds/ and test/")


if __name__ == "__main__":
    main()
