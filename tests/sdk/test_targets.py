import pytest

import retinue
from tests.support.publishing import publish, publishable


@pytest.mark.usefixtures("in_process")
def test_a_call_runs_the_live_version_unless_it_names_a_target(api, model, model_server):
    agent = publishable(api, model)
    for text in ("First", "Second"):
        agent = publish(api, api.update(agent, systemPrompt=text))
    api.update(agent, systemPrompt="Unpublished")

    for target in (None, "live", 1, "head"):
        retinue.agent("Hi", agent_id=agent["id"], target=target)
    assert [request.messages[0][1] for request in model_server.requests] == ["Second", "Second", "First", "Unpublished"]
