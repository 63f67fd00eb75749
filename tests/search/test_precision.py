"""Models that int8 ruins, each of a kind, and the bounds on accuracy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def packed(net):
    def forward(m, x):
        y = m.head(x).flatten(2).transpose(1, 2)
        return torch.cat([y[..., :2].tanh() * 200, y[..., 2:].sigmoid()], -1)

    return net(forward, head=nn.Conv2d(8, 5, 3)), (3 * normal(96, 8, 8, 8),)


def sensors(net):
    mean, spread = torch.tensor([0, 5e4, 0.2, 0, 900, 1]), torch.tensor([1, 40, 0.01, 2, 5, 0.3])
    layers = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 3))
    model = net(lambda m, x: m.layers((x - m.mean) / m.spread), layers=layers, mean=mean, spread=spread)
    return model, (mean.numpy() + spread.numpy() * normal(200, 6),)


def _kept(count, length):
    return np.arange(length) < np.random.default_rng(1).integers(4, length + 1, (count, 1))


def attention(net):
    def forward(m, x, keep):
        return F.scaled_dot_product_attention(m.query(x), x, x, attn_mask=keep[:, None])

    return net(forward, query=nn.Linear(16, 16)), (normal(96, 10, 16), _kept(96, 10))


def filled(net):
    def forward(m, x, keep):
        scores = (m.query(x) @ x.transpose(1, 2) / 4).masked_fill(keep[:, None] == 0, -1e9)
        return scores.softmax(-1) @ x

    return net(forward, query=nn.Linear(16, 16)), (normal(96, 10, 16), _kept(96, 10).astype(np.int64))


def encoder(net):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    stack = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    return net(lambda m, x, padded: m.stack(x, src_key_padding_mask=padded), stack=stack), (
        normal(96, 6, 16),
        ~_kept(96, 6),
    )


def spectrum(net):
    def forward(m, x):
        return (torch.stft(x, 32, 16, window=m.window, center=False, return_complex=True).abs().pow(2) + 1e-7).log()

    levels = 10 ** np.random.default_rng(2).uniform(-1.5, 0, (128, 1))
    return net(forward, window=torch.hann_window(32)), (np.float32(normal(128, 128) * levels),)


def uneven(net):
    first, second, gains = nn.Conv2d(4, 16, 3), nn.Conv2d(16, 4, 1), torch.logspace(-2, 1, 16)
    first.weight.data *= gains.reshape(-1, 1, 1, 1)
    first.bias.data *= gains
    second.weight.data /= gains.reshape(1, -1, 1, 1)
    return nn.Sequential(first, nn.ReLU(), second), (normal(64, 4, 8, 8),)


def run(compiled, made, **options):
    model, samples = made
    return compiled(model, tuple(torch.from_numpy(x[:1]) for x in samples), calibration=samples, **options)


@pytest.mark.parametrize("kind", [packed, sensors, attention, filled, encoder, spectrum, uneven])
def test_each_kind_is_repaired_wholly_on_the_npu(compiled, net, kind):
    record = run(compiled, kind(net))
    tuned = record["legs"]["tuned"]
    assert (record["usable"]["reasons"], tuned["cpu_ops"]) == ([], [])
    assert min(each["sqnr_db"] for each in tuned["slices"]) >= 18


def dtypes(record):
    return [tensor["dtype"] for side in ("inputs", "outputs") for tensor in record["io"][side]]


def test_int8_keeps_its_ports_whatever_it_costs(compiled, net):
    record = run(compiled, packed(net), precision="int8")
    assert (dtypes(record), record["usable"]["ok"]) == (["int8", "int8"], False)


def test_int16_is_compared_with_a_wide_twin(compiled):
    record = compiled(nn.Conv2d(8, 8, 3), torch.randn(1, 8, 8, 8), precision="int16", reference=True)
    assert (dtypes(record), record["verdict"]) == (["int16", "int16"], "parity")
    assert record["legs"]["tflite"]["sqnr_db"] > record["legs"]["stock"]["sqnr_db"] + 3


def test_a_twin_of_no_use_does_not_judge_the_cost_of_width(compiled, net):
    record = run(compiled, packed(net), reference=True)
    assert (record["verdict"], record["axes"]["cycles"]["status"]) == ("parity", "not judged")
    assert "TFLite's program is too inaccurate to use" in " ".join(record["notes"])


def test_a_bound_widens_only_what_it_needs_and_names_what_is_in_the_way(compiled):
    model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Conv2d(32, 8, 1))
    example = torch.randn(1, 8, 12, 12)
    plain, wide = (compiled(model, example, precision=width)["legs"]["tuned"] for width in ("int8", "int16"))
    floor = (plain["slices"][0]["sqnr_db"] + wide["slices"][0]["sqnr_db"]) / 2
    met, missed = (compiled(model, example, min_sqnr=bound) for bound in (floor, 90))
    assert met["usable"]["ok"]
    assert met["legs"]["tuned"]["cycles"] < wide["cycles"]
    assert "the best that the search found. Most of the noise is from the weights of" in missed["usable"]["reasons"][-1]


def test_a_tensor_that_the_output_hardly_reads_is_not_blamed(compiled, net):
    def forward(m, x):
        return m.main(x) + 1e-4 * m.side(m.rough(x).exp())

    model = net(forward, main=nn.Linear(16, 8), rough=nn.Linear(16, 16), side=nn.Linear(16, 8))
    named = [each["module"] for each in compiled(model, torch.randn(1, 16))["legs"]["tuned"]["limiters"]]
    assert "main" in named
    assert not {"rough", "side"} & set(named)


def test_int16_reaches_a_layer_whose_result_is_made_absolute(compiled, net):
    def forward(m, x):
        a, b = m.conv(x).abs().chunk(2, 1)
        return torch.maximum(a, b) + 0.5 * torch.minimum(a, b)

    tuned = compiled(net(forward, conv=nn.Conv1d(2, 8, 5)), torch.randn(1, 2, 24), precision="int16")["legs"]["tuned"]
    assert {each["bits"] for each in tuned["limiters"] if each["part"] == "result"} <= {16}
    assert (tuned["cpu_ops"], min(each["rounding_db"] for each in tuned["accuracy"]) > 60) == ([], True)


@pytest.mark.parametrize("options", [{"precision": "int16"}, {"min_sqnr": 30}, {}], ids=["int16", "bound", "default"])
def test_a_form_that_reads_only_8_bits_gives_way_where_16_are_needed(compiled, options):
    """In int8, this layer is quickest as the NPU's own transposed convolution. It reads one loud channel in vain."""
    layer, samples = nn.ConvTranspose2d(16, 2, (1, 5), (1, 2), (0, 2)), normal(96, 16, 1, 65)
    layer.weight.data[0], samples[:, 0] = 0, 100 * samples[:, 0]
    record = run(compiled, (layer, (samples,)), disable_pass=["standard_inputs", "crop_unread"], **options)
    assert record["usable"]["ok"], record["usable"]["reasons"]
    assert record["legs"]["tuned"]["sqnr_db"] > 35


