import pytest

from tests.support.chat_services import Receiver, Slack, Telegram
from tests.support.publishing import publish, publishable


@pytest.fixture
def live(api, model):
    """Makes a published agent."""
    return lambda **changes: publish(api, publishable(api, model, **changes))


@pytest.fixture(params=[Slack, Telegram, Receiver])
def service(request):
    with request.param() as service:
        yield service


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def telegram():
    with Telegram() as telegram:
        yield telegram


@pytest.fixture
def slack():
    with Slack() as slack:
        yield slack
