"""Programs that Arm compiled, with the outputs that Arm expects."""

from pathlib import Path

import numpy as np
import pytest

from difftest.execute.u55.machine import Image, Machine, Port

FOLDER = Path(__file__).parents[3] / "shared" / "u55-vectors"
NETWORKS = ["cnn_small", "dnn_medium", "ds_cnn_large_clustered"]
VECTORS = [(macs, name) for macs in (32, 64, 128, 256) for name in NETWORKS] + [(128, "ds_dnn_large_clustered")]


@pytest.mark.skipif(not FOLDER.is_dir(), reason="Arm's vectors are not in ../shared/u55-vectors")
@pytest.mark.parametrize(("macs", "network"), VECTORS)
def test_output_matches_to_the_bit(macs, network):
    with np.load(FOLDER / f"ethos-u55-{macs}_kws_{network}_int8.npz") as vector:
        sample, expected = vector["input"], vector["expected_output"]
        image = Image(
            payload=vector["driver_payload"].tobytes(),
            constants=vector["weights"].tobytes(),
            region_sizes={1: int(vector["scratch_size"])},
            inputs=[Port(1, int(vector["input_offset"]), sample.nbytes)],
            outputs=[Port(1, int(vector["output_offset"]), expected.nbytes)],
        )
    machine = Machine(image)
    machine.run([np.zeros_like(sample)])  # nothing may carry over to the next run
    (output,) = machine.run([sample])
    np.testing.assert_array_equal(output.view(np.int8), expected.ravel())
