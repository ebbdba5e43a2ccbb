import pytest


@pytest.fixture(scope="module")
def database(shared):
    with shared.database() as database:
        yield database
