import gc

import pytest

from difftest.support.garbage import no_collection


def test_collection_resumes_after_an_error():
    with pytest.raises(KeyError), no_collection():
        raise KeyError
    assert gc.isenabled()


def test_an_inner_pause_does_not_end_the_outer_one():
    with no_collection():
        with no_collection():
            pass
        assert not gc.isenabled()
