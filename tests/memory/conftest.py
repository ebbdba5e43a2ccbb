import pytest

from retinue import wiring


@pytest.fixture(scope="package")
def database(new_installation):
    """With no server on it."""
    with new_installation() as installation, installation.database() as database:
        yield database


@pytest.fixture
def session(database):
    """A transaction that is rolled back."""
    with database.writing() as session:
        yield session
        session.rollback()


@pytest.fixture
def admin(session):
    return wiring.operator(session)
