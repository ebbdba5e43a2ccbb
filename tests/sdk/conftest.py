import pytest

from retinue.sdk import engine


@pytest.fixture(scope="module")
def in_process(shared):
    """The Python API in this process, on the data folder of a server that is running."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in shared.env.items():
            if name.startswith("RETINUE_"):
                patch.setenv(name, value)
        yield
        engine.close()


@pytest.fixture
def ref(model):
    return f"{model['provider']}:{model['id']}"
