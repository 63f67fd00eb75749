"""MLPerf Tiny's trained ResNet-8 in PyTorch, against the int8 .tflite that MLPerf publishes."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images
from torch import nn

import difftest
from difftest.formats.tflite import TfliteFile

ON_TFLITE_KERNELS = """
import pathlib, sys
import numpy as np
from difftest.execute.tflite import load_kernels

program = load_kernels(pathlib.Path(sys.argv[1]).read_bytes())
np.save("y.npy", [program.run([image[None]])[0][0] for image in np.load("x.npy")])
"""


def convolution(inputs, outputs, stride=1):
    """Keras's `same` padding is all at the far edge when the stride is 2."""
    if stride == 1:
        return nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(inputs, outputs, 3, stride))


class Stack(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.second = convolution(inputs, outputs, stride), convolution(outputs, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet8(path):
    """The file has its batch norms folded, and its layers in the order in which they are declared here."""
    stacks = [Stack(16, 16, 1), Stack(16, 32, 2), Stack(32, 64, 2)]
    head = [nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 10), nn.Softmax(-1)]
    model = nn.Sequential(convolution(3, 16), nn.ReLU(), *stacks, *head)
    file = TfliteFile(path.read_bytes())
    stored = [operator.inputs[1:] for operator in file.operators if len(operator.inputs) == 3]
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer, tensors in zip(layers, stored, strict=True):
        weight, bias = (torch.tensor(file.initial_value(index)) for index in tensors)
        layer.load_state_dict({"weight": weight.movedim(-1, 1), "bias": bias})
    return model.eval()


def crops(count):
    """Squares of 32 to 256 pixels, averaged down to 32. The model takes values from 0 to 255."""
    photographs, random = load_sample_images().images, np.random.default_rng(0)
    made = []
    for index in range(count):
        photograph, zoom = photographs[index % 2], random.integers(1, 9)
        top, left = (random.integers(size - 32 * zoom) for size in photograph.shape[:2])
        square = photograph[top : top + 32 * zoom, left : left + 32 * zoom]
        made.append(square.reshape(32, zoom, 32, zoom, 3).mean((1, 3)).round().transpose(2, 0, 1))
    return np.array(made, np.float32)


@pytest.mark.nightly
def test_resnet8_in_pytorch_is_the_published_float_model(shared, tmp_path):
    path, images = shared / "tflite/pretrainedResnet.tflite", crops(16)
    np.save(tmp_path / "x.npy", images.transpose(0, 2, 3, 1))
    subprocess.run([sys.executable, "-c", ON_TFLITE_KERNELS, path], cwd=tmp_path, check=True)
    np.testing.assert_allclose(resnet8(path)(torch.from_numpy(images)).detach(), np.load(tmp_path / "y.npy"), atol=1e-4)


@pytest.mark.nightly
def test_resnet8_is_at_parity_with_its_published_tflite(shared, tmp_path):
    model, images = resnet8(shared / "tflite/pretrainedResnet.tflite"), crops(512)
    published = shared / "tflite/pretrainedResnet_quant.tflite"
    example = (torch.from_numpy(images[:1]),)
    record = difftest.compare(model, example, name="resnet8", calibration=images, tflite=published, out=tmp_path)
    assert record["verdict"] == "parity", record["reason"]
    assert (record["legs"]["tuned"]["cpu_ops"], record["legs"]["tuned"]["executed_by"]) == ([], "u55")
