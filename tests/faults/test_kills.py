import pytest

from tests.faults.soak import soak


@pytest.mark.heavy
def test_ten_kills_lose_no_acknowledged_write_split_no_apply_and_repeat_no_writing_tool(installation):
    load, _ = soak(installation, kills=10, seed=1)
    assert load.refusals == set()
