"""Everyday requests beside Agno's AgentOS, each with 10,000 agents."""

import json
import random

import sqlalchemy

from tests.bench import agents
from tests.bench.agno import FORM, Agno
from tests.bench.rig import SQLITE, milliseconds
from tests.bench.timing import medians

GET = "Get one"
EDITOR = "Editor page"
RUN = "A run with one model request"
TIMES_AS_FAST = {GET: 1.5, "List 50": 2, "Save a revision": 1.3}
RUN_TIMES_AS_LONG = 1.5
EDITOR_TIMES_A_GET = 5


def _copy_agent(agno, schema, first, others):
    """Copy the rows of one of Agno's agents, since making them all through its API takes minutes."""
    engine = sqlalchemy.create_engine(agno.database_url)
    with engine.begin() as connection:
        for name in ("agno_components", "agno_component_configs"):
            table = sqlalchemy.Table(name, sqlalchemy.MetaData(schema), autoload_with=connection)
            row = json.dumps(dict(connection.execute(table.select()).mappings().one()))
            connection.execute(table.insert(), [json.loads(row.replace(first, other)) for other in others])
    engine.dispose()


def _prepare_agno(rig, agno, size):
    chance = random.Random(1)
    ids = [f"agent-{number}" for number in range(size)]
    agno.create(ids[0], agents.PROMPT)
    _copy_agent(agno, None if rig.database == SQLITE else "ai", ids[0], ids[1:])
    connection = agno.connection

    def get(_):
        assert json.loads(connection.get(f"/components/{chance.choice(ids)}/configs/current"))["config"]

    def list_page(_):
        assert len(json.loads(connection.get("/components?component_type=agent&limit=50"))["data"]) == 50

    def save(number):
        agno.save(chance.choice(ids), f"{agents.PROMPT} {number}")

    def run(_):
        answer = connection.request("POST", f"/agents/{chance.choice(ids)}/runs", "message=Hi&stream=false", FORM)
        assert json.loads(answer)["status"] == "COMPLETED"

    run(0)
    assert agno.has_conversations(), "Agno must store the conversation too"
    return {GET: get, "List 50": list_page, "Save a revision": save, RUN: run}


def report(rig):
    size = rig.options.agents
    agno = Agno(rig, rig.model_server)
    ours = agents.prepare(rig.installation(), rig.model_server, size)
    theirs = _prepare_agno(rig, agno, size)
    rig.analyse()
    add = rig.table("Requests", "ms: Retinue, Agno")

    def measure(name):
        our_time, their_time = medians([ours[name], theirs[name]])
        add(name, f"{milliseconds(our_time)}, {milliseconds(their_time)}")
        return our_time / their_time

    for name, target in TIMES_AS_FAST.items():
        speed = 1 / measure(name)
        rig.target(f"{name}, at {size:,} agents", f"At least {target} times Agno's speed", speed, speed >= target)
    ratio = measure(RUN)
    rig.target(RUN, f"At most {RUN_TIMES_AS_LONG} times Agno's time", ratio, ratio <= RUN_TIMES_AS_LONG)
    page, get = medians([ours[EDITOR], ours[GET]])
    add(EDITOR, milliseconds(page))
    rig.target(EDITOR, f"At most {EDITOR_TIMES_A_GET} times a get", page / get, page / get <= EDITOR_TIMES_A_GET)
