import numpy as np
import pytest
import torch
from torch import nn

import difftest


@pytest.fixture(scope="module")
def made(compiled, net, tmp_path_factory):
    folder, model = (
        tmp_path_factory.mktemp("deployed"),
        net(lambda m, x: (y := m.conv(x), y.mean((2, 3)).argmax(1)), conv=nn.Conv2d(3, 5, 3)),
    )
    compiled(model, torch.randn(1, 3, 6, 9), out=folder)
    return model, folder / "Net"


def test_it_stands_in_for_the_model_on_a_batch(made):
    model, folder = made
    x = torch.randn(7, 3, 6, 9)
    (want, classes), (got, indices) = model(x), difftest.load(folder)(x)
    assert (got.shape, indices.shape, indices.dtype) == (want.shape, classes.shape, classes.dtype)
    assert 20 < 10 * torch.log10(want.var() / (want - got).square().mean()) < 50
    assert np.array_equal(difftest.load(str(folder))(x.numpy())[0], got.numpy())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "takes 1 input"),
        ([torch.zeros(1, 6, 9, 3)], r"shape \[1, 3, 6, 9\]"),
        ([torch.full((1, 3, 6, 9), torch.nan)], "NaN"),
    ],
)
def test_a_wrong_input_is_refused(made, inputs, message):
    with pytest.raises(difftest.InputError, match=message):
        difftest.load(made[1])(*inputs)


def test_a_folder_with_no_result_is_refused(tmp_path):
    with pytest.raises(difftest.InputError, match=r"report\.json"):
        difftest.load(tmp_path)


def test_bfloat16_is_taken_as_its_values(made):
    x = torch.randn(2, 3, 6, 9).bfloat16()
    assert torch.equal(difftest.load(made[1])(x)[0], difftest.load(made[1])(x.float())[0])


def test_an_input_of_bytes_refuses_shares_of_one(compiled, net, tmp_path):
    model = net(lambda m, x: m.conv(x.float() / 255), conv=nn.Conv2d(3, 4, 3))
    pixels = torch.randint(256, (1, 3, 6, 6), dtype=torch.uint8)
    compiled(model, pixels, out=tmp_path, runtime="c", advice=False)
    program = difftest.load(tmp_path / "Net")
    assert torch.equal(program(pixels.float()), program(pixels))
    with pytest.raises(difftest.InputError, match="whole numbers from 0 to 255, but got float32 values from 0"):
        program(pixels / 255)
