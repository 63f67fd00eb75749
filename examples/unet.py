"""A small U-Net with random weights: `difftest compare examples/unet.py:unet`."""

import torch
from torch import nn


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Conv2d(3, 8, 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.middle = nn.Conv2d(8, 16, 3, padding=1)
        self.up = nn.ConvTranspose2d(16, 8, 2, stride=2)
        self.decode = nn.Conv2d(16, 8, 3, padding=1)
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skip = self.encode(image).relu()
        x = self.middle(self.pool(skip)).relu()
        x = self.up(x)
        x = torch.cat([x, skip], 1)
        return self.head(self.decode(x).relu())


def unet() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return UNet().eval(), (torch.randn(1, 3, 64, 64),)