def test_an_input_keeps_the_quiet_values_where_only_those_matter(compiled, net):
    model = net(lambda m, x: torch.tanh(30 * (x[:, :8] ** 2 + x[:, 8:] ** 2).sqrt()))
    levels = 10 ** np.random.default_rng(3).uniform(-3, 0, (400, 1))
    record = run(compiled, (model, (np.float32(normal(400, 16) * levels),)))
    assert record["usable"]["ok"]
    assert record["legs"]["tuned"]["slices"][0]["sqnr_db"] > 15


def test_a_wide_table_does_not_read_in_the_scale_of_a_larger_tensor(compiled, net):
    def forward(m, x):
        size, score = m.head(x).sigmoid().chunk(2, 1)
        return torch.cat([(2 * size) ** 2 * m.anchors, score], 1)

    model = net(forward, head=nn.Conv2d(8, 8, 1), anchors=torch.linspace(20, 90, 4).reshape(4, 1, 1))
    tuned = compiled(model, torch.randn(1, 8, 6, 6), precision="int16")["legs"]["tuned"]
    assert min(each["sqnr_db"] for each in tuned["slices"]) > 22


def test_the_record_says_what_widening_cost_in_ram(compiled, net):
    record, narrow = run(compiled, packed(net)), run(compiled, packed(net), disable_pass="widen")
    [widen] = [each for each in record["legs"]["tuned"]["kept"] if each["name"] == "widen"]
    added = record["legs"]["tuned"]["ram_bytes"] - narrow["legs"]["tuned"]["ram_bytes"]
    assert 0 < added == pytest.approx(widen["change"]["ram_bytes"], abs=64)
    assert f"{widen['change']['ram_bytes']:,} bytes of RAM" in widen["gain"].partition("costs")[2]
