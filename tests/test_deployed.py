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
