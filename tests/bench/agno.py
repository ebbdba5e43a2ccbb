"""Retinue beside Agno's AgentOS, each with 10,000 agents."""

import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

from tests.bench import agents
from tests.bench.timing import Connection, compare

NOUN, SIZE = "agno", 10_000
ENVIRONMENT = Path(sys.prefix, "agno")
PACKAGES = ("agno[os,sqlite]==3.1.10", "openai", "uvicorn[standard]")
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def _python():
    python, uv = ENVIRONMENT / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, ENVIRONMENT], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *PACKAGES], check=True)
    return python


def _serve(scope, folder, model_server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script, descriptor = Path(__file__).with_name("agno_server.py"), listener.fileno()
        command = [_python(), "-P", script, folder / "agno.db", f"{model_server.url}/v1", str(descriptor)]
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "AGNO_TELEMETRY": "false"}
        process = scope.enter_context(subprocess.Popen(command, env=environment, pass_fds=[descriptor]))
        scope.callback(process.kill)
        return Connection(listener.getsockname()[1])


def _prepare(connection, size):
    chance, ids = random.Random(1), [f"agent-{number}" for number in range(size)]

    def post(path, **body):
        return connection.request("POST", path, json.dumps(body))

    def config(agent_id, prompt):
        model = {"id": "scripted", "name": "OpenAIChat", "provider": "OpenAI"}
        return {"id": agent_id, "name": agent_id, "instructions": prompt, "model": model, "db": {"id": "bench"}}

    for name in ids:
        fields = {"component_id": name, "component_type": "agent", "description": "Answers questions"}
        post("/components", name=name, stage="published", config=config(name, agents.PROMPT), **fields)

    def get(_):
        assert json.loads(connection.get(f"/components/{chance.choice(ids)}/configs/current"))["config"]

    def list_page(_):
        assert len(json.loads(connection.get("/components?component_type=agent&limit=50"))["data"]) == 50

    def save(number):
        name = chance.choice(ids)
        post(f"/components/{name}/configs", stage="published", config=config(name, f"{agents.PROMPT} {number}"))

    def run(_):
        answer = connection.request("POST", f"/agents/{chance.choice(ids)}/runs", "message=Hi&stream=false", _FORM)
        assert json.loads(answer)["status"] == "COMPLETED"

    run(0)
    assert json.loads(connection.get("/sessions?type=agent"))["data"], "Agno must store the conversation too"
    return {"Get one": get, "List 50": list_page, "Save a revision": save, "A run with one model request": run}


def report(scope, installation, model_server, size=SIZE):
    theirs = _prepare(_serve(scope, installation.folder, model_server), size)
    compare(["Agno", "Retinue"], [theirs, agents.prepare(installation, model_server, size)])
