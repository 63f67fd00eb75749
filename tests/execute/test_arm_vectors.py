"""Programs that Arm compiled, with the outputs that Arm expects."""

import numpy as np
import pytest

from difftest.execute.load import load
from difftest.execute.machine import Machine
from difftest.formats.image import Image, Port

NETWORKS = ["cnn_small", "dnn_medium", "ds_cnn_large_clustered"]
VECTORS = [(macs, name) for macs in (32, 64, 128, 256) for name in NETWORKS] + [(128, "ds_dnn_large_clustered")]


@pytest.mark.parametrize(("macs", "network"), VECTORS)
def test_output_matches_to_the_bit(shared, macs, network):
    with np.load(shared / "u55-vectors" / f"ethos-u55-{macs}_kws_{network}_int8.npz") as vector:
        sample, expected = vector["input"], vector["expected_output"]
        image = Image(
            payload=vector["driver_payload"].tobytes(),
            constants=vector["weights"].tobytes(),
            region_sizes={1: int(vector["scratch_size"])},
            inputs=[Port(1, int(vector["input_offset"]), sample.nbytes)],
            outputs=[Port(1, int(vector["output_offset"]), expected.nbytes)],
        )
    machine = Machine(image)
    # Whatever the input, softmax scores sum to one. A certain class needs a 32-bit product to saturate.
    (scores,) = machine.run([np.zeros_like(sample)])
    assert abs((scores.view(np.int8).astype(int) + 128).sum() - 256) <= 6
    (output,) = machine.run([sample])
    np.testing.assert_array_equal(output.view(np.int8), expected.ravel())


def test_the_u85s_output_matches_to_the_bit(shared):
    folder = shared / "u85-vectors"
    program = load((folder / "kws_cnn_small_u85_256.tflite").read_bytes())
    (output,) = program.run([np.load(folder / "input.npy").reshape(program.inputs[0].shape)])
    np.testing.assert_array_equal(output.ravel(), np.load(folder / "expected_output.npy").ravel())
