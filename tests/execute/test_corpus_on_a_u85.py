"""Every corpus case's programs on the U85's simulator, against the TOSA that Vela was given."""

import numpy as np
import pytest

from difftest.execute.load import load
from difftest.execute.tosa import load_with_tosa
from difftest.legs.device import run
from difftest.models import CORPUS
from difftest.settings import Settings

pytestmark = pytest.mark.nightly
SETTINGS = Settings.of(target="ethos-u85-256")
_SLICE_BEFORE_REDUCTION = "Vela loses a slice that feeds a reduction."
_SLICE_OF_A_BATCH = "Vela loses a slice under a padded window on a batch."
# Of stock's programs. `results/known-findings.toml` has more on each cause.
VELAS_FAULTS = {
    **dict.fromkeys(("slice_amax", "slice_mean", "amin_of_few"), _SLICE_BEFORE_REDUCTION),
    **dict.fromkeys(("batch_conv_unread_edge", "batch_pool_unread_edge", "batch_conv_tight_memory"), _SLICE_OF_A_BATCH),
    "tied_weights": "Vela gives layers with the same weights and scales one bias.",
}


def differs(result, batch):
    pte = result.files["model.pte"]
    tosa = [result.files[f"delegate-{at}.tosa"] for at in range(result.leg["partitions"])]
    got, want = (run(program, result.io, batch) for program in (load(pte), load_with_tosa(pte, tosa)))
    return not all(np.array_equal(*pair, equal_nan=True) for pair in zip(got, want, strict=True))


@pytest.mark.parametrize("name", CORPUS)
def test_the_stream_gives_the_bytes_of_its_tosa(runner, name):
    results = runner.submit(CORPUS[name], SETTINGS).result().results
    batch, stock = runner.samples(CORPUS[name], SETTINGS).report.first(1), results["stock"]
    assert not differs(results["tuned"], batch)
    if not stock.leg["error"]:
        assert differs(stock, batch) == (name in VELAS_FAULTS)
