"""Score the compiled whistle model on recordings that it has not seen, by the very bytes that will be flashed."""

from pathlib import Path

import torch
from scipy.io import wavfile

import difftest

program = difftest.load("out/whistles")
classes = sorted(folder.name for folder in Path("test").iterdir())
files = sorted(Path("test").glob("*/*.wav"))
right = 0
for file in files:
    program.reset()
    for frame in torch.tensor(wavfile.read(file)[1] / 32768).split(128):
        scores = program(frame.reshape(1, 1, -1))
    right += classes[int(scores.argmax())] == file.parent.name
print(f"{right} of {len(files)} recordings end in the right class")
