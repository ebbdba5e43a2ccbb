import pytest

from tests.faults.readers import CHECKS, FINDINGS, seeds


@pytest.mark.parametrize("target", CHECKS)
def test_the_fuzzers_seeds_and_what_once_broke_a_reader_hold(shared, target):
    found = sorted(FINDINGS.glob(f"{target}-*"))
    with shared.database() as database, database.reading() as session:
        for data in [*seeds(), *(file.read_bytes() for file in found)]:
            CHECKS[target](data, session)
